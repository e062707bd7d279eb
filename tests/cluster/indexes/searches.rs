//! `$near`, `$geoNear` and `$text` over several shards.

use bson::{Document, doc};

use super::{cluster_with, cost_of, failure, finding, ids, index, plan_of, read_across_moves};

/// Points along the equator, ever farther from the antimeridian and on alternate sides and shards.
fn outward(count: i32) -> Vec<Document> {
    let longitude = |id: i32| (180.0 - f64::from(id) / 100.0) * if id % 2 == 0 { 1.0 } else { -1.0 };
    (0..count).map(|id| doc! { "_id": id, "k": id * 67 % 200, "at": [longitude(id), 0.0] }).collect()
}

#[tokio::test]
async fn near_gives_the_nearest_first_across_shards_and_moves() {
    let indexes = vec![index("sphere", doc! { "at": "2dsphere" }, doc! {})];
    let cluster = cluster_with(&outward(600), indexes).await;
    let point = doc! { "type": "Point", "coordinates": [180, 0] };
    let near = doc! { "at": { "$near": { "$geometry": &point } } };
    assert_eq!(ids(&read_across_moves(&cluster, finding(doc! { "filter": &near })).await), Vec::from_iter(0..600));
    let first_few = finding(doc! { "filter": &near, "limit": 3 });
    assert_eq!(plan_of(&cluster, &first_few).await, "LIMIT(GEO_NEAR_2DSPHERE(FETCH(sphere)))");
    let within = doc! { "at": { "$geoWithin": { "$centerSphere": [[180, 0], 0.001] } } };
    assert!(cost_of(&cluster, &finding(doc! { "filter": within })).await.1 < 60);

    let stage = doc! { "near": &point, "distanceField": "km", "distanceMultiplier": 0.001, "minDistance": 1000, "maxDistance": 3000 };
    let pipeline = [doc! { "$geoNear": stage }, doc! { "$project": { "km": { "$round": ["$km", 3] } } }];
    let found = cluster.read(doc! { "aggregate": "things", "pipeline": pipeline.to_vec(), "cursor": {} }).await;
    assert_eq!(found, [doc! { "_id": 1, "km": 1.113 }, doc! { "_id": 2, "km": 2.226 }]);

    for nearest in 0..3 {
        let removed = cluster.run(doc! { "findAndModify": "things", "query": &near, "remove": true }).await;
        assert_eq!(ids(&[removed.get_document("value").unwrap().clone()]), [nearest]);
    }
    assert_eq!(failure(&cluster, finding(doc! { "filter": { "at": { "$near": [0, 0] } } })).await, 291);
    assert_eq!(failure(&cluster, doc! { "insert": "things", "documents": [{ "k": 1, "at": [200, 0] }] }).await, 16755);
}

#[tokio::test]
async fn text_search_stems_excludes_and_scores_as_mongodb_does() {
    let documents = [
        doc! { "_id": 0, "k": 0, "title": "Baking", "body": "She bakes bread, and baked a cake at the Café" },
        doc! { "_id": 1, "k": 150, "title": "cake", "body": ["Sponge cakes", "Rye bread"] },
        doc! { "_id": 2, "k": 50, "language": "fr", "body": "Les gâteaux et les pains" },
    ];
    let indexes = vec![index("text", doc! { "title": "text", "body": "text" }, doc! { "weights": { "title": 5 } })];
    let cluster = cluster_with(&documents, indexes).await;
    let cases = [
        (doc! { "$search": "bake CAKES" }, vec![0, 1]),
        (doc! { "$search": "cake -sponge" }, vec![0]),
        (doc! { "$search": "\"rye bread\" cafe" }, vec![1]),
        (doc! { "$search": "bread -\"rye bread\"" }, vec![0]),
        (doc! { "$search": "the and" }, vec![]),
        (doc! { "$search": "cafe", "$diacriticSensitive": true }, vec![]),
        (doc! { "$search": "Sponge baking", "$caseSensitive": true }, vec![0, 1]),
        (doc! { "$search": "gâteau", "$language": "french" }, vec![2]),
    ];
    for (search, expected) in cases {
        assert_eq!(ids(&cluster.find("things", doc! { "$text": &search }).await), expected, "{search}");
    }
    let score = doc! { "score": { "$meta": "textScore" } };
    let ranked = doc! { "filter": { "$text": { "$search": "cake bread" } }, "projection": &score, "sort": &score };
    let scores: Vec<_> = cluster.read(finding(ranked)).await.iter().map(|one| one.get_f64("score").unwrap()).collect();
    assert_eq!(scores, [7.0, 1.2]);
}
