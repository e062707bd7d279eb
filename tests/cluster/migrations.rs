//! What a migration must keep, and what may meet one half way.

use bson::{Document, Uuid, doc};
use shardine_protocol::control::{Fence, Settle};
use shardine_wire::Code;
use shardine_wire::group::{Group, Header, Lane};
use shardine_wire::link::{Request, decode};
use tokio::sync::mpsc;

use crate::harness::{
    Cluster, Connection, DATABASE, Router, Writers, assert_same, bounded, code_name, documents_in, integer, namespace,
    numbered, wait_for,
};

/// Moves the lower of two chunks from the first shard to the second, and sends `command` when it has been copied.
async fn meet_migration(database: &str, command: Document) -> (Cluster, Vec<Document>) {
    let (cluster, documents) = (Cluster::start(3).await, numbered(0..20, 0));
    cluster.shard_at("moving", &[10], &[0, 0]).await;
    cluster.insert("moving", &documents).await;
    let (sender, mut messages) = mpsc::unbounded_channel();
    cluster.shards[0].proxy.intercept(&[Fence::TAG], sender);
    let meet = async {
        let fence = bounded("the fence", messages.recv()).await;
        drop(messages);
        let release = async {
            // Asking twice gives the command time to get ahead, if nothing stops it.
            for _ in 0..2 {
                assert_eq!(documents_in(&cluster.admin(doc! { "balancerStatus": 1 }).await, "moves").len(), 1);
            }
            drop(fence);
        };
        tokio::join!(cluster.try_on(database, &command), release).0.unwrap();
    };
    tokio::join!(cluster.move_chunk("moving", doc! { "k": 0 }, "shard1"), meet);
    (cluster, documents)
}

#[tokio::test]
async fn an_index_build_that_meets_a_migration_covers_the_moved_chunk() {
    let index = doc! { "key": { "pad": 1, "k": 1 }, "name": "late" };
    let (cluster, documents) = meet_migration(DATABASE, doc! { "createIndexes": "moving", "indexes": [index] }).await;
    let found = cluster.read(doc! { "find": "moving", "hint": "late", "sort": { "pad": 1, "k": 1 } }).await;
    assert_same(&found, &documents, "by the index");
}

#[tokio::test]
async fn a_drop_that_meets_a_migration_leaves_nothing() {
    let (cluster, documents) = meet_migration(DATABASE, doc! { "drop": "moving" }).await;
    cluster.shard_at("moving", &[10], &[1, 0]).await;
    cluster.assert_holds("moving", &[]).await;
    cluster.insert("moving", &documents).await;
    cluster.assert_holds("moving", &documents).await;
}

#[tokio::test]
async fn a_second_move_of_the_chunk_follows_the_first() {
    let command = doc! { "moveChunk": namespace("moving"), "find": { "k": 0 }, "to": "shard2" };
    let (cluster, documents) = meet_migration("admin", command).await;
    assert_eq!(cluster.chunks("moving").await[0].shard, "shard2");
    cluster.assert_holds("moving", &documents).await;
}

#[tokio::test]
async fn documents_that_share_an_id_survive_on_one_shard_and_moving_straight_back() {
    let cluster = Cluster::start(2).await;
    cluster.shard_at("twins", &[10], &[0, 1]).await;
    let twins = [doc! { "_id": 1, "k": 5 }, doc! { "_id": 1, "k": 15 }];
    cluster.insert("twins", &twins).await;
    for to in ["shard1", "shard0", "shard1", "shard0"] {
        cluster.move_chunk("twins", doc! { "k": 5 }, to).await;
        assert_eq!(cluster.read(doc! { "find": "twins", "filter": { "_id": 1 }, "sort": { "k": 1 } }).await, twins);
    }
}

#[tokio::test]
async fn a_retried_insert_applies_once_though_the_router_makes_up_its_shard_key() {
    let cluster = Cluster::start(3).await;
    cluster.shard("made_up", doc! { "_id": "hashed" }).await;
    let documents: Vec<_> = (0..30).map(|n| doc! { "n": n }).collect();
    let mut insert = doc! { "insert": "made_up", "documents": &documents, "$db": DATABASE };
    insert.extend(doc! { "lsid": { "id": Uuid::new() }, "txnNumber": 1_i64 });
    let mut connection = Connection::open(&cluster.address).await;
    for to in ["shard1", "shard2", "shard0"] {
        assert_eq!(integer(&connection.run(&insert).await, "n"), 30);
        cluster.move_whole("made_up", &cluster.chunks("made_up").await[0], to).await;
    }
    let found = cluster.read(doc! { "find": "made_up", "sort": { "n": 1 }, "projection": { "_id": 0 } }).await;
    assert_same(&found, &documents, "after two retries");
}

