//! Building, changing and expiring by indexes, through crashes and moves.

use bson::{DateTime, doc};
use shardine_protocol::control::{BuildIndexes, Settle};
use shardine_wire::link::Request;
use tokio::sync::mpsc;

use super::{cluster_with, failure, finding, ids, index, plan_of};
use crate::harness::{Cluster, DATABASE, Writers, assert_same, bounded, numbered, wait_for};

#[tokio::test]
async fn an_index_that_is_built_under_writes_has_every_document_after_a_crash_and_a_move() {
    let mut cluster = Cluster::start(2).await;
    cluster.shard_at("things", &[10], &[0, 1]).await;
    let ballast = numbered(-1000..0, 0);
    cluster.insert("things", &ballast).await;
    let mut writers = Writers::new(&cluster.address, "things");
    let (building, settling) = (&[BuildIndexes::TAG], &[Settle::TAG]);
    let steps = [("shard1", building), ("config", building), ("shard1", settling), ("config", settling)];
    for (round, (victim, step)) in steps.into_iter().enumerate() {
        let name = format!("round{round}");
        let key = doc! { "n": 1, name.as_str(): 1 };
        let create = doc! { "createIndexes": "things", "indexes": [index(&name, key, doc! {})] };
        let build = writers.during(async |progress| {
            let ((sender, mut messages), router) = (mpsc::unbounded_channel(), (*cluster).clone());
            cluster.shards[1].proxy.intercept(step, sender);
            let crash = async {
                let held = bounded("the step", messages.recv()).await;
                drop(messages);
                progress.wait(3).await;
                cluster.crash(&[victim]).await;
                drop(held);
            };
            // Whether or not this attempt fails, asking again ends with the index whole.
            _ = tokio::join!(router.try_on(DATABASE, &create), crash);
            router.run(create.clone()).await;
            router.move_chunk("things", doc! { "k": 0 }, if round % 2 == 0 { "shard1" } else { "shard0" }).await;
        });
        build.await;
        let found = cluster.read(finding(doc! { "hint": &name, "sort": { "_id": 1 } })).await;
        assert_same(&found, &[ballast.clone(), writers.acknowledged()].concat(), name);
    }
}

#[tokio::test]
async fn a_ttl_index_deletes_just_what_has_expired() {
    let (old, now) = (DateTime::from_millis(0), DateTime::now());
    let documents = [
        doc! { "_id": 0, "k": 0, "seen": old, "kind": "guest" },
        doc! { "_id": 1, "k": 150, "seen": [now, old], "kind": "guest" },
        doc! { "_id": 2, "k": 0, "seen": now, "kind": "guest" },
        doc! { "_id": 3, "k": 150, "seen": old, "kind": "member" },
        doc! { "_id": 4, "k": 0, "seen": 0, "kind": "guest" },
    ];
    let options = doc! { "expireAfterSeconds": 3600, "partialFilterExpression": { "kind": "guest" }, "hidden": true };
    let mut cluster = cluster_with(&documents, vec![index("ttl", doc! { "seen": 1 }, options)]).await;
    // A new leader makes a pass at once.
    cluster.crash(&["shard0", "shard1"]).await;
    wait_for("the pass", async || cluster.find("things", doc! {}).await.len() <= 3).await;
    cluster.assert_holds("things", &documents[2..]).await;
}

#[tokio::test]
async fn coll_mod_hides_an_index_and_makes_it_unique_in_two_steps() {
    let documents = [doc! { "_id": 0, "k": 1, "a": 1 }, doc! { "_id": 1, "k": 1, "a": 1 }];
    let cluster = cluster_with(
        &documents,
        vec![index("pair", doc! { "k": 1, "a": 1 }, doc! {}), index("a", doc! { "a": 1 }, doc! {})],
    )
    .await;
    let change = async |index| failure(&cluster, doc! { "collMod": "things", "index": index }).await;
    let insert =
        async |a| failure(&cluster, doc! { "insert": "things", "documents": [{ "_id": 2, "k": 1, "a": a }] }).await;

    assert_eq!(change(doc! { "name": "a", "hidden": true }).await, 0);
    assert_eq!(plan_of(&cluster, &finding(doc! { "filter": { "a": 1 } })).await, "COLLSCAN");
    assert_eq!(failure(&cluster, finding(doc! { "hint": "a" })).await, 2);
    assert_eq!(change(doc! { "name": "a", "prepareUnique": true }).await, 72, "no shard could enforce it alone");

    assert_eq!(change(doc! { "name": "pair", "prepareUnique": true }).await, 0);
    assert_eq!(insert(1).await, 11000);
    assert_eq!(change(doc! { "name": "pair", "unique": true }).await, 359);
    cluster.run(doc! { "delete": "things", "deletes": [{ "q": { "_id": 0 }, "limit": 0 }] }).await;
    assert_eq!(change(doc! { "name": "pair", "unique": true }).await, 0);
    assert_eq!((insert(1).await, insert(2).await), (11000, 0));

    assert_eq!(change(doc! { "name": "a", "hidden": false }).await, 0);
    assert_eq!(ids(&cluster.read(finding(doc! { "hint": "a" })).await), [1, 2]);
}
