//! Answers from an index's keys alone.
//!
//! Equal values have one key whatever their types, so a key does not say which it was. But an index notes the types
//! that each field has ever had, and where those leave one possibility, the key gives back the very value. For any
//! other key, and for null, which may stand for a missing field, the document is fetched after all.

use bson::DateTime;
use bson::oid::ObjectId;
use bson::raw::{RawBsonRef, RawDocument};
use serde::{Deserialize, Serialize};

use super::{Indexer, Layout};
use crate::element::elements;
use crate::key::{ZERO_TAG, first_tag, invert};
use crate::writer::Writer;
use crate::{KeyField, KeyKind, TypeClass};

// The types that share their keys with others.
const INT32: u8 = 1;
const INT64: u8 = 2;
const WHOLE_DOUBLE: u8 = 4;
/// A decimal, a symbol or negative zero.
const RARE: u8 = 8;

/// What a plan must know about the keys in an index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// Bit `i` is set if field `i` has met an array, or has had several values for another reason.
    pub multikey: u32,
    /// Four bits for each field.
    types: u128,
    /// Some document has the fields in another order than the index.
    is_reordered: bool,
    /// Some key was too long to store whole, so the entries are not quite in order.
    pub has_long_keys: bool,
}

impl Shape {
    #[inline]
    pub fn with(self, other: Shape) -> Shape {
        Shape {
            multikey: self.multikey | other.multikey,
            types: self.types | other.types,
            is_reordered: self.is_reordered | other.is_reordered,
            has_long_keys: self.has_long_keys | other.has_long_keys,
        }
    }

    #[inline]
    pub(super) fn note_type(&mut self, field: usize, value: RawBsonRef) {
        let bit = match value {
            RawBsonRef::Int32(_) => INT32,
            RawBsonRef::Int64(_) => INT64,
            RawBsonRef::Double(double) if double.to_bits() == (-0f64).to_bits() => RARE,
            RawBsonRef::Double(double) if double.fract() == 0.0 => WHOLE_DOUBLE,
            RawBsonRef::Decimal128(_) | RawBsonRef::Symbol(_) => RARE,
            _ => return,
        };
        self.types |= u128::from(bit) << (4 * field);
    }

    /// `_id` is left out, since it always comes first.
    #[inline]
    pub(super) fn note_order(&mut self, fields: &[KeyField], document: &RawDocument) {
        let place = |name| fields.iter().position(|field| field.path.as_bytes() == name && name != b"_id");
        let places = elements(document).filter_map(|element| place(element.name));
        self.is_reordered = fields.len() > 1 && !places.take(fields.len()).is_sorted_by(|a, b| a < b);
    }
}

/// Turns keys into documents that have just the fields needed.
pub struct Decoder {
    /// As far as the last that is needed: each field, its types, and whether it is needed.
    fields: Vec<(KeyField, u8, bool)>,
    is_collated: bool,
    writer: Writer,
    scratch: Vec<u8>,
}

impl Indexer {
    /// `None` unless its keys have all these fields, which are at the top of the document.
    pub fn decoder(&self, needed: &[&str], shape: Shape) -> Option<Decoder> {
        let fields = self.pattern.fields();
        let place = |name: &&str| fields.iter().position(|field| field.path == *name && field.kind.is_ordered());
        let places: Vec<_> = needed.iter().map(place).collect::<Option<_>>()?;
        let shows_order = needed.iter().filter(|name| **name != "_id").count() > 1;
        let is_faithful = shape.multikey == 0 && !shape.has_long_keys && !(shows_order && shape.is_reordered);
        let described = (0..places.iter().max().map_or(0, |last| last + 1))
            .map(|field| (fields[field].clone(), (shape.types >> (4 * field)) as u8 & 15, places.contains(&field)));
        (is_faithful && matches!(self.layout, Layout::Plain)).then(|| Decoder {
            fields: described.collect(),
            is_collated: !self.collation.is_simple(),
            writer: Writer::with_capacity(64),
            scratch: Vec::new(),
        })
    }
}

impl Decoder {
    /// `None` if the key leaves a doubt.
    pub fn decode(&mut self, mut key: &[u8]) -> Option<&RawDocument> {
        let Decoder { fields, is_collated, writer, scratch } = self;
        writer.clear();
        for (field, types, is_needed) in fields {
            scratch.clear();
            scratch.extend_from_slice(key);
            if field.kind == KeyKind::Descending {
                invert(scratch);
            }
            let (length, value) = read(scratch, *types)?;
            key = &key[length..];
            if *is_needed {
                let before = writer.size();
                writer.value(field.path.as_bytes(), value.filter(|value| !*is_collated || value.as_str().is_none())?);
                if field.path == "_id" {
                    writer.move_to_end(4, before - 4);
                }
            }
        }
        Some(writer.end())
    }
}

/// The length of the first value's encoding, if it is of a common type, and the value if there is no doubt of it.
fn read(key: &mut [u8], types: u8) -> Option<(usize, Option<RawBsonRef<'_>>)> {
    let (&mut tag, rest) = key.split_first_mut()?;
    let is = |class| tag == first_tag(class);
    let (length, value) = match tag {
        _ if tag.abs_diff(ZERO_TAG) <= 8 => read_number(tag, rest, types)?,
        _ if is(TypeClass::String) => {
            let length = rest.iter().position(|byte| *byte == 0)?;
            rest[..length].iter_mut().for_each(|byte| *byte -= 1);
            (length + 1, str::from_utf8(&rest[..length]).ok().map(RawBsonRef::String))
        }
        _ if is(TypeClass::ObjectId) => (12, Some(ObjectId::from_bytes(*rest.first_chunk()?).into())),
        _ if is(TypeClass::Date) => {
            (8, Some(DateTime::from_millis(i64::from_be_bytes(*rest.first_chunk()?) ^ i64::MIN).into()))
        }
        _ if tag & !1 == first_tag(TypeClass::Boolean) => (0, Some(RawBsonRef::Boolean(tag & 1 == 1))),
        _ if is(TypeClass::Null) => (0, None),
        _ => return None,
    };
    Some((1 + length, value.filter(|_| types & RARE == 0)))
}

fn read_number(tag: u8, rest: &mut [u8], types: u8) -> Option<(usize, Option<RawBsonRef<'static>>)> {
    let (length, sign) = (usize::from(tag.abs_diff(ZERO_TAG)), if tag < ZERO_TAG { -1 } else { 1 });
    if sign < 0 {
        invert(rest);
    }
    let (marked, rest) = rest.split_at_checked(length)?;
    let marked = marked.iter().fold(0, |marked, byte| marked << 8 | u64::from(*byte));
    if marked & 1 == 1 {
        let (bits, [0, ..]) = rest.split_first_chunk()? else { return None };
        return Some((length + 9, Some(RawBsonRef::Double(f64::from_bits(u64::from_be_bytes(*bits)) * sign as f64))));
    }
    let whole = (marked >> 1) as i64 * sign;
    let value = match types {
        INT32 => Some(RawBsonRef::Int32(whole as i32)),
        INT64 => Some(RawBsonRef::Int64(whole)),
        WHOLE_DOUBLE => Some(RawBsonRef::Double(whole as f64)),
        _ => None,
    };
    Some((length, value))
}
