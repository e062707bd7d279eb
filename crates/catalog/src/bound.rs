//! The edges of chunks and zones, as users write them and as they order.

use bson::raw::{CStr, RawBsonRef, RawDocument, RawDocumentBuf};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use shardine_query::{KeyKind, KeyPattern, KeyRange, display};
use shardine_wire::{Doc, Result, bail, fields};

use crate::MAX_SHARD_KEY_BYTES;

/// A point in shard key order. All `MinKey` is below every key and all `MaxKey` above, so that the chunks of a
/// collection cover even a document that holds those values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bound {
    pub key: Bytes,
    pub document: Doc,
}

impl Bound {
    /// `document` names each field of `pattern` in order, and gives a hashed field as its hash.
    pub fn new(pattern: &KeyPattern, document: &RawDocument) -> Result<Bound> {
        let names = fields(document).map(|(name, _)| name.as_str());
        let fits = |(key, (_, value)): (&shardine_query::KeyField, _)| match value {
            RawBsonRef::Array(_) => false,
            RawBsonRef::Int64(_) | RawBsonRef::MinKey | RawBsonRef::MaxKey => true,
            _ => key.kind != KeyKind::Hashed,
        };
        if !names.eq(pattern.fields().iter().map(|field| field.path.as_str()))
            || !pattern.fields().iter().zip(fields(document)).all(fits)
        {
            bail!(
                BadValue,
                "{} is not a bound of the shard key {}: it needs each field in order, no array, and a long for a hash",
                display(document.into()),
                display((&pattern.to_document()).into())
            );
        }
        let key = if fields(document).all(|(_, value)| value == RawBsonRef::MaxKey) {
            KeyRange::all().end
        } else {
            pattern.encode_bound(document)?
        };
        if key.len() > MAX_SHARD_KEY_BYTES {
            bail!(ShardKeyTooBig, "a chunk bound may be at most {MAX_SHARD_KEY_BYTES} bytes");
        }
        Ok(Bound { key: key.into(), document: document.into() })
    }

    /// Like [`Bound::new`], for a document that may leave out the last fields, which then count as `MinKey`.
    pub fn padded(pattern: &KeyPattern, prefix: &RawDocument) -> Result<Bound> {
        let mut document = prefix.to_owned();
        for (name, value) in fields(&filled(pattern, RawBsonRef::MinKey)).skip(fields(prefix).count()) {
            document.append(name, value);
        }
        Bound::new(pattern, &document)
    }

    pub fn lowest(pattern: &KeyPattern) -> Bound {
        Bound { key: KeyRange::all().start.into(), document: filled(pattern, RawBsonRef::MinKey).into() }
    }

    pub fn highest(pattern: &KeyPattern) -> Bound {
        Bound { key: KeyRange::all().end.into(), document: filled(pattern, RawBsonRef::MaxKey).into() }
    }
}

fn filled(pattern: &KeyPattern, value: RawBsonRef) -> RawDocumentBuf {
    let names = pattern.fields().iter().flat_map(|field| <&CStr>::try_from(field.path.as_str()));
    names.map(|name| (name, value)).collect()
}

/// Bounds that differ only in the type of a number are the same bound.
impl PartialEq for Bound {
    fn eq(&self, other: &Bound) -> bool {
        self.key == other.key
    }
}

/// From `min` up to but not including `max`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub min: Bound,
    pub max: Bound,
}

impl Span {
    pub fn new(min: Bound, max: Bound) -> Result<Span> {
        let span = Span { min, max };
        if span.min.key >= span.max.key {
            bail!(BadValue, "the range {span} is empty: its min must be below its max");
        }
        Ok(span)
    }

    pub fn range(&self) -> KeyRange {
        KeyRange { start: self.min.key.to_vec(), end: self.max.key.to_vec() }
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "[{}, {})", display((&*self.min.document).into()), display((&*self.max.document).into()))
    }
}
