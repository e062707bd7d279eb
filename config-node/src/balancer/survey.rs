//! Looks at one collection and says what it needs: splits, moves, merges, or nothing and why.

use std::time::Duration;

use shardine_catalog::{Bound, Cluster, Collection, ShardId, Span, Zones};
use shardine_protocol::admin::{Compliance, MoveInProgress};
use shardine_wire::ClusterTime;

use super::policy::{ChunkLoad, PlannedMove, Reason, plan_moves};
use crate::commands::mergeable_runs;

/// Neighbours merge only while together they stay under this part of the chunk size: far from being split again.
const MERGED_SIZE_DIVISOR: u64 = 4;
/// A cut that a user made is left alone for this long, since it may be waiting for its data.
const HAND_CUT_GRACE: Duration = Duration::from_secs(60 * 60);

/// Work on the chunks of one shard that moves no data.
pub enum Upkeep {
    SplitAtZoneEdges(Span, Vec<Bound>),
    /// Into this many pieces, or mark the chunk as jumbo if it has one key value.
    Split(Span, u64),
    ClearJumbo(Span),
    Merge(Span),
}

pub struct Survey<'a> {
    cluster: &'a Cluster,
    collection: &'a Collection,
    zones: Zones,
    bytes: Vec<Option<u64>>,
    chunk_bytes: u64,
    now: ClusterTime,
}

impl<'a> Survey<'a> {
    pub fn new(cluster: &'a Cluster, collection: &'a Collection, bytes: Vec<Option<u64>>, now: ClusterTime) -> Self {
        let zones = cluster.zones.get(&collection.spec.namespace).filter(|_| collection.spec.is_sharded());
        let chunk_bytes = cluster.settings.chunk_bytes_for(&collection.policy);
        Survey { cluster, collection, zones: zones.cloned().unwrap_or_default(), bytes, chunk_bytes, now }
    }

    fn is_oversized(&self, position: usize) -> bool {
        self.collection.spec.is_sharded()
            && self.cluster.settings.auto_split != Some(false)
            && self.bytes[position].is_some_and(|bytes| bytes > self.chunk_bytes)
    }

    fn zone_edges_in(&self, position: usize) -> Vec<Bound> {
        if self.zones.ranges().is_empty() {
            return Vec::new();
        }
        self.zones.edges_inside(&self.collection.chunks.range_of(position)).cloned().collect()
    }

    /// Whether the chunk is to be cut before it is moved.
    pub fn awaits_split(&self, position: usize) -> bool {
        self.is_oversized(position) && !self.collection.chunks.chunks()[position].jumbo
            || !self.zone_edges_in(position).is_empty()
    }

    /// `is_known_jumbo` says that a chunk was found to have one key value when it had this many bytes.
    pub fn splits(&self, is_known_jumbo: impl Fn(&Bound, u64) -> bool) -> Vec<(ShardId, Upkeep)> {
        let map = &self.collection.chunks;
        let upkeep = |(position, chunk): (usize, &shardine_catalog::Chunk)| {
            let (edges, bytes) = (self.zone_edges_in(position), self.bytes[position]?);
            let upkeep = if !edges.is_empty() && self.why_paused().is_none() {
                Upkeep::SplitAtZoneEdges(map.span_of(position), edges)
            } else if self.is_oversized(position) && !(chunk.jumbo && is_known_jumbo(&chunk.min, bytes)) {
                Upkeep::Split(map.span_of(position), bytes / (self.chunk_bytes / 2))
            } else if chunk.jumbo && bytes <= self.chunk_bytes {
                Upkeep::ClearJumbo(map.span_of(position))
            } else {
                return None;
            };
            Some((chunk.shard, upkeep))
        };
        map.chunks().iter().enumerate().filter_map(upkeep).collect()
    }

