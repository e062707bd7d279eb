//! Operators that sort an array, or take some items from one end of it.

use std::cmp::Ordering;

use super::prelude::*;
use super::statistics::INPUT_AND_N;
use crate::expression::call::Parameters;
use crate::{Collation, array_as_document, is_number};

pub(super) const OPERATORS: &[Operator] = &[
    operator("$sortArray", Custom(parse_sort), |call| {
        let input = call.value(0)?;
        Builder::array_of(sorted(call, or_return_null!(input), 2942504)?)
    }),
    operator("$top", Custom(parse_top), |call| end(call, 721213, |items| items.first())),
    operator("$bottom", Custom(parse_bottom), |call| end(call, 721217, |items| items.last())),
    operator("$topN", Custom(parse_top_n), |call| ends(call, [721210, 721212, 721211], first)),
    operator("$bottomN", Custom(parse_bottom_n), |call| ends(call, [721214, 721216, 721215], last)),
    operator("$firstN", Named(FIRST_OR_LAST), |call| some(call, None, first)),
    operator("$lastN", Named(FIRST_OR_LAST), |call| some(call, None, last)),
    operator("$minN", Named(LEAST_OR_GREATEST), |call| some(call, Some(|order| order), first)),
    operator("$maxN", Named(LEAST_OR_GREATEST), |call| some(call, Some(Ordering::reverse), first)),
];

const FIRST_OR_LAST: Parameters = Parameters { not_document: 5787801, ..INPUT_AND_N };
const LEAST_OR_GREATEST: Parameters = INPUT_AND_N;
const ORDER: (&str, i32) = ("sortBy", OPTIONAL);

type Items<'a> = [RawBsonRef<'a>];
type Take = for<'s, 'a> fn(&'s Items<'a>, usize) -> &'s Items<'a>;

fn first<'s, 'a>(items: &'s Items<'a>, count: usize) -> &'s Items<'a> {
    &items[..count.min(items.len())]
}

fn last<'s, 'a>(items: &'s Items<'a>, count: usize) -> &'s Items<'a> {
    &items[items.len().saturating_sub(count)..]
}

fn parse_sort(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    parse(parser, name, argument, parameters(2942500, 2942501, &[("input", 2942502), ("sortBy", 2942503)]))
}

fn parse_top(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    parse(parser, name, argument, parameters(7212113, 7212114, &[("input", 7212115), ORDER]))
}

fn parse_bottom(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    parse(parser, name, argument, parameters(7212122, 7212123, &[("input", 7212124), ORDER]))
}

fn parse_top_n(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    parse(parser, name, argument, parameters(721218, 721219, &[("input", 7212111), ORDER, ("n", 7212110)]))
}

fn parse_bottom_n(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    parse(parser, name, argument, parameters(7212117, 7212118, &[("input", 7212120), ORDER, ("n", 7212119)]))
}

/// The arguments are the input, the order and perhaps a count.
fn parse(parser: &mut Parser, name: &str, argument: RawBsonRef, signature: Parameters) -> Result<Vec<Node>> {
    let given = signature.read(name, argument)?;
    let order = given[1].unwrap_or(RawBsonRef::Int32(1));
    let is_direction = |value| matches!(as_i64(value), Some(1 | -1));
    match order {
        RawBsonRef::Document(paths) => {
            let is_path = |path: &str| !path.split('.').any(str::is_empty);
            if paths.is_empty() || !fields(paths).all(|(path, order)| is_path(path.as_str()) && is_direction(order)) {
                bail!(2942505, "{name} sorts by paths, each with 1 or -1");
            }
        }
        _ if is_direction(order) => {}
        _ if is_number(order) => bail!(2942506, "{name} sorts whole items by 1 or -1"),
        _ => bail!(2942507, "{name} sorts by a direction or by a document"),
    }
    let count = parser.parse_optional(given.get(2).copied().flatten())?;
    Ok(vec![parser.parse_optional(given[0])?, Node::Constant(Value::copy_of(order)), count])
}

fn sorted<'v>(call: &Call, input: RawBsonRef<'v>, code: i32) -> Result<Vec<RawBsonRef<'v>>> {
    let order = call.value(1)?;
    let mut keyed: Vec<_> = items(call.array(input, code)?).map(|item| (Vec::new(), item)).collect();
    let mut bytes = 0;
    for (key, item) in &mut keyed {
        match order.or_null() {
            RawBsonRef::Document(paths) => fields(paths).for_each(|(path, direction)| {
                let value = path.as_str().split('.').try_fold(*item, |value, name| child(value, name));
                let value = value.filter(|_| item.as_document().is_some());
                write_key(value.unwrap_or(RawBsonRef::Null), direction, call.collation(), key);
            }),
            direction => write_key(*item, direction, call.collation(), key),
        }
        bytes += key.len();
        check_size(bytes)?;
    }
    keyed.sort_by(|(left, _), (right, _)| left.cmp(right));
    Ok(keyed.into_iter().map(|(_, item)| item).collect())
}

/// Unlike a `$sort`, this enters an array only by an index.
fn child<'v>(value: RawBsonRef<'v>, name: &str) -> Option<RawBsonRef<'v>> {
    lookup(value.as_document().or(value.as_array().map(array_as_document))?, name)
}

fn write_key(value: RawBsonRef, direction: RawBsonRef, collation: &Collation, key: &mut Vec<u8>) {
    let start = key.len();
    collation.encode_key(value, key);
    if as_i64(direction) == Some(-1) {
        key[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

fn end(
    call: &Call,
    not_array: i32,
    take: for<'s, 'a> fn(&'s Items<'a>) -> Option<&'s RawBsonRef<'a>>,
) -> Result<Value<'static>> {
    let input = call.value(0)?;
    Ok(take(&sorted(call, or_return_null!(input), not_array)?).map_or(Value::NULL, |item| Value::copy_of(*item)))
}

fn ends(call: &Call, [not_whole, negative, not_array]: [i32; 3], take: Take) -> Result<Value<'static>> {
    let (input, count) = (call.value(0)?, call.value(2)?);
    let count = as_i64(or_return_null!(count)).ok_or_else(|| call.error(not_whole, "takes a whole n"))?;
    let count = usize::try_from(count).map_err(|_| call.error(negative, "cannot take a negative n"))?;
    Builder::array_of(take(&sorted(call, or_return_null!(input), not_array)?, count).iter().copied())
}

/// With an order, nulls are passed over.
fn some(call: &Call, order: Option<fn(Ordering) -> Ordering>, take: Take) -> Result<Value<'static>> {
    let count = call.value(1)?;
    call.number(count.or_null(), 5787902)?;
    let count = as_i64(count.or_null()).ok_or_else(|| call.error(5787903, "takes a whole n"))?;
    let count = usize::try_from(count).ok().filter(|count| *count > 0);
    let (count, input) = (count.ok_or_else(|| call.error(5787908, "takes a positive n"))?, call.value(0)?);
    let mut items: Vec<_> = items(call.array(input.or_null(), 5788200)?).collect();
    if let Some(order) = order {
        items.retain(|item| !is_nullish(*item));
        items.sort_by(|left, right| order(call.collation().compare(*left, *right)));
    }
    Builder::array_of(take(&items, count).iter().copied())
}
