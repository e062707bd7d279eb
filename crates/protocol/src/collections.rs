//! What a router asks about collections and views, mostly of the config node.

use serde::{Deserialize, Serialize};
use shardine_catalog::{Cap, CollectionOptions, Namespace, Validation, View};
use shardine_query::Collation;
use shardine_wire::Doc;

use crate::Scope;

#[derive(Debug, Serialize, Deserialize)]
pub struct CreateCollection {
    pub namespace: Namespace,
    /// What exists already must be the same. `None` is content with any collection, and otherwise makes a plain one.
    pub definition: Option<Definition>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Definition {
    Collection(Collation, CollectionOptions),
    View(View),
}

/// Makes an empty collection with the options, indexes and chunks of another, if that exists. The config node drops it
/// once no router's watch lists it.
#[derive(Debug, Serialize, Deserialize)]
pub struct CreateTemporary {
    pub namespace: Namespace,
    pub like: Namespace,
}

/// Drops a collection or a view.
#[derive(Debug, Serialize, Deserialize)]
pub struct DropCollection {
    pub namespace: Namespace,
}

/// A temporary collection replaces only one that still has its options, indexes and shard key.
#[derive(Debug, Serialize, Deserialize)]
pub struct RenameCollection {
    pub from: Namespace,
    pub to: Namespace,
    /// The collection's `uuid` before and after, by which a repeated request finds that it is done.
    pub uuids: [[u8; 16]; 2],
    pub replaces: Replaces,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Replaces {
    Nothing,
    Anything,
    Uuid([u8; 16]),
}

/// `collMod`, which checks everything, then changes the index, then the rest. The reply is about the index.
#[derive(Debug, Serialize, Deserialize)]
pub struct ModifyCollection {
    pub namespace: Namespace,
    pub collection: CollectionChanges,
    pub view_on: Option<Namespace>,
    pub pipeline: Option<Vec<Doc>>,
    pub is_dry_run: bool,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CollectionChanges {
    pub validation: Validation,
    pub cap_bytes: Option<i64>,
    pub cap_documents: Option<i64>,
    pub keeps_images: Option<bool>,
    /// `Some(None)` turns expiry off.
    pub expire_after_seconds: Option<Option<i64>>,
    /// As the client wrote it.
    pub index: Option<Doc>,
}

/// Also drops every index but that on `_id`, as MongoDB does.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConvertToCapped {
    pub namespace: Namespace,
    pub cap: Cap,
}

/// Has a shard check its documents and its index entries against each other.
#[derive(Debug, Serialize, Deserialize)]
pub struct Audit {
    pub scope: Scope,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    pub records: u64,
    /// Those that are not BSON, or not where their shard key says.
    pub corrupt: u64,
    /// Those that fail the validator.
    pub noncompliant: u64,
    pub indexes: Vec<IndexFindings>,
    pub errors: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct IndexFindings {
    pub name: String,
    pub keys: u64,
    pub missing: u64,
    pub extra: u64,
    pub is_multikey: bool,
}
