//! A query without its constants, by which an operator names all the queries that differ only in those.

use bson::raw::{CStr, RawArrayBuf, RawBson, RawBsonRef, RawDocument, RawDocumentBuf};
use sha2::{Digest, Sha256};
use shardine_wire::{fields, items};

use crate::{Collation, is_number, type_name};

/// What these hold in a pipeline is not a constant to compare with.
const STRUCTURAL: [&str; 9] =
    ["$sort", "$count", "$unset", "$out", "$merge", "from", "localField", "foreignField", "coll"];

/// The shape of a filter, whose conditions may come in any order.
pub fn of_filter(filter: &RawDocument, keeps_types: bool) -> RawDocumentBuf {
    let mut conditions: Vec<_> = fields(filter).map(|(name, value)| (name, masked(value, keeps_types, &[]))).collect();
    conditions.sort_by_key(|(name, _)| name.as_str());
    conditions.into_iter().collect()
}

/// The shape of a pipeline, or of an option such as `let` or `limit`.
pub fn of_value(value: RawBsonRef) -> RawBson {
    masked(value, true, &STRUCTURAL)
}

fn masked(value: RawBsonRef, keeps_types: bool, kept: &[&str]) -> RawBson {
    let is_path = |value: RawBsonRef| value.as_str().is_some_and(|text| text.starts_with('$'));
    match value {
        RawBsonRef::Document(document) => {
            let shaped = |(name, value): (_, RawBsonRef)| match kept.contains(&CStr::as_str(name)) {
                true => (name, value.into()),
                false => (name, masked(value, keeps_types, kept)),
            };
            fields(document).map(shaped).collect::<RawDocumentBuf>().into()
        }
        RawBsonRef::Array(array) if items(array).any(|item| is_path(item) || item.as_document().is_some()) => {
            items(array).map(|item| masked(item, keeps_types, kept)).collect::<RawArrayBuf>().into()
        }
        _ if is_path(value) => value.into(),
        _ if !keeps_types => "?".into(),
        _ => format!("?{}", if is_number(value) { "number" } else { type_name(value) }).into(),
    }
}

/// 64 hexadecimal digits, in upper case. Equal numbers hash alike.
pub fn hash(shape: &RawDocument) -> String {
    hex::encode_upper(Sha256::digest(Collation::SIMPLE.key_of(shape.into())))
}
