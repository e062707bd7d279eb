//! The key encoding: bytes that order as their values do. **This is a stored format**, in records, indexes and chunks.
//!
//! Equal values encode alike, whatever their types, so a key cannot be decoded. No encoding is a prefix of another,
//! so keys can be concatenated, and inverting every byte reverses the order. A key starts with a tag that is never
//! `00` or `FF`, even inverted, so `prefix ++ [FF]` is above every key that extends `prefix`. Integers are big-endian.
//!
//! | Tag | Value | What follows |
//! | --- | --- | --- |
//! | `08`, `10`, `18` | MinKey, undefined, null | |
//! | `20` | NaN | |
//! | `21`..`29` | negative number | its magnitude's encoding, inverted, with the tag mirrored around `2A` |
//! | `2A` | zero | |
//! | `2B`..`32` | positive, below 2^63 | `whole * 2 + has_fraction` in 1 to 8 bytes; with a fraction, a *real* |
//! | `33` | 2^63 and above | a *real* |
//! | `40` | string, symbol | *text*; under a collation, ICU's sort key and `00` |
//! | `48` | document | for each field the first tag of its type, its name as *text* and its key; then `00` |
//! | `50` | array | the key of each item; then `00` |
//! | `58` | binary | length (4 bytes), subtype, bytes |
//! | `60` | ObjectId | 12 bytes |
//! | `68`, `69` | false, true | |
//! | `70` | date | milliseconds with the sign bit flipped (8 bytes) |
//! | `78` | timestamp | seconds, increment (4 bytes each) |
//! | `80` | regex | pattern and options as *text* |
//! | `88` | DBPointer | length (4 bytes), its BSON bytes |
//! | `90`, `98` | code, code with scope | *text*; then the scope's fields, as for a document |
//! | `F0` | MaxKey | |
//!
//! *Text* is each UTF-8 byte plus one, then `00`; UTF-8 has no `FF`, so nothing needs escaping. A *real* is the bits
//! of the greatest double not above the magnitude, then `00` if that is exact. Otherwise the number is a decimal, and
//! `01`, its exponent plus 2^15 (2 bytes) and its coefficient padded to 34 digits (15 bytes) follow.

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{fields, items};

use crate::decimal::{Decimal, Magnitude};
use crate::element::with_payload;
use crate::value::{I64_END, TypeClass, binary_rank};

const END: u8 = 0x00;
pub(crate) const NAN_TAG: u8 = 0x20;
pub(crate) const ZERO_TAG: u8 = 0x2A;
const LARGE_TAG: u8 = ZERO_TAG + 9;

/// The least tag of a class.
pub(crate) fn first_tag(class: TypeClass) -> u8 {
    match class {
        TypeClass::MinKey => 0x08,
        TypeClass::Undefined => 0x10,
        TypeClass::Null => 0x18,
        TypeClass::Number => NAN_TAG,
        TypeClass::String => 0x40,
        TypeClass::Document => 0x48,
        TypeClass::Array => 0x50,
        TypeClass::Binary => 0x58,
        TypeClass::ObjectId => 0x60,
        TypeClass::Boolean => 0x68,
        TypeClass::Date => 0x70,
        TypeClass::Timestamp => 0x78,
        TypeClass::Regex => 0x80,
        TypeClass::DbPointer => 0x88,
        TypeClass::Code => 0x90,
        TypeClass::CodeWithScope => 0x98,
        TypeClass::MaxKey => 0xF0,
    }
}

/// A byte above every tag of a class and below those of the next. The byte below a class's first tag is unused too.
pub(crate) fn tag_above(class: TypeClass) -> u8 {
    if class == TypeClass::Number { LARGE_TAG + 1 } else { first_tag(class) + 2 }
}

/// Appends the key of `value`.
#[inline]
pub fn encode_key(value: RawBsonRef, out: &mut Vec<u8>) {
    encode_with(value, out, encode_text);
}

