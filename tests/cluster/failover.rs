//! What clients see when a leader, or a whole group, is lost.

use bson::{Uuid, doc};
use futures_util::TryStreamExt;
use mongodb::error::ErrorKind;
use shardine_protocol::read::ReadHeld;
use shardine_protocol::write::Modify;
use shardine_wire::link::Request;
use tokio::sync::mpsc;

use crate::harness::{
    Cluster, Connection, DATABASE, Node, OUTSIDE, Router, Writers, assert_same, bounded, code_name, documents_in,
    integer, numbered,
};

#[tokio::test]
async fn writes_go_on_past_a_leader_that_is_killed_frozen_or_cut_off() {
    let mut cluster = Cluster::replicated(1, 3).await;
    cluster.shard("counters", doc! { "k": 1 }).await;
    let mut writers = Writers::new(&cluster.address, "counters");
    let faults = writers.during(async |progress| {
        progress.wait(5).await;
        cluster.crash(&["shard0", "config"]).await;
        let shard = &cluster.shards[0];
        shard.wait_until_whole().await;

        let leader = &shard.members[shard.leader().await];
        leader.freeze();
        progress.wait(5).await;
        leader.thaw();
        shard.wait_until_whole().await;

        // The others hear it, and so would elect nobody, and it does not hear them.
        let leader = shard.members[shard.leader().await].id;
        cluster.cuts.send_replace(shard.members.iter().map(|other| (other.id, leader)).collect());
        progress.wait(5).await;
        cluster.cuts.send_replace(Default::default());
        shard.wait_until_whole().await;
    });
    faults.await;
    cluster.assert_holds("counters", &writers.acknowledged()).await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_serves_no_stale_read() {
    let cluster = Cluster::replicated(1, 3).await;
    let other = Node::start_router(&cluster.config.addresses()).await;
    let other = Router::connect(&other.address).await;
    for n in 0..3 {
        cluster.insert("counters", &[doc! { "_id": n, "n": 0 }]).await;
        other.find("counters", doc! {}).await;
        let shard = &cluster.shards[0];
        let leader = shard.members[shard.leader().await].id;
        let ways = shard.members.iter().flat_map(|other| [(other.id, leader), (leader, other.id)]);
        cluster.cuts.send_replace(ways.collect());
        let counters = cluster.collection("counters");
        bounded("a write", counters.update_one(doc! { "_id": n }, doc! { "$set": { "n": 1 } }).into_future())
            .await
            .unwrap();
        // This router has heard nothing since it last reached the old leader.
        assert_eq!(other.find("counters", doc! { "_id": n }).await, [doc! { "_id": n, "n": 1 }]);
        cluster.cuts.send_replace(Default::default());
        shard.wait_until_whole().await;
    }
}

#[tokio::test]
async fn a_write_whose_outcome_is_unknown_says_so_unless_it_can_be_retried() {
    let cluster = Cluster::start(1).await;
    cluster.insert("counters", &[doc! { "_id": 1, "n": 0 }]).await;
    let update = doc! { "update": "counters", "updates": [{ "q": {}, "u": { "$inc": { "n": 1 } } }], "$db": DATABASE };
    let mut retryable = update.clone();
    retryable.extend(doc! { "lsid": { "id": Uuid::new() }, "txnNumber": 1_i64 });
    let mut replies = Vec::new();
    for command in [update, retryable] {
        let (sender, mut messages) = mpsc::unbounded_channel();
        cluster.shards[0].proxy.intercept(&[Modify::TAG], sender);
        let lose_reply = async move {
            drop(messages.recv().await);
            let reply = messages.recv().await.unwrap();
            drop(messages);
            reply.lose();
        };
        let mut connection = Connection::open(&cluster.address).await;
        replies.push(tokio::join!(connection.run(&command), lose_reply).0);
    }
    let error = &documents_in(&replies[0], "writeErrors")[0];
    assert!(
        error.get_str("errmsg").unwrap().contains("the outcome is unknown") && integer(error, "code") == 9001,
        "{error}"
    );
    assert_eq!(integer(&replies[1], "nModified"), 1);
    assert_eq!(cluster.find("counters", doc! {}).await, [doc! { "_id": 1, "n": 2 }]);
}

#[tokio::test]
async fn sorted_and_grouped_results_outlive_the_member_that_holds_them() {
    let (mut cluster, documents) = (Cluster::replicated(1, 3).await, numbered(0..300, 4000));
    cluster.insert("held", &documents).await;
    let collection = cluster.collection("held");
    let mut cursor = collection.find(doc! {}).sort(doc! { "k": -1 }).batch_size(10).await.unwrap();
    let mut found = vec![cursor.try_next().await.unwrap().unwrap()];
    cluster.crash(&["shard0"]).await;
    found.extend(bounded("the rest", cursor.try_collect::<Vec<_>>()).await.unwrap());
    found.reverse();
    assert_same(&found, &documents, "sorted");

    let (sender, mut messages) = mpsc::unbounded_channel();
    cluster.shards[0].members.iter().for_each(|node| node.proxy.intercept(&[ReadHeld::TAG], sender.clone()));
    let lose_first = async move { messages.recv().await.unwrap().lose() };
    let pipeline = [
        doc! { "$group": { "_id": "$_id", "k": { "$sum": "$k" }, "pad": { "$first": "$pad" } } },
        doc! { "$sort": { "_id": 1 } },
    ];
    let group = cluster.read(doc! { "aggregate": "held", "pipeline": pipeline.to_vec(), "cursor": {} });
    assert_same(&tokio::join!(group, bounded("a held batch", lose_first)).0, &documents, "grouped");
}

#[tokio::test]
async fn with_a_group_down_only_what_needs_it_fails() {
    let (mut cluster, documents) = (Cluster::start(2).await, numbered(0..20, 0));
    cluster.shard_at("orders", &[10], &[0, 1]).await;
    cluster.insert("orders", &documents[1..19]).await;

    cluster.config.members[0].kill().await;
    cluster.insert("orders", &documents[19..]).await;
    assert_eq!(cluster.find("orders", doc! {}).await, documents[1..]);
    let error = cluster.try_on(DATABASE, &doc! { "create": "other" }).await.unwrap_err();
    assert!(error.to_string().contains("the config group has no leader"), "{error}");
    cluster.config.members[0].restart().await;

    cluster.cuts.send_replace([(OUTSIDE, cluster.shards[1].id)].into());
    cluster.insert("orders", &documents[..1]).await;
    assert_eq!(cluster.find("orders", doc! { "k": { "$lt": 10 } }).await, documents[..10]);
    let error = cluster.try_on(DATABASE, &doc! { "find": "orders" }).await.unwrap_err();
    assert!(
        code_name(&error) == "HostUnreachable" && error.to_string().contains("shard shard1 has no leader"),
        "{error}"
    );
    let partial = cluster.run(doc! { "find": "orders", "allowPartialResults": true }).await;
    let partial = partial.get_document("cursor").unwrap();
    assert_eq!(
        (documents_in(partial, "firstBatch"), partial.get_bool("partialResultsReturned").ok()),
        (documents[..10].to_vec(), Some(true))
    );
    let error = cluster.collection("orders").insert_one(doc! { "k": 99 }).await.unwrap_err();
    assert!(matches!(*error.kind, ErrorKind::Command(_)) && error.contains_label("RetryableWriteError"), "{error}");
}

#[tokio::test]
async fn a_node_that_has_lost_its_folder_does_not_pass_for_an_empty_one() {
    let mut cluster = Cluster::start(1).await;
    cluster.insert("orders", &numbered(0..5, 0)).await;
    let find = doc! { "find": "orders" };
    cluster.config.members[0].wipe().await;
    cluster.config.members[0].restart().await;
    let new_router = Node::start_router(&cluster.config.addresses()).await;
    let router = Router::connect(&new_router.address).await;
    for (database, command) in [
        (DATABASE, find.clone()),
        (DATABASE, doc! { "explain": &find }),
        (DATABASE, doc! { "listCollections": 1 }),
        (DATABASE, doc! { "listIndexes": "orders" }),
        (DATABASE, doc! { "dbStats": 1 }),
        (DATABASE, doc! { "collStats": "orders" }),
        (DATABASE, doc! { "aggregate": 1, "pipeline": [{ "$listClusterCatalog": {} }], "cursor": {} }),
        ("admin", doc! { "listDatabases": 1, "nameOnly": true }),
    ] {
        assert_eq!(code_name(&router.try_on(database, &command).await.unwrap_err()), "ShardNotFound", "{command}");
    }
    assert_eq!(cluster.find("orders", doc! {}).await, numbered(0..5, 0));

    cluster.shards[0].members[0].wipe().await;
    cluster.shards[0].members[0].restart().await;
    assert_eq!(code_name(&cluster.try_on(DATABASE, &find).await.unwrap_err()), "HostUnreachable");
}
