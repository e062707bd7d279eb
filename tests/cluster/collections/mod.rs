//! Collections and their options, views, and the commands that administer them.

mod bulk;
mod operations;
mod options;
mod renaming;
mod views;

use bson::{Document, doc};

use crate::harness::{Connection, DATABASE, Router, documents_in, integer};

/// The reply as it is, without what a driver would make of an error in it.
async fn reply(router: &Router, database: &str, mut command: Document) -> Document {
    command.insert("$db", database);
    Connection::open(&router.address).await.run(&command).await
}

/// The code of the command's error or of its first write's, or 0.
async fn code(router: &Router, command: Document) -> i64 {
    let database = if command.contains_key("renameCollection") { "admin" } else { DATABASE };
    let reply = reply(router, database, command).await;
    let error = documents_in(&reply, "writeErrors").into_iter().next().unwrap_or(reply);
    if error.contains_key("code") { integer(&error, "code") } else { 0 }
}

/// In natural order.
async fn ids(router: &Router, collection: &str) -> Vec<i64> {
    router.read(doc! { "find": collection }).await.iter().map(|document| integer(document, "_id")).collect()
}

async fn assert_valid(router: &Router, collection: &str) -> Document {
    let report = router.run(doc! { "validate": collection }).await;
    assert!(report.get_bool("valid").unwrap(), "{report}");
    report
}
