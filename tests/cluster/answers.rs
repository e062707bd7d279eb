//! Kinds of wrong answer that sharded and MongoDB-compatible servers have given, each with its right value.

use bson::{Bson, Document, bson, doc};
use futures_util::future::join_all;

use crate::harness::{Cluster, documents_in, integer};

/// The same documents unsharded, over three shards by `k`, and by a hash that no query names.
const LAYOUTS: [&str; 3] = ["plain", "ranged", "hashed"];

async fn cluster_with(documents: impl IntoIterator<Item = Document>) -> Cluster {
    let cluster = Cluster::start(3).await;
    cluster.shard_at("ranged", &[2, 4], &[0, 1, 2]).await;
    cluster.shard("hashed", doc! { "_id": "hashed" }).await;
    let identified = |(id, fields): (i32, Document)| doc! { "_id": id, "k": id }.into_iter().chain(fields).collect();
    let documents: Vec<Document> = (0..).zip(documents).map(identified).collect();
    for name in LAYOUTS {
        cluster.insert(name, &documents).await;
    }
    cluster
}

fn column(documents: &[Document], field: &str) -> Bson {
    documents.iter().map(|document| document.get(field).cloned().unwrap_or("missing".into())).collect()
}

#[tokio::test]
async fn the_merge_of_shards_applies_each_step_once() {
    let rows = [("x", Some(5)), ("y", None), ("x", Some(1)), ("z", Some(4)), ("y", Some(3)), ("x", None)];
    let cluster = cluster_with(rows.map(|(group, value)| doc! { "group": group, "value": value })).await;
    for name in LAYOUTS {
        let hidden = doc! { "find": name, "sort": { "value": -1, "k": 1 }, "projection": { "group": 1, "_id": 0 }, "batchSize": 1 };
        assert_eq!(column(&cluster.read(hidden).await, "group"), bson!(["x", "z", "y", "x", "y", "x"]), "{name}");
        for (skip, limit, count) in [(0, 4, 4), (5, 0, 1), (3, 2, 2), (4, 5, 2), (7, 1, 0)] {
            assert_eq!(
                integer(&cluster.run(doc! { "count": name, "skip": skip, "limit": limit }).await, "n"),
                count,
                "{name}"
            );
        }
        let pipeline = [
            doc! { "$group": { "_id": "$group", "low": { "$min": "$value" }, "mean": { "$avg": "$value" } } },
            doc! { "$group": { "_id": null, "low": { "$sum": "$low" }, "mean": { "$avg": "$mean" }, "groups": { "$count": {} } } },
        ];
        let twice = cluster.read(doc! { "aggregate": name, "pipeline": pipeline.to_vec(), "cursor": {} }).await;
        assert_eq!(twice, [doc! { "_id": null, "low": 8, "mean": 10.0 / 3.0, "groups": 3 }], "{name}");
    }
}

#[tokio::test]
async fn nulls_arrays_and_large_integers_keep_their_meaning_with_any_index() {
    let large = 1_i64 << 55;
    let values = [
        bson!([{ "b": null }]),
        bson!([{ "b": 1 }, {}]),
        bson!([]),
        bson!({ "b": [large, [2]] }),
        bson!({ "b": large + 1 }),
        bson!(7),
    ];
    let cluster = cluster_with(values.map(|value| doc! { "a": value })).await;
    for (name, is_indexed) in [false, true].into_iter().flat_map(|is_indexed| LAYOUTS.map(|name| (name, is_indexed))) {
        if is_indexed {
            cluster.index(name, doc! { "a.b": 1 }).await;
        }
        let cases = [
            (bson!({ "$in": [null, large + 1] }), bson!([0, 1, 4, 5])),
            (bson!({ "$nin": [null, large + 1] }), bson!([2, 3])),
            (bson!(large as f64), bson!([3])),
            (bson!({ "$gt": large as f64 }), bson!([4])),
        ];
        for (condition, ids) in cases {
            assert_eq!(column(&cluster.find(name, doc! { "a.b": &condition }).await, "_id"), ids, "{name} {condition}");
        }
        let distinct = cluster.run(doc! { "distinct": name, "key": "a.b" }).await;
        assert_eq!(distinct.get("values"), Some(&bson!([null, 1, large, large + 1, [2]])), "{name}");
    }
}

#[tokio::test]
async fn a_search_by_distance_starts_near_and_a_sort_by_its_distance_starts_far() {
    let cluster = cluster_with([3, 0, 4, 1, 2].map(|east| doc! { "place": [east, 0] })).await;
    for name in LAYOUTS {
        cluster.index(name, doc! { "place": "2dsphere" }).await;
        let mut pipeline = vec![doc! { "$geoNear": { "near": { "type": "Point", "coordinates": [0, 0] } } }];
        for ids in [bson!([1, 3, 4, 0, 2]), bson!([2, 0, 4, 3, 1])] {
            let found = cluster.read(doc! { "aggregate": name, "pipeline": &pipeline, "cursor": {} }).await;
            assert_eq!(column(&found, "_id"), ids, "{name}");
            pipeline.push(doc! { "$sort": { "distance": { "$meta": "geoNearDistance" } } });
        }
    }
}

#[tokio::test]
async fn writes_find_their_document_and_their_item() {
    let items =
        |first_is_due: bool| doc! { "items": [{ "due": first_is_due, "n": 1 }, { "due": true, "n": 1 }], "open": true };
    let cluster = cluster_with([false, true, false, true, false].map(items)).await;
    for name in LAYOUTS {
        let (collection, due) = (cluster.collection(name), doc! { "items": { "$elemMatch": { "due": true, "n": 1 } } });
        collection.update_many(due, doc! { "$inc": { "items.$.n": 1 } }).await.unwrap();
        let first_raised = cluster.find(name, doc! { "items.0.n": 2, "items.1.n": 1 }).await;
        assert_eq!(column(&first_raised, "_id"), bson!([1, 3]), "{name}");

        for id in [4, 3, 2] {
            let take = collection.find_one_and_update(doc! { "open": true }, doc! { "$set": { "open": false } });
            assert_eq!(integer(&take.sort(doc! { "k": -1 }).await.unwrap().unwrap(), "_id"), id, "{name}");
        }

        let nested = doc! { "$and": [{ "_id": 9 }, { "$and": [{ "k": { "$eq": 9 } }, { "other": { "$ne": 1 } }] }] };
        let upsert =
            async |_| collection.update_one(nested.clone(), doc! { "$inc": { "n": 1 } }).upsert(true).await.unwrap();
        join_all((0..8).map(upsert)).await;
        assert_eq!(cluster.find(name, doc! { "k": 9 }).await, [doc! { "_id": 9, "k": 9, "n": 8 }], "{name}");

        let batch = [20, 0, 21, 4, -1].map(|id| doc! { "_id": id, "k": id });
        let reply = cluster.run(doc! { "insert": name, "documents": batch.to_vec(), "ordered": false }).await;
        assert_eq!(
            (integer(&reply, "n"), column(&documents_in(&reply, "writeErrors"), "index")),
            (3, bson!([1, 3])),
            "{name}"
        );
    }
}
