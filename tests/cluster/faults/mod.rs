//! Kills, freezes, restarts, lost disks, partitions and clock jumps, under clients and while chunks move.
//!
//! Each round has faults and counters of its own, and a linearizability checker judges each counter's history. The seed
//! fixes the faults and the operations, but not how they interleave.

mod client;
mod history;
mod nemesis;

use std::cell::Cell;
use std::time::Duration;

use bson::doc;
use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::{Cluster, Node, Seeded, integer, namespace, shard_name};
use client::Client;
use history::Counter;
use nemesis::Nemesis;

const COLLECTION: &str = "counters";
const SHARDS: usize = 2;
/// Counter `n` of each round is in chunk `n`.
const CHUNKS: i32 = 4;
const ROUNDS: u64 = 10;

#[tokio::test]
async fn histories_are_linearizable_and_no_acknowledged_write_is_lost_or_doubled() {
    let (mut seeded, mut cluster) = (Seeded::from_environment(), Cluster::replicated(SHARDS, 3).await);
    let second_router = Node::start_router(&cluster.config.addresses()).await;
    cluster.shard_at(COLLECTION, &[1, 2, 3], &[0, 1, 0, 1]).await;
    let (router, mut nemesis, mut finished) = ((*cluster).clone(), Nemesis::default(), Vec::new());
    let (mut operations, mut moves) = (0, 0);
    while seeded.next_step(ROUNDS) {
        let counters: Vec<_> = (0..CHUNKS).map(|k| Counter::new(finished.len() as i32 + k, k)).collect();
        router.insert(COLLECTION, &counters.iter().map(Counter::document).collect::<Vec<_>>()).await;
        let (is_over, mut fork) = (Cell::new(false), || StdRng::from_rng(&mut seeded.rng));
        // One router has only readers, who would stay with a deposed leader for as long as it answered.
        let roles = [
            (&router.address, true),
            (&router.address, true),
            (&router.address, true),
            (&second_router.address, false),
        ];
        let clients: Vec<_> = roles.into_iter().map(|(address, writes)| Client::new(address, writes, fork())).collect();
        let work = join_all(clients.into_iter().map(|client| client.work(&counters, &is_over)));
        let (mut shuffle_rng, mut fault_rng) = (fork(), fork());
        let shuffle = async {
            while !is_over.get() {
                let (k, to) = (shuffle_rng.random_range(0..CHUNKS), shard_name(shuffle_rng.random_range(0..SHARDS)));
                let command = doc! { "moveChunk": namespace(COLLECTION), "find": { "k": k }, "to": to };
                moves += u64::from(router.try_on("admin", &command).await.is_ok());
                // Bulk, so that members flush, and one that was away needs a snapshot.
                let ballast = doc! { "_id": -1 - k, "k": k, "pad": moves.to_string().repeat(30_000) };
                _ = router
                    .collection(COLLECTION)
                    .replace_one(doc! { "_id": -1 - k, "k": k }, ballast)
                    .upsert(true)
                    .await;
                tokio::time::sleep(Duration::from_millis(shuffle_rng.random_range(0..100))).await;
            }
        };
        let disturb = async {
            nemesis.strike_and_heal(&mut cluster, &mut fault_rng).await;
            is_over.set(true);
        };
        tokio::join!(work, shuffle, disturb);
        for counter in counters {
            Client::new(&router.address, false, fork()).read_until_answered(&counter).await;
            operations += counter.assert_linearizable();
            finished.push(counter.into_outcome());
        }
    }

    let stored = router.find(COLLECTION, doc! { "_id": { "$gte": 0 } }).await;
    assert_eq!(stored.len(), finished.len());
    for (document, possible) in stored.iter().zip(finished) {
        assert!(possible.contains(&integer(document, "n")), "{document} is not in {possible:?}");
    }
    eprintln!("{operations} operations and {moves} moves under {nemesis:?}");
    assert!(operations > 0 && moves > 0);
}
