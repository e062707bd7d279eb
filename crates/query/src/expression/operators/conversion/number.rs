//! Conversions to and from numbers. `None` is a failure.

use bson::raw::RawBsonRef;
use bson::spec::ElementType;

use crate::number::decimal;
use crate::value::truncate;
use crate::{Number, as_i64, is_truthy};

pub fn cast(number: Number, target: ElementType) -> Option<Number> {
    match (number, target) {
        (_, ElementType::Int32) => truncate(number.into())?.0.try_into().ok().map(Number::Int32),
        (_, ElementType::Int64) => Some(Number::Int64(truncate(number.into())?.0)),
        (Number::Decimal(decimal), ElementType::Double) => parse(&decimal.to_string(), target, None),
        (_, ElementType::Double) => Some(Number::Double(number.to_f64())),
        (_, ElementType::Decimal128) => Some(number.to_decimal().into()),
        _ => None,
    }
}

/// With a base, only whole numbers are read.
pub fn parse(text: &str, target: ElementType, base: Option<u32>) -> Option<Number> {
    let number = match (target, base) {
        (ElementType::Double, None) => Number::Double(text.parse().ok()?),
        (ElementType::Decimal128, None) => text.parse::<f64>().ok().and_then(|_| decimal::truncated(text))?.into(),
        _ => return cast(Number::Int64(i64::from_str_radix(text, base.unwrap_or(10)).ok()?), target),
    };
    // Digits that became infinity or zero are out of the type's range.
    let has_magnitude =
        text.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e')).any(|byte| matches!(byte, b'1'..=b'9'));
    let is_lost = !is_truthy(number.into()) || !number.is_finite();
    (!(has_magnitude && is_lost)).then_some(number)
}

pub fn in_base(value: RawBsonRef, base: u32) -> Option<String> {
    let whole = as_i64(value).filter(|whole| matches!(value, RawBsonRef::Int64(_)) || i32::try_from(*whole).is_ok())?;
    let (sign, magnitude) = (if whole < 0 { "-" } else { "" }, whole.unsigned_abs());
    Some(match base {
        2 => format!("{sign}{magnitude:b}"),
        8 => format!("{sign}{magnitude:o}"),
        16 => format!("{sign}{magnitude:X}"),
        _ => whole.to_string(),
    })
}

pub fn to_bytes(value: RawBsonRef, is_big_endian: bool) -> Option<Vec<u8>> {
    let mut bytes = match value {
        RawBsonRef::Int32(number) => number.to_le_bytes().to_vec(),
        RawBsonRef::Int64(number) => number.to_le_bytes().to_vec(),
        RawBsonRef::Double(number) => number.to_le_bytes().to_vec(),
        _ => return None,
    };
    if is_big_endian {
        bytes.reverse();
    }
    Some(bytes)
}

pub fn from_bytes(bytes: &[u8], target: ElementType, is_big_endian: bool) -> Option<Number> {
    let push = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
    let bits = if is_big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) };
    let signed = || (bits << (64 - 8 * bytes.len())) as i64 >> (64 - 8 * bytes.len());
    Some(match (target, bytes.len()) {
        (ElementType::Int32, 1 | 2 | 4) => Number::Int32(signed() as i32),
        (ElementType::Int64, 1 | 2 | 4 | 8) => Number::Int64(signed()),
        (ElementType::Double, 4) => Number::Double(f32::from_bits(bits as u32).into()),
        (ElementType::Double, 8) => Number::Double(f64::from_bits(bits)),
        _ => return None,
    })
}
