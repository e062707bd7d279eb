//! Validators, caps and default collations.

use bson::{Document, doc};

use super::{assert_valid, code, ids, reply};
use crate::harness::{Cluster, DATABASE, documents_in, integer, namespace, numbered, shard_name};

fn update(collection: &str, filter: Document, change: Document) -> Document {
    doc! { "update": collection, "updates": [{ "q": filter, "u": change, "upsert": true }] }
}

#[tokio::test]
async fn a_validator_holds_on_every_shard_at_its_level() {
    let cluster = Cluster::start(2).await;
    cluster.shard_at("c", &[10], &[0, 1]).await;
    cluster.insert("c", &[doc! { "_id": 1, "k": 1, "n": -1 }, doc! { "_id": 2, "k": 20, "n": 1 }]).await;
    cluster.run(doc! { "collMod": "c", "validator": { "n": { "$gt": 0 } } }).await;

    // An ordered batch stops at the invalid document, though the next is for another shard.
    let batch = [(3, 3, 1), (4, 30, 0), (5, 5, 1)].map(|(id, k, n)| doc! { "_id": id, "k": k, "n": n });
    assert_eq!(code(&cluster, doc! { "insert": "c", "documents": batch.to_vec() }).await, 121);
    assert_eq!(cluster.find("c", doc! {}).await.len(), 3);
    let lower = |k: i32| update("c", doc! { "k": k }, doc! { "$inc": { "n": -5 } });
    for (level, codes) in [("strict", [121, 121, 121]), ("moderate", [0, 121, 121])] {
        cluster.run(doc! { "collMod": "c", "validationLevel": level }).await;
        for (k, expected) in [1, 20, 99].into_iter().zip(codes) {
            assert_eq!(code(&cluster, lower(k)).await, expected, "k {k} at the level {level}");
        }
    }
    let mut bypassing = lower(20);
    bypassing.insert("bypassDocumentValidation", true);
    assert_eq!(code(&cluster, bypassing).await, 0);

    // Invalid documents move like any others.
    cluster.move_chunk("c", doc! { "k": 1 }, &shard_name(1)).await;
    assert_eq!(integer(&assert_valid(&cluster, "c").await, "nNonCompliantDocuments"), 2);
    cluster.run(doc! { "collMod": "c", "validationAction": "warn" }).await;
    assert_eq!(code(&cluster, lower(99)).await, 0);
}

#[tokio::test]
async fn a_refusal_says_which_conditions_failed() {
    let cluster = Cluster::start(1).await;
    let properties = doc! { "a": { "bsonType": "string", "description": "a name" }, "l": { "items": { "enum": [1] } } };
    let schema = doc! { "required": ["x", "a"], "additionalProperties": false, "properties": properties };
    let validator = doc! { "a": { "$gt": 5, "$type": "int" }, "$jsonSchema": schema };
    cluster.run(doc! { "create": "c", "validator": validator }).await;
    let refused =
        reply(&cluster, DATABASE, doc! { "insert": "c", "documents": [{ "_id": 1, "a": 1, "l": [1, 2] }] }).await;

    let comparison = doc! {
        "operatorName": "$gt", "specifiedAs": { "a": { "$gt": 5 } }, "reason": "comparison failed", "consideredValue": 1
    };
    let mistyped = doc! {
        "operatorName": "bsonType", "specifiedAs": { "bsonType": "string" }, "reason": "type did not match",
        "consideredValue": 1, "consideredType": "int",
    };
    let information = documents_in(&refused, "writeErrors")[0].get_document("errInfo").unwrap().clone();
    let clauses = documents_in(information.get_document("details").unwrap(), "clausesNotSatisfied");
    assert_eq!((clauses.len(), &clauses[0]), (2, &doc! { "index": 0, "details": comparison }));
    let rules = documents_in(clauses[1].get_document("details").unwrap(), "schemaRulesNotSatisfied");
    assert_eq!(rules[0].get("missingProperties"), Some(&bson::bson!(["x"])));
    assert_eq!(rules[1].get("additionalProperties"), Some(&bson::bson!(["_id"])));
    let properties = documents_in(&rules[2], "propertiesNotSatisfied");
    assert_eq!(properties[0], doc! { "propertyName": "a", "description": "a name", "details": [mistyped] });
    assert_eq!(integer(&documents_in(&properties[1], "details")[0], "itemIndex"), 1);
}

