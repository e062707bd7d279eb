//! Each kind of index, the planner, and what `explain` says of it.

mod lifecycle;
mod plans;
mod searches;

use bson::{Bson, Document, doc};

use crate::harness::{Cluster, Router, documents_in, integer};

/// On two shards, with a chunk from `k: 100` up on the second.
async fn cluster_with(documents: &[Document], indexes: Vec<Document>) -> Cluster {
    let cluster = Cluster::start(2).await;
    cluster.shard_at("things", &[100], &[0, 1]).await;
    cluster.insert("things", documents).await;
    cluster.run(doc! { "createIndexes": "things", "indexes": indexes }).await;
    cluster
}

fn finding(options: Document) -> Document {
    doc! { "find": "things" }.into_iter().chain(options).collect()
}

fn ids(documents: &[Document]) -> Vec<i64> {
    documents.iter().map(|document| integer(document, "_id")).collect()
}

/// The first shard's winning plan as its stages, with an index's name for each scan of one.
async fn plan_of(router: &Router, command: &Document) -> String {
    fn outline(stage: &Document) -> String {
        let name = stage.get_str("indexName").or(stage.get_str("stage")).unwrap();
        let inputs = stage.get_document("inputStage").into_iter().cloned().chain(documents_in(stage, "inputStages"));
        let inputs: Vec<_> = inputs.map(|input| outline(&input)).collect();
        if inputs.is_empty() { name.to_owned() } else { format!("{name}({})", inputs.join(" ")) }
    }
    let reply = router.run(doc! { "explain": command, "verbosity": "queryPlanner" }).await;
    let merged = reply.get_document("queryPlanner").unwrap().get_document("winningPlan").unwrap();
    outline(documents_in(merged, "shards")[0].get_document("winningPlan").unwrap())
}

/// The keys and the documents that the command examines.
async fn cost_of(router: &Router, command: &Document) -> (i64, i64) {
    let reply = router.run(doc! { "explain": command, "verbosity": "executionStats" }).await;
    let figures = reply.get_document("executionStats").unwrap();
    (integer(figures, "totalKeysExamined"), integer(figures, "totalDocsExamined"))
}

/// Reads a few documents, swaps the owners of both chunks, and reads the rest in small batches.
async fn read_across_moves(router: &Router, mut find: Document) -> Vec<Document> {
    find.insert("batchSize", 3);
    let mut session = router.client.start_session().await.unwrap();
    let mut cursor = router.database().run_cursor_command(find).batch_size(3).session(&mut session).await.unwrap();
    let mut documents = vec![cursor.next(&mut session).await.unwrap().unwrap()];
    for chunk in router.chunks("things").await {
        router.move_whole("things", &chunk, if chunk.shard == "shard0" { "shard1" } else { "shard0" }).await;
    }
    while let Some(document) = cursor.next(&mut session).await {
        documents.push(document.unwrap());
    }
    documents
}

/// The code that the command or its first write fails with.
async fn failure(router: &Router, command: Document) -> i64 {
    match router.try_on(crate::harness::DATABASE, &command).await.map_err(|error| *error.kind) {
        Ok(reply) => documents_in(&reply, "writeErrors").first().map_or(0, |error| integer(error, "code")),
        Err(mongodb::error::ErrorKind::Command(error)) => error.code.into(),
        Err(other) => panic!("{command}: {other}"),
    }
}

fn index(name: &str, key: Document, options: Document) -> Document {
    [("name".to_owned(), Bson::from(name)), ("key".to_owned(), key.into())].into_iter().chain(options).collect()
}
