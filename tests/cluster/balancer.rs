//! What the cluster does by itself: splitting, merging and spreading chunks, and how that is steered.

use bson::{Bson, DateTime, Document, doc};

use crate::harness::{Cluster, Router, Writers, namespace, numbered, shard_name, wait_for};

/// About twenty documents fill a chunk.
const PAD_BYTES: usize = 50_000;
const CHUNK_BYTES: usize = 1 << 20;

async fn set(router: &Router, setting: &str, fields: Document) {
    let settings = router.client.database("config").collection::<Document>("settings");
    settings.update_one(doc! { "_id": setting }, doc! { "$set": fields }).upsert(true).await.unwrap();
}

async fn status(router: &Router, collection: &str) -> Document {
    router.admin(doc! { "balancerCollectionStatus": namespace(collection) }).await
}

async fn wait_until_balanced(router: &Router, collection: &str) {
    wait_for("the balancer", async || status(router, collection).await.get_bool("balancerCompliant").unwrap()).await;
}

async fn owners(router: &Router, collection: &str) -> Vec<String> {
    router.chunks(collection).await.into_iter().map(|chunk| chunk.shard).collect()
}

#[tokio::test]
async fn a_growing_collection_splits_and_spreads_and_merges_when_emptied() {
    let (cluster, documents) = (Cluster::start(3).await, numbered(0..180, PAD_BYTES));
    set(&cluster, "chunksize", doc! { "value": 1 }).await;
    cluster.admin(doc! { "balancerStart": 1 }).await;
    cluster.shard("growing", doc! { "k": 1 }).await;
    for batch in documents.chunks(15) {
        cluster.insert("growing", batch).await;
    }
    wait_until_balanced(&cluster, "growing").await;
    cluster.assert_holds("growing", &documents).await;
    let (chunks, sizes) = (cluster.chunks("growing").await, cluster.distribution("growing").await);
    assert!(chunks.len() > documents.len() * PAD_BYTES / CHUNK_BYTES, "{chunks:?}");
    // No shard is two full chunks behind another.
    assert!(sizes.len() == 3 && sizes.values().all(|(count, _)| *count > 30), "{sizes:?}");

    cluster.collection("growing").delete_many(doc! {}).await.unwrap();
    let is_merged = async || owners(&cluster, "growing").await.windows(2).all(|pair| pair[0] != pair[1]);
    wait_for("neighbours to merge", is_merged).await;
}

#[tokio::test]
async fn small_neighbours_merge_once_a_smaller_chunk_size_is_taken_back() {
    let (cluster, documents) = (Cluster::start(1).await, numbered(0..50, PAD_BYTES));
    cluster.admin(doc! { "balancerStart": 1 }).await;
    cluster.shard("resized", doc! { "k": 1 }).await;
    cluster.insert("resized", &documents).await;
    cluster.admin(doc! { "configureCollectionBalancing": namespace("resized"), "chunkSize": 1 }).await;
    wait_for("a split", async || cluster.chunks("resized").await.len() > 2).await;
    cluster.admin(doc! { "configureCollectionBalancing": namespace("resized"), "chunkSize": 0 }).await;
    wait_for("a merge", async || cluster.chunks("resized").await.len() == 1).await;
    cluster.assert_holds("resized", &documents).await;
}

#[tokio::test]
async fn a_chunk_of_one_key_is_jumbo_and_movable_until_it_shrinks() {
    let cluster = Cluster::start(2).await;
    set(&cluster, "chunksize", doc! { "value": 1 }).await;
    cluster.shard_at("skewed", &[], &[0]).await;
    let mut documents = numbered(0..30, PAD_BYTES);
    documents.iter_mut().for_each(|document| drop(document.insert("k", 7)));
    cluster.insert("skewed", &documents).await;
    wait_for("the mark", async || cluster.chunks("skewed").await[0].is_jumbo).await;
    cluster.move_chunk("skewed", doc! { "k": 7 }, "shard1").await;
    assert_eq!(owners(&cluster, "skewed").await, ["shard1"]);
    cluster.collection("skewed").delete_many(doc! { "_id": { "$gte": 5 } }).await.unwrap();
    wait_for("the mark to go", async || !cluster.chunks("skewed").await[0].is_jumbo).await;
    cluster.assert_holds("skewed", &documents[..5]).await;
}

