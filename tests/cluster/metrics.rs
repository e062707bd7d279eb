//! The router's `/metrics`.

use bson::doc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{Up, bounded, numbered};

async fn scrape(up: &Up) -> String {
    let (address, path) = up.metrics_url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let (mut stream, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(format!("GET /{path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    bounded("a scrape", stream.read_to_string(&mut response)).await.unwrap();
    response.split_once("\r\n\r\n").unwrap().1.to_owned()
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
