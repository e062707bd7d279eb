//! The keys of a document in an index. **This is a stored format.**

use std::ops::Range;

use bson::raw::{RawBsonRef, RawDocument, RawDocumentBuf};
use shardine_wire::{Result, bail, fields};

use super::{Indexer, Layout, Shape};
use crate::key_field::{collated_hash, for_each_key, write_key};
use crate::{Collation, KeyField, KeyKind};

/// A long value is repeated in the key of every item of an array beside it, so one document's keys need a bound.
const INDEX_KEYS_BYTES_MAX: usize = 256 * 1024 * 1024;

/// The keys of one document in one index. It keeps its memory from one document to the next.
#[derive(Debug, Default)]
pub struct IndexKeys {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
    pub shape: Shape,
}

impl IndexKeys {
    /// In order, without repeats.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.spans.iter().map(|span| &self.bytes[span.clone()])
    }

    fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.spans.push(start..self.bytes.len());
        check_size(self.bytes.len())
    }

    fn sort(&mut self) {
        let IndexKeys { bytes, spans, .. } = self;
        spans.sort_unstable_by_key(|span| &bytes[span.clone()]);
        spans.dedup_by_key(|span| &bytes[span.clone()]);
    }
}

pub(super) fn check_size(bytes: usize) -> Result<()> {
    if bytes > INDEX_KEYS_BYTES_MAX {
        bail!(ExceededMemoryLimit, "the keys of one document in one index exceed {INDEX_KEYS_BYTES_MAX} bytes");
    }
    Ok(())
}

impl Indexer {
    /// Replaces `out` with the document's keys.
    pub fn keys(&self, document: &RawDocument, out: &mut IndexKeys) -> Result<()> {
        out.bytes.clear();
        out.spans.clear();
        out.shape = Shape::default();
        if let Some(membership) = &self.membership
            && !membership.filter.matches(document)?
        {
            return Ok(());
        }
        if !matches!(self.layout, Layout::Plain) {
            return self.combined_keys(document, out);
        }
        for (place, field) in self.pattern.fields().iter().enumerate() {
            let Some(value) = field.single_value(document) else { return self.array_keys(document, field, out) };
            field.kind.encode_collated(value, &self.collation, &mut out.bytes);
            out.shape.note_type(place, value);
        }
        out.spans.push(0..out.bytes.len());
        out.shape.note_order(self.pattern.fields(), document);
        Ok(())
    }

    fn array_keys(&self, document: &RawDocument, with_array: &KeyField, out: &mut IndexKeys) -> Result<()> {
        let fields = self.pattern.fields();
        if fields.iter().any(|field| field.kind == KeyKind::Hashed) {
            bail!(16766, "a hashed index cannot hold the array on the path '{}'", with_array.path);
        }
        out.bytes.clear();
        let skips_nulls = self.membership.as_ref().map_or(Ok(false), |membership| membership.lacks_nulls(document))?;
        out.shape.multikey = for_each_key(fields, document, &mut |values| match skips_nulls {
            true if values.iter().all(|value| *value == RawBsonRef::Null) => Ok(()),
            _ => out.push(|bytes| write_key(fields, &self.collation, values, bytes)),
        })?;
        out.sort();
        Ok(())
    }

    /// Every combination of what each field has by itself.
    fn combined_keys(&self, document: &RawDocument, out: &mut IndexKeys) -> Result<()> {
        let (fields, mut choices, mut has_own_key) = (self.pattern.fields(), Vec::new(), false);
        for (place, field) in fields.iter().enumerate() {
            let (mut parts, is_multikey) = self.parts(field, document)?;
            out.shape.multikey |= u32::from(is_multikey) << place;
            has_own_key |= !field.kind.is_ordered() && !parts.is_empty();
            // A compound wildcard index serves its other fields too, so it has every document.
            has_own_key |= field.is_wildcard() && (!parts.is_empty() || fields.len() > 1);
            if parts.is_empty() {
                parts.push(Collation::SIMPLE.key_of(RawBsonRef::Null));
            }
            parts.sort_unstable();
            parts.dedup();
            choices.push(parts);
        }
        let count = choices.iter().fold(usize::from(has_own_key), |count, parts| count.saturating_mul(parts.len()));
        check_size(count.saturating_mul(size_of::<Range<usize>>()))?;
        for mut combination in 0..count {
            out.push(|bytes| {
                for parts in &choices {
                    bytes.extend(&parts[combination % parts.len()]);
                    combination /= parts.len();
                }
            })?;
        }
        out.sort();
        Ok(())
    }

