//! Random operations through two routers, one of them stale, while chunks split, merge and move. Every reply must be
//! that of a plain collection. The seed fixes the operations, but not how they interleave with the moves.

mod plain;
mod reads;
mod shuffle;
pub mod stale;
mod writes;

use std::cell::Cell;

use bson::{Document, doc};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::Notify;

use crate::harness::{Cluster, Router, Seeded, shard_name};
use plain::{Plain, documents};
use shuffle::{Shuffled, key_of, shuffle_once};
use stale::StaleRouter;

const COLLECTION: &str = "rows";
const SHARDS: usize = 3;
const STEPS: u64 = 150;
/// Often enough that a wrong document is seldom overwritten before it is seen.
const FULL_CHECK_CHANCE: f64 = 0.1;

#[tokio::test]
async fn a_ranged_key_answers_as_a_plain_collection() {
    compare(doc! { "k": 1 }).await;
}

#[tokio::test]
async fn a_hashed_key_answers_as_a_plain_collection() {
    compare(doc! { "k": "hashed" }).await;
}

#[tokio::test]
async fn a_nested_compound_key_answers_as_a_plain_collection() {
    compare(doc! { "g.n": 1, "k": 1 }).await;
}

/// What one operation works with.
struct Step<'a> {
    rng: &'a mut StdRng,
    plain: &'a mut Plain,
    key: &'a Document,
    /// The router under test, which may be the stale one.
    router: &'a Router,
    routers: [&'a Router; 2],
}

impl Step<'_> {
    /// Moves the row's chunk behind the stale router's back. One of the two shards is not the owner.
    async fn move_row(&mut self, id: i32) {
        let first = self.rng.random_range(0..SHARDS);
        for shard in [first, (first + 1) % SHARDS] {
            self.routers[0].move_chunk(COLLECTION, key_of(self.key, id), &shard_name(shard)).await;
        }
    }
}

async fn compare(key: Document) {
    let mut seeded = Seeded::from_environment();
    let cluster = Cluster::start(SHARDS).await;
    let stale = StaleRouter::start(&cluster).await;
    cluster.shard(COLLECTION, key.clone()).await;
    cluster.index(COLLECTION, doc! { "v": -1, "_id": -1 }).await;
    cluster.index(COLLECTION, doc! { "tags": 1 }).await;
    stale.router.run(doc! { "count": COLLECTION }).await;

    let (is_over, mut shuffled, mut refused_writes) = (Cell::new(false), Shuffled::default(), 0);
    let mut shuffle_rng = StdRng::from_rng(&mut seeded.rng);
    let step_began = Notify::new();
    let shuffle = async {
        while !is_over.get() || shuffled.splits.min(shuffled.merges).min(shuffled.moves) == 0 {
            shuffle_once(&cluster, &key, &mut shuffle_rng, &mut shuffled).await;
            // Unpaced, the moves would take most of the processor from the operations.
            if !is_over.get() {
                step_began.notified().await;
            }
        }
    };
    let mut plain = Plain::default();
    let operate = async {
        while seeded.next_step(STEPS) {
            step_began.notify_one();
            // Each step has its own generator, so that what it draws does not shift the later ones.
            let rng = &mut StdRng::from_rng(&mut seeded.rng);
            let routers = [&*cluster, &stale.router];
            let (router, is_write) = (routers[rng.random_range(0..2)], rng.random_bool(0.6));
            let mut step = Step { rng, plain: &mut plain, key: &key, router, routers };
            if is_write {
                let before = stale.refreshes();
                stale.during(step.write()).await;
                refused_writes += u64::from(stale.refreshes() > before);
            } else {
                stale.during(step.read()).await;
            }
            if rng.random_bool(FULL_CHECK_CHANCE) {
                stale.during(router.assert_holds(COLLECTION, &documents(plain.0.values()))).await;
            }
        }
        is_over.set(true);
        step_began.notify_one();
    };
    tokio::join!(shuffle, operate);
    cluster.assert_holds(COLLECTION, &documents(plain.0.values())).await;
    eprintln!("{key}: {shuffled:?}, {refused_writes} writes refused for a stale map or a move");
    assert!(refused_writes > 0, "the second router was never stale");
}
