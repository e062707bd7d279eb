//! Reads, from a router to a shard.
//!
//! A shard keeps nothing for a streaming cursor. Each batch ends with a [`Resume`] that means the same on every shard,
//! so the scan can go on wherever its chunks have moved. Only a sorted or grouped result is held.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use shardine_catalog::{CollectionId, IndexId, Steering};
use shardine_query::{Context, Direction, KeyRange};
use shardine_wire::{Doc, DocList};

use crate::Scope;
use crate::control::Size;

/// Which documents, and in what order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    pub filter: Doc,
    pub sort: Option<Doc>,
    pub hint: Option<Hint>,
    pub context: Context,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Hint {
    Natural(Direction),
    /// With the keys that `min` and `max` allow, if either is given.
    Index(IndexId, Option<Box<KeyRange>>),
    /// The planner is to choose among these and the records, unless they cannot serve the query.
    Among(Vec<IndexId>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub scope: Scope,
    pub work: Work,
    /// How many documents the router would like. A batch may have fewer or a few more.
    pub batch_documents: u32,
    pub resume: Option<Resume>,
    pub time_limit: Option<Duration>,
}

/// The same for every shard and every batch of one cursor.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Work {
    pub selection: Selection,
    /// No more than this many of the selected documents are needed.
    pub limit: Option<u64>,
    pub output: Output,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Output {
    /// The selected documents, after these stages.
    Documents(Vec<Doc>),
    /// One document, `{n}`.
    Count,
}

impl Default for Output {
    fn default() -> Output {
        Output::Documents(Vec::new())
    }
}

/// A place in a scan, with the choices that fix the scan's order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resume {
    pub route: Route,
    pub direction: Direction,
    /// The scan is not in the order of the sort, so `after` is a merge key, and going on means sorting again.
    pub is_sorted_in_memory: bool,
    pub after: Bytes,
}

/// What a shard needs, besides the selection, to make a plan again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Route {
    /// Which of the filter's `$or`s has a scan for each branch, if any does.
    pub disjunction: Option<u32>,
    pub scans: Vec<ScanChoice>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScanChoice {
    /// `None` is the documents' own order.
    pub index: Option<IndexId>,
    /// The multikey fields that the bounds allow for.
    pub multikey: u32,
    /// Which of the index's ways to serve the filter.
    pub access: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Batch {
    pub documents: DocList,
    /// With a sort, one key for each document, whose byte order is the order to merge in.
    pub merge_keys: Vec<Bytes>,
    pub next: Next,
    pub examined: Examined,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Next {
    Done,
    Resume(Resume),
    /// The member holds the rest under this id. If it is lost, a sorted result can be resumed on another.
    Held(u64, Option<Resume>),
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Examined {
    pub keys: u64,
    pub documents: u64,
}

impl std::ops::Add for Examined {
    type Output = Examined;

    fn add(self, other: Examined) -> Examined {
        Examined { keys: self.keys + other.keys, documents: self.documents + other.documents }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReadHeld {
    pub id: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReleaseHeld {
    pub id: u64,
}

/// Asks for `{winningPlan, rejectedPlans}`, each plan as a tree of stages, and runs nothing.
#[derive(Debug, Serialize, Deserialize)]
pub struct Explain {
    pub scope: Scope,
    pub work: Work,
}

/// Asks for the size of collections, each at the shard version given. It is answered from counters.
#[derive(Debug, Serialize, Deserialize)]
pub struct Measure {
    pub collections: Vec<(CollectionId, u32)>,
    /// Also estimate each index's size, from a sample of documents.
    pub indexes: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Measurements {
    pub collections: Vec<Measurement>,
    pub disk_bytes: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Measurement {
    pub size: Size,
    pub index_bytes: Vec<(IndexId, u64)>,
    /// How many operations each index has served, and since when, in milliseconds.
    pub index_uses: Vec<(IndexId, u64, i64)>,
}

/// Tells the config node to set or to remove the steering of some query shapes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Steer(pub Vec<(String, Option<Steering>)>);
