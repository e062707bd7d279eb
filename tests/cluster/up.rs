//! `shardine up` and `shardine status`.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use bson::doc;
use rustix::process::{Signal, kill_process};

use crate::harness::{Cluster, Router, Up, Writers, bounded, child_id, numbered, shardine, up_arguments, wait_for};

async fn assert_refused(folder: &Path, flags: &[&str], cause: &str) {
    let output = bounded("a refusal", shardine(&up_arguments(folder, flags)).output()).await.unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(error.lines().count() == 1 && error.contains(cause), "{error}");
}

#[tokio::test]
async fn a_child_that_dies_is_restarted() {
    let folder = tempfile::tempdir().unwrap();
    let up = Up::start(folder.path(), &["--shards=1"]).await;
    up.shard("counters", doc! { "k": 1 }).await;
    let mut writers = Writers::new(&up.address, "counters");
    for name in ["router", "config", "shard0"] {
        let crash = writers.during(async |progress| {
            let old = child_id(folder.path(), name).unwrap();
            kill_process(old, Signal::KILL).unwrap();
            wait_for("a new child", async || child_id(folder.path(), name).is_some_and(|new| new != old)).await;
            progress.wait(5).await;
        });
        crash.await;
    }
    Router::connect(&up.address).await.assert_holds("counters", &writers.acknowledged()).await;
}

#[tokio::test]
async fn a_folder_resumes_after_the_supervisor_is_killed_or_stopped() {
    let (folder, documents) = (tempfile::tempdir().unwrap(), numbered(0..20, 0));
    let up = Up::start(folder.path(), &["--shards=2"]).await;
    up.admin(doc! { "balancerStop": 1 }).await;
    up.shard_at("kept", &[10], &[1, 0]).await;
    up.insert("kept", &documents).await;
    let chunks = up.chunks("kept").await;
    up.process.kill().await;
    // Every child holds this lock until it ends.
    let lock = fs::File::open(folder.path().join("LOCK")).unwrap();
    wait_for("the children to end", async || lock.try_lock().is_ok()).await;
    drop(lock);

    for _ in 0..2 {
        let up = Up::start(folder.path(), &[]).await;
        assert_eq!(up.chunks("kept").await, chunks);
        up.assert_holds("kept", &documents).await;
        assert!(up.process.interrupt().await.success());
        assert_eq!(child_id(folder.path(), "shard0"), None);
    }
}

#[tokio::test]
async fn a_cluster_grows_by_its_flag_and_shrinks_by_remove_shard() {
    let (folder, documents) = (tempfile::tempdir().unwrap(), numbered(0..120, 0));
    let up = Up::start(folder.path(), &[]).await;
    up.admin(doc! { "shardCollection": "test.spread", "key": { "k": "hashed" }, "numInitialChunks": 12 }).await;
    up.admin(doc! { "configureCollectionBalancing": "test.spread", "enableAutoMerger": false }).await;
    up.insert("spread", &documents).await;
    up.insert("unsharded", &documents).await;
    let primary = up.primary().await;
    up.process.interrupt().await;

    let up = Up::start(folder.path(), &["--shards=4"]).await;
    wait_for("the new shard to fill", async || up.distribution("spread").await.len() == 4).await;
    up.remove_shard(&primary).await;
    up.process.interrupt().await;

    let up = Up::start(folder.path(), &[]).await;
    let names = up.shard_names().await;
    assert!(names.len() == 3 && !names.contains(&primary), "{names:?}");
    up.assert_holds("spread", &documents).await;
    assert_eq!(up.find("unsharded", doc! {}).await, documents);
}

#[tokio::test]
async fn a_start_that_cannot_work_gets_one_line() {
    let folder = tempfile::tempdir().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    assert_refused(folder.path(), &[&format!("--port={port}")], &format!("port {port} is already in use")).await;

    let up = Up::start(folder.path(), &["--shards=1", "--replicas=2"]).await;
    assert_refused(folder.path(), &[], "is locked").await;
    up.process.interrupt().await;
    assert_refused(folder.path(), &["--replicas=1"], "--replicas cannot lower").await;

    assert_refused(&folder.path().join("CLUSTER/below"), &[], "is not writable").await;
    fs::write(folder.path().join("CLUSTER"), "shardine-cluster 999\n").unwrap();
    assert_refused(folder.path(), &[], "newer format").await;
}

#[tokio::test]
async fn status_prints_each_shards_part_of_a_collection() {
    let cluster = Cluster::start(2).await;
    cluster.shard_at("orders", &[3, 5], &[0, 1, 1]).await;
    cluster.insert("orders", &numbered(0..10, 0)).await;
    let output = shardine(&["status", &format!("--uri=mongodb://{}", cluster.address)]).output();
    let printed = String::from_utf8(bounded("status", output).await.unwrap().stdout).unwrap();
    let lines: Vec<String> =
        printed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let bytes = numbered(0..1, 0)[0].to_vec().unwrap().len();
    for expected in [
        format!("shard1 {} active", cluster.shards[1].proxy.address),
        format!(r#"test.orders {{ "k": 1 }} shard0 1 3 {}"#, 3 * bytes),
        format!(r#"test.orders {{ "k": 1 }} shard1 2 7 {}"#, 7 * bytes),
    ] {
        assert!(lines.contains(&expected), "no {expected:?} in\n{printed}");
    }
}
