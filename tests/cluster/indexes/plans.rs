//! A query gets the plan that suits it, and the same answer as a scan of the collection would give.

use bson::{Document, doc};

use super::{cluster_with, cost_of, failure, finding, ids, index, plan_of, read_across_moves};
use crate::harness::{Cluster, DATABASE, assert_same, integer};

async fn stocked() -> Cluster {
    let document = |id: i32| {
        let name = ["ann", "Ann", "bob", "Cy"][id as usize % 4];
        let mut document = doc! {
            "_id": id, "k": id, "a": id % 5, "b": id % 7, "time": id * 37 % 200, "tags": [id % 3, id % 4], "name": name,
            "extra": { "x": id % 9, "y": [{ "z": id % 2 }, { "z": 2 }] },
        };
        document.extend((id % 10 == 0).then(|| ("rare".to_owned(), id.into())));
        document
    };
    let indexes = vec![
        index("a", doc! { "a": 1, "time": 1 }, doc! {}),
        index("b", doc! { "b": -1, "time": 1 }, doc! {}),
        index("tags", doc! { "tags": 1, "time": -1 }, doc! {}),
        index("rare", doc! { "rare": 1 }, doc! { "sparse": true }),
        index("late", doc! { "time": 1 }, doc! { "partialFilterExpression": { "time": { "$gte": 150 } } }),
        index("name", doc! { "name": 1, "time": 1 }, doc! { "collation": { "locale": "en", "strength": 2 } }),
        index("extra", doc! { "extra.$**": 1 }, doc! {}),
    ];
    cluster_with(&(0..200).map(document).collect::<Vec<_>>(), indexes).await
}

#[tokio::test]
async fn each_plan_gives_the_answer_of_a_scan_while_its_chunks_move() {
    let (cluster, caseless) = (stocked().await, doc! { "locale": "en", "strength": 2 });
    let either = doc! { "$or": [{ "a": 1 }, { "b": 2 }] };
    let cases = [
        (doc! { "filter": &either }, "FETCH(OR(a b))"),
        (doc! { "filter": &either, "sort": { "time": -1 } }, "FETCH(SORT_MERGE(a b))"),
        (doc! { "filter": { "$or": [{ "tags": { "$gt": 1 } }, { "k": { "$lt": 9 } }] } }, "FETCH(OR(tags k_1))"),
        (doc! { "filter": { "a": { "$in": [1, 3] } }, "sort": { "time": 1 } }, "FETCH(SORT_MERGE(a a))"),
        (doc! { "filter": { "tags": { "$in": [1, 2] } }, "sort": { "time": 1 } }, "FETCH(SORT_MERGE(tags tags))"),
        (
            doc! { "filter": { "a": 2 }, "sort": { "time": 1 }, "projection": { "_id": 0, "a": 1, "time": 1 } },
            "PROJECTION_COVERED(a)",
        ),
        (doc! { "filter": { "a": { "$gte": 0 }, "b": 3 } }, "FETCH(b)"),
        (doc! { "filter": { "rare": { "$exists": true } } }, "FETCH(rare)"),
        (doc! { "filter": { "rare": null } }, "COLLSCAN"),
        (doc! { "filter": { "time": { "$gt": 160 } } }, "FETCH(late)"),
        (doc! { "filter": { "time": { "$gt": 140 } } }, "COLLSCAN"),
        (doc! { "filter": { "name": "ANN" }, "sort": { "time": 1 }, "collation": &caseless }, "FETCH(name)"),
        (doc! { "filter": { "name": "Ann" } }, "COLLSCAN"),
        (doc! { "filter": { "a": 4 }, "sort": { "time": 1 }, "collation": &caseless }, "SORT(FETCH(a))"),
        (doc! { "filter": { "extra.y.z": { "$gte": 1 } } }, "FETCH(extra)"),
        (doc! { "filter": { "$expr": { "$eq": ["$b", "$$wanted"] } }, "let": { "wanted": 6 } }, "FETCH(b)"),
    ];
    for (options, plan) in cases {
        let (find, mut scan) = (finding(options.clone()), finding(options.clone()));
        scan.insert("hint", doc! { "$natural": 1 });
        assert_eq!(plan_of(&cluster, &find).await, plan, "{options}");
        let mut answers = [read_across_moves(&cluster, find).await, cluster.read(scan).await];
        if !options.contains_key("sort") {
            answers.iter_mut().for_each(|answer| answer.sort_by_key(|document| integer(document, "_id")));
        }
        assert_same(&answers[0], &answers[1], options);
    }
}

