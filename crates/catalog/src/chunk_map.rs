//! Which shard owns each key of one collection.
//!
//! The chunks are in key order and leave no gap: each ends where the next begins. A shard's version changes exactly
//! when the set of keys that it owns does, so a split or a merge makes no router stale.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use shardine_query::{KeyRange, RangeSet};
use shardine_wire::ClusterTime;

use crate::{Bound, ShardId, Span};

/// A move raises `major`; a split or a merge raises `minor`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChunkVersion {
    pub major: u32,
    pub minor: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub min: Bound,
    pub shard: ShardId,
    pub version: ChunkVersion,
    pub on_shard_since: ClusterTime,
    /// When a user asked for a cut at `min`, which is then not undone at once for the chunks being small.
    pub cut_by_hand: Option<ClusterTime>,
    /// Too large, and all one key value, so that it cannot be split.
    pub jumbo: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChunkMap {
    chunks: Vec<Chunk>,
    highest: Bound,
    version: ChunkVersion,
    /// For each shard that owns chunks, the major version at which it last gained or lost one.
    shard_versions: BTreeMap<ShardId, u32>,
    #[serde(skip)]
    owned: OnceLock<BTreeMap<ShardId, RangeSet>>,
}

impl ChunkMap {
    /// `starts` gives each chunk's lower bound and owner, in order, beginning with [`Bound::lowest`].
    pub fn new(starts: impl IntoIterator<Item = (Bound, ShardId)>, highest: Bound, now: ClusterTime) -> ChunkMap {
        let chunk = |((min, shard), minor)| {
            let version = ChunkVersion { major: 1, minor };
            Chunk { min, shard, version, on_shard_since: now, cut_by_hand: Some(now), jumbo: false }
        };
        let chunks: Vec<Chunk> = starts.into_iter().zip(0..).map(chunk).collect();
        assert!(chunks[0].min.key.is_empty() && chunks.is_sorted_by(|low, high| low.min.key < high.min.key));
        let shard_versions = chunks.iter().map(|chunk| (chunk.shard, 1)).collect();
        ChunkMap { version: chunks[chunks.len() - 1].version, chunks, highest, shard_versions, owned: OnceLock::new() }
    }

    /// The map without its chunks, and the way back: each chunk is stored on its own.
    pub fn without_chunks(&self) -> ChunkMap {
        self.with_chunks(Vec::new())
    }

    pub fn with_chunks(&self, chunks: Vec<Chunk>) -> ChunkMap {
        let (highest, shard_versions) = (self.highest.clone(), self.shard_versions.clone());
        ChunkMap { chunks, highest, version: self.version, shard_versions, owned: OnceLock::new() }
    }

    pub fn chunks(&self) -> &[Chunk] {
        &self.chunks
    }

    pub fn version(&self) -> ChunkVersion {
        self.version
    }

    /// The shards that own at least one chunk.
    pub fn shards(&self) -> impl Iterator<Item = ShardId> {
        self.shard_versions.keys().copied()
    }

    /// `None` for a shard that owns nothing.
    pub fn shard_version(&self, shard: ShardId) -> Option<u32> {
        self.shard_versions.get(&shard).copied()
    }

    /// The place, in [`ChunkMap::chunks`], of the chunk that holds `key`.
    pub fn position_of(&self, key: &[u8]) -> usize {
        self.chunks.partition_point(|chunk| *chunk.min.key <= *key) - 1
    }

    pub fn owner_of(&self, key: &[u8]) -> ShardId {
        self.chunks[self.position_of(key)].shard
    }

    pub fn max_of(&self, position: usize) -> &Bound {
        self.chunks.get(position + 1).map_or(&self.highest, |next| &next.min)
    }

    pub fn span_of(&self, position: usize) -> Span {
        Span { min: self.chunks[position].min.clone(), max: self.max_of(position).clone() }
    }

    pub fn range_of(&self, position: usize) -> KeyRange {
        KeyRange { start: self.chunks[position].min.key.to_vec(), end: self.max_of(position).key.to_vec() }
    }

    pub fn overlapping(&self, range: &KeyRange) -> Range<usize> {
        self.position_of(&range.start)..self.chunks.partition_point(|chunk| *chunk.min.key < *range.end)
    }

    /// The chunks that together are exactly `span`, if its edges are those of chunks.
    pub fn exactly(&self, span: &Span) -> Option<Range<usize>> {
        let positions = self.overlapping(&span.range());
        (self.chunks[positions.start].min == span.min && *self.max_of(positions.end - 1) == span.max)
            .then_some(positions)
    }

    /// The shards that own part of `ranges`, in order. One too many costs time; one too few loses documents.
    pub fn owners_of(&self, ranges: &RangeSet) -> Vec<ShardId> {
        let mut owners = Vec::new();
        for position in ranges.ranges().iter().flat_map(|range| self.overlapping(range)) {
            if let Err(place) = owners.binary_search(&self.chunks[position].shard) {
                owners.insert(place, self.chunks[position].shard);
            }
            if owners.len() == self.shard_versions.len() {
                break;
            }
        }
        owners
    }

    /// The part of `ranges` that `shard` owns.
    pub fn share_of(&self, shard: ShardId, ranges: &RangeSet) -> RangeSet {
        let owned = self.owned.get_or_init(|| {
            let positions =
                |shard| (0..self.chunks.len()).filter(move |&position| self.chunks[position].shard == shard);
            self.shards().map(|shard| (shard, positions(shard).map(|at| self.range_of(at)).collect())).collect()
        });
        owned.get(&shard).map(|owned| owned.intersect(ranges)).unwrap_or_default()
    }

    /// Cuts chunks at `points`. A point that is already an edge changes nothing.
    pub fn split(&mut self, points: impl IntoIterator<Item = Bound>, cut_by_hand: Option<ClusterTime>) {
        for point in points {
            let position = self.position_of(&point.key);
            if point != self.chunks[position].min && point != self.highest {
                self.chunks.insert(position + 1, Chunk { min: point, cut_by_hand, ..self.chunks[position].clone() });
                self.mark_jumbo(position, false);
                self.mark_jumbo(position + 1, false);
            }
        }
    }

    /// Joins neighbours, which must be on one shard.
    pub fn merge(&mut self, positions: Range<usize>) {
        let merged = &self.chunks[positions.clone()];
        assert!(merged.iter().all(|chunk| chunk.shard == merged[0].shard));
        let since = merged.iter().map(|chunk| chunk.on_shard_since).max().unwrap_or_default();
        self.chunks.drain(positions.start + 1..positions.end);
        self.chunks[positions.start].on_shard_since = since;
        self.mark_jumbo(positions.start, false);
    }

    pub fn mark_jumbo(&mut self, position: usize, jumbo: bool) {
        self.version.minor += 1;
        self.chunks[position].version = self.version;
        self.chunks[position].jumbo = jumbo;
    }

    pub fn reassign(&mut self, position: usize, recipient: ShardId, now: ClusterTime) {
        self.version = ChunkVersion { major: self.version.major + 1, minor: 0 };
        let chunk = &mut self.chunks[position];
        let donor = std::mem::replace(&mut chunk.shard, recipient);
        (chunk.version, chunk.on_shard_since) = (self.version, now);
        self.shard_versions.extend([(donor, self.version.major), (recipient, self.version.major)]);
        if self.chunks.iter().all(|chunk| chunk.shard != donor) {
            self.shard_versions.remove(&donor);
        }
        self.owned = OnceLock::new();
    }
}