#[tokio::test]
async fn a_presplit_collection_spreads_once_nothing_pauses_the_balancer() {
    let cluster = Cluster::start(3).await;
    cluster.shard_at("presplit", &[10, 20, 30, 40, 50], &[0; 6]).await;
    let assert_paused = async |reason: &str| {
        let status = status(&cluster, "presplit").await;
        assert_eq!(status.get_str("firstComplianceViolation").unwrap(), "chunksImbalance");
        assert!(status.get_str("explanation").unwrap().contains(reason), "{status}");
        assert_eq!(owners(&cluster, "presplit").await, ["shard0"; 6]);
    };
    let window = |from_hours: i64, to_hours: i64| {
        let time = |hours| format!("{:02}:00", (DateTime::now().timestamp_millis() / 3_600_000 + hours) % 24);
        doc! { "activeWindow": { "start": time(from_hours), "stop": time(to_hours) } }
    };
    let enable = |is_on| doc! { "configureCollectionBalancing": namespace("presplit"), "enableBalancing": is_on };
    assert_paused("stopped").await;
    cluster.admin(enable(false)).await;
    cluster.admin(doc! { "balancerStart": 1 }).await;
    assert_paused("disabled").await;
    set(&cluster, "balancer", window(6, 8)).await;
    cluster.admin(enable(true)).await;
    assert_paused("window").await;

    set(&cluster, "balancer", window(-2, 3)).await;
    wait_until_balanced(&cluster, "presplit").await;
    let mut spread = owners(&cluster, "presplit").await;
    spread.sort();
    assert_eq!(spread, [0, 0, 1, 1, 2, 2].map(shard_name));
}

#[tokio::test]
async fn zones_place_first_chunks_and_later_ones() {
    let (cluster, documents) = (Cluster::start(3).await, numbered(0..30, 0));
    let assign = async |min: Bson, max: i32, zone: &str| {
        let (min, max) = (doc! { "k": min }, doc! { "k": max });
        cluster.admin(doc! { "updateZoneKeyRange": namespace("zoned"), "min": min, "max": max, "zone": zone }).await;
    };
    cluster.admin(doc! { "addShardToZone": "shard2", "zone": "east" }).await;
    cluster.admin(doc! { "addShardToZone": "shard1", "zone": "west" }).await;
    assign(Bson::MinKey, 10, "east").await;
    cluster.shard("zoned", doc! { "k": 1 }).await;
    let first = cluster.chunks("zoned").await.remove(0);
    assert_eq!((first.max, first.shard), (doc! { "k": 10 }, shard_name(2)));

    cluster.insert("zoned", &documents).await;
    assign(15.into(), 20, "west").await;
    assert_eq!(status(&cluster, "zoned").await.get_str("firstComplianceViolation").unwrap(), "zoneViolation");
    cluster.admin(doc! { "balancerStart": 1 }).await;
    wait_until_balanced(&cluster, "zoned").await;
    let chunks = cluster.chunks("zoned").await;
    let west = chunks.iter().find(|chunk| chunk.min == doc! { "k": 15 }).unwrap();
    assert_eq!((&west.max, west.shard.as_str(), chunks[0].shard.as_str()), (&doc! { "k": 20 }, "shard1", "shard2"));
    cluster.assert_holds("zoned", &documents).await;
}

#[tokio::test]
async fn a_shard_added_under_writes_fills_and_a_removed_one_drains() {
    let mut cluster = Cluster::start(1).await;
    cluster.shard_at("counters", &[15, 30, 45], &[]).await;
    cluster.admin(doc! { "balancerStart": 1 }).await;
    let mut writers = Writers::new(&cluster.address, "counters");
    let replace = writers.during(async |progress| {
        progress.wait(20).await;
        cluster.add_shard().await;
        wait_for("the new shard to fill", async || cluster.distribution("counters").await.len() == 2).await;
        cluster.remove_shard("shard0").await;
        progress.wait(5).await;
    });
    replace.await;
    assert_eq!(cluster.shard_names().await, ["shard1"]);
    cluster.assert_holds("counters", &writers.acknowledged()).await;
}