#[tokio::test]
async fn a_covered_query_fetches_only_where_a_key_leaves_a_doubt() {
    let cluster = stocked().await;
    assert_eq!(cost_of(&cluster, &doc! { "count": "things", "query": { "a": 2 } }).await, (40, 0));
    let find = finding(doc! { "filter": { "a": 9 }, "projection": { "_id": 0, "time": 1 }, "sort": { "time": 1 } });
    let odd = [doc! {}, doc! { "time": null }, doc! { "time": 1.0 }, doc! { "time": 2_i64 }, doc! { "time": "noon" }];
    let placed = |fields: &Document| doc! { "k": 0, "a": 9 }.into_iter().chain(fields.clone()).collect();
    cluster.insert("things", &odd.iter().map(placed).collect::<Vec<_>>()).await;
    assert_same(&cluster.read(find.clone()).await, &odd, "covered");
    assert_eq!(cost_of(&cluster, &find).await, (5, 4));
}

#[tokio::test]
async fn min_and_max_bound_the_hinted_index_and_uses_are_counted() {
    let cluster = stocked().await;
    let between = doc! { "min": { "rare": 80 }, "max": { "rare": 110 }, "hint": "rare", "sort": { "rare": -1 } };
    assert_eq!(ids(&cluster.read(finding(between)).await), [100, 90, 80]);
    let pipeline = [doc! { "$indexStats": {} }, doc! { "$match": { "accesses.ops": { "$gt": 0 } } }];
    let used = cluster.read(doc! { "aggregate": "things", "pipeline": pipeline.to_vec(), "cursor": {} }).await;
    assert_eq!(used.iter().map(|index| index.get_str("name").unwrap()).collect::<Vec<_>>(), ["rare", "rare"]);
}

#[tokio::test]
async fn settings_and_filters_steer_the_queries_of_one_shape() {
    let cluster = stocked().await;
    let both = |a, b| finding(doc! { "filter": { "a": a, "b": b } });
    cluster.run(doc! { "planCacheSetFilter": "things", "query": { "b": 0, "a": 0 }, "indexes": ["a"] }).await;
    assert_eq!(plan_of(&cluster, &both(1, 2)).await, "FETCH(a)");
    assert_eq!(plan_of(&cluster, &finding(doc! { "filter": { "b": 2 } })).await, "FETCH(b)");

    let example = doc! { "find": "things", "filter": { "a": 0, "b": 0 }, "$db": DATABASE };
    let hints = doc! { "ns": { "db": DATABASE, "coll": "things" }, "allowedIndexes": ["rare"] };
    cluster.admin(doc! { "setQuerySettings": &example, "settings": { "indexHints": hints } }).await;
    assert_eq!(plan_of(&cluster, &both(1, 2)).await, "COLLSCAN");
    cluster.admin(doc! { "setQuerySettings": &example, "settings": { "reject": true } }).await;
    assert_eq!(failure(&cluster, both(3, 4)).await, 411);

    cluster.admin(doc! { "removeQuerySettings": example }).await;
    cluster.run(doc! { "planCacheClearFilters": "things" }).await;
    assert_eq!(plan_of(&cluster, &both(1, 2)).await, "FETCH(b)");
}