    pub fn merges(&self) -> Vec<(ShardId, Upkeep)> {
        if self.cluster.settings.auto_merge == Some(false) || self.collection.policy.auto_merge == Some(false) {
            return Vec::new();
        }
        let (map, mut run_bytes) = (&self.collection.chunks, 0);
        let runs = mergeable_runs(map, &self.zones, |run| {
            let bytes = |position: usize| self.bytes[position].unwrap_or(self.chunk_bytes);
            run_bytes = bytes(run.end - 1) + if run.len() == 2 { bytes(run.start) } else { run_bytes };
            let cut_by_hand = map.chunks()[run.end - 1].cut_by_hand;
            run_bytes < self.chunk_bytes / MERGED_SIZE_DIVISOR
                && cut_by_hand.is_none_or(|cut| cut < self.now.earlier_by(HAND_CUT_GRACE))
        });
        runs.into_iter().map(|(span, shard)| (shard, Upkeep::Merge(span))).collect()
    }

    /// The moves still needed once those in progress are done; `None` until every chunk's size is known.
    pub fn moves(&self, in_progress: &[MoveInProgress]) -> Option<Vec<PlannedMove>> {
        let map = &self.collection.chunks;
        let load = |(chunk, bytes): (&shardine_catalog::Chunk, &Option<u64>)| {
            Some(ChunkLoad { shard: chunk.shard, bytes: (*bytes)?, zone: self.zones.zone_of(&chunk.min.key) })
        };
        let mut loads = map.chunks().iter().zip(&self.bytes).map(load).collect::<Option<Vec<_>>>()?;
        for moving in in_progress.iter().filter(|moving| moving.namespace == self.collection.spec.namespace) {
            loads[map.position_of(&moving.span.min.key)].shard = self.cluster.shard_named(&moving.recipient).ok()?;
        }
        Some(plan_moves(self.cluster, &loads, self.chunk_bytes))
    }

    pub fn why_paused(&self) -> Option<&'static str> {
        let settings = &self.cluster.settings;
        let minute = (self.now.date().timestamp_millis() / 60_000 % (24 * 60)) as u16;
        if settings.balancer_stopped == Some(true) {
            Some("the balancer is stopped")
        } else if self.collection.policy.no_balance {
            Some("balancing is disabled for this collection")
        } else if settings.active_window.is_some_and(|window| !window.contains(minute)) {
            Some("it is outside the balancer's active window")
        } else {
            None
        }
    }

    pub fn compliance(&self) -> Compliance {
        let positions = || 0..self.bytes.len();
        let moves = self.moves(&[]);
        let (violation, finding) = match moves.as_deref() {
            _ if positions().any(|position| !self.zone_edges_in(position).is_empty()) => {
                (Some("zoneViolation"), "a chunk crosses the edge of a zone".to_owned())
            }
            Some([first, rest @ ..]) => {
                let (violation, fault) = match first.reason {
                    Reason::Draining => ("draining", "a shard is being removed"),
                    Reason::Zone => ("zoneViolation", "a chunk is outside its zone"),
                    Reason::Imbalance => ("chunksImbalance", "the shards are uneven"),
                };
                (Some(violation), format!("{fault}, and {} chunks are to move", rest.len() + 1))
            }
            None => (Some("chunksImbalance"), "a shard has not reported its chunks' sizes yet".to_owned()),
            Some([]) if positions().any(|position| self.awaits_split(position)) => {
                (Some("chunksImbalance"), "a chunk is over the chunk size, and is to be split".to_owned())
            }
            Some([]) => match self.collection.chunks.chunks() {
                [only] if !only.jumbo => (None, "its one chunk is under the chunk size".to_owned()),
                chunks if chunks.iter().any(|chunk| chunk.jumbo) => {
                    (None, "no move would make it more even, and its jumbo chunks cannot be split".to_owned())
                }
                _ => (None, "no move would make it more even".to_owned()),
            },
        };
        let explanation = match self.why_paused().filter(|_| violation.is_some()) {
            Some(pause) => format!("{finding}, but {pause}"),
            None => finding,
        };
        Compliance { violation: violation.map(str::to_owned), explanation }
    }
}
