//! Stages that read or write other collections, results too large for memory, and tailable cursors.

use bson::{Document, doc};
use futures_util::TryStreamExt;
use mongodb::options::CursorType;

use crate::harness::{Cluster, DATABASE, Router, assert_same, bounded, code_name, integer, namespace, numbered};

fn aggregation(collection: &str, stages: &[Document]) -> Document {
    doc! { "aggregate": collection, "pipeline": stages, "cursor": {} }
}

async fn refusal(router: &Router, command: Document) -> String {
    code_name(&router.try_on(DATABASE, &command).await.unwrap_err()).to_owned()
}

#[tokio::test]
async fn a_lookup_batches_its_probes_and_sends_them_to_the_owners() {
    let mut cluster = Cluster::start(3).await;
    cluster.shard_at("orders", &[1000], &[0, 1]).await;
    cluster.shard_at("customers", &[50, 100], &[0, 1, 2]).await;
    cluster.insert("orders", &numbered(0..3000, 0)).await;
    cluster.insert("customers", &numbered(0..150, 0)).await;
    // No order names a customer of the last shard, so it is not missed.
    cluster.shards[2].members[0].kill().await;

    let equality = doc! { "$match": { "$expr": { "$eq": ["$k", "$$customer"] } } };
    let joins = [
        doc! { "from": "customers", "localField": "customer", "foreignField": "k", "as": "found" },
        doc! { "from": "customers", "let": { "customer": "$customer" }, "pipeline": [equality], "as": "found" },
    ];
    for join in joins {
        let stages = [
            doc! { "$set": { "customer": { "$mod": ["$k", 100] } } },
            doc! { "$lookup": join },
            doc! { "$unwind": "$found" },
            doc! { "$project": { "customer": "$found._id" } },
            doc! { "$sort": { "_id": 1 } },
        ];
        let expected: Vec<_> = (0..3000).map(|id| doc! { "_id": id, "customer": id % 100 }).collect();
        assert_same(&cluster.read(aggregation("orders", &stages)).await, &expected, &stages[1]);
    }
}

#[tokio::test]
async fn out_replaces_its_target_whole_or_not_at_all() {
    let cluster = Cluster::start(2).await;
    cluster.shard_at("source", &[50], &[0, 1]).await;
    cluster.shard_at("target", &[20], &[1, 0]).await;
    cluster.insert("source", &numbered(0..100, 0)).await;
    cluster.insert("target", &numbered(500..510, 0)).await;

    let failing =
        [doc! { "$set": { "ratio": { "$divide": [1, { "$subtract": ["$k", 99] }] } } }, doc! { "$out": "target" }];
    cluster.try_on(DATABASE, &aggregation("source", &failing)).await.unwrap_err();
    cluster.assert_holds("target", &numbered(500..510, 0)).await;

    cluster.run(aggregation("source", &[doc! { "$out": "target" }])).await;
    cluster.assert_holds("target", &numbered(0..100, 0)).await;
    assert_eq!(cluster.distribution("target").await["shard1"].0, 20);
}

#[tokio::test]
async fn merge_applies_documents_with_one_key_in_order() {
    let cluster = Cluster::start(2).await;
    cluster.shard_at("source", &[50], &[0, 1]).await;
    cluster.shard("totals", doc! { "_id": "hashed" }).await;
    cluster.insert("source", &numbered(0..100, 0)).await;
    let merging = |options: Document| {
        let shaped = doc! { "$project": { "_id": { "$mod": ["$k", 10] }, "seen": ["$k"] } };
        aggregation("source", &[doc! { "$sort": { "k": 1 } }, shaped, doc! { "$merge": options }])
    };
    let append = [doc! { "$set": { "seen": { "$concatArrays": ["$seen", "$$new.seen"] } } }];
    cluster.run(merging(doc! { "into": "totals", "whenMatched": append.to_vec() })).await;
    let expected: Vec<_> =
        (0..10).map(|id| doc! { "_id": id, "seen": (id..100).step_by(10).collect::<Vec<_>>() }).collect();
    cluster.assert_holds("totals", &expected).await;

    assert_eq!(refusal(&cluster, merging(doc! { "into": "totals", "whenMatched": "fail" })).await, "DuplicateKey");
    assert_eq!(refusal(&cluster, merging(doc! { "into": "totals", "on": "seen" })).await, "Location51183");
}

#[tokio::test]
async fn a_sort_beyond_memory_uses_the_disk_unless_it_may_not() {
    const DOCUMENTS: i32 = 120;
    let cluster = Cluster::start(1).await;
    cluster.insert("large", &numbered(0..DOCUMENTS, 1 << 20)).await;
    let on_shard = doc! { "find": "large", "sort": { "k": -1 } };
    let on_router =
        aggregation("large", &[doc! { "$set": { "k": { "$add": ["$k", 1] } } }, doc! { "$sort": { "k": -1 } }]);
    for mut command in [on_shard, on_router] {
        let ids: Vec<_> = cluster.read(command.clone()).await.iter().map(|found| integer(found, "_id")).collect();
        assert!(ids.into_iter().eq((0..DOCUMENTS.into()).rev()), "{command}");
        command.insert("allowDiskUse", false);
        assert_eq!(refusal(&cluster, command).await, "QueryExceededMemoryLimitNoDiskUseAllowed");
    }
}

#[tokio::test]
async fn the_longest_chain_of_remote_stages_runs() {
    let cluster = Cluster::start(1).await;
    cluster.insert("one", &[doc! { "_id": 1 }]).await;
    let mut stages = vec![doc! { "$unionWith": "one" }; 999];
    stages.push(doc! { "$count": "n" });
    assert_eq!(cluster.read(aggregation("one", &stages)).await, [doc! { "n": 1000 }]);
}

#[tokio::test]
async fn a_tailable_cursor_follows_a_move_and_says_when_it_has_fallen_behind() {
    let cluster = Cluster::start(2).await;
    cluster.run(doc! { "create": "log", "capped": true, "size": 1 << 20, "max": 5 }).await;
    cluster.insert("log", &numbered(0..3, 0)).await;
    let (log, even) = (cluster.collection("log"), doc! { "k": { "$mod": [2, 0] } });
    let mut cursor = log.find(even).cursor_type(CursorType::TailableAwait).await.unwrap();
    let mut next = async || bounded("a document", cursor.try_next()).await.map(|found| integer(&found.unwrap(), "_id"));
    assert_eq!((next().await.unwrap(), next().await.unwrap()), (0, 2));

    let other = if cluster.primary().await == "shard0" { "shard1" } else { "shard0" };
    cluster.admin(doc! { "moveCollection": namespace("log"), "toShard": other }).await;
    cluster.insert("log", &numbered(3..5, 0)).await;
    assert_eq!(next().await.unwrap(), 4);

    cluster.insert("log", &numbered(5..20, 0)).await;
    assert_eq!(code_name(&next().await.unwrap_err()), "CappedPositionLost");
}
