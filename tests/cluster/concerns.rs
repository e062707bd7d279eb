//! Write concerns, read preferences and causal reads, on groups of three.

use bson::{Bson, Document, Uuid, doc};
use futures_util::future::select_all;
use shardine_protocol::read::Query;
use shardine_wire::link::Request;
use tokio::sync::mpsc;

use crate::harness::{Cluster, Connection, DATABASE, Group, bounded, documents_in, integer, numbered, wait_for};

async fn run(cluster: &Cluster, mut command: Document) -> Document {
    command.insert("$db", DATABASE);
    Connection::open(&cluster.address).await.run(&command).await
}

fn find(preference: Document) -> Document {
    doc! { "find": "orders", "sort": { "k": 1 }, "$readPreference": preference }
}

fn found(reply: &Document) -> Vec<Document> {
    documents_in(reply.get_document("cursor").unwrap_or_else(|_| panic!("{reply}")), "firstBatch")
}

/// The number of the member that answers the command.
async fn answerer(cluster: &Cluster, shard: &Group, command: Document) -> usize {
    let mut taps = Vec::new();
    for node in &shard.members {
        let (sender, mut messages) = mpsc::unbounded_channel();
        node.proxy.intercept(&[Query::TAG], sender);
        taps.push(Box::pin(async move { while !messages.recv().await.unwrap().is_reply {} }));
    }
    let answered = async { select_all(taps).await.1 };
    let (reply, number) = tokio::join!(run(cluster, command), bounded("a query", answered));
    found(&reply);
    number
}

#[tokio::test]
async fn a_numbered_write_concern_waits_for_that_many_members() {
    let mut cluster = Cluster::replicated(1, 3).await;
    let write = async |cluster: &Cluster, id: i32, concern: Document| {
        let reply =
            run(cluster, doc! { "insert": "orders", "documents": [{ "_id": id }], "writeConcern": concern, "lsid": { "id": Uuid::new() }, "txnNumber": 1_i64 }).await;
        let error = reply.get_document("writeConcernError").ok().cloned().unwrap_or_default();
        (reply.get_i32("n").ok(), error.get_i32("code").ok(), error.get("errInfo").cloned())
    };
    for (id, w) in (0..).zip([Bson::from(1), 2.into(), 3.into(), "majority".into()]) {
        assert_eq!(write(&cluster, id, doc! { "w": w, "j": true }).await, (Some(1), None, None));
    }
    assert_eq!(write(&cluster, 4, doc! { "w": 4 }).await, (Some(1), Some(100), None));

    let follower = (cluster.shards[0].leader().await + 1) % 3;
    cluster.shards[0].members[follower].kill().await;
    assert_eq!(write(&cluster, 5, doc! { "w": 2 }).await, (Some(1), None, None));
    let timed_out = (Some(1), Some(64), Some(doc! { "wtimeout": true }.into()));
    assert_eq!(write(&cluster, 6, doc! { "w": 3, "wtimeout": 50 }).await, timed_out);
    assert_eq!(cluster.find("orders", doc! {}).await.len(), 7);
}

#[tokio::test]
async fn a_read_preference_chooses_by_role_and_tags() {
    let mut cluster = Cluster::replicated(1, 3).await;
    cluster.insert("orders", &numbered(0..5, 0)).await;
    let shard = &cluster.shards[0];
    let tag = |number: usize| doc! { "number": number.to_string() };
    // An election in between would change the right answers, so it only makes for another round.
    let chooses_rightly = async || {
        shard.wait_until_whole().await;
        let leader = shard.leader().await;
        let (first, second, none) = ((leader + 1) % 3, (leader + 2) % 3, doc! { "number": "none" });
        let mut are_right = true;
        for (preference, expected) in [
            (doc! { "mode": "primary" }, leader),
            (doc! { "mode": "primaryPreferred", "tags": [tag(first)] }, leader),
            (doc! { "mode": "secondaryPreferred", "tags": [tag(first)], "maxStalenessSeconds": 90 }, first),
            (doc! { "mode": "secondaryPreferred", "tags": [&none] }, leader),
            (doc! { "mode": "secondary", "tags": [&none, tag(leader), tag(second), {}] }, second),
            (doc! { "mode": "nearest", "tags": [tag(leader)] }, leader),
            (doc! { "mode": "nearest", "tags": [tag(first)] }, first),
        ] {
            are_right &= answerer(&cluster, shard, find(preference)).await == expected;
        }
        are_right
    };
    wait_for("each preference to choose its member", chooses_rightly).await;
    for (preference, code) in [
        (doc! { "mode": "secondary", "tags": [{ "number": "none" }] }, 133),
        (doc! { "mode": "secondary", "maxStalenessSeconds": 10 }, 160),
        (doc! { "mode": "primary", "tags": [tag(0)] }, 2),
        (doc! { "mode": "any" }, 2),
    ] {
        assert_eq!(integer(&run(&cluster, find(preference)).await, "code"), code);
    }

    let survivor = (shard.leader().await + 1) % 3;
    let shard = &mut cluster.shards[0];
    shard.members[(survivor + 1) % 3].kill().await;
    shard.members[(survivor + 2) % 3].freeze();
    for mode in ["primaryPreferred", "secondary", "nearest"] {
        assert_eq!(found(&run(&cluster, find(doc! { "mode": mode })).await), numbered(0..5, 0));
    }
}

#[tokio::test]
async fn a_secondary_waits_for_a_causal_read_and_shows_only_what_its_shard_owns() {
    let (cluster, documents) = (Cluster::replicated(2, 3).await, numbered(0..20, 0));
    cluster.shard_at("orders", &[10], &[0, 0]).await;
    cluster.insert("orders", &documents[1..]).await;
    let read = async |tags: Document, time: Option<&Bson>| {
        let mut command = find(doc! { "mode": "nearest", "tags": [tags] });
        command.extend(time.map(|time| doc! { "readConcern": { "afterClusterTime": time } }).unwrap_or_default());
        found(&run(&cluster, command).await)
    };
    let moves = async {
        for to in ["shard1", "shard0", "shard1", "shard0"] {
            cluster.move_chunk("orders", doc! { "k": 10 }, to).await;
        }
    };
    let time = cluster.run(doc! { "ping": 1 }).await.get("operationTime").cloned();
    let reads = async {
        for number in (0..3).cycle().skip(1) {
            assert_eq!(read(doc! { "number": number.to_string() }, time.as_ref()).await, documents[1..]);
        }
    };
    tokio::select! {
        () = moves => {}
        () = reads => {}
    }

    let shard = &cluster.shards[0];
    shard.wait_until_whole().await;
    let behind = (shard.leader().await + 1) % 3;
    let (tags, id) = (doc! { "number": behind.to_string() }, shard.members[behind].id);
    cluster.cuts.send_replace(shard.members.iter().map(|other| (other.id, id)).collect());
    cluster.insert("orders", &documents[..1]).await;
    let time = cluster.run(doc! { "ping": 1 }).await.get("operationTime").cloned();
    let heal = async {
        assert_eq!(read(tags.clone(), None).await, documents[1..], "the member is not behind");
        cluster.cuts.send_replace(Default::default());
    };
    assert_eq!(tokio::join!(read(tags.clone(), time.as_ref()), heal).0, documents);
}
