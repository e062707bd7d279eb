//! Batches of writes, and the `bulkWrite` command.

use bson::{Binary, Document, Uuid, doc};

use super::{ids, reply};
use crate::harness::{Cluster, documents_in, integer, namespace, numbered, shard_name};

fn bulk(operations: Vec<Document>, is_ordered: bool) -> Document {
    let collections = [doc! { "ns": namespace("a") }, doc! { "ns": namespace("b") }];
    doc! { "bulkWrite": 1, "ops": operations, "nsInfo": collections.to_vec(), "ordered": is_ordered }
}

fn counts(reply: &Document) -> [i64; 6] {
    ["nErrors", "nInserted", "nMatched", "nModified", "nUpserted", "nDeleted"].map(|name| integer(reply, name))
}

#[tokio::test]
async fn each_operation_is_reported_under_its_own_number() {
    let cluster = Cluster::start(2).await;
    let operations = vec![
        doc! { "insert": 0, "document": { "_id": 1, "k": 1 } },
        doc! { "update": 1, "filter": { "_id": 7 }, "updateMods": { "$set": { "n": 1 } }, "upsert": true },
        doc! { "insert": 0, "document": { "_id": 2, "k": 20 } },
        doc! { "insert": 0, "document": { "_id": 1, "k": 1 } },
        doc! { "update": 0, "filter": {}, "updateMods": [{ "$set": { "n": "$$n" } }], "constants": { "n": 1 }, "multi": true },
        doc! { "delete": 1, "filter": { "n": 1 } },
    ];
    for (is_ordered, expected, totals) in
        [(true, &[1, 1, 1, 0][..], [1, 2, 0, 0, 1, 0]), (false, &[1, 1, 1, 0, 2, 1], [1, 2, 2, 2, 1, 1])]
    {
        cluster.run(doc! { "dropDatabase": 1 }).await;
        cluster.shard_at("a", &[10], &[0, 1]).await;
        let reply = reply(&cluster, "admin", bulk(operations.clone(), is_ordered)).await;
        let entries = documents_in(reply.get_document("cursor").unwrap(), "firstBatch");
        let reported = entries.iter().map(|entry| (integer(entry, "idx"), integer(entry, "n")));
        assert_eq!(Vec::from_iter(reported), Vec::from_iter((0..).zip(expected.iter().copied())));
        assert_eq!((integer(&entries[3], "code"), counts(&reply)), (11000, totals));
    }
}

#[tokio::test]
async fn a_retry_repeats_nothing_after_both_collections_have_moved() {
    let cluster = Cluster::start(2).await;
    let operations = vec![
        doc! { "update": 0, "filter": { "_id": 1 }, "updateMods": { "$inc": { "n": 1 } } },
        doc! { "insert": 0, "document": { "_id": 1, "n": 0 } },
        doc! { "insert": 1, "document": { "_id": 2 } },
        doc! { "update": 0, "filter": { "_id": 1 }, "updateMods": { "$inc": { "n": 10 } } },
    ];
    let mut command = bulk(operations, true);
    command.extend(doc! { "lsid": { "id": Binary::from_uuid(Uuid::new()) }, "txnNumber": 1_i64 });
    for name in ["a", "b"] {
        cluster.run(doc! { "create": name }).await;
    }
    for shard in [0, 1, 0] {
        for name in ["a", "b"] {
            cluster.admin(doc! { "moveCollection": namespace(name), "toShard": shard_name(shard) }).await;
        }
        assert_eq!(counts(&reply(&cluster, "admin", command.clone()).await), [0, 2, 1, 1, 0, 0]);
    }
    assert_eq!(cluster.find("a", doc! {}).await, [doc! { "_id": 1, "n": 10 }]);
    assert_eq!(ids(&cluster, "b").await, [2]);
}

#[tokio::test]
async fn a_replacement_keeps_an_empty_timestamp_only_if_asked() {
    let (cluster, empty) = (Cluster::start(1).await, bson::Timestamp { time: 0, increment: 0 });
    for keeps in [true, false, true] {
        let replace = doc! { "q": { "_id": 1 }, "u": { "at": empty }, "upsert": true };
        cluster.run(doc! { "update": "a", "updates": [replace], "bypassEmptyTsReplacement": keeps }).await;
        assert_eq!(cluster.find("a", doc! {}).await[0].get_timestamp("at").unwrap() == empty, keeps);
    }
}

#[tokio::test]
async fn a_random_filter_is_tried_once_for_each_document() {
    let cluster = Cluster::start(1).await;
    cluster.insert("a", &numbered(0..4000, 0)).await;
    let reply = cluster.run(doc! { "delete": "a", "deletes": [{ "q": { "$sampleRate": 0.5 }, "limit": 0 }] }).await;
    // Fifteen standard deviations either way. Two tries would give 1,000.
    assert!((1500..2500).contains(&integer(&reply, "n")), "{reply}");
}
