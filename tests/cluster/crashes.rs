//! `kill -9` under writes: at any moment, and at each step of a migration.

use std::collections::BTreeMap;

use bson::{Document, doc};
use rand::RngExt;
use shardine_protocol::admin::Move;
use shardine_protocol::control::{CopyRange, CopyRetries, Fence, FollowRange, Receive, Settle};
use shardine_wire::link::Request;
use tokio::sync::mpsc;

use crate::harness::{
    Cluster, Connection, Seeded, WRITTEN_KEYS, Writers, bounded, documents_in, integer, namespace, op_msg, shard_name,
    wait_for,
};

const COLLECTION: &str = "counters";
/// The chunk below this moves, and the one above it stays on the first shard.
const MIDDLE: i64 = WRITTEN_KEYS as i64 / 2;
const MIGRATION_TAGS: &[u8] =
    &[Move::TAG, Receive::TAG, CopyRange::TAG, FollowRange::TAG, Fence::TAG, CopyRetries::TAG, Settle::TAG];

struct Fixture {
    cluster: Cluster,
    writers: Writers,
    /// Large enough that the moving chunk is copied in two batches.
    ballast: Vec<Document>,
}

impl Fixture {
    async fn start(replicas: usize) -> Fixture {
        let cluster = Cluster::replicated(2, replicas).await;
        cluster.shard_at(COLLECTION, &[MIDDLE], &[1, 0]).await;
        let ballast: Vec<_> = (-4..0).map(|id| doc! { "_id": id, "k": id, "pad": "x".repeat(100_000) }).collect();
        cluster.insert(COLLECTION, &ballast).await;
        cluster.index(COLLECTION, doc! { "n": 1 }).await;
        Fixture { writers: Writers::new(&cluster.address, COLLECTION), cluster, ballast }
    }

    /// Returns the owner of the lower chunk.
    async fn check(&self) -> usize {
        let expected = [self.ballast.clone(), self.writers.acknowledged()].concat();
        self.cluster.assert_holds(COLLECTION, &expected).await;
        let indexed = self.cluster.run(doc! { "count": COLLECTION, "query": { "n": { "$gte": 0 } } }).await;
        assert_eq!(integer(&indexed, "n") as usize, expected.len() - self.ballast.len());

        let chunks = self.cluster.chunks(COLLECTION).await;
        let mut sizes = BTreeMap::<String, (i64, i64)>::new();
        for document in &expected {
            let size = sizes.entry(chunks[usize::from(integer(document, "k") >= MIDDLE)].shard.clone()).or_default();
            *size = (size.0 + 1, size.1 + document.to_vec().unwrap().len() as i64);
        }
        assert_eq!(self.cluster.distribution(COLLECTION).await, sizes);
        usize::from(chunks[0].shard == shard_name(1))
    }
}