/// Appends the key of `value`, with `string` for what follows the tag of each string in it.
pub(crate) fn encode_with(value: RawBsonRef, out: &mut Vec<u8>, string: impl Fn(&str, &mut Vec<u8>) + Copy) {
    use RawBsonRef::*;
    match value {
        Int32(integer) => return encode_integer(integer.into(), out),
        Int64(integer) => return encode_integer(integer, out),
        Double(double) => return encode_double(double, out),
        Decimal128(decimal) => return encode_decimal(decimal.into(), out),
        Boolean(boolean) => return out.push(first_tag(TypeClass::Boolean) + u8::from(boolean)),
        _ => out.push(first_tag(TypeClass::of(value))),
    }
    match value {
        String(text) | Symbol(text) => string(text, out),
        JavaScriptCode(text) => encode_text(text, out),
        Document(document) => encode_fields(document, out, string),
        Array(array) => {
            items(array).for_each(|item| encode_with(item, out, string));
            out.push(END);
        }
        Binary(binary) => {
            let (length, subtype, bytes) = binary_rank(binary);
            out.extend(length.to_be_bytes());
            out.push(subtype);
            out.extend(bytes);
        }
        ObjectId(id) => out.extend(id.bytes()),
        DateTime(date) => out.extend((date.timestamp_millis() ^ i64::MIN).to_be_bytes()),
        Timestamp(timestamp) => {
            out.extend(timestamp.time.to_be_bytes());
            out.extend(timestamp.increment.to_be_bytes());
        }
        RegularExpression(regex) => {
            encode_text(regex.pattern.as_str(), out);
            encode_text(regex.options.as_str(), out);
        }
        DbPointer(_) => with_payload(value, |payload| {
            out.extend((payload.len() as u32).to_be_bytes());
            out.extend(payload);
        }),
        JavaScriptCodeWithScope(code) => {
            encode_text(code.code, out);
            encode_fields(code.scope, out, encode_text);
        }
        _ => {}
    }
}

pub(crate) fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

fn encode_text(text: &str, out: &mut Vec<u8>) {
    out.reserve(text.len() + 1);
    out.extend(text.bytes().map(|byte| byte + 1));
    out.push(END);
}

fn encode_fields(document: &RawDocument, out: &mut Vec<u8>, string: impl Fn(&str, &mut Vec<u8>) + Copy) {
    for (name, value) in fields(document) {
        out.push(first_tag(TypeClass::of(value)));
        encode_text(name.as_str(), out);
        encode_with(value, out, string);
    }
    out.push(END);
}

fn encode_integer(integer: i64, out: &mut Vec<u8>) {
    if integer == i64::MIN {
        return encode_double(-I64_END, out);
    }
    encode_signed(integer < 0, out, |out| encode_whole(integer.unsigned_abs(), false, out));
}

fn encode_double(double: f64, out: &mut Vec<u8>) {
    if double.is_nan() {
        return out.push(NAN_TAG);
    }
    let magnitude = double.abs();
    encode_signed(double < 0.0, out, |out| {
        let whole = (magnitude < I64_END).then(|| (magnitude as u64, magnitude.fract() != 0.0));
        encode_magnitude(whole, out, |out| encode_real(magnitude, None, out));
    });
}

fn encode_decimal(decimal: Decimal, out: &mut Vec<u8>) {
    match decimal {
        Decimal::NaN => out.push(NAN_TAG),
        Decimal::Infinite { negative } => encode_double(if negative { f64::NEG_INFINITY } else { f64::INFINITY }, out),
        Decimal::Finite { negative, magnitude } => encode_signed(negative, out, |out| {
            let whole = magnitude.whole().filter(|(whole, _)| *whole < 1 << 63);
            encode_magnitude(whole, out, |out| {
                let (floor, exact) = magnitude.floor_double();
                encode_real(floor, (!exact).then_some(magnitude), out);
            });
        }),
    }
}

#[inline]
fn encode_signed(negative: bool, out: &mut Vec<u8>, magnitude: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    magnitude(out);
    if negative {
        out[start] = 2 * ZERO_TAG - out[start];
        invert(&mut out[start + 1..]);
    }
}

fn encode_magnitude(whole: Option<(u64, bool)>, out: &mut Vec<u8>, real: impl FnOnce(&mut Vec<u8>)) {
    match whole {
        Some((whole, has_fraction)) => encode_whole(whole, has_fraction, out),
        None => out.push(LARGE_TAG),
    }
    if whole.is_none_or(|(_, has_fraction)| has_fraction) {
        real(out);
    }
}

#[inline]
fn encode_whole(whole: u64, has_fraction: bool, out: &mut Vec<u8>) {
    let marked = whole << 1 | u64::from(has_fraction);
    let skipped = marked.leading_zeros() as usize / 8;
    out.reserve(9);
    out.push(ZERO_TAG + 8 - skipped as u8);
    out.extend_from_slice(&marked.to_be_bytes()[skipped..]);
}

fn encode_real(floor: f64, above_floor: Option<Magnitude>, out: &mut Vec<u8>) {
    out.extend(floor.to_bits().to_be_bytes());
    out.push(above_floor.is_some().into());
    if let Some(magnitude) = above_floor {
        let (exponent, coefficient) = magnitude.normalized();
        out.extend(((exponent + (1 << 15)) as u16).to_be_bytes());
        out.extend(&coefficient.to_be_bytes()[1..]);
    }
}
