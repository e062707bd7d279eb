//! The definitions of views.

use bson::doc;

use super::{code, ids};
use crate::harness::{Cluster, numbered};
use crate::model::stale::StaleRouter;

#[tokio::test]
async fn a_router_that_hears_no_news_still_reads_the_latest_definition() {
    let cluster = Cluster::start(1).await;
    cluster.insert("c", &numbered(0..4, 0)).await;
    let below = |limit: i32| vec![doc! { "$match": { "k": { "$lt": limit } } }];
    cluster.run(doc! { "create": "inner", "viewOn": "c", "pipeline": below(1) }).await;
    cluster.run(doc! { "create": "outer", "viewOn": "inner" }).await;
    let stale = StaleRouter::start(&cluster).await;
    assert_eq!(stale.during(ids(&stale.router, "outer")).await, [0]);
    cluster.run(doc! { "collMod": "inner", "viewOn": "c", "pipeline": below(3) }).await;
    assert_eq!(stale.during(ids(&stale.router, "outer")).await, [0, 1, 2]);
    cluster.run(doc! { "drop": "inner" }).await;
    assert!(stale.during(ids(&stale.router, "outer")).await.is_empty());
}

#[tokio::test]
async fn views_take_no_writes_and_form_no_cycles() {
    let cluster = Cluster::start(1).await;
    cluster.run(doc! { "create": "v0", "viewOn": "c" }).await;
    for depth in 1..20 {
        cluster.run(doc! { "create": format!("v{depth}"), "viewOn": format!("v{}", depth - 1) }).await;
    }
    let joining = doc! { "$facet": { "f": [{ "$lookup": { "from": "v1", "pipeline": [], "as": "x" } }] } };
    for (expected, command) in [
        (166, doc! { "insert": "v0", "documents": [{}] }),
        (166, doc! { "delete": "v0", "deletes": [{ "q": {}, "limit": 0 }] }),
        (166, doc! { "createIndexes": "v0", "indexes": [{ "key": { "a": 1 }, "name": "a" }] }),
        (166, doc! { "renameCollection": "test.v0", "to": "test.w" }),
        (5, doc! { "create": "c", "viewOn": "v3" }),
        (5, doc! { "collMod": "v0", "pipeline": [joining] }),
        (165, doc! { "create": "top", "viewOn": "v19" }),
        (165, doc! { "create": "c", "viewOn": "below" }),
        (167, doc! { "create": "french", "viewOn": "v0", "collation": { "locale": "fr" } }),
        (167, doc! { "create": "writing", "viewOn": "c", "pipeline": [{ "$out": "d" }] }),
        (0, doc! { "dropDatabase": 1 }),
        (0, doc! { "insert": "v0", "documents": [{}] }),
    ] {
        assert_eq!(code(&cluster, command.clone()).await, expected, "{command}");
    }
}