#[tokio::test]
async fn a_capped_collection_keeps_its_newest_documents_through_a_move_and_a_crash() {
    let mut cluster = Cluster::start(2).await;
    cluster.run(doc! { "create": "c", "capped": true, "size": 100_000, "max": 3 }).await;
    cluster.index("c", doc! { "k": 1 }).await;
    cluster.insert("c", &[9, 8, 7, 6].map(|id| doc! { "_id": id })).await;
    assert_eq!(ids(&cluster, "c").await, [8, 7, 6]);
    for (shard, id, kept) in [(0, 9, [7, 6, 9]), (1, 1, [6, 9, 1])] {
        cluster.admin(doc! { "moveCollection": namespace("c"), "toShard": shard_name(shard) }).await;
        cluster.crash(&[&shard_name(shard)]).await;
        cluster.run(update("c", doc! { "_id": id }, doc! { "k": id })).await;
        assert_eq!(ids(&cluster, "c").await, kept);
    }
    assert_eq!(integer(&assert_valid(&cluster, "c").await, "nrecords"), 3);
    let refused = cluster.try_on("admin", &doc! { "shardCollection": namespace("c"), "key": { "k": 1 } }).await;
    assert!(refused.is_err());
}

#[tokio::test]
async fn a_cap_may_delete_many_documents_at_once() {
    let (cluster, documents) = (Cluster::start(1).await, numbered(0..1000, 0));
    let bytes = documents[0].to_vec().unwrap().len() as i64;
    cluster.insert("c", &documents).await;
    cluster.run(doc! { "convertToCapped": "c", "size": 500 * bytes }).await;
    assert_eq!(ids(&cluster, "c").await, Vec::from_iter(500..1000));
    cluster.insert("c", &numbered(1000..1001, 600 * bytes as usize)).await;
    assert_eq!(ids(&cluster, "c").await, [1000]);
}

#[tokio::test]
async fn writes_use_the_collation_of_the_collection_unless_they_have_their_own() {
    let cluster = Cluster::start(2).await;
    cluster.run(doc! { "create": "c", "collation": { "locale": "en", "strength": 2 } }).await;
    cluster.insert("c", &[doc! { "_id": 1, "name": "Ada", "tags": ["x"] }]).await;
    let add = |collation: Document| {
        let statement = doc! { "q": { "name": "ADA" }, "u": { "$addToSet": { "tags": "X" } }, "collation": collation };
        doc! { "update": "c", "updates": [statement] }
    };
    for (collation, counts) in [(doc! {}, (1, 0)), (doc! { "locale": "simple" }, (0, 0))] {
        let reply = cluster.run(add(collation)).await;
        assert_eq!((integer(&reply, "n"), integer(&reply, "nModified")), counts);
    }
    let named = doc! { "q": { "$expr": { "$eq": ["$name", "$$wanted"] } }, "limit": 1 };
    assert_eq!(
        integer(&cluster.run(doc! { "delete": "c", "deletes": [named], "let": { "wanted": "ada" } }).await, "n"),
        1
    );
}

#[tokio::test]
async fn listed_options_create_the_same_collection() {
    let mut cluster = Cluster::start(1).await;
    let validated = doc! { "validator": { "a": 1 }, "validationAction": "warn", "collation": { "locale": "fr" } };
    let clustered = doc! { "clusteredIndex": { "key": { "_id": 1 }, "unique": true }, "expireAfterSeconds": 5 };
    let (capped, view) = (doc! { "capped": true, "size": 4096, "max": 5 }, doc! { "viewOn": "a", "pipeline": [] });
    let create =
        |name: &str, options: Document| Document::from_iter(doc! { "create": name }.into_iter().chain(options));
    for (name, options) in [("a", validated), ("b", clustered), ("c", capped), ("d", view)] {
        cluster.run(create(name, options)).await;
    }
    cluster.crash(&["config", "router"]).await;
    let listed = cluster.read(doc! { "listCollections": 1, "filter": { "name": { "$ne": "system.views" } } }).await;
    assert_eq!(listed.len(), 4);
    for entry in listed {
        let (name, options) = (entry.get_str("name").unwrap(), entry.get_document("options").unwrap().clone());
        assert_eq!(code(&cluster, create(name, options)).await, 0, "{entry}");
        assert_eq!(code(&cluster, doc! { "create": name }).await, 48, "{entry}");
    }
}

#[tokio::test]
async fn a_batch_of_invalid_documents_has_a_reply_of_bounded_size() {
    let cluster = Cluster::start(1).await;
    cluster.run(doc! { "create": "c", "validator": { "k": "x".repeat(500_000) } }).await;
    let refused =
        reply(&cluster, DATABASE, doc! { "insert": "c", "documents": numbered(0..500, 0), "ordered": false }).await;
    let errors = documents_in(&refused, "writeErrors");
    assert_eq!(errors.iter().filter(|error| integer(error, "code") == 121).count(), 500);
    assert!(errors[0].contains_key("errInfo") && !errors[499].contains_key("errInfo"));
}
