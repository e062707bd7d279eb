//! The policy alone, on simulated clusters whose moves take no time and never fail.

use std::collections::BTreeSet;
use std::ops::Range;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use shardine_catalog::{Cluster, Settings, Shard, ShardId};

use super::{ChunkLoad, PlannedMove, Reason, plan_moves};

const CHUNK_BYTES: u64 = Settings::DEFAULT_CHUNK_BYTES;
/// How far a shard may end from its even share.
const SLACK_BYTES: u64 = 3 * CHUNK_BYTES;
/// Each zone has a tenth of the shards, and this part of the chunks: the first more than its share, the others less.
const ZONES: [(&str, f64); 4] = [("crowded", 0.15), ("east", 0.08), ("north", 0.05), ("west", 0.02)];

#[derive(Clone)]
struct Simulation {
    cluster: Cluster,
    chunks: Vec<ChunkLoad<'static>>,
}

#[derive(Debug, Default)]
struct Effort {
    plans: usize,
    waves: usize,
    moves: usize,
    bytes: u64,
}

impl Simulation {
    /// Each of `chunks` is a shard's number and a size.
    fn new(shards: u16, chunks: impl IntoIterator<Item = (u16, u64)>) -> Simulation {
        let shard = |number| {
            let (members, added, zones) = Default::default();
            (
                ShardId(number),
                Shard { name: format!("shard{number}"), group: 0, members, added, zones, draining: false },
            )
        };
        let chunks = chunks.into_iter().map(|(shard, bytes)| ChunkLoad { shard: ShardId(shard), bytes, zone: None });
        let cluster = Cluster { shards: (0..shards).map(shard).collect(), ..Cluster::default() };
        Simulation { cluster, chunks: chunks.collect() }
    }

    /// Most chunks are small, a few shards hold much of the data, a tenth of the zones' chunks are placed with no
    /// regard to their zone, and the last shard is draining.
    fn skewed(seed: u64, shards: u16, chunks: usize) -> Simulation {
        let (mut random, mut simulation) = (StdRng::seed_from_u64(seed), Simulation::new(shards, []));
        let appeal: Vec<f64> = (0..shards).map(|_| 0.02 + 0.98 * random.random::<f64>().powi(3)).collect();
        let mut scatter = |zone, count, home: Range<u16>, chunks: &mut Vec<_>| {
            for _ in 0..count {
                let among = if random.random_bool(0.1) { 0..shards } else { home.clone() };
                let shard = loop {
                    let number = random.random_range(among.clone());
                    if random.random_bool(appeal[usize::from(number)]) {
                        break ShardId(number);
                    }
                };
                let bytes = (random.random::<f64>().powi(3) * CHUNK_BYTES as f64) as u64;
                chunks.push(ChunkLoad { shard, bytes, zone });
            }
        };
        for (place, (zone, part)) in (0..).zip(ZONES) {
            let home = place * shards / 10..(place + 1) * shards / 10;
            home.clone().for_each(|number| _ = simulation.shard(number).zones.insert(zone.to_owned()));
            scatter(Some(zone), (part * chunks as f64) as usize, home, &mut simulation.chunks);
        }
        scatter(None, chunks - simulation.chunks.len(), 0..shards, &mut simulation.chunks);
        simulation.shard(shards - 1).draining = true;
        simulation
    }

    fn shard(&mut self, number: u16) -> &mut Shard {
        self.cluster.shards.get_mut(&ShardId(number)).unwrap()
    }

    fn plan(&self) -> Vec<PlannedMove> {
        plan_moves(&self.cluster, &self.chunks, CHUNK_BYTES)
    }

    /// Runs until a plan is empty. A wave is the moves that the balancer would start: in the plan's order, each whose
    /// two shards are both idle.
    fn settle(&mut self, waves_per_plan: usize) -> Effort {
        let mut effort = Effort::default();
        loop {
            let mut plan = self.plan();
            if plan.is_empty() {
                return effort;
            }
            effort.plans += 1;
            for _ in 0..waves_per_plan {
                let mut is_busy = vec![false; self.cluster.shards.len()];
                effort.waves += usize::from(!plan.is_empty());
                plan.retain(|planned| {
                    let chunk = &mut self.chunks[planned.position];
                    let (donor, recipient) = (chunk.shard.0 as usize, planned.recipient.0 as usize);
                    if is_busy[donor] || is_busy[recipient] {
                        return true;
                    }
                    (is_busy[donor], is_busy[recipient], chunk.shard) = (true, true, planned.recipient);
                    (effort.moves, effort.bytes) = (effort.moves + 1, effort.bytes + chunk.bytes);
                    false
                });
            }
            assert!(effort.moves <= 2 * self.chunks.len(), "the policy does not converge: {effort:?}");
        }
    }

    fn is_misplaced(&self, chunk: &ChunkLoad) -> bool {
        let shard = &self.cluster.shards[&chunk.shard];
        shard.draining || chunk.zone.is_some_and(|zone| !shard.zones.contains(zone))
    }

    fn per_shard(&self, measure: impl Fn(&ChunkLoad) -> u64) -> Vec<u64> {
        let mut totals = vec![0; self.cluster.shards.len()];
        self.chunks.iter().for_each(|chunk| totals[usize::from(chunk.shard.0)] += measure(chunk));
        totals
    }

