//! `renameCollection`, and the temporary collections that end in one.

use bson::{Document, doc};
use shardine_protocol::collections::RenameCollection;
use shardine_protocol::control::Settle;
use shardine_protocol::write::Insert;
use shardine_wire::link::Request;
use tokio::sync::mpsc;

use super::{assert_valid, code, ids};
use crate::harness::{Cluster, bounded, namespace, numbered, shard_name, wait_for};
use crate::model::stale::StaleRouter;

fn rename(from: &str, to: &str) -> Document {
    doc! { "renameCollection": namespace(from), "to": namespace(to), "dropTarget": true }
}

#[tokio::test]
async fn a_sharded_collection_keeps_its_chunks_and_indexes_and_loses_its_old_name() {
    let (cluster, documents) = (Cluster::start(2).await, numbered(0..20, 0));
    cluster.shard_at("old", &[5, 10], &[0, 1, 0]).await;
    cluster.index("old", doc! { "pad": 1 }).await;
    cluster.insert("old", &documents).await;
    cluster.insert("new", &numbered(50..52, 0)).await;
    let (stale, chunks) = (StaleRouter::start(&cluster).await, cluster.chunks("old").await);
    assert_eq!(stale.during(ids(&stale.router, "new")).await, [50, 51]);

    assert_eq!(code(&cluster, doc! { "renameCollection": "test.old", "to": "test.new" }).await, 48);
    cluster.admin(rename("old", "new")).await;
    stale.during(stale.router.insert("old", &numbered(7..8, 0))).await;
    assert_eq!(ids(&cluster, "old").await, [7]);
    assert_eq!(cluster.chunks("new").await, chunks);
    cluster.move_chunk("new", doc! { "k": 0 }, &shard_name(1)).await;
    cluster.assert_holds("new", &documents).await;
    let keys = assert_valid(&cluster, "new").await.get_document("keysPerIndex").unwrap().clone();
    assert_eq!(Vec::from_iter(keys.values().map(|count| count.as_i32())), [Some(20); 3]);

    cluster.admin(doc! { "renameCollection": namespace("new"), "to": "other.c" }).await;
    assert_eq!(cluster.read_on("other", doc! { "find": "c", "sort": { "_id": 1 } }).await, documents);
}

#[tokio::test]
async fn a_rename_is_finished_whichever_node_dies_before_a_shard_hears_of_it() {
    let (mut cluster, documents) = (Cluster::start(2).await, numbered(0..20, 0));
    cluster.shard_at("c0", &[10], &[0, 1]).await;
    cluster.insert("c0", &documents).await;
    for (round, victim) in ["config", "shard0", "shard1"].into_iter().enumerate() {
        let (from, to) = (format!("c{round}"), format!("c{}", round + 1));
        cluster.insert(&to, &numbered(50..52, 0)).await;
        let ((sender, mut held), router) = (mpsc::unbounded_channel(), (*cluster).clone());
        cluster.shards[1].proxy.intercept(&[Settle::TAG], sender);
        let crash = async {
            let settle = bounded("the rename", held.recv()).await.unwrap();
            drop(held);
            cluster.crash(&[victim]).await;
            settle.lose();
        };
        let command = rename(&from, &to);
        _ = tokio::join!(router.try_on("admin", &command), crash);
        cluster.assert_holds(&to, &documents).await;
        assert!(ids(&cluster, &from).await.is_empty());
    }
}

#[tokio::test]
async fn a_rename_whose_reply_is_lost_is_not_done_twice() {
    let cluster = Cluster::start(1).await;
    cluster.insert("old", &numbered(0..2, 0)).await;
    let (sender, mut held) = mpsc::unbounded_channel();
    cluster.config.proxy.intercept(&[RenameCollection::TAG], sender);
    let lose_reply = async {
        drop(bounded("the request", held.recv()).await);
        let reply = bounded("the reply", held.recv()).await.unwrap();
        drop(held);
        cluster.run(doc! { "create": "old" }).await;
        reply.lose();
    };
    tokio::join!(cluster.admin(rename("old", "new")), lose_reply);
    assert_eq!(ids(&cluster, "new").await, [0, 1]);
}

#[tokio::test]
async fn an_output_does_not_replace_a_collection_that_gained_an_index_meanwhile() {
    let cluster = Cluster::start(1).await;
    cluster.insert("source", &numbered(0..2, 0)).await;
    cluster.insert("target", &numbered(5..6, 0)).await;
    let (sender, mut held) = mpsc::unbounded_channel();
    cluster.shards[0].proxy.intercept(&[Insert::TAG], sender);
    let interfere = async {
        let _insert = bounded("the output", held.recv()).await;
        drop(held);
        cluster.index("target", doc! { "k": 1 }).await;
    };
    let output = doc! { "aggregate": "source", "pipeline": [{ "$out": "target" }], "cursor": {} };
    assert_eq!(tokio::join!(code(&cluster, output), interfere).0, 125);
    assert_eq!(ids(&cluster, "target").await, [5]);
    let everything = doc! { "aggregate": 1, "pipeline": [{ "$listCatalog": {} }], "cursor": {} };
    wait_for("the temporary collection to go", async || cluster.read_on("admin", everything.clone()).await.len() == 2)
        .await;
}
