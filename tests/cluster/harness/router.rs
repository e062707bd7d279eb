//! The official driver, connected to one router. Collections are named within the database [`DATABASE`].

use std::collections::BTreeMap;

use bson::{Bson, Document, doc};
use futures_util::TryStreamExt;
use mongodb::error::{Error, ErrorKind};
use mongodb::{Client, Collection, Database};

use super::{bounded, shard_name, wait_for};

pub const DATABASE: &str = "test";

#[derive(Clone)]
pub struct Router {
    pub address: String,
    pub client: Client,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Chunk {
    pub min: Document,
    pub max: Document,
    pub shard: String,
    pub is_jumbo: bool,
}

pub fn namespace(collection: &str) -> String {
    format!("{DATABASE}.{collection}")
}

/// Documents of one size, whose `k` is their `_id`.
pub fn numbered(ids: std::ops::Range<i32>, pad_bytes: usize) -> Vec<Document> {
    ids.map(|id| doc! { "_id": id, "k": id, "pad": "x".repeat(pad_bytes) }).collect()
}

/// A number, whichever type it was sent as.
pub fn integer(document: &Document, field: &str) -> i64 {
    match document.get(field) {
        Some(Bson::Int32(number)) => i64::from(*number),
        Some(Bson::Int64(number)) => *number,
        Some(Bson::Double(number)) => *number as i64,
        _ => panic!("no number {field} in {document}"),
    }
}

pub fn documents_in(document: &Document, field: &str) -> Vec<Document> {
    document.get_array(field).into_iter().flatten().map(|one| one.as_document().unwrap().clone()).collect()
}

pub fn code_name(error: &Error) -> &str {
    match &*error.kind {
        ErrorKind::Command(error) => &error.code_name,
        _ => panic!("not the server's error: {error}"),
    }
}

impl Router {
    pub async fn connect(address: &str) -> Router {
        let client = Client::with_uri_str(format!("mongodb://{address}")).await.unwrap();
        Router { address: address.to_owned(), client }
    }

    pub fn database(&self) -> Database {
        self.client.database(DATABASE)
    }

    pub fn collection(&self, name: &str) -> Collection<Document> {
        self.database().collection(name)
    }

    pub async fn try_on(&self, database: &str, command: &Document) -> Result<Document, Error> {
        bounded(&command.to_string(), self.client.database(database).run_command(command.clone()).into_future()).await
    }

