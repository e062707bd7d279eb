//! `/metrics` and `/health`, of routers and of members.

use bson::doc;

use crate::harness::{Cluster, Node, Up, http_get, numbered, wait_for};

async fn scrape(up: &Up) -> String {
    http_get(&up.metrics_url).await.1
}

fn value(page: &str, series: &str) -> i64 {
    let found = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    found.unwrap_or_else(|| panic!("no {series} in\n{page}")).parse().unwrap()
}

#[tokio::test]
async fn gauges_follow_a_move_and_go_with_their_collection() {
    let folder = tempfile::tempdir().unwrap();
    let up = Up::start(folder.path(), &["--shards=2"]).await;
    up.admin(doc! { "balancerStop": 1 }).await;
    up.shard_at("orders", &[10, 30], &[0, 0, 0]).await;
    up.insert("orders", &numbered(0..100, 0)).await;
    let migrations = value(&scrape(&up).await, "shardine_migrations_total");
    up.move_chunk("orders", doc! { "k": 10 }, "shard1").await;

    let (page, chunks) = (scrape(&up).await, up.chunks("orders").await);
    let bytes = numbered(0..1, 0)[0].to_vec().unwrap().len() as i64;
    for (shard, documents) in [("shard0", 80), ("shard1", 20)] {
        let gauge = |name| value(&page, &format!(r#"shardine_{name}{{namespace="test.orders",shard="{shard}"}}"#));
        assert_eq!(gauge("chunks") as usize, chunks.iter().filter(|chunk| chunk.shard == shard).count());
        assert_eq!((gauge("documents"), gauge("data_bytes")), (documents, documents * bytes));
    }
    assert_eq!(value(&page, "shardine_migrations_total"), migrations + 1);
    assert_eq!(value(&page, "shardine_splits_total"), 2);

    up.run(doc! { "drop": "orders" }).await;
    assert!(!scrape(&up).await.contains("test.orders"));
}

#[tokio::test]
async fn a_collections_name_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    let up = Up::start(folder.path(), &["--shards=1"]).await;
    for (name, escaped) in
        [("a\"} 1\nb", r#"a\"} 1\nb"#), (r#"\"c\\d\n\"#, r#"\\\"c\\\\d\\n\\"#), ("e\\\nf", r"e\\\nf")]
    {
        up.insert(name, &numbered(0..3, 0)).await;
        let series = format!(r#"shardine_documents{{namespace="test.{escaped}",shard="shard0"}}"#);
        assert_eq!(value(&scrape(&up).await, &series), 3);
    }
}

#[tokio::test]
async fn members_report_their_state_and_the_router_reports_theirs() {
    let mut cluster = Cluster::replicated(1, 3).await;
    let health = async |url: &str| http_get(&url.replace("/metrics", "/health")).await;
    assert_eq!(health(&cluster.spare_node("spare").await.metrics_url).await, (503, "waiting\n".into()));
    let old = cluster.shards[0].leader().await;
    let term = cluster.shards[0].members[old].status().await.unwrap().term as i64;
    cluster.shards[0].members[old].kill().await;

    let shard = &cluster.shards[0];
    let is_reported = async || {
        let leader = &shard.members[shard.leader().await];
        let (own, routers) =
            (http_get(&leader.metrics_url).await.1, http_get(&cluster.router_node.metrics_url).await.1);
        assert!(value(&own, "shardine_node_term") > term && value(&own, "shardine_node_elections_total") > 0);
        assert!(value(&own, "shardine_node_log_bytes") > 0 && value(&own, "shardine_node_sync_seconds_count") > 0);
        let labels = |node: &Node| format!(r#"group="shard0",member="{}""#, node.proxy.address);
        value(&own, r#"shardine_node_role{role="leader"}"#) == 1
            && health(&leader.metrics_url).await == (200, "leader\n".into())
            && routers.contains(&format!("shardine_member_role{{{},role=\"leader\"}} 1\n", labels(leader)))
            && value(&routers, &format!("shardine_member_up{{{}}}", labels(&shard.members[old]))) == 0
    };
    wait_for("the pages to show the new leader", is_reported).await;
}
