//! Arrays as sets. MongoDB leaves the order of a result open.

use std::collections::BTreeMap;

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    operator("$setUnion", Commutative, |call| {
        combine(call, 17043, |all, next| {
            next.into_iter().for_each(|(key, item)| {
                all.entry(key).or_insert(item);
            })
        })
    }),
    operator("$setIntersection", Commutative, |call| {
        combine(call, 17047, |common, next| common.retain(|key, _| next.contains_key(key)))
    }),
    operator("$setDifference", Exactly(2), difference),
    operator("$setEquals", Custom(parse_equals), equals),
    operator("$setIsSubset", Exactly(2), is_subset).prepared(|call| {
        call.arguments[1].constant().map(|whole| call.array(whole.or_null(), 17311)).transpose().map(|_| None)
    }),
];

/// Items by their keys, which are alike for equal values.
type Set = BTreeMap<Vec<u8>, Value<'static>>;

fn set_of(call: &Call, value: RawBsonRef, code: i32) -> Result<Set> {
    let mut set = Set::new();
    for item in items(call.array(value, code)?) {
        set.entry(call.collation().key_of(item)).or_insert_with(|| Value::copy_of(item));
    }
    Ok(set)
}

fn combine(call: &Call, code: i32, step: fn(&mut Set, Set)) -> Result<Value<'static>> {
    let mut result: Option<Set> = None;
    for value in call.values() {
        let value = value?;
        let next = set_of(call, or_return_null!(value), code)?;
        match &mut result {
            Some(result) => step(result, next),
            None => result = Some(next),
        }
        check_size(result.iter().flatten().map(|(key, _)| key.len()).sum())?;
    }
    Builder::array_of(result.iter().flatten().map(|(_, item)| item.or_null()))
}

fn difference<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (left, right) = (call.value(0)?, call.value(1)?);
    let (left, right) = (or_return_null!(left), or_return_null!(right));
    let left = call.array(left, 17048)?;
    let mut seen = set_of(call, right, 17049)?;
    Builder::array_of(items(left).filter(|item| seen.insert(call.collation().key_of(*item), Value::Missing).is_none()))
}

fn parse_equals(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let nodes = parser.parse_at_least_two(name, argument, 17045)?;
    if nodes.iter().filter_map(Node::constant).any(|set| set.or_null().as_array().is_none()) {
        return Ok(vec![Node::Failure(error!(5887502, "{name} takes arrays"))]);
    }
    Ok(nodes)
}

fn equals<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let first = set_of(call, call.value(0)?.or_null(), 17044)?;
    for value in call.values().skip(1) {
        if !set_of(call, value?.or_null(), 17044)?.keys().eq(first.keys()) {
            return Ok(false.into());
        }
    }
    Ok(true.into())
}

fn is_subset<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let part = set_of(call, call.value(0)?.or_null(), 17046)?;
    let whole = set_of(call, call.value(1)?.or_null(), 17042)?;
    Ok(part.keys().all(|key| whole.contains_key(key)).into())
}
