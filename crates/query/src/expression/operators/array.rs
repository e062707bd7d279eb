//! Operators on arrays.

use super::prelude::*;
use crate::element::elements;
use crate::{array_as_document, is_truthy};

pub(super) const OPERATORS: &[Operator] = &[
    operator("$size", Exactly(1), |call| Ok((length(call.array(call.value(0)?.or_null(), 17124)?) as i32).into())),
    operator("$isArray", Exactly(1), |call| Ok(call.value(0)?.or_null().as_array().is_some().into())),
    operator("$arrayElemAt", Exactly(2), |call| item_at(call, call.value(0)?, call.value(1)?)),
    operator("$first", Exactly(1), |call| item_at(call, call.value(0)?, 0.into())),
    operator("$last", Exactly(1), |call| item_at(call, call.value(0)?, (-1).into())),
    operator("$in", Exactly(2), contains),
    operator("$indexOfArray", Between(2, 4), index_of),
    operator("$concatArrays", Variadic, concatenate),
    operator("$slice", Between(2, 3), slice),
    operator("$reverseArray", Exactly(1), reverse),
    operator("$range", Between(2, 3), range),
    operator("$zip", Custom(parse_zip), zip),
    operator("$anyElementTrue", Exactly(1), |call| {
        Ok(items(call.array(call.value(0)?.or_null(), 17041)?).any(is_truthy).into())
    }),
    operator("$allElementsTrue", Exactly(1), |call| {
        Ok(items(call.array(call.value(0)?.or_null(), 17040)?).all(is_truthy).into())
    }),
];

fn length(array: &bson::RawArray) -> usize {
    elements(array_as_document(array)).count()
}

fn item_at<'a>(call: &Call, array: Value<'a>, index: Value) -> Result<Value<'a>> {
    let (_, index) = (or_return_null!(array), or_return_null!(index));
    array.narrow(|array| {
        let array = call.array(array, 28689)?;
        let index = call.int32(index, 28690, 28691)? as isize;
        let index = if index < 0 { length(array).checked_add_signed(index) } else { Some(index as usize) };
        Ok(index.and_then(|index| items(array).nth(index)).into())
    })
}

fn contains<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (wanted, array) = (call.value(0)?, call.value(1)?);
    let wanted = wanted.comparable();
    Ok(items(call.array(array.or_null(), 40081)?).any(|item| call.collation().compare(item, wanted).is_eq()).into())
}

fn index_of<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (array, wanted) = (call.value(0)?, call.value(1)?);
    let array = call.array(or_return_null!(array), 40090)?;
    let range = call.search_range([9711600, 9711600, 9711601])?;
    let mut candidates = items(array).enumerate().take(range.end).skip(range.start);
    let found = candidates.find(|(_, item)| call.collation().compare(*item, wanted.comparable()).is_eq());
    Ok(found.map_or(-1, |(index, _)| index as i32).into())
}

fn concatenate<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let mut joined = Builder::value(ARRAY);
    for value in call.values() {
        let value = value?;
        items(call.array(or_return_null!(value), 28664)?).try_for_each(|item| joined.push(item))?;
    }
    joined.into_value()
}

fn slice<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (array, second) = (call.value(0)?, call.value(1)?);
    let (array, second) = (or_return_null!(array), or_return_null!(second));
    let array = call.array(array, 28724)?;
    let second = call.int32(second, 28725, 28726)? as isize;
    let start = if second < 0 { length(array).saturating_add_signed(second) } else { second as usize };
    if !call.is_given(2) {
        return Builder::array_of(items(array).skip(if second < 0 { start } else { 0 }).take(second.unsigned_abs()));
    }
    let count = call.value(2)?;
    match call.position(or_return_null!(count), [28727, 28728, 28729])? {
        0 => Err(call.error(28729, "takes a positive count")),
        count => Builder::array_of(items(array).skip(start).take(count)),
    }
}

fn reverse<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let array = call.value(0)?;
    let forward: Vec<_> = items(call.array(or_return_null!(array), 34435)?).collect();
    Builder::array_of(forward.into_iter().rev())
}

fn range<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let start = call.int32(call.value(0)?.or_null(), 34443, 34444)?;
    let end = call.int32(call.value(1)?.or_null(), 34445, 34446)?;
    let step = call.int32(call.value_or(2, 1)?.or_null(), 34447, 34448)?;
    if step == 0 {
        return Err(call.error(34449, "cannot step by zero"));
    }
    // Refusing early saves building the part that fits.
    let count = (i64::from(end) - i64::from(start)) / i64::from(step);
    check_size(usize::try_from(count).unwrap_or(0) * size_of::<i32>())?;
    let numbers = std::iter::successors(Some(start), |number| number.checked_add(step));
    Builder::array_of(numbers.take_while(|number| end.cmp(number) == step.cmp(&0)).map(RawBsonRef::Int32))
}

/// The arguments are whether to use the longest length, the inputs, and a default for each input.
fn parse_zip(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let names = &[("inputs", OPTIONAL), ("defaults", OPTIONAL), ("useLongestLength", OPTIONAL)];
    let given = parameters(34460, 34464, names).read(name, argument)?;
    let mut list = |given: Option<RawBsonRef>, code| match given {
        None => Ok(Vec::new()),
        Some(array @ RawBsonRef::Array(_)) => parser.parse_list(array),
        Some(_) => Err(Error::new(Code(code), format!("{name} takes arrays of inputs and of defaults"))),
    };
    let (inputs, mut defaults) = (list(given[0], 34461)?, list(given[1], 34462)?);
    let Some(uses_longest) = given[2].map_or(Some(false), RawBsonRef::as_bool) else {
        bail!(34463, "{name} takes a boolean as useLongestLength");
    };
    match defaults.len() {
        _ if inputs.is_empty() => bail!(34465, "{name} needs at least one input"),
        0 => defaults.resize(inputs.len(), Node::Absent),
        _ if !uses_longest => bail!(34466, "{name} takes defaults only with useLongestLength"),
        count if count != inputs.len() => bail!(34467, "{name} takes as many defaults as inputs"),
        _ => {}
    }
    Ok([Node::Constant(uses_longest.into())].into_iter().chain(inputs).chain(defaults).collect())
}

fn zip<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let width = call.arguments.len() / 2;
    let (mut values, mut bytes) = (Vec::with_capacity(2 * width), 0);
    for value in call.values().skip(1) {
        let value = value?;
        if values.len() < width {
            call.array(or_return_null!(value), 34468)?;
        }
        bytes += value.heap_bytes();
        check_size(bytes)?;
        values.push(value);
    }
    let (inputs, defaults) = values.split_at(width);
    let inputs = inputs.iter().filter_map(|input| input.or_null().as_array());
    let lengths = inputs.clone().map(length);
    let rows = if call.value(0)?.is_true() { lengths.max() } else { lengths.min() };
    let mut columns: Vec<_> = inputs.map(items).collect();
    let mut zipped = Builder::value(ARRAY);
    for _ in 0..rows.unwrap_or(0) {
        let parent = zipped.open(ARRAY, b"");
        for (column, default) in columns.iter_mut().zip(defaults) {
            zipped.push(column.next().unwrap_or(default.or_null()))?;
        }
        zipped.close(parent);
    }
    zipped.into_value()
}
