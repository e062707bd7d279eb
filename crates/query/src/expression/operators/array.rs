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
