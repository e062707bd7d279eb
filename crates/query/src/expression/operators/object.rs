//! Operators on documents.

use super::prelude::*;
use crate::element::elements;
use crate::expression::merged::Merged;
use crate::metadata;

pub(super) const OPERATORS: &[Operator] = &[
    operator("$mergeObjects", Variadic, merge),
    operator("$objectToArray", Exactly(1), to_array),
    operator("$arrayToObject", Exactly(1), from_array),
    operator("$getField", Custom(parse_get_field), get_field),
    operator("$setField", Custom(parse_set_field), set_field),
    operator("$unsetField", Custom(parse_set_field), set_field),
    operator("$meta", Custom(parse_meta), |call| {
        Ok(call.value(0)?.or_null().as_str().and_then(|name| metadata::read(call.scope.root, name)).into())
    }),
    operator("$bsonSize", Exactly(1), |call| {
        let value = call.value(0)?;
        Ok((call.document(or_return_null!(value), 31393)?.as_bytes().len() as i32).into())
    }),
];

const METADATA: &str = "textScore geoNearDistance geoNearPoint indexKey recordId sortKey randVal score scoreDetails \
    searchScore searchScoreDetails searchHighlights searchSequenceToken searchRootDocumentId vectorSearchScore";

/// The root is an argument so that the call counts as reading the document.
fn parse_meta(_: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let Some(wanted) = argument.as_str() else { bail!(17307, "{name} takes a string") };
    if !METADATA.split(' ').any(|known| known == wanted) {
        bail!(17308, "{name} knows no '{wanted}'");
    }
    Ok(vec![Node::Constant(Value::copy_of(argument)), Node::Root])
}

fn merge<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let mut merged = Merged::default();
    for value in call.values() {
        match value?.or_null() {
            RawBsonRef::Array(array) if call.arguments.len() == 1 => {
                items(array).try_for_each(|item| merged.merge(item))?
            }
            value => merged.merge(value)?,
        }
    }
    merged.to_value()
}

fn to_array<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let document = call.value(0)?;
    let mut pairs = Builder::value(ARRAY);
    for (name, value) in fields(call.document(or_return_null!(document), 40390)?) {
        let array = pairs.open(DOCUMENT, b"");
        pairs.append("k", name.as_str().into())?;
        pairs.append("v", value)?;
        pairs.close(array);
    }
    pairs.into_value()
}

/// The first item decides whether all are `[name, value]` or `{k: name, v: value}`.
fn from_array<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let pairs = call.value(0)?;
    let pairs = call.array(or_return_null!(pairs), 40386)?;
    let mut merged = Merged::default();
    let first = items(pairs).next();
    for pair in items(pairs) {
        let (name, value, has_nul) = match first {
            Some(RawBsonRef::Array(_)) => match items(call.array(pair, 40396)?).take(3).collect::<Vec<_>>()[..] {
                [name, value] => (call.string(name, 40395)?, value, 4940400),
                _ => return Err(call.error(40397, "takes arrays of two items")),
            },
            Some(RawBsonRef::Document(_)) => {
                let pair = call.document(pair, 40391)?;
                match (fields(pair).count(), lookup(pair, "k"), lookup(pair, "v")) {
                    (2, Some(name), Some(value)) => (call.string(name, 40394)?, value, 4940401),
                    (count, ..) => {
                        return Err(call.error(if count == 2 { 40393 } else { 40392 }, "takes just 'k' and 'v'"));
                    }
                }
            }
            _ => return Err(call.wrong_type(40398, "arrays or documents as pairs", pair)),
        };
        if name.contains('\0') {
            return Err(call.error(has_nul, "cannot put a NUL in a field name"));
        }
        merged.set(name, value)?;
    }
    merged.to_value()
}

fn parse_get_field(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let is_operator = |document| fields(document).next().is_some_and(|(name, _)| name.as_str().starts_with('$'));
    if argument.as_document().is_none_or(is_operator) {
        return Ok(vec![parser.parse(argument)?, parser.parse_reference("$$CURRENT")?]);
    }
    parser.parse_named(name, &parameters(3041701, 3041701, &[("field", 3041702), ("input", 3041703)]), argument)
}

fn get_field<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let name = call.value(0)?;
    let name = call.string(name.or_null(), 3041704)?;
    match call.value(1)? {
        Value::Missing => Ok(Value::Missing),
        input => input.narrow(|input| match input {
            RawBsonRef::Document(document) => Ok(lookup(document, name).into()),
            _ => Ok(if is_nullish(input) { Value::NULL } else { Value::Missing }),
        }),
    }
}

/// The arguments are the name, the input and the value, which for `$unsetField` is missing.
fn parse_set_field(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    const FIELD: (&str, i32) = ("field", 4161102);
    const INPUT: (&str, i32) = ("input", 4161109);
    let names: &[_] = if name == "$setField" { &[FIELD, ("value", 4161103), INPUT] } else { &[FIELD, INPUT] };
    let signature = parameters(4161100, 4161101, names);
    let mut nodes = parser.parse_named(name, &signature, argument)?;
    nodes[1..].reverse();
    let field = match signature.read(name, argument)?[0] {
        Some(RawBsonRef::String(path)) if path.starts_with('$') => {
            bail!(4161108, "{name} takes the name of a field, not a path; a name with '$' needs $literal")
        }
        Some(RawBsonRef::Document(call)) if !call.is_empty() => lookup(call, "$literal").or(lookup(call, "$const")),
        Some(RawBsonRef::Array(_)) => None,
        literal => literal,
    };
    match field.map(RawBsonRef::as_str) {
        None => bail!(4161106, "{name} takes a constant name"),
        Some(None) => bail!(4161107, "{name} takes a string as the name"),
        Some(Some(field)) if field.contains('\0') => bail!(9534700, "{name} cannot put a NUL in a field name"),
        Some(Some(_)) => Ok(nodes),
    }
}

fn set_field<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (name, input) = (call.value(0)?, call.value(1)?);
    let (name, input) = (call.string(name.or_null(), 4161107)?, call.document(or_return_null!(input), 4161105)?);
    let mut value = Some(call.value(2)?);
    let mut changed = Builder::value(DOCUMENT);
    for element in elements(input) {
        match value.take_if(|_| element.name == name.as_bytes()) {
            Some(value) => changed.append_value(name, &value)?,
            None => changed.copy(element),
        }
    }
    changed.append_value(name, &value.unwrap_or_default())?;
    changed.into_value()
}
