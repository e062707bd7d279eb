//! Neither an index nor a shard key changes an answer, whatever the types of the values.

pub mod generator;

use bson::{Bson, Document, doc};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::harness::{Cluster, Router, Seeded, assert_same, documents_in, integer, shard_name};

const DOCUMENTS: i32 = 120;
/// Unsharded, and with no index but that of `_id`.
const PLAIN: &str = "plain";

struct Query {
    filter: Document,
    sort: Document,
    options: Document,
}

impl Query {
    fn random(rng: &mut StdRng) -> Query {
        let (filter, sort) = (generator::filter(rng), generator::sort(rng));
        let mut options = doc! { "batchSize": rng.random_range(2..40) };
        if !sort.is_empty() && rng.random() {
            options.extend(doc! { "skip": rng.random_range(0..5), "limit": rng.random_range(1..30) });
        }
        Query { filter, sort, options }
    }

    fn command(&self, collection: &str, hint: Document) -> Document {
        let mut command = doc! { "find": collection, "filter": &self.filter, "sort": &self.sort, "hint": hint };
        command.extend(self.options.clone());
        command
    }

    async fn answer(&self, router: &Router, collection: &str, hint: Document) -> Vec<Document> {
        let mut found = router.read(self.command(collection, hint)).await;
        if self.sort.is_empty() {
            found.sort_by_key(|document| integer(document, "_id"));
        }
        found
    }

    async fn plan(&self, router: &Router, collection: &str) -> Document {
        let explained = router.run(doc! { "explain": self.command(collection, doc! {}), "verbosity": "queryPlanner" });
        explained.await.get_document("queryPlanner").unwrap().get_document("winningPlan").unwrap().clone()
    }
}

/// Sends the same write to both collections, which must count it alike.
async fn update_both(router: &Router, collection: &str, filter: &Document, update: Document) {
    let mut counts = Vec::new();
    for name in [PLAIN, collection] {
        let result = router.collection(name).update_many(filter.clone(), update.clone()).await.unwrap();
        counts.push((result.matched_count, result.modified_count));
    }
    assert_eq!(counts[0], counts[1], "{filter} {update}");
}

#[tokio::test]
async fn an_indexed_query_equals_a_full_scan() {
    let (mut seeded, cluster) = (Seeded::from_environment(), Cluster::start(1).await);
    let keys = [
        doc! { "a": 1 },
        doc! { "b": -1, "_id": -1 },
        doc! { "a": 1, "b": -1, "_id": 1 },
        doc! { "m": 1, "_id": 1 },
        doc! { "b": 1, "m": -1 },
        doc! { "c.d": "hashed" },
        doc! { "u": 1 },
    ];
    let documents: Vec<_> =
        (0..DOCUMENTS).map(|id| generator::document(&mut seeded.rng, id, generator::value)).collect();
    cluster.insert(PLAIN, &documents).await;
    // Half of the entries come from the build, and half from inserts.
    let (early, late) = documents.split_at(documents.len() / 2);
    cluster.insert("indexed", early).await;
    let index = |key: &Document| doc! { "key": key, "name": key.to_string(), "unique": key.contains_key("u") };
    cluster.run(doc! { "createIndexes": "indexed", "indexes": keys.iter().map(index).collect::<Vec<_>>() }).await;
    cluster.insert("indexed", late).await;

    let mut planned_with_index = 0;
    while seeded.next_step(150) {
        let (query, rng) = (Query::random(&mut seeded.rng), &mut seeded.rng);
        let expected = query.answer(&cluster, PLAIN, doc! { "$natural": 1 }).await;
        for hint in [doc! {}, keys.choose(rng).unwrap().clone()] {
            let found = query.answer(&cluster, "indexed", hint.clone()).await;
            assert_same(&found, &expected, query.command("indexed", hint));
        }
        planned_with_index += u32::from(query.plan(&cluster, "indexed").await.to_string().contains("IXSCAN"));
        if rng.random_bool(0.1) {
            let mut fields = generator::document(rng, 0, generator::value);
            fields.remove("_id");
            fields.remove("u");
            // One document at a time keeps the values mixed.
            let filter = doc! { "$and": [&query.filter, { "_id": expected.first().map(|first| first.get("_id")) }] };
            update_both(&cluster, "indexed", &filter, doc! { "$set": fields }).await;
        }
    }
    assert!(planned_with_index > 0);
}

#[tokio::test]
async fn a_ranged_collection_answers_as_an_unsharded_one() {
    compare_with_unsharded(doc! { "a": 1 }).await;
}

#[tokio::test]
async fn a_compound_collection_answers_as_an_unsharded_one() {
    compare_with_unsharded(doc! { "a": 1, "b": 1 }).await;
}

#[tokio::test]
async fn a_hashed_collection_answers_as_an_unsharded_one() {
    compare_with_unsharded(doc! { "c.d": "hashed" }).await;
}

async fn compare_with_unsharded(key: Document) {
    let (mut seeded, cluster) = (Seeded::from_environment(), Cluster::start(3).await);
    cluster.shard("sharded", key.clone()).await;
    for _ in 0..8 {
        let mut bound = |kind: &Bson| match (kind, generator::short_value(&mut seeded.rng)) {
            (Bson::String(_hashed), _) => seeded.rng.random::<i64>().into(),
            (_, Bson::MinKey | Bson::MaxKey) => Bson::Null,
            (_, value) => value,
        };
        cluster.split("sharded", key.iter().map(|(path, kind)| (path.clone(), bound(kind))).collect()).await;
    }
    for (place, chunk) in cluster.chunks("sharded").await.iter().enumerate() {
        cluster.move_whole("sharded", chunk, &shard_name(place % 3)).await;
    }
    let documents: Vec<_> =
        (0..DOCUMENTS).map(|id| generator::document(&mut seeded.rng, id, generator::short_value)).collect();
    cluster.insert(PLAIN, &documents).await;
    cluster.insert("sharded", &documents).await;

    let mut targeted = 0;
    while seeded.next_step(100) {
        let query = Query::random(&mut seeded.rng);
        // Each match is on one shard only, so a shard wrongly left out is a missing document.
        let expected = query.answer(&cluster, PLAIN, doc! {}).await;
        assert_same(&query.answer(&cluster, "sharded", doc! {}).await, &expected, query.command("sharded", doc! {}));
        targeted += u32::from(documents_in(&query.plan(&cluster, "sharded").await, "shards").len() < 3);
        let count = async |name| integer(&cluster.run(doc! { "count": name, "query": &query.filter }).await, "n");
        assert_eq!(count("sharded").await, count(PLAIN).await, "{}", query.filter);
        if seeded.rng.random_bool(0.2) {
            update_both(&cluster, "sharded", &query.filter, doc! { "$inc": { "writes": 1 } }).await;
        }
    }
    cluster.assert_holds("sharded", &cluster.find(PLAIN, doc! {}).await).await;
    assert!(targeted > 0, "no query left a shard out");
}
