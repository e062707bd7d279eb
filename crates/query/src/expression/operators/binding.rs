//! The operators that bind variables.

use super::prelude::*;
use crate::expression::check_user_variable;

pub(super) const OPERATORS: &[Operator] = &[
    operator("$let", Custom(parse_let), evaluate_let),
    operator("$map", Custom(parse_map), map),
    operator("$filter", Custom(parse_filter), filter),
    operator("$reduce", Custom(parse_reduce), reduce),
];

const INDEX: &str = "IDX";

/// The arguments are the variables' values, and then the body.
fn parse_let(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let given = parameters(16874, 16875, &[("vars", 16876), ("in", 16877)]).read(name, argument)?;
    let variables = given[0].and_then(|given| given.as_document().or(given.as_array().map(crate::array_as_document)));
    let variables = variables.ok_or_else(|| error!(10065, "{name} takes a document of variables"))?;
    let names: Vec<_> =
        fields(variables).map(|(name, _)| variable_name(Some(name.as_str().into()), "")).collect::<Result<_>>()?;
    let mut nodes = fields(variables).map(|(_, value)| parser.parse(value)).collect::<Result<Vec<_>>>()?;
    nodes.push(parser.parse_with(&names, given[1])?);
    Ok(nodes)
}

fn evaluate_let<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let body = call.arguments.len() - 1;
    let mut values = smallvec::SmallVec::<Value, 2>::new();
    let mut bytes = 0;
    for value in call.values().take(body) {
        let value = value?;
        bytes += value.heap_bytes();
        check_size(bytes)?;
        values.push(value);
    }
    call.value_with(body, &values)
}

fn variable_name<'a>(given: Option<RawBsonRef<'a>>, default: &'a str) -> Result<&'a str> {
    match given.map(|name| name.as_str().unwrap_or_default()) {
        None => Ok(default),
        Some("CURRENT") => Ok("CURRENT"),
        Some(name) => check_user_variable(name).map(|()| name),
    }
}

/// Parses the part that runs for each item. Each variable has the name that was given, or else its default.
fn parse_body(
    parser: &mut Parser,
    variables: &[(Option<RawBsonRef>, &str)],
    same_name: i32,
    body: Option<RawBsonRef>,
) -> Result<Node> {
    let mut names = Vec::new();
    for (given, default) in variables {
        let name = variable_name(*given, default)?;
        if names.contains(&name) {
            return Err(Error::new(Code(same_name), format!("two variables are named '{name}'")));
        }
        names.push(name);
    }
    parser.parse_with(&names, body)
}

fn parse_map(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let names = &[("input", 16880), ("in", 16882), ("as", OPTIONAL), ("arrayIndexAs", OPTIONAL)];
    let given = parameters(16878, 16879, names).read(name, argument)?;
    let input = parser.parse_optional(given[0])?;
    Ok(vec![input, parse_body(parser, &[(given[2], "this"), (given[3], INDEX)], 9375801, given[1])?])
}

fn map<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let input = call.value(0)?;
    let mut mapped = Builder::value(ARRAY);
    for (item, index) in items(call.array(or_return_null!(input), 16883)?).zip(0..) {
        mapped.push(call.value_with(1, &[item.into(), index.into()])?.or_null())?;
    }
    mapped.into_value()
}

fn parse_filter(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let names = &[("input", 28648), ("cond", 28650), ("as", OPTIONAL), ("arrayIndexAs", OPTIONAL), ("limit", OPTIONAL)];
    let given = parameters(28646, 28647, names).read(name, argument)?;
    let input = parser.parse_optional(given[0])?;
    let condition = parse_body(parser, &[(given[2], "this"), (given[3], INDEX)], 9375802, given[1])?;
    Ok(vec![input, condition, parser.parse_optional(given[4])?])
}

fn filter<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let input = call.value(0)?;
    let input = call.array(or_return_null!(input), 28651)?;
    let mut wanted = call.value(2)?.present().map_or(Ok(i32::MAX), |limit| call.int32(limit, 327391, 327391))?;
    if wanted < 1 {
        return Err(call.error(327392, "takes a positive limit"));
    }
    let mut kept = Builder::value(ARRAY);
    for (item, index) in items(input).zip(0..) {
        if wanted > 0 && call.value_with(1, &[item.into(), index.into()])?.is_true() {
            kept.push(item)?;
            wanted -= 1;
        }
    }
    kept.into_value()
}

fn parse_reduce(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let names = &[
        ("input", 40077),
        ("initialValue", 40078),
        ("in", 40079),
        ("as", OPTIONAL),
        ("valueAs", OPTIONAL),
        ("arrayIndexAs", OPTIONAL),
    ];
    let given = parameters(40075, 40076, names).read(name, argument)?;
    let variables = [(given[3], "this"), (given[4], "value"), (given[5], INDEX)];
    let (input, initial) = (parser.parse_optional(given[0])?, parser.parse_optional(given[1])?);
    Ok(vec![input, initial, parse_body(parser, &variables, 9298401, given[2])?])
}

fn reduce<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let input = call.value(0)?;
    let input = call.array(or_return_null!(input), 40080)?;
    let mut value = call.value(1)?;
    for (item, index) in items(input).zip(0..) {
        value = call.value_with(2, &[item.into(), value, index.into()])?;
    }
    Ok(value)
}
