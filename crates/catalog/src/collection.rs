//! A collection in the catalog. An unsharded one has a key with no fields, and one chunk.

use serde::{Deserialize, Serialize};
use shardine_query::{Collation, KeyPattern};
use shardine_wire::ClusterTime;

use crate::{ChunkMap, CollectionOptions, Index, IndexId, Namespace};

/// Names a collection under one shard key: dropping it, renaming it or changing its key retires the id for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CollectionId(pub ClusterTime);

/// The part that shards hold too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CollectionSpec {
    pub id: CollectionId,
    /// The identity that users see, which outlives a change of key.
    pub uuid: [u8; 16],
    pub namespace: Namespace,
    pub key: KeyPattern,
    pub indexes: Vec<Index>,
    /// Of every command and index that names none.
    pub collation: Collation,
    pub options: CollectionOptions,
}

impl CollectionSpec {
    pub fn is_sharded(&self) -> bool {
        !self.key.fields().is_empty()
    }

    pub fn index(&self, id: IndexId) -> Option<&Index> {
        self.indexes.iter().find(|index| index.id == id)
    }
}

/// What the owner has asked of the balancer for one collection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub no_balance: bool,
    pub auto_merge: Option<bool>,
    pub chunk_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Collection {
    pub spec: CollectionSpec,
    pub unique_key: bool,
    pub policy: Policy,
    pub chunks: ChunkMap,
    /// The catalog's revision when this collection last changed.
    pub revision: ClusterTime,
}