    pub async fn admin(&self, command: Document) -> Document {
        self.try_on("admin", &command).await.unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    pub async fn run(&self, command: Document) -> Document {
        self.try_on(DATABASE, &command).await.unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    /// Everything that the command's cursor gives.
    pub async fn read_on(&self, database: &str, command: Document) -> Vec<Document> {
        let read = async {
            let cursor = self.client.database(database).run_cursor_command(command.clone()).await?;
            cursor.try_collect().await
        };
        bounded("a cursor", read).await.unwrap_or_else(|error: Error| panic!("{command}: {error}"))
    }

    pub async fn read(&self, command: Document) -> Vec<Document> {
        self.read_on(DATABASE, command).await
    }

    /// In the order of `_id`.
    pub async fn find(&self, collection: &str, filter: Document) -> Vec<Document> {
        self.read(doc! { "find": collection, "filter": filter, "sort": { "_id": 1 } }).await
    }

    pub async fn shard_names(&self) -> Vec<String> {
        let shards = documents_in(&self.admin(doc! { "listShards": 1 }).await, "shards");
        shards.iter().map(|shard| shard.get_str("_id").unwrap().to_owned()).collect()
    }

    pub async fn primary(&self) -> String {
        let found = self.read_on("config", doc! { "find": "databases", "filter": { "_id": DATABASE } }).await;
        found[0].get_str("primary").unwrap().to_owned()
    }

    pub async fn remove_shard(&self, name: &str) {
        let ask = async || self.admin(doc! { "removeShard": name }).await;
        wait_for("the shard to drain", async || ask().await.get_str("state").unwrap() == "completed").await;
    }

    pub async fn shard(&self, collection: &str, key: Document) {
        self.admin(doc! { "shardCollection": namespace(collection), "key": key }).await;
    }

    /// Shards by `k`, cuts at `middles`, and gives each chunk to the shard with its number in `owners`.
    pub async fn shard_at(&self, collection: &str, middles: &[i64], owners: &[usize]) {
        self.shard(collection, doc! { "k": 1 }).await;
        for middle in middles {
            self.split(collection, doc! { "k": middle }).await;
        }
        for (chunk, owner) in self.chunks(collection).await.iter().zip(owners) {
            self.move_whole(collection, chunk, &shard_name(*owner)).await;
        }
    }

    pub async fn insert(&self, collection: &str, documents: &[Document]) {
        bounded("an insert", self.collection(collection).insert_many(documents).into_future()).await.unwrap();
    }

    pub async fn move_whole(&self, collection: &str, chunk: &Chunk, to: &str) {
        self.admin(doc! { "moveChunk": namespace(collection), "bounds": [&chunk.min, &chunk.max], "to": to }).await;
    }

    pub async fn index(&self, collection: &str, key: Document) {
        self.run(doc! { "createIndexes": collection, "indexes": [{ "name": key.to_string(), "key": key }] }).await;
    }

    pub async fn split(&self, collection: &str, middle: Document) {
        self.admin(doc! { "split": namespace(collection), "middle": middle }).await;
    }

    pub async fn move_chunk(&self, collection: &str, find: Document, to: &str) {
        self.admin(doc! { "moveChunk": namespace(collection), "find": find, "to": to }).await;
    }

    /// In key order, having checked that they give every key one owner.
    pub async fn chunks(&self, collection: &str) -> Vec<Chunk> {
        let listed = doc! { "find": "collections", "filter": { "_id": namespace(collection) } };
        let uuid = self.read_on("config", listed).await[0].get("uuid").cloned();
        let chunk = |chunk: &Document| Chunk {
            min: chunk.get_document("min").unwrap().clone(),
            max: chunk.get_document("max").unwrap().clone(),
            shard: chunk.get_str("shard").unwrap().to_owned(),
            is_jumbo: chunk.get_bool("jumbo").unwrap_or(false),
        };
        let find = doc! { "find": "chunks", "filter": { "uuid": uuid }, "sort": { "min": 1 } };
        let chunks: Vec<Chunk> = self.read_on("config", find).await.iter().map(chunk).collect();
        assert!(chunks[0].min.values().all(|value| *value == Bson::MinKey), "{chunks:?}");
        assert!(chunks.last().unwrap().max.values().all(|value| *value == Bson::MaxKey), "{chunks:?}");
        assert!(chunks.windows(2).all(|pair| pair[0].max == pair[1].min), "{chunks:?}");
        chunks
    }

    /// The documents and bytes that each shard with any says it owns.
    pub async fn distribution(&self, collection: &str) -> BTreeMap<String, (i64, i64)> {
        let pipeline = [doc! { "$shardedDataDistribution": {} }, doc! { "$match": { "ns": namespace(collection) } }];
        let found = self.read_on("admin", doc! { "aggregate": 1, "pipeline": pipeline.to_vec(), "cursor": {} }).await;
        let size = |shard: &Document| {
            let size = (integer(shard, "numOwnedDocuments"), integer(shard, "ownedSizeBytes"));
            (size.0 != 0 || size.1 != 0).then(|| (shard.get_str("shardName").unwrap().to_owned(), size))
        };
        documents_in(&found[0], "shards").iter().filter_map(size).collect()
    }

    /// Checks that the collection is `expected`, given in the order of `_id`, and that the shards' counters agree.
    pub async fn assert_holds(&self, collection: &str, expected: &[Document]) {
        assert_same(&self.find(collection, doc! {}).await, expected, collection);
        let bytes = expected.iter().map(|document| document.to_vec().unwrap().len() as i64).sum();
        let counted = self.distribution(collection).await;
        let total = counted.values().fold((0, 0), |total, size| (total.0 + size.0, total.1 + size.1));
        assert_eq!(total, (expected.len() as i64, bytes), "{counted:?}");
    }
}

/// Prints the first difference, rather than two whole collections.
#[track_caller]
pub fn assert_same(found: &[Document], expected: &[Document], context: impl std::fmt::Display) {
    if let Some(place) = (0..found.len().max(expected.len())).find(|place| found.get(*place) != expected.get(*place)) {
        let show = |all: &[Document]| {
            format!("{:.500} of {}", all.get(place).map_or("nothing".into(), Document::to_string), all.len())
        };
        panic!("{context}: at {place}, found {}, expected {}", show(found), show(expected));
    }
}
