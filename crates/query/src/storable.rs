//! What a document must be before it is stored.

use std::sync::atomic::{AtomicU64, Ordering};

use bson::oid::ObjectId;
use bson::raw::{RawBsonRef, RawDocument, RawDocumentBuf};
use bson::spec::ElementType;
use bson::{DateTime, Timestamp};
use shardine_wire::{MAX_DOCUMENT_BYTES, MAX_STORED_DEPTH, Result, bail, fields};

use crate::element::{Element, array_as_document, elements, lookup};
use crate::path::is_dbref_name;
use crate::value::type_name;
use crate::writer::Writer;

/// The least that one level of nesting adds: a type, an empty name, a length and a terminator.
const LEVEL_BYTES_MIN: usize = 7;

/// Checks a document's `_id`. Returns a rewritten document if its `_id` had to be generated or moved to the front, or
/// if a top-level field is the empty timestamp, which stands for the current one unless it is to be kept.
pub fn prepare_insert(document: &RawDocument, keeps_empty_timestamps: bool) -> Result<Option<RawDocumentBuf>> {
    let (mut id_position, mut has_empty_timestamp) = (None, false);
    for (position, element) in elements(document).enumerate() {
        if element.name == b"_id" && id_position.replace(position).is_some() {
            bail!(BadValue, "a document cannot have two _id fields");
        }
        has_empty_timestamp |= is_empty_timestamp(element);
    }
    let id = id_position.and_then(|_| lookup(document, "_id"));
    id.map(check_id).transpose()?;
    let timestamps = if keeps_empty_timestamps { Timestamps::Keep } else { Timestamps::Fill };
    let changes = id_position != Some(0) || has_empty_timestamp && !keeps_empty_timestamps;
    Ok(changes.then(|| with_id_first(id, document, timestamps)))
}

/// Checks the size and the depth.
pub fn check_storable(document: &RawDocument) -> Result<()> {
    let size = document.as_bytes().len();
    if size > MAX_DOCUMENT_BYTES {
        bail!(BSONObjectTooLarge, "a document of {size} bytes is over the limit of {MAX_DOCUMENT_BYTES}");
    }
    if is_deeper_than(document, MAX_STORED_DEPTH) {
        bail!(Overflow, "a stored document may nest at most {MAX_STORED_DEPTH} levels deep");
    }
    Ok(())
}

fn is_deeper_than(document: &RawDocument, depth: usize) -> bool {
    let is_nested = |kind| kind == ElementType::EmbeddedDocument as u8 || kind == ElementType::Array as u8;
    depth == 0
        || document.as_bytes().len() > depth * LEVEL_BYTES_MIN
            && elements(document).filter(|element| is_nested(element.kind)).any(|element| {
                RawDocument::from_bytes(element.payload).is_ok_and(|nested| is_deeper_than(nested, depth - 1))
            })
}

pub(crate) fn check_id(id: RawBsonRef) -> Result<()> {
    match id {
        RawBsonRef::Array(_) | RawBsonRef::RegularExpression(_) | RawBsonRef::Undefined => {
            bail!(InvalidIdField, "_id cannot be of type {}", type_name(id))
        }
        _ => check_no_operator_names(id),
    }
}

/// A filter could not ask for an `_id` that looks like an operator.
fn check_no_operator_names(value: RawBsonRef) -> Result<()> {
    let document = match value {
        RawBsonRef::Document(document) => document,
        RawBsonRef::Array(array) => array_as_document(array),
        _ => return Ok(()),
    };
    fields(document).try_for_each(|(name, value)| {
        if name.as_str().starts_with('$') && !is_dbref_name(name.as_str()) {
            bail!(DollarPrefixedFieldName, "_id cannot contain the field '{name}', which starts with '$'");
        }
        check_no_operator_names(value)
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Timestamps {
    Fill,
    Keep,
}

/// The document with `id`, or else a new ObjectId, at its front, in place of any `_id` of its own.
pub(crate) fn with_id_first(id: Option<RawBsonRef>, document: &RawDocument, timestamps: Timestamps) -> RawDocumentBuf {
    let mut writer = Writer::with_capacity(document.as_bytes().len() + 17);
    writer.value(b"_id", id.unwrap_or_else(|| ObjectId::new().into()));
    for element in elements(document).filter(|element| element.name != b"_id") {
        match timestamps == Timestamps::Fill && is_empty_timestamp(element) {
            true => writer.value(element.name, next_timestamp().into()),
            false => writer.copy(element),
        }
    }
    writer.finish()
}

fn is_empty_timestamp(element: Element) -> bool {
    element.kind == ElementType::Timestamp as u8 && element.payload == [0; 8] && element.name != b"_id"
}

/// The current second, and a counter that makes each timestamp of this process greater than the last.
pub(crate) fn next_timestamp() -> Timestamp {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_max(((DateTime::now().timestamp_millis() / 1000) as u64) << 32, Ordering::Relaxed);
    let next = LAST.fetch_add(1, Ordering::Relaxed) + 1;
    Timestamp { time: (next >> 32) as u32, increment: next as u32 }
}
