//! What makes a key pattern fit to shard by.

use bson::raw::{CStr, RawBsonRef, RawDocument, RawDocumentBuf};
use shardine_query::{KeyKind, KeyPattern};
use shardine_wire::{Error, Result, bail, error};

use crate::Bound;

/// Every index entry repeats its document's shard key, and the whole must stay far below the engine's key limit.
pub const MAX_SHARD_KEY_BYTES: usize = 8 * 1024;

pub fn parse_shard_key(document: &RawDocument) -> Result<KeyPattern> {
    let invalid = |error: Error| error!(BadValue, "invalid shard key: {error}");
    let pattern = KeyPattern::parse(document).map_err(invalid)?;
    let ascending_or_hashed =
        |(_, value): (_, RawBsonRef)| shardine_query::as_i64(value) == Some(1) || value.as_str() == Some("hashed");
    if pattern.fields().is_empty() || !shardine_wire::fields(document).all(ascending_or_hashed) {
        bail!(BadValue, "a shard key needs at least one field, and each must be 1 or \"hashed\"");
    }
    Ok(pattern)
}

/// The bounds that cut the hashes into `pieces` equal parts, or `None` if the key does not begin with a hashed field.
pub fn hash_split_points(pattern: &KeyPattern, pieces: usize) -> Option<Result<Vec<Bound>>> {
    let hashed = pattern.fields().first().filter(|field| field.kind == KeyKind::Hashed)?;
    // Symmetric around zero, where MongoDB cuts too.
    let half_piece = i64::MAX / pieces as i64;
    let point = |piece: usize| {
        let hash = half_piece * (2 * piece as i64 - pieces as i64);
        Bound::padded(pattern, &RawDocumentBuf::from_iter([(<&CStr>::try_from(hashed.path.as_str())?, hash)]))
    };
    Some((1..pieces).map(point).collect())
}

/// The document's encoded shard key.
pub fn shard_key_of(pattern: &KeyPattern, document: &RawDocument) -> Result<Vec<u8>> {
    // With room for the record id that a shard appends.
    let mut key = Vec::with_capacity(32);
    pattern.shard_key(document, &mut key)?;
    if key.len() > MAX_SHARD_KEY_BYTES {
        bail!(ShardKeyTooBig, "a document's shard key may be at most {MAX_SHARD_KEY_BYTES} bytes");
    }
    Ok(key)
}