    /// A field's encodings, and whether one search may find several of them.
    fn parts(&self, field: &KeyField, document: &RawDocument) -> Result<(Vec<Vec<u8>>, bool)> {
        let own = match &self.layout {
            Layout::Wildcard(wildcard) if field.is_wildcard() => {
                return wildcard.keys(document, field.kind, &self.collation);
            }
            Layout::Text(text) if field.kind == KeyKind::Text => {
                text.terms(document)?.iter().map(|term| Collation::SIMPLE.key_of(RawBsonRef::String(term))).collect()
            }
            Layout::Places(grid) if !field.kind.is_ordered() => grid.keys(document, &field.path, self.is_unique)?,
            _ => return self.ordinary_parts(field, document),
        };
        let is_multikey = Vec::len(&own) > 1;
        Ok((own, is_multikey))
    }

    fn ordinary_parts(&self, field: &KeyField, document: &RawDocument) -> Result<(Vec<Vec<u8>>, bool)> {
        let (alone, mut parts) = (std::slice::from_ref(field), Vec::new());
        let multikey = for_each_key(alone, document, &mut |values| {
            write_key(alone, &self.collation, values, parts.push_mut(Vec::new()));
            Ok(())
        })?;
        match self.layout {
            Layout::Wildcard(_) if multikey != 0 => {
                bail!(7246301, "'{}' cannot be an array beside a wildcard", field.path)
            }
            Layout::Text(_) if multikey != 0 => bail!(201, "'{}' cannot be an array in a text index", field.path),
            _ => Ok((parts, multikey != 0)),
        }
    }

    /// The values behind the document's first key that `is_wanted`. Empty if it has none, or they are not values.
    pub fn key_values(&self, document: &RawDocument, is_wanted: impl Fn(&[u8]) -> bool) -> RawDocumentBuf {
        let (fields, mut found, mut candidate) = (self.pattern.fields(), None, Vec::new());
        let visited = for_each_key(fields, document, &mut |values| {
            candidate.clear();
            write_key(fields, &self.collation, values, &mut candidate);
            if found.is_none() && is_wanted(&candidate) {
                found = Some(self.pattern.named(fields.iter().zip(values).map(|(field, value)| match field.kind {
                    KeyKind::Hashed => RawBsonRef::Int64(collated_hash(*value, &self.collation)),
                    _ => *value,
                })));
            }
            Ok(())
        });
        visited.ok().and(found).unwrap_or_default()
    }

    /// The key that the `min` or the `max` of a `find` spells, in which a hashed field is given by its hash.
    pub fn encode_limit(&self, limit: &RawDocument) -> Result<Vec<u8>> {
        let (own, mut key) = (self.pattern.fields(), Vec::new());
        if !self.pattern.is_plain()
            || !fields(limit).map(|(name, _)| name.as_str()).eq(own.iter().map(|field| &field.path))
        {
            bail!(51174, "min and max must have the fields of the hinted index, which must hold plain values");
        }
        for (field, (_, value)) in own.iter().zip(fields(limit)) {
            let kind = if field.kind == KeyKind::Hashed { KeyKind::Ascending } else { field.kind };
            kind.encode_collated(value, &self.collation, &mut key);
        }
        Ok(key)
    }
}
