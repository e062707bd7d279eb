//! Binary data: its size, hashes, fresh identifiers, and its forms as text and as a vector.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use bson::raw::{RawArray, RawBinaryRef};
use bson::spec::BinarySubtype;
use md5::Md5;
use sha2::{Digest, Sha256};
use uuid::Uuid;
use xxhash_rust::xxh64::xxh64;

use super::prelude::*;
use crate::value::binary_rank;

pub(super) const OPERATORS: &[Operator] = &[
    operator("$binarySize", Exactly(1), |call| {
        let value = call.value(0)?;
        Ok(match or_return_null!(value) {
            RawBsonRef::Binary(binary) => binary_rank(binary).0 as i32,
            other => call.string(other, 51276)?.len() as i32,
        }
        .into())
    }),
    operator("$subtype", Exactly(1), |call| {
        let value = call.value(0)?;
        match or_return_null!(value) {
            RawBsonRef::Binary(binary) => Ok(i32::from(u8::from(binary.subtype)).into()),
            other => Err(call.wrong_type(10389300, "binary data", other)),
        }
    }),
    operator("$hash", HASH, |call| hash(call, |digest| Ok(Value::binary(BinarySubtype::Generic, digest)))),
    operator("$hexHash", HASH, |call| hash(call, |digest| Value::text(&hex::encode_upper(digest)))),
    operator("$createUUID", Custom(|_, name, argument| Parser::parse_nothing(name, argument, 10065, 10081901)), |_| {
        Ok(Value::binary(BinarySubtype::Uuid, &bson::Uuid::new().bytes()))
    }),
    operator(
        "$createObjectId",
        Custom(|_, name, argument| Parser::parse_nothing(name, argument, FAILED_TO_PARSE, FAILED_TO_PARSE)),
        |_| Ok(RawBsonRef::ObjectId(bson::oid::ObjectId::new()).into()),
    ),
];

const HASH: Signature =
    Named(parameters(FAILED_TO_PARSE, FAILED_TO_PARSE, &[("input", FAILED_TO_PARSE), ("algorithm", FAILED_TO_PARSE)]));

// The first byte of a vector says what it holds, and the second how many bits of the last byte are unused.
const INT8_VECTOR: u8 = 0x03;
const FLOAT32_VECTOR: u8 = 0x27;
const BIT_VECTOR: u8 = 0x10;

fn hash(call: &Call, present: fn(&[u8]) -> Result<Value<'static>>) -> Result<Value<'static>> {
    let (input, algorithm) = (call.value(0)?, call.value(1)?);
    let bytes = match or_return_null!(input) {
        RawBsonRef::Binary(binary) => binary.bytes,
        other => call.string(other, 10754000)?.as_bytes(),
    };
    match call.string(algorithm.or_null(), 10754001)? {
        "md5" => present(&Md5::digest(bytes)),
        "sha256" => present(&Sha256::digest(bytes)),
        "xxh64" => present(&xxh64(bytes, 0).to_be_bytes()),
        other => Err(call.error(10754002, format_args!("knows md5, sha256 and xxh64, not '{other}'"))),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    /// A UUID as one, and anything else in base64. It cannot be read back.
    Auto,
    Base64,
    Base64Url,
    Hex,
    Utf8,
    Uuid,
}

impl Format {
    pub fn parse(name: &str) -> Result<Format> {
        Ok(match name {
            "auto" => Format::Auto,
            "base64" => Format::Base64,
            "base64url" => Format::Base64Url,
            "hex" => Format::Hex,
            "utf8" => Format::Utf8,
            "uuid" => Format::Uuid,
            _ => bail!(4341125, "there is no format '{name}'"),
        })
    }

    pub fn encode(self, binary: RawBinaryRef) -> Option<String> {
        let uuid = Uuid::from_slice(binary.bytes).ok().filter(|_| binary.subtype == BinarySubtype::Uuid);
        match (self, uuid) {
            (Format::Uuid, _) | (Format::Auto, Some(_)) => uuid.map(|uuid| uuid.to_string()),
            (Format::Auto | Format::Base64, _) => Some(STANDARD.encode(binary.bytes)),
            (Format::Base64Url, _) => Some(URL_SAFE_NO_PAD.encode(binary.bytes)),
            (Format::Hex, _) => Some(hex::encode_upper(binary.bytes)),
            (Format::Utf8, _) => String::from_utf8(binary.bytes.to_vec()).ok(),
        }
    }

    pub fn decode(self, text: &str, subtype: BinarySubtype) -> Option<Value<'static>> {
        let bytes = match self {
            Format::Auto => return None,
            _ if (self == Format::Uuid) != (subtype == BinarySubtype::Uuid) => return None,
            Format::Base64 => STANDARD.decode(text).ok()?,
            Format::Base64Url => URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()?,
            Format::Hex => hex::decode(text).ok()?,
            Format::Utf8 => text.into(),
            Format::Uuid => text.parse::<uuid::fmt::Hyphenated>().ok()?.as_uuid().as_bytes().into(),
        };
        Some(Value::binary(subtype, &bytes))
    }
}

pub(super) fn vector_to_array(binary: RawBinaryRef) -> Result<Value<'static>> {
    match (binary.subtype, binary.bytes) {
        (BinarySubtype::Vector, []) => Builder::array_of([]),
        (BinarySubtype::Vector, [INT8_VECTOR, 0, bytes @ ..]) => {
            Builder::array_of(bytes.iter().map(|byte| i32::from(*byte as i8).into()))
        }
        (BinarySubtype::Vector, [FLOAT32_VECTOR, 0, bytes @ ..]) if let (floats, []) = bytes.as_chunks() => {
            Builder::array_of(floats.iter().map(|float| f64::from(f32::from_le_bytes(*float)).into()))
        }
        (BinarySubtype::Vector, [BIT_VECTOR, unused @ ..8, bytes @ ..]) => {
            let count = (8 * bytes.len()).saturating_sub((*unused).into());
            Builder::array_of((0..count).map(|bit| (bytes[bit / 8] << (bit % 8) >= 0x80).into()))
        }
        _ => bail!(ConversionFailure, "the binary data is not a vector"),
    }
}

/// The narrowest kind of vector that holds the items.
pub(super) fn array_to_vector(array: &RawArray) -> Option<Value<'static>> {
    let bit = |item: RawBsonRef| item.as_bool();
    let numbers = || items(array).map(|item| Number::of(item).filter(|number| !matches!(number, Number::Decimal(_))));
    let mut bytes = Vec::new();
    if let Some(bits) = items(array).map(bit).collect::<Option<Vec<_>>>() {
        bytes.extend([BIT_VECTOR, (bits.len().wrapping_neg() % 8) as u8]);
        bytes.extend(
            bits.chunks(8).map(|bits| bits.iter().zip((0..8).rev()).map(|(bit, at)| u8::from(*bit) << at).sum::<u8>()),
        );
    } else if numbers().any(|number| matches!(number, Some(Number::Double(_)))) {
        bytes.extend([FLOAT32_VECTOR, 0]);
        for number in numbers() {
            number?.as_integer().map_or(Some(0), |whole| i8::try_from(whole).ok())?;
            bytes.extend((number?.to_f64() as f32).to_le_bytes());
        }
    } else {
        bytes.extend([INT8_VECTOR, 0]);
        for number in numbers() {
            bytes.push(i8::try_from(number?.as_integer()?).ok()? as u8);
        }
    }
    Some(Value::binary(BinarySubtype::Vector, &bytes))
}