#[tokio::test]
async fn a_filled_collection_needs_its_index_and_is_sharded_under_writes() {
    let (cluster, ballast) = (Cluster::start(2).await, numbered(-1000..0, 0));
    cluster.insert("counters", &ballast).await;
    let command = doc! { "shardCollection": namespace("counters"), "key": { "k": 1 } };
    assert_eq!(code_name(&cluster.try_on("admin", &command).await.unwrap_err()), "InvalidOptions");
    let mut writers = Writers::new(&cluster.address, "counters");
    let shard = writers.during(async |progress| {
        progress.wait(20).await;
        cluster.index("counters", doc! { "k": 1 }).await;
        cluster.shard_at("counters", &[30], &[0, 1]).await;
        progress.wait(20).await;
    });
    shard.await;
    cluster.assert_holds("counters", &[ballast, writers.acknowledged()].concat()).await;
}

#[tokio::test]
async fn an_unsharded_collection_moves_alone_or_with_its_database() {
    let cluster = Cluster::start(2).await;
    cluster.admin(doc! { "enableSharding": DATABASE, "primaryShard": "shard0" }).await;
    let owner = async |router: &Router| {
        let statistics = router.run(doc! { "collStats": "counters" }).await;
        statistics.get_document("shards").unwrap().keys().cloned().collect::<Vec<_>>()
    };
    let mut writers = Writers::new(&cluster.address, "counters");
    let moves = writers.during(async |progress| {
        progress.wait(20).await;
        cluster.admin(doc! { "movePrimary": DATABASE, "to": "shard1" }).await;
        assert_eq!((cluster.primary().await, owner(&cluster).await), ("shard1".into(), vec!["shard1".into()]));
        progress.wait(5).await;
        cluster.admin(doc! { "moveCollection": namespace("counters"), "toShard": "shard0" }).await;
        assert_eq!((cluster.primary().await, owner(&cluster).await), ("shard1".into(), vec!["shard0".into()]));
        progress.wait(5).await;
    });
    moves.await;
    assert_same(&cluster.find("counters", doc! {}).await, &writers.acknowledged(), "after both moves");
}

#[tokio::test]
async fn stopping_the_balancer_waits_for_its_move() {
    let cluster = Cluster::start(2).await;
    cluster.shard_at("uneven", &[10], &[0, 0]).await;
    let (sender, mut messages) = mpsc::unbounded_channel();
    cluster.shards[0].proxy.intercept(&[Fence::TAG], sender);
    cluster.admin(doc! { "balancerStart": 1 }).await;
    let fence = bounded("the fence", messages.recv()).await;
    drop(messages);
    let status = async || cluster.admin(doc! { "balancerStatus": 1 }).await;
    assert!(status().await.get_bool("inBalancerRound").unwrap());
    let release = async {
        wait_for("the setting", async || status().await.get_str("mode").unwrap() == "off").await;
        drop(fence);
    };
    let stop = async {
        cluster.admin(doc! { "balancerStop": 1 }).await;
        assert!(!status().await.get_bool("inBalancerRound").unwrap());
    };
    tokio::join!(stop, release);
    let chunks = cluster.chunks("uneven").await;
    assert_ne!(chunks[0].shard, chunks[1].shard);
}

#[tokio::test]
async fn the_late_orders_of_a_deposed_config_leader_do_nothing_even_after_a_restart() {
    let (mut cluster, documents) = (Cluster::start(2).await, numbered(0..20, 0));
    cluster.shard_at("moving", &[10], &[0, 0]).await;
    cluster.insert("moving", &documents[1..]).await;
    let (sender, mut messages) = mpsc::unbounded_channel();
    cluster.shards[0].proxy.intercept(&[Fence::TAG, Settle::TAG], sender);
    let overhear = async {
        let mut payloads = Vec::new();
        for _ in 0..4 {
            payloads.push(bounded("an order or its reply", messages.recv()).await.unwrap().payload);
        }
        drop(messages);
        payloads
    };
    let (payloads, ()) = tokio::join!(overhear, cluster.move_chunk("moving", doc! { "k": 0 }, "shard1"));
    cluster.move_chunk("moving", doc! { "k": 0 }, "shard0").await;
    cluster.crash(&["shard0"]).await;

    let shard = Group::new("shard0", None, &[cluster.shards[0].addresses()], Default::default());
    let (fence, settle) =
        (decode::<(Header, Fence)>(&payloads[0]).unwrap().1, decode::<(Header, Settle)>(&payloads[2]).unwrap().1);
    assert_eq!(shard.call(Lane::Quick, &fence).await.unwrap_err().code(), Code::Interrupted);
    shard.call(Lane::Quick, &settle).await.unwrap();
    cluster.insert("moving", &documents[..1]).await;
    cluster.assert_holds("moving", &documents).await;
}
