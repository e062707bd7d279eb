//! Comparisons, boolean operators and conditionals. An argument that cannot change the result is not evaluated.

use std::cmp::Ordering;

use super::prelude::*;
use crate::expression::parser::check_count;

pub(super) const OPERATORS: &[Operator] = &[
    operator("$eq", Exactly(2), |call| Ok(order(call)?.is_eq().into())),
    operator("$ne", Exactly(2), |call| Ok(order(call)?.is_ne().into())),
    operator("$gt", Exactly(2), |call| Ok(order(call)?.is_gt().into())),
    operator("$gte", Exactly(2), |call| Ok(order(call)?.is_ge().into())),
    operator("$lt", Exactly(2), |call| Ok(order(call)?.is_lt().into())),
    operator("$lte", Exactly(2), |call| Ok(order(call)?.is_le().into())),
    operator("$cmp", Exactly(2), |call| Ok((order(call)? as i32).into())),
    operator("$and", Variadic, |call| Ok((!has_argument_that_is(false, call)?).into())),
    operator("$or", Variadic, |call| Ok(has_argument_that_is(true, call)?.into())),
    operator("$not", Exactly(1), |call| Ok((!call.value(0)?.is_true()).into())),
    operator("$cond", Custom(parse_cond), |call| call.value(if call.value(0)?.is_true() { 1 } else { 2 })),
    operator("$ifNull", Custom(parse_if_null), if_null),
    operator("$switch", Custom(parse_switch), switch),
    operator("$literal", Custom(parse_literal), |call| call.value(0)),
    operator("$const", Custom(parse_literal), |call| call.value(0)),
];

fn order(call: &Call) -> Result<Ordering> {
    Ok(call.collation().compare(call.value(0)?.comparable(), call.value(1)?.comparable()))
}

fn has_argument_that_is(truth: bool, call: &Call) -> Result<bool> {
    for value in call.values() {
        if value?.is_true() == truth {
            return Ok(true);
        }
    }
    Ok(false)
}

fn parse_literal(_: &mut Parser, _: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    Ok(vec![Node::Constant(Value::copy_of(argument))])
}

fn parse_cond(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let nodes = if argument.as_document().is_some() {
        parser.parse_named(
            name,
            &parameters(16020, 17083, &[("if", 17080), ("then", 17081), ("else", 17082)]),
            argument,
        )?
    } else {
        parser.parse_list(argument)?
    };
    check_count(name, &Exactly(3), nodes.len())?;
    Ok(nodes)
}

fn parse_if_null(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    parser.parse_at_least_two(name, argument, 1257300)
}

fn if_null<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let last = call.arguments.len() - 1;
    for index in 0..last {
        let value = call.value(index)?;
        if value.present().is_some() {
            return Ok(value);
        }
    }
    call.value(last)
}

/// The arguments are each branch's case and result, and then the default.
fn parse_switch(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let given = parameters(40060, 40067, &[("branches", 40068), ("default", OPTIONAL)]).read(name, argument)?;
    let Some(RawBsonRef::Array(branches)) = given[0] else { bail!(40061, "{name} takes an array of branches") };
    let mut nodes = Vec::new();
    for branch in items(branches) {
        nodes.extend(parser.parse_named(
            name,
            &parameters(40062, 40063, &[("case", 40064), ("then", 40065)]),
            branch,
        )?);
    }
    if nodes.is_empty() {
        bail!(40068, "{name} needs at least one branch");
    }
    nodes.push(parser.parse_optional(given[1])?);
    Ok(nodes)
}

fn switch<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let default = call.arguments.len() - 1;
    for case in (0..default).step_by(2) {
        if call.value(case)?.is_true() {
            return call.value(case + 1);
        }
    }
    if call.is_given(default) {
        call.value(default)
    } else {
        Err(call.error(40066, "matched no branch and has no default"))
    }
}
