//! Where a shard keeps what. **This is a stored format**, under the version of its folder.
//!
//! | Key | Value |
//! | --- | --- |
//! | `10` | the cluster and the shard that this node is |
//! | `11` | the number of tables made so far |
//! | `12` collection | its definition, tables, fence and orphans |
//! | `13` collection, first key | a chunk's end and size |
//! | `14` session, segment | some of the statements that the session's latest retryable write applied |
//! | `15` collection | the latest change of it that is settled |
//! | `20` table, position | a record: its commit time, then the document |
//! | `20` table, index key, position, position's length | nothing: an entry of an index that is not unique |
//! | `20` table, index key | the positions that have this key of a unique index, each after its length |
//!
//! A *position* is a shard key, `01`, and a record id: the time and the shard of the insert. It orders as its shard
//! key does, so a range of keys is also a range of positions.

use std::borrow::Cow;

use bson::raw::RawDocument;
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};
use shardine_catalog::{CollectionId, Index, ShardId};
use shardine_query::KeyRange;
use shardine_replica::{Scan, View};
use shardine_wire::{ClusterTime, Result};

pub const IDENTITY: &[u8] = &[0x10];
pub const TABLE_COUNT: &[u8] = &[0x11];
pub const COLLECTIONS: u8 = 0x12;
pub const CHUNKS: u8 = 0x13;
pub const SESSIONS: u8 = 0x14;
const SETTLED: u8 = 0x15;
const TABLES: u8 = 0x20;

const TABLE_PREFIX_BYTES: usize = 5;
/// The separator and the record id.
const POSITION_SUFFIX_BYTES: usize = 11;
const COMMIT_TIME_BYTES: usize = 8;
const INDEX_KEY_BYTES_MAX: usize = Index::ORDERED_KEY_BYTES;

pub fn scan_kind(view: &impl View, kind: u8) -> Scan<'_> {
    view.scan(&[kind], &[kind + 1])
}

pub fn collection_key(id: CollectionId) -> Vec<u8> {
    [&[COLLECTIONS][..], &id.0.0.to_be_bytes()].concat()
}

pub fn settled_key(id: CollectionId) -> Vec<u8> {
    [&[SETTLED][..], &id.0.0.to_be_bytes()].concat()
}

pub fn chunk_key(id: CollectionId, start: &[u8]) -> Vec<u8> {
    [&[CHUNKS][..], &id.0.0.to_be_bytes(), start].concat()
}

pub fn segment_key(session: &[u8; 16], segment: u32) -> Vec<u8> {
    [&[SESSIONS][..], session, &segment.to_be_bytes()].concat()
}

/// The records of one collection, or the entries of one index. Its number is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table(pub u32);

impl Table {
    pub fn prefix(self) -> [u8; TABLE_PREFIX_BYTES] {
        let [a, b, c, d] = self.0.to_be_bytes();
        [TABLES, a, b, c, d]
    }

    pub fn key(self, suffix: &[u8]) -> Vec<u8> {
        [&self.prefix(), suffix].concat()
    }

    pub fn entry_key(self, index_key: &[u8], position: &[u8]) -> Vec<u8> {
        [&self.prefix(), index_key, position, &(position.len() as u16).to_be_bytes()].concat()
    }

    pub fn scan<'a>(self, view: &'a impl View, range: &KeyRange) -> Scan<'a> {
        view.scan(&self.key(&range.start), &self.key(&range.end))
    }
}

/// A key without its table.
pub fn suffix(key: &[u8]) -> &[u8] {
    &key[TABLE_PREFIX_BYTES..]
}

/// The index key and the position in the suffix of an entry's key.
pub fn split_entry(entry: &[u8]) -> (&[u8], &[u8]) {
    let (entry, length) = entry.split_last_chunk().expect("an entry ends in a length");
    entry.split_at(entry.len() - usize::from(u16::from_be_bytes(*length)))
}

pub fn new_position(mut shard_key: Vec<u8>, time: ClusterTime, shard: ShardId) -> Vec<u8> {
    shard_key.push(0x01);
    shard_key.extend(time.0.to_be_bytes());
    shard_key.extend(shard.0.to_be_bytes());
    shard_key
}

/// The position of the same record under another shard key.
pub fn rekeyed(position: &[u8], mut shard_key: Vec<u8>) -> Vec<u8> {
    shard_key.extend_from_slice(&position[position.len() - POSITION_SUFFIX_BYTES..]);
    shard_key
}

/// The time in the record id, which `showRecordId` shows.
pub fn record_number(position: &[u8]) -> i64 {
    i64::from_be_bytes(*position[position.len() - POSITION_SUFFIX_BYTES + 1..].first_chunk().expect("it has a time"))
}

pub fn shard_key_at(position: &[u8]) -> &[u8] {
    &position[..position.len() - POSITION_SUFFIX_BYTES]
}

/// The least key above `key`.
pub fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

pub fn record_value(time: ClusterTime, document: &RawDocument) -> Vec<u8> {
    [&time.0.to_be_bytes(), document.as_bytes()].concat()
}

#[inline]
pub fn document_in(record: &[u8]) -> Result<&RawDocument> {
    Ok(RawDocument::from_bytes(&record[COMMIT_TIME_BYTES..])?)
}

/// The positions in the value of a unique index's entry. There are several only if one is not owned, or if a move
/// brought together documents that share an `_id`.
pub fn positions_in(mut value: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = value.split_first_chunk()?;
        let position;
        (position, value) = rest.split_at(u16::from_be_bytes(*length).into());
        Some(position)
    })
}

pub fn positions_value(positions: &[&[u8]]) -> Vec<u8> {
    let mut value = Vec::with_capacity(64);
    for position in positions {
        value.extend((position.len() as u16).to_be_bytes());
        value.extend_from_slice(position);
    }
    value
}

pub fn is_long(index_key: &[u8]) -> bool {
    index_key.len() > INDEX_KEY_BYTES_MAX
}

pub fn stored_index_key(key: &[u8]) -> Cow<'_, [u8]> {
    if is_long(key) {
        [&key[..INDEX_KEY_BYTES_MAX], &[0x01], &Md5::digest(key)[..]].concat().into()
    } else {
        key.into()
    }
}

/// A range that holds the stored form of every index key in `range`.
pub fn stored_index_range(mut range: KeyRange) -> KeyRange {
    range.start.truncate(INDEX_KEY_BYTES_MAX);
    if is_long(&range.end) {
        range.end = KeyRange::prefix(&range.end[..INDEX_KEY_BYTES_MAX]).end;
    }
    range
}
