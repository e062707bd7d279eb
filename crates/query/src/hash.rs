//! The hash of a hashed key. It is MongoDB's, so that chunk bounds mean the same in both, with one exception.
//!
//! MongoDB cuts off a double's fraction but rounds a decimal's, so that 1.5 has two hashes and a query for one misses
//! the other. Here a decimal that equals a double hashes as that double, and **equal values always hash alike**.

use bson::raw::{RawBsonRef, RawDocument};
use md5::{Digest, Md5};
use shardine_wire::fields;

use crate::decimal::Decimal;
use crate::element::{array_as_document, with_payload};
use crate::value::{I64_END, TypeClass};

const SEED: i32 = 0;

/// The first eight bytes of the MD5 of a seed, the value's type class and the value.
pub fn hash_value(value: RawBsonRef) -> i64 {
    let mut hasher = Md5::new();
    hasher.update(SEED.to_le_bytes());
    hash_element(None, value, &mut hasher);
    i64::from_le_bytes(*hasher.finalize().first_chunk().expect("an MD5 digest has 16 bytes"))
}

fn hash_element(name: Option<&str>, value: RawBsonRef, hasher: &mut Md5) {
    hasher.update((TypeClass::of(value) as i32).to_le_bytes());
    if let Some(name) = name {
        hasher.update(name);
        hasher.update([0]);
    }
    match value {
        RawBsonRef::Int32(integer) => hasher.update(i64::from(integer).to_le_bytes()),
        RawBsonRef::Int64(integer) => hasher.update(integer.to_le_bytes()),
        RawBsonRef::Double(double) => hasher.update(double_to_integer(double).to_le_bytes()),
        RawBsonRef::Decimal128(decimal) => hasher.update(decimal_to_integer(decimal.into()).to_le_bytes()),
        RawBsonRef::String(text) => {
            hasher.update((text.len() as u32 + 1).to_le_bytes());
            hasher.update(text);
            hasher.update([0]);
        }
        RawBsonRef::ObjectId(id) => hasher.update(id.bytes()),
        RawBsonRef::Document(document) => hash_fields(document, hasher),
        RawBsonRef::Array(array) => hash_fields(array_as_document(array), hasher),
        RawBsonRef::JavaScriptCodeWithScope(code) => hash_fields(code.scope, hasher),
        _ => with_payload(value, |payload| hasher.update(payload)),
    }
}

fn hash_fields(document: &RawDocument, hasher: &mut Md5) {
    for (name, value) in fields(document) {
        hash_element(Some(name.as_str()), value, hasher);
    }
    hasher.update(0i32.to_le_bytes());
}

fn double_to_integer(double: f64) -> i64 {
    // MongoDB's first conversion overflowed at exactly 2^63, and stored hashes have kept it that way.
    if double == I64_END { i64::MIN } else { double as i64 }
}

fn decimal_to_integer(decimal: Decimal) -> i64 {
    let (negative, rounded) = match decimal {
        Decimal::NaN => return 0,
        Decimal::Infinite { negative } => (negative, u64::MAX),
        Decimal::Finite { negative, magnitude } => {
            // The two conversions can differ only for these, which spares the others a slow search for their double.
            if let Some((_, true) | (0x8000_0000_0000_0000, _)) = magnitude.whole()
                && let (double, true) = magnitude.floor_double()
            {
                return double_to_integer(if negative { -double } else { double });
            }
            (negative, magnitude.rounded().unwrap_or(u64::MAX))
        }
    };
    if negative { 0i64.saturating_sub_unsigned(rounded) } else { 0i64.saturating_add_unsigned(rounded) }
}
