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
    operator("$and", Custom(|parser, _, terms| parse_junction(parser, terms, false)), |call| {
        Ok((!has_argument_that_is(false, call)?).into())
    }),
    operator("$or", Custom(|parser, _, terms| parse_junction(parser, terms, true)), |call| {
        Ok(has_argument_that_is(true, call)?.into())
    }),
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

/// A constant term that decides the result goes first, so that no other is evaluated.
fn parse_junction(parser: &mut Parser, terms: RawBsonRef, decisive: bool) -> Result<Vec<Node>> {
    let mut nodes = parser.parse_list(terms)?;
    nodes.sort_by_key(|node| truth_of(node) != Some(decisive));
    Ok(nodes)
}

fn truth_of(node: &Node) -> Option<bool> {
    node.constant().map(Value::is_true)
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
    check_text_size(argument.as_str().map_or(0, str::len))?;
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
    let branch = parameters(40062, 40063, &[("case", 40064), ("then", 40065)]);
    let mut branches =
        items(branches).map(|item| parser.parse_named(name, &branch, item)).collect::<Result<Vec<_>>>()?;
    if branches.is_empty() {
        bail!(40068, "{name} needs at least one branch");
    }
    let mut default = parser.parse_optional(given[1])?;
    // Branches that cannot be reached are dropped, so their constant parts cannot fail.
    branches.retain(|branch| truth_of(&branch[0]) != Some(false));
    if let Some(certain) = branches.iter().position(|branch| truth_of(&branch[0]).is_some()) {
        branches.truncate(certain + 1);
    } else if branches.is_empty() && matches!(default, Node::Absent) {
        default = Node::Failure(error!(40069, "{name} has no branch that can match, and no default"));
    }
    Ok(branches.into_iter().flatten().chain([default]).collect())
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