    /// What each shard of a [`Simulation::skewed`] cluster holds if bytes can be divided at will.
    fn even_shares(&self) -> Vec<u64> {
        let is_crowded = |chunk: &ChunkLoad| chunk.zone == Some(ZONES[0].0);
        let crowded_bytes: u64 = self.per_shard(|chunk| chunk.bytes * u64::from(is_crowded(chunk))).iter().sum();
        let other_bytes = self.per_shard(|chunk| chunk.bytes).iter().sum::<u64>() - crowded_bytes;
        let crowded_shards = self.cluster.open_shards(Some(ZONES[0].0)).len() as u64;
        let other_shards = self.cluster.open_shards(None).len() as u64 - crowded_shards;
        let share = |shard: &Shard| match shard {
            _ if shard.draining => 0,
            _ if shard.zones.contains(ZONES[0].0) => crowded_bytes / crowded_shards,
            _ => other_bytes / other_shards,
        };
        self.cluster.shards.values().map(share).collect()
    }

    /// No policy gets within `slack_bytes` of the even shares by moving less: each misplaced chunk must leave its
    /// shard, and so must whatever is still too much there.
    fn bytes_that_must_move(&self, slack_bytes: u64) -> u64 {
        let held = self.per_shard(|chunk| chunk.bytes);
        let placed = self.per_shard(|chunk| if self.is_misplaced(chunk) { 0 } else { chunk.bytes });
        let kept = placed.into_iter().zip(self.even_shares()).map(|(placed, share)| placed.min(share + slack_bytes));
        held.iter().sum::<u64>() - kept.sum::<u64>()
    }

    fn furthest_from_even_bytes(&self) -> u64 {
        let held = self.per_shard(|chunk| chunk.bytes);
        held.iter().zip(self.even_shares()).map(|(held, share)| held.abs_diff(share)).max().unwrap()
    }
}

fn check_convergence(seed: u64, shards: u16, chunks: usize, waves_per_plan: usize) {
    let start = Simulation::skewed(seed, shards, chunks);
    let mut simulation = start.clone();
    let Effort { plans, waves, moves, bytes } = simulation.settle(waves_per_plan);
    let (before_bytes, after_bytes) = (start.furthest_from_even_bytes(), simulation.furthest_from_even_bytes());
    let needed_bytes = start.bytes_that_must_move(after_bytes);
    let ratio = bytes as f64 / needed_bytes as f64;
    println!(
        "seed {seed}, {shards} shards, {chunks} chunks: {moves} moves in {waves} waves from {plans} plans; \
         {} MB moved, {ratio:.3} times the {} MB needed; furthest from an even share: {} MB, then {} MB",
        bytes >> 20,
        needed_bytes >> 20,
        before_bytes >> 20,
        after_bytes >> 20,
    );
    assert!(!simulation.chunks.iter().any(|chunk| simulation.is_misplaced(chunk)), "seed {seed}");
    assert!(after_bytes <= SLACK_BYTES, "seed {seed}");
    assert!(ratio <= 1.2, "seed {seed}");

    // Stillness must come from the placement, not from the order in which the chunks are listed.
    simulation.chunks.reverse();
    assert_eq!(simulation.settle(1).moves, 0, "seed {seed}");
}

#[test]
fn a_large_cluster_converges_with_little_waste_and_stays_still() {
    check_convergence(1, 200, 100_000, 50);
}

#[test]
fn planning_anew_after_every_wave_wastes_little() {
    (0..4).for_each(|seed| check_convergence(seed, 20, 2000, 1));
}

#[test]
fn empty_chunks_spread_by_count() {
    let mut simulation = Simulation::new(3, [(0, 0); 12]);
    assert_eq!(simulation.settle(1).moves, 8);
    assert_eq!(simulation.per_shard(|_| 1), [4, 4, 4]);
}

#[test]
fn a_lone_chunk_moves_only_off_a_draining_shard() {
    for bytes in [0, CHUNK_BYTES, 100 * CHUNK_BYTES] {
        let mut simulation = Simulation::new(3, [(0, bytes)]);
        assert!(simulation.plan().is_empty());
        simulation.shard(0).draining = true;
        assert!(matches!(simulation.plan()[..], [PlannedMove { reason: Reason::Draining, .. }]));
    }
}

#[test]
fn jumbo_chunks_move() {
    let mut simulation = Simulation::new(3, [(0, 10 * CHUNK_BYTES), (0, 11 * CHUNK_BYTES), (0, 12 * CHUNK_BYTES)]);
    assert_eq!(simulation.settle(1).moves, 2);
    assert_eq!(simulation.per_shard(|_| 1), [1, 1, 1]);
}

#[test]
fn small_changes_of_size_bounce_no_chunk() {
    for seed in 0..8 {
        let mut random = StdRng::seed_from_u64(seed);
        let sizes: Vec<u64> = (0..200).map(|_| random.random_range(0..CHUNK_BYTES)).collect();
        let mut simulation = Simulation::new(4, sizes.iter().map(|bytes| (0, *bytes)));
        simulation.settle(1);
        let mut moved = BTreeSet::new();
        for _ in 0..100 {
            for (chunk, bytes) in simulation.chunks.iter_mut().zip(&sizes) {
                chunk.bytes = bytes * random.random_range(98..=102) / 100;
            }
            for planned in simulation.plan() {
                assert!(moved.insert(planned.position), "seed {seed}: {planned:?} moves a chunk again");
                simulation.chunks[planned.position].shard = planned.recipient;
            }
        }
        assert!(moved.len() <= 2, "seed {seed}: noise moved {} chunks", moved.len());
    }
}
