//! Chooses the moves that even out one collection. A pure function: it does no I/O and reads no clock.
//!
//! Each zone's chunks are spread over that zone's shards. The chunks outside every zone then level the shards' totals.
//! A move never leaves its donor lighter than its recipient, so no later move can have reason to undo it.

use std::collections::{BTreeMap, BTreeSet};

use shardine_catalog::{Cluster, ShardId};

/// A chunk weighs at least this part of the chunk size, so that chunks too small for bytes to matter go by count.
const WEIGHT_FLOOR_DIVISOR: u64 = 1024;
/// Shards that differ by less than this part of their mean are even: uneven writes alone cause that much.
const TOLERANCE_DIVISOR: u64 = 25;
/// However large the shards, they are not left more than this many full chunks apart.
const TOLERANCE_CHUNKS_MAX: u64 = 3;

#[derive(Clone, Copy, Debug)]
pub struct ChunkLoad<'a> {
    pub shard: ShardId,
    pub bytes: u64,
    pub zone: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Draining,
    Zone,
    Imbalance,
}

#[derive(Clone, Copy, Debug)]
pub struct PlannedMove {
    /// The chunk's place among the collection's chunks.
    pub position: usize,
    pub recipient: ShardId,
    pub reason: Reason,
}

/// Every move that is needed, the most pressing first. No chunk is in it twice.
pub fn plan_moves(cluster: &Cluster, chunks: &[ChunkLoad], chunk_bytes: u64) -> Vec<PlannedMove> {
    let mut by_zone: BTreeMap<Option<&str>, Vec<usize>> = BTreeMap::new();
    for (position, chunk) in chunks.iter().enumerate() {
        by_zone.entry(chunk.zone).or_default().push(position);
    }
    let (mut moves, mut zoned_totals) = (Vec::new(), BTreeMap::<ShardId, u64>::new());
    // In reverse, so that the chunks outside every zone come last.
    for (zone, positions) in by_zone.into_iter().rev() {
        let base = |shard| (shard, zoned_totals.get(&shard).copied().filter(|_| zone.is_none()).unwrap_or(0));
        let loads = cluster.open_shards(zone).into_iter().map(base).collect();
        let group = Group { cluster, chunks, chunk_bytes };
        for (load, shard) in group.even_out(positions, loads, &mut moves) {
            *zoned_totals.entry(shard).or_default() += load;
        }
    }
    moves.sort_by_key(|planned| planned.reason);
    moves
}

struct Group<'a> {
    cluster: &'a Cluster,
    chunks: &'a [ChunkLoad<'a>],
    chunk_bytes: u64,
}

impl Group<'_> {
    /// Spreads the chunks at `positions` over the shards in `loads`. Returns the loads that result.
    fn even_out(
        &self,
        positions: Vec<usize>,
        mut loads: BTreeMap<ShardId, u64>,
        moves: &mut Vec<PlannedMove>,
    ) -> BTreeSet<(u64, ShardId)> {
        let (mut movable, mut misplaced) = (BTreeMap::<ShardId, BTreeSet<(u64, usize)>>::new(), BTreeSet::new());
        for position in positions {
            let chunk = &self.chunks[position];
            let weight = chunk.bytes.max(self.chunk_bytes / WEIGHT_FLOOR_DIVISOR);
            match loads.get_mut(&chunk.shard) {
                Some(load) => {
                    *load += weight;
                    movable.entry(chunk.shard).or_default().insert((weight, position))
                }
                None => misplaced.insert((weight, position)),
            };
        }
        let mut by_load: BTreeSet<(u64, ShardId)> = loads.into_iter().map(|(shard, load)| (load, shard)).collect();
        let mut give_to_lightest = |by_load: &mut BTreeSet<(u64, ShardId)>, (weight, position), reason| {
            if let Some((load, recipient)) = by_load.pop_first() {
                by_load.insert((load + weight, recipient));
                moves.push(PlannedMove { position, recipient, reason });
            }
        };
        for (weight, position) in misplaced.into_iter().rev() {
            let is_draining = self.cluster.shard(self.chunks[position].shard).is_ok_and(|shard| shard.draining);
            give_to_lightest(
                &mut by_load,
                (weight, position),
                if is_draining { Reason::Draining } else { Reason::Zone },
            );
        }

        let mean = by_load.iter().map(|(load, _)| load).sum::<u64>() / by_load.len().max(1) as u64;
        let tolerance = (mean / TOLERANCE_DIVISOR).min(TOLERANCE_CHUNKS_MAX * self.chunk_bytes);
        let mut done = BTreeSet::new();
        while let Some((load, donor)) = by_load.pop_last() {
            let gap = by_load.first().map_or(0, |(lightest, _)| load - lightest);
            let own = movable.entry(donor).or_default();
            match own.range(..=(gap / 2, usize::MAX)).next_back().copied().filter(|_| gap > tolerance) {
                Some(chunk) => {
                    own.remove(&chunk);
                    give_to_lightest(&mut by_load, chunk, Reason::Imbalance);
                    by_load.insert((load - chunk.0, donor))
                }
                None => done.insert((load, donor)),
            };
        }
        done
    }
}

#[cfg(test)]
mod tests;
