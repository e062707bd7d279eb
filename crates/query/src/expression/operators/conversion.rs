//! Types, and conversions between them. A failure that `onError` can catch has the code `ConversionFailure`.

use bson::DateTime;
use bson::oid::ObjectId;
use bson::spec::ElementType;
use shardine_wire::error;

use super::date::instant_of;
use super::date_format;
use super::prelude::*;
use crate::number::decimal;
use crate::value::{element_type_name, truncate};
use crate::{display, hash_value, is_number, is_truthy, type_name};

pub(super) const OPERATORS: &[Operator] = &[
    operator("$type", Exactly(1), |call| Ok(RawBsonRef::String(call.value(0)?.type_name()).into())),
    operator("$isNumber", Exactly(1), |call| Ok(is_number(call.value(0)?.or_null()).into())),
    operator("$toBool", Custom(parse_one), |call| shorthand(call, ElementType::Boolean)),
    operator("$toInt", Custom(parse_one), |call| shorthand(call, ElementType::Int32)),
    operator("$toLong", Custom(parse_one), |call| shorthand(call, ElementType::Int64)),
    operator("$toDouble", Custom(parse_one), |call| shorthand(call, ElementType::Double)),
    operator("$toDecimal", Custom(parse_one), |call| shorthand(call, ElementType::Decimal128)),
    operator("$toString", Custom(parse_one), |call| shorthand(call, ElementType::String)),
    operator("$toDate", Custom(parse_one), |call| shorthand(call, ElementType::DateTime)),
    operator("$toObjectId", Custom(parse_one), |call| shorthand(call, ElementType::ObjectId)),
    operator("$convert", Custom(parse_convert), evaluate_convert),
    operator("$toHashedIndexKey", Custom(|parser, _, argument| Ok(vec![parser.parse(argument)?])), |call| {
        Ok(hash_value(call.value(0)?.or_null()).into())
    }),
];

fn parse_one(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let nodes = parser.parse_list(argument)?;
    if nodes.len() != 1 {
        bail!(50723, "{name} takes one argument, not {}", nodes.len());
    }
    Ok(nodes)
}

fn shorthand(call: &Call, target: ElementType) -> Result<Value<'static>> {
    let value = call.value(0)?;
    convert(or_return_null!(value), target)
}

fn parse_convert(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let mut given = argument.as_document().into_iter().flat_map(fields).map(|(name, _)| name.as_str());
    if let Some(option) = given.find(|name| matches!(*name, "format" | "byteOrder" | "base")) {
        return Err(Error::unsupported(format_args!("the option '{option}' of {name}")));
    }
    let names = &[("input", FAILED_TO_PARSE), ("to", FAILED_TO_PARSE), ("onError", OPTIONAL), ("onNull", OPTIONAL)];
    parser.parse_named(name, &parameters(FAILED_TO_PARSE, FAILED_TO_PARSE, names), argument)
}

fn evaluate_convert<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let target = call.value(1)?.present().map(|target| target_type(call, target)).transpose()?;
    let input = call.value(0)?;
    let Some(input) = input.present() else { return call.value_or(3, RawBsonRef::Null) };
    let Some(target) = target else { return Ok(Value::NULL) };
    match convert(input, target) {
        Err(error) if error.code() == Code::ConversionFailure && call.is_given(2) => call.value(2),
        result => result,
    }
}

fn target_type(call: &Call, target: RawBsonRef) -> Result<ElementType> {
    let mut types = (0..=u8::MAX).filter_map(ElementType::from);
    let (found, code) = match target {
        RawBsonRef::String(name) => (types.find(|kind| element_type_name(*kind) == name), BAD_VALUE),
        RawBsonRef::Document(_) => return Err(Error::unsupported("a document as the target of $convert")),
        number => (types.find(|kind| Some(i64::from(*kind as i8)) == as_i64(number)), FAILED_TO_PARSE),
    };
    found.ok_or_else(|| call.error(code, format_args!("knows no type {}", display(target))))
}

