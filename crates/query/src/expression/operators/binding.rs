//! The operators that bind variables.

use super::prelude::*;
use crate::is_truthy;

pub(super) const OPERATORS: &[Operator] = &[
    operator("$let", Custom(parse_let), evaluate_let),
    operator("$map", Custom(parse_map), map),
    operator("$filter", Custom(parse_filter), filter),
    operator("$reduce", Custom(parse_reduce), reduce),
];

/// The arguments are the variables' values, and then the body.
fn parse_let(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let given = parameters(16874, 16875, &[("vars", 16876), ("in", 16877)]).read(name, argument)?;
    let Some(RawBsonRef::Document(variables)) = given[0] else { bail!(10065, "{name} takes a document of variables") };
    let names: Vec<_> = fields(variables).map(|(name, _)| name.as_str()).collect();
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

fn variable_name<'a>(given: Option<RawBsonRef<'a>>, default: &'a str) -> &'a str {
    given.map_or(default, |name| name.as_str().unwrap_or_default())
}

/// Parses the part that runs for each item.
fn parse_body(
    parser: &mut Parser,
    variables: &[&str],
    index: Option<RawBsonRef>,
    body: Option<RawBsonRef>,
) -> Result<Node> {
    if index.is_some() {
        return Err(Error::unsupported("arrayIndexAs"));
    }
    parser.parse_with(variables, body)
}

fn parse_map(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let names = &[("input", 16880), ("in", 16882), ("as", OPTIONAL), ("arrayIndexAs", OPTIONAL)];
    let given = parameters(16878, 16879, names).read(name, argument)?;
    let input = parser.parse_optional(given[0])?;
    Ok(vec![input, parse_body(parser, &[variable_name(given[2], "this")], given[3], given[1])?])
}

fn map<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let input = call.value(0)?;
    let mut mapped = Builder::value(ARRAY);
    for item in items(call.array(or_return_null!(input), 16883)?) {
        mapped.push(call.value_with(1, &[item.into()])?.or_null())?;
    }
    mapped.into_value()
}

fn parse_filter(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let names = &[("input", 28648), ("cond", 28650), ("as", OPTIONAL), ("arrayIndexAs", OPTIONAL), ("limit", OPTIONAL)];
    let given = parameters(28646, 28647, names).read(name, argument)?;
    let input = parser.parse_optional(given[0])?;
    let condition = parse_body(parser, &[variable_name(given[2], "this")], given[3], given[1])?;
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
    for item in items(input) {
        if wanted > 0 && is_truthy(call.value_with(1, &[item.into()])?.or_null()) {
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
    let variables = [variable_name(given[3], "this"), variable_name(given[4], "value")];
    let (input, initial) = (parser.parse_optional(given[0])?, parser.parse_optional(given[1])?);
    Ok(vec![input, initial, parse_body(parser, &variables, given[5], given[2])?])
}

fn reduce<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let input = call.value(0)?;
    let input = call.array(or_return_null!(input), 40080)?;
    let mut value = call.value(1)?;
    for item in items(input) {
        value = call.value_with(2, &[item.into(), value])?;
    }
    Ok(value)
}
