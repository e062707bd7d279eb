//! Watching and stopping operations, the limits on cursors, and the commands that tools rely on.

use bson::spec::BinarySubtype;
use bson::{Binary, Document, Uuid, doc};

use super::code;
use crate::harness::{Cluster, Connection, DATABASE, documents_in, integer, namespace, numbered, wait_for};

#[tokio::test]
async fn a_killed_write_stops_on_its_shard() {
    let cluster = Cluster::start(1).await;
    cluster.insert("c", &numbered(0..20_000, 0)).await;
    let slowly =
        doc! { "$set": { "done": { "$size": { "$range": [0, { "$add": [2000, { "$strLenCP": "$pad" }] }] } } } };
    let update = doc! { "update": "c", "updates": [{ "q": {}, "u": [slowly], "multi": true }], "comment": "victim" };
    let done = async || integer(&cluster.run(doc! { "count": "c", "query": { "done": 2000 } }).await, "n");
    let kill = async {
        wait_for("the write to begin", async || done().await > 0).await;
        let listed = documents_in(&cluster.admin(doc! { "currentOp": 1, "command.comment": "victim" }).await, "inprog");
        assert_eq!((listed[0].get_str("op").unwrap(), listed[0].get_str("ns").unwrap()), ("update", &*namespace("c")));
        cluster.admin(doc! { "killOp": 1, "op": integer(&listed[0], "opid") }).await;
    };
    assert_eq!(tokio::join!(code(&cluster, update), kill).0, 11601);
    // A change of key waits for every write of many documents that is still running.
    cluster.shard("c", doc! { "_id": 1 }).await;
    assert!(done().await < 20_000);
}

#[tokio::test]
async fn slow_operations_are_logged_from_the_threshold_that_is_set() {
    let cluster = Cluster::start(1).await;
    let is_logged = async |comment: &str| {
        cluster.run(doc! { "find": "c", "comment": comment, "filter": { "pad": "x".repeat(100_000) } }).await;
        let lines = cluster.admin(doc! { "getLog": "global" }).await.get_array("log").unwrap().clone();
        let parse = |line: &bson::Bson| serde_json::from_str::<serde_json::Value>(line.as_str().unwrap()).unwrap();
        assert!(lines.iter().all(|line| line.as_str().unwrap().len() < 4096));
        lines
            .iter()
            .map(parse)
            .any(|line| line["attr"]["command"]["comment"] == comment && line["attr"]["ns"] == "test.c")
    };
    assert_eq!(integer(&cluster.run(doc! { "profile": 0, "slowms": 600_000 }).await, "slowms"), 100);
    assert!(!is_logged("quick").await);
    cluster.run(doc! { "profile": 0, "slowms": 0 }).await;
    assert!(is_logged("slow").await);
}

#[tokio::test]
async fn a_cursor_belongs_to_its_session_and_counts_toward_a_limit() {
    let cluster = Cluster::start(1).await;
    cluster.insert("c", &numbered(0..9, 0)).await;
    cluster.admin(doc! { "setParameter": 1, "maxOpenCursors": 1 }).await;
    let mut connection = Connection::open(&cluster.address).await;
    let [own, other] = [(); 2].map(|()| doc! { "id": Binary::from_uuid(Uuid::new()) });
    let find = doc! { "find": "c", "batchSize": 1, "lsid": &own, "$db": DATABASE };
    let id = connection.run(&find).await.get_document("cursor").unwrap().get_i64("id").unwrap();
    let more = |session: &Document| doc! { "getMore": id, "collection": "c", "batchSize": 1, "lsid": session, "$db": DATABASE };
    for (expected, command) in [
        (Some(96), find.clone()),
        (Some(50801), more(&other)),
        (None, more(&own)),
        (None, doc! { "killSessions": [&own], "$db": "admin" }),
        (Some(43), more(&own)),
        (None, find),
    ] {
        assert_eq!(connection.run(&command).await.get_i32("code").ok(), expected, "{command}");
    }
}

#[tokio::test]
async fn sizes_and_digests_span_shards() {
    let cluster = Cluster::start(2).await;
    cluster.shard_at("fs.chunks", &[1], &[1, 0]).await;
    let chunk = |n: i32, data: &[u8]| {
        doc! { "_id": n, "k": n, "files_id": 1, "n": n, "data": Binary { subtype: BinarySubtype::Generic, bytes: data.to_vec() } }
    };
    cluster.insert("fs.chunks", &[chunk(2, b"c"), chunk(0, b"a"), chunk(1, b"b")]).await;
    let digest = cluster.run(doc! { "filemd5": 1 }).await;
    assert_eq!(digest.get_str("md5").unwrap(), "900150983cd24fb0d6963f7d28e17f72");
    let measure =
        doc! { "dataSize": namespace("fs.chunks"), "keyPattern": { "k": 1 }, "min": { "k": 0 }, "max": { "k": 2 } };
    assert_eq!(integer(&cluster.run(measure).await, "size") as usize, 2 * chunk(0, b"a").to_vec().unwrap().len());
}