#[tokio::test]
async fn acknowledged_writes_survive_the_death_of_any_processes() {
    let (mut seeded, mut fixture) = (Seeded::from_environment(), Fixture::start(1).await);
    let names = ["router", "config", "shard0", "shard1"];
    // Each bit is a process, and every combination has its turn.
    let mut combinations = (1..1 << names.len()).cycle();
    while seeded.next_step(15) {
        let combination = combinations.next().unwrap();
        let victims: Vec<_> = (0..4).filter(|bit| combination >> bit & 1 == 1).map(|bit| names[bit]).collect();
        let crash = fixture.writers.during(async |progress| {
            progress.wait(seeded.rng.random_range(1..10)).await;
            fixture.cluster.crash(&victims).await;
            progress.wait(3).await;
        });
        crash.await;
        fixture.check().await;
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Donor,
    Recipient,
    Config,
    Router,
}

#[tokio::test]
async fn a_migration_survives_the_donor_dying_at_each_step() {
    kill_at_each_step(Victim::Donor).await;
}

#[tokio::test]
async fn a_migration_survives_the_recipient_dying_at_each_step() {
    kill_at_each_step(Victim::Recipient).await;
}

#[tokio::test]
async fn a_migration_survives_the_config_node_dying_at_each_step() {
    kill_at_each_step(Victim::Config).await;
}

#[tokio::test]
async fn a_migration_survives_the_router_dying_at_each_step() {
    kill_at_each_step(Victim::Router).await;
}

#[tokio::test]
async fn a_migration_survives_a_new_leader_on_any_side() {
    for victim in [Victim::Donor, Victim::Recipient, Victim::Config] {
        kill_at_steps(victim, 3).await;
    }
}

async fn kill_at_each_step(victim: Victim) {
    kill_at_steps(victim, 1).await;
}

async fn kill_at_steps(victim: Victim, replicas: usize) {
    let (mut seeded, mut fixture) = (Seeded::from_environment(), Fixture::start(replicas).await);
    // Elections take time, so one pass leaves steps out. Later passes begin elsewhere.
    let stride = if replicas > 1 { 5 } else { 1 };
    let (mut step, mut has_tried_all) = (seeded.rng.random_range(0..stride), false);
    let (mut donor, mut finished, mut rolled_back) = (1, 0, 0);
    while seeded.next_step(0) || !has_tried_all {
        // The message in flight is lost, or else arrives after the restart. The router sends none between shards.
        let is_lost = victim != Victim::Router && seeded.rng.random();
        let crash = fixture.writers.during(async |progress| {
            progress.wait(1).await;
            let was_last = interrupt_move(&mut fixture.cluster, donor, victim, step, is_lost).await;
            let status = async || fixture.cluster.admin(doc! { "balancerStatus": 1 }).await;
            wait_for("the move to end", async || documents_in(&status().await, "moves").is_empty()).await;
            // Any four writes in a row reach both chunks, so no fence is left up.
            progress.wait(4).await;
            was_last
        });
        (step, has_tried_all) =
            if crash.await { (seeded.rng.random_range(0..stride), true) } else { (step + stride, has_tried_all) };
        let owner = fixture.check().await;
        *(if owner == donor { &mut rolled_back } else { &mut finished }) += 1;

        donor = 1 - owner;
        fixture.cluster.move_chunk(COLLECTION, doc! { "k": 0 }, &shard_name(donor)).await;
        assert_eq!(fixture.check().await, donor);
    }
    eprintln!("{finished} moves finished, and {rolled_back} were rolled back");
    assert!(finished > 0);
    if replicas > 1 {
        return;
    }
    // A router asks again after an outage, so only the log shows every rollback. A dead config node logs none.
    let aborted = doc! { "find": "changelog", "filter": { "details.note": "aborted" } };
    let aborted = fixture.cluster.read_on("config", aborted).await;
    assert_eq!(!aborted.is_empty(), matches!(victim, Victim::Donor | Victim::Recipient), "{aborted:?}");
}

/// Starts a move, and kills the victim while the move's message number `step` is on its way. Returns whether that
/// was its last message.
async fn interrupt_move(cluster: &mut Cluster, donor: usize, victim: Victim, step: usize, is_lost: bool) -> bool {
    let (sender, mut messages) = mpsc::unbounded_channel();
    for node in cluster.groups().flat_map(|group| &group.members) {
        node.proxy.intercept(MIGRATION_TAGS, sender.clone());
    }
    let (donor, recipient) = (shard_name(donor), shard_name(1 - donor));
    let command = doc! { "moveChunk": namespace(COLLECTION), "find": { "k": 0 }, "to": &recipient, "$db": "admin" };
    let mut connection = Connection::open(&cluster.address).await;
    let reply = tokio::spawn(async move { connection.ask(&op_msg(0, &command, &[])).await });

    let mut passed = 0;
    let (held, is_last) = loop {
        let held = bounded("the move's next message", messages.recv()).await.unwrap();
        let is_last = held.tag == Move::TAG && held.is_reply;
        if passed == step || is_last {
            break (held, is_last);
        }
        passed += 1;
    };
    drop(messages);
    eprintln!("step {step}: tag {}, is_reply {}, is_lost {is_lost}", held.tag, held.is_reply);
    let name = match victim {
        Victim::Donor => &donor,
        Victim::Recipient => &recipient,
        Victim::Config => "config",
        Victim::Router => "router",
    };
    cluster.crash(&[name]).await;
    if is_lost {
        held.lose()
    } else {
        drop(held)
    }

    let reply = bounded("the move's reply", reply).await.unwrap();
    if reply.is_some_and(|reply| integer(&reply, "ok") == 1) {
        assert_eq!(cluster.chunks(COLLECTION).await[0].shard, recipient, "an acknowledged move was undone");
    }
    is_last
}