fn convert(value: RawBsonRef, target: ElementType) -> Result<Value<'static>> {
    use ElementType as To;
    use RawBsonRef as From;
    let converted = match (value, target) {
        (_, To::Boolean) => Some(is_truthy(value).into()),
        (From::Binary(_), _)
        | (_, To::Binary)
        | (From::String(_) | From::Array(_) | From::Document(_), To::Array | To::EmbeddedDocument) => {
            return Err(unsupported(value, target));
        }
        (_, To::String) => Some(Value::text(&to_text(value)?)?),
        (From::String(text), To::ObjectId) => ObjectId::parse_str(text).ok().map(|id| From::ObjectId(id).into()),
        (From::ObjectId(_), To::ObjectId) => Some(Value::copy_of(value)),
        (From::String(text), To::DateTime) => Some(date_format::parse(text)?.into()),
        (From::Int64(_) | From::Double(_) | From::Decimal128(_), To::DateTime) => {
            truncate(value).map(|(millis, _)| DateTime::from_millis(millis).into())
        }
        (_, To::DateTime) => instant_of(value).map(Value::from),
        (From::DateTime(_), To::Int32) => None,
        (From::DateTime(date), _) => cast(Number::Int64(date.timestamp_millis()), target).map(Value::from),
        (From::Boolean(truth), _) => cast(Number::Int32(truth.into()), target).map(Value::from),
        (From::String(text), _) => parse_number(text, target).map(Value::from),
        _ => Number::of(value).and_then(|number| cast(number, target)).map(Value::from),
    };
    converted
        .ok_or_else(|| error!(ConversionFailure, "cannot convert {} to {}", display(value), element_type_name(target)))
}

fn unsupported(value: RawBsonRef, target: ElementType) -> Error {
    Error::unsupported(format_args!("converting {} to {}", type_name(value), element_type_name(target)))
}

fn cast(number: Number, target: ElementType) -> Option<Number> {
    match (number, target) {
        (_, ElementType::Int32) => truncate(number.into())?.0.try_into().ok().map(Number::Int32),
        (_, ElementType::Int64) => Some(Number::Int64(truncate(number.into())?.0)),
        (Number::Decimal(decimal), ElementType::Double) => parse_number(&decimal.to_string(), target),
        (_, ElementType::Double) => Some(Number::Double(number.to_f64())),
        (_, ElementType::Decimal128) => Some(number.to_decimal().into()),
        _ => None,
    }
}

fn parse_number(text: &str, target: ElementType) -> Option<Number> {
    let number = match target {
        ElementType::Int32 => return text.parse().ok().map(Number::Int32),
        ElementType::Int64 => return text.parse().ok().map(Number::Int64),
        ElementType::Double => Number::Double(text.parse().ok()?),
        ElementType::Decimal128 => text.parse::<f64>().ok().map(|_| decimal::from_text(text))?.into(),
        _ => return None,
    };
    // Digits that became infinity or zero are out of the type's range.
    let has_magnitude =
        text.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e')).any(|byte| matches!(byte, b'1'..=b'9'));
    let is_lost = !is_truthy(number.into()) || !number.to_decimal().is_finite();
    (!(has_magnitude && is_lost)).then_some(number)
}

pub(super) fn to_text(value: RawBsonRef) -> Result<String> {
    Ok(match value {
        RawBsonRef::String(text) => text.to_owned(),
        RawBsonRef::Boolean(truth) => truth.to_string(),
        RawBsonRef::Int32(number) => number.to_string(),
        RawBsonRef::Int64(number) => number.to_string(),
        RawBsonRef::Double(number) => double_text(number, 16),
        RawBsonRef::Decimal128(number) => number.to_string(),
        RawBsonRef::ObjectId(id) => id.to_hex(),
        RawBsonRef::DateTime(date) => date_format::to_iso(date)?,
        _ => return Err(unsupported(value, ElementType::String)),
    })
}

/// The shortest digits that read back as `number`, with an exponent from `10^plain_digits_max` up and below `10^-4`.
pub(super) fn double_text(number: f64, plain_digits_max: i32) -> String {
    let scientific = format!("{number:e}");
    let parts = scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)));
    match parts {
        None => scientific.replace("inf", "Infinity"),
        Some((_, exponent)) if (-4..plain_digits_max).contains(&exponent) => number.to_string(),
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
    }
}
