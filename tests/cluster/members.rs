//! Changing a live group, by `shardine member` and by `shardine up`.

use std::cell::Cell;
use std::fs;

use bson::{Document, doc};
use rustix::process::{Signal, kill_process};

use crate::harness::{
    Cluster, Router, Up, Writers, bounded, child_id, documents_in, integer, numbered, shardine, wait_for,
};

/// The table that the command prints, or its error.
async fn member(router: &Router, words: &[&str]) -> Result<String, String> {
    let uri = format!("--uri=mongodb://{}", router.address);
    let output = bounded("shardine member", shardine(&[&["member"], words, &[&uri]].concat()).output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

async fn members(router: &Router) -> Vec<Document> {
    documents_in(&router.admin(doc! { "listMembers": 1 }).await, "members")
}

async fn wait_until_well(router: &Router, count: usize) {
    let is_well = |member: &Document| {
        matches!(member.get_str("state").unwrap(), "leader" | "follower")
            && member.get_i64("lagMillis").is_ok_and(|lag| lag < 500)
    };
    let are_well = async || {
        let members = members(router).await;
        members.len() == count && members.iter().all(is_well)
    };
    wait_for("every member to be well", are_well).await;
}

#[tokio::test]
async fn a_shard_grows_to_three_replaces_a_wiped_member_and_lets_its_first_go() {
    let (mut cluster, ballast) = (Cluster::start(1).await, numbered(-300..0, 10_000));
    cluster.shard("counters", doc! { "k": 1 }).await;
    cluster.insert("counters", &ballast).await;
    // This empties its log, so the others need a snapshot, of several parts.
    cluster.shards[0].members[0].stop().await;
    cluster.shards[0].members[0].restart().await;
    let first = cluster.shards[0].addresses();
    assert!(member(&cluster, &["remove", "shard0", &first]).await.unwrap_err().contains("the last member"));
    let config = cluster.config.addresses();
    assert!(member(&cluster, &["add", "shard0", &config]).await.unwrap_err().contains("is a config node"));
    assert!(member(&cluster, &["list", "shard9"]).await.unwrap_err().contains("no shard named"));

    let mut writers = Writers::new(&cluster.address, "counters");
    let changes = writers.during(async |progress| {
        for name in ["second", "third"] {
            let node = cluster.spare_node(name).await;
            assert!(
                member(&cluster, &["add", "shard0", &node.proxy.address]).await.unwrap().contains(&node.proxy.address)
            );
            cluster.shards[0].members.push(node);
        }
        let third = &mut cluster.shards[0].members[2];
        third.wipe().await;
        third.restart().await;
        let third = third.proxy.address.clone();
        member(&cluster, &["add", "shard0", &third]).await.unwrap();
        cluster.shards[0].wait_until_whole().await;

        member(&cluster, &["transfer", "shard0", &third]).await.unwrap();
        assert_eq!(cluster.shards[0].leader().await, 2);
        progress.wait(5).await;
        member(&cluster, &["transfer", "shard0", &first]).await.unwrap();
        assert!(!member(&cluster, &["remove", "shard0", &first]).await.unwrap().contains(&first));
        cluster.shards[0].members.remove(0).kill().await;
        progress.wait(5).await;
    });
    changes.await;
    cluster.assert_holds("counters", &[ballast, writers.acknowledged()].concat()).await;
    let mut addresses: Vec<_> = cluster.shards[0].members.iter().map(|node| node.proxy.address.as_str()).collect();
    addresses.sort();
    let host = async || documents_in(&cluster.admin(doc! { "listShards": 1 }).await, "shards")[0].get("host").cloned();
    wait_for("the catalog to list them", async || {
        host().await == Some(format!("shard0/{}", addresses.join(",")).into())
    })
    .await;
}

#[tokio::test]
async fn up_grows_its_groups_and_replaces_a_deleted_folder() {
    let (folder, documents) = (tempfile::tempdir().unwrap(), numbered(0..20, 0));
    let up = Up::start(folder.path(), &["--shards=1"]).await;
    up.shard("kept", doc! { "k": 1 }).await;
    up.insert("kept", &documents).await;
    up.process.interrupt().await;

    let up = Up::start(folder.path(), &["--replicas=3"]).await;
    wait_until_well(&up, 6).await;
    assert!(up.process.interrupt().await.success());
    for name in ["shard0", "config"] {
        fs::remove_dir_all(folder.path().join(name)).unwrap();
    }

    let up = Up::start(folder.path(), &[]).await;
    wait_until_well(&up, 6).await;
    up.assert_holds("kept", &documents).await;
}

#[tokio::test]
async fn a_rolling_restart_fails_no_write_though_none_is_retryable() {
    let folder = tempfile::tempdir().unwrap();
    let up = Up::start(folder.path(), &["--shards=1", "--replicas=3"]).await;
    up.insert("counters", &[doc! { "_id": 1, "n": 0 }]).await;
    let (is_over, acknowledged) = (Cell::new(false), Cell::new(0));
    let write = async || {
        while !is_over.get() {
            let update = doc! { "q": {}, "u": { "$inc": { "n": 1 } }, "multi": true };
            let reply = up.run(doc! { "update": "counters", "updates": [update] }).await;
            assert_eq!(integer(&reply, "nModified"), 1, "{reply}");
            acknowledged.update(|count| count + 1);
        }
    };
    let restart = async {
        for name in ["shard0", "shard0-1", "shard0-2", "config", "config-1", "config-2", "shard0", "shard0-1"] {
            wait_until_well(&up, 6).await;
            let old = child_id(folder.path(), name).unwrap();
            kill_process(old, Signal::TERM).unwrap();
            wait_for("a new child", async || child_id(folder.path(), name).is_some_and(|new| new != old)).await;
        }
        is_over.set(true);
    };
    tokio::join!(write(), write(), write(), restart);
    assert_eq!(up.find("counters", doc! {}).await, [doc! { "_id": 1, "n": acknowledged.get() }]);
}
