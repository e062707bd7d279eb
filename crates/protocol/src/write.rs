//! Writes, from a router to a shard. A statement's number is its place in the client's batch.

use std::time::Duration;

use bson::RawBsonRef;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use shardine_catalog::CollectionId;
use shardine_query::{Context, Update};
use shardine_wire::{ClusterTime, Doc, DocList, Error, Result, field};

use crate::Scope;
use crate::read::Selection;

/// Names a retryable write. A statement that was applied under this name is answered from its record, not run again.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Retry {
    pub session: [u8; 16],
    pub transaction: i64,
}

/// Each document is checked against the chunks that the shard owns, so the request needs no version.
#[derive(Debug, Serialize, Deserialize)]
pub struct Insert {
    pub collection: CollectionId,
    pub retry: Option<Retry>,
    /// Stop at the first failure.
    pub ordered: bool,
    pub bypasses_validation: bool,
    pub numbers: Vec<u32>,
    pub documents: DocList,
    pub reservation: Option<Reservation>,
    /// That of the [`Recall`] that came first, if one did.
    pub attempt: Option<ClusterTime>,
}

/// Asks which documents of a retryable insert are stored already, and shuts out every earlier attempt. It is for shard
/// keys that the router makes up, as each attempt then goes to other shards.
#[derive(Debug, Serialize, Deserialize)]
pub struct Recall {
    pub scope: Scope,
    pub retry: Retry,
    pub attempt: ClusterTime,
}

/// The two rounds of an ordered insert on several shards, tied by a random token.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Reservation {
    /// Write nothing: find the first document that would fail, and hold the unique keys of those before it.
    Take(u64),
    /// Insert these documents, and let go of all that the token holds.
    Use(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub number: u32,
    pub error: Error,
}

/// Deletes the oldest documents of a capped collection until it is within its limits.
#[derive(Debug, Serialize, Deserialize)]
pub struct Trim {
    pub collection: CollectionId,
}

/// Updates and deletes. The reply has an outcome for each statement up to the one that stopped an ordered batch.
#[derive(Debug, Serialize, Deserialize)]
pub struct Modify {
    pub retry: Option<Retry>,
    pub ordered: bool,
    pub bypasses_validation: bool,
    pub statements: Vec<(Scope, Statement)>,
    pub time_limit: Option<Duration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Statement {
    pub number: u32,
    pub selection: Selection,
    /// `None` deletes.
    pub update: Option<UpdateSpec>,
    pub multi: bool,
    pub upsert: Upsert,
    pub returning: Option<Image>,
    pub recording: Recording,
    /// Set when a [`Probe`] chose this shard: refuse unless that is still the session's latest probe here.
    pub attempt: Option<ClusterTime>,
}

/// Which outcomes of a retryable statement are kept. In a batch, one that did nothing must not run again either: by
/// then a later statement may have given it something to do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Recording {
    Changes,
    /// The router looks elsewhere if nothing matches here.
    Matches,
    Everything,
}

/// An update as the client wrote it: a document with the update under one of three names, and perhaps `arrayFilters`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UpdateSpec {
    pub holder: Doc,
    /// A replacement's empty timestamps are stored as they are, rather than as the time.
    pub keeps_empty_timestamps: bool,
}

impl UpdateSpec {
    pub fn compile(&self, context: &Context) -> Result<Update> {
        let update = ["u", "updateMods", "update"].into_iter().find_map(|name| field(&self.holder, name));
        let array_filters = field(&self.holder, "arrayFilters").and_then(RawBsonRef::as_array);
        let update = Update::parse(update.unwrap_or(RawBsonRef::Null), array_filters, context)?;
        Ok(if self.keeps_empty_timestamps { update.keeping_empty_timestamps() } else { update })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Upsert {
    No,
    /// The shard makes the document from the filter and the update.
    Yes,
    /// The router made it, because it had to know its shard key.
    Document(Doc),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Image {
    Before,
    After,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Written {
    pub matched: u64,
    pub modified: u64,
    /// `{_id}` of the document that an upsert made.
    pub upserted: Option<Doc>,
    pub image: Option<Doc>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// What was done, even if an error then stopped the statement.
    pub written: Written,
    pub error: Option<Error>,
    /// A multi-document write goes in key order. After a refusal, it is done for the keys below this one and no others.
    pub done_below: Bytes,
}

/// The first round of a single-document write whose filter does not pin it to one shard.
#[derive(Debug, Serialize, Deserialize)]
pub struct Probe {
    pub scope: Scope,
    pub selection: Selection,
    /// For a retryable write: its name, the statement's number, and a time that shuts out every earlier attempt.
    pub retry: Option<(Retry, u32, ClusterTime)>,
    pub time_limit: Option<Duration>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Probed {
    Nothing,
    /// An earlier attempt applied the statement.
    Applied(Written),
    /// The shard's first match: where it comes in the sort, and its shard key.
    Candidate {
        merge_key: Bytes,
        shard_key: Bytes,
    },
}
