//! What a shard knows of each collection. A change makes a new copy, so a request keeps the one that it started with.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bson::DateTime;
use foldhash::HashMap;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use shardine_catalog::{CollectionId, CollectionSpec, Index};
use shardine_protocol::Scope;
use shardine_query::{KeyRange, RangeSet, Shape};
use shardine_wire::link::decode;
use shardine_wire::{Error, Result, bail, error};

use super::Chunks;
use super::layout::Table;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Collection {
    /// Its `indexes` are those that queries may use.
    pub spec: CollectionSpec,
    pub version: u32,
    pub records: Table,
    /// Of the index that the records serve as.
    #[serde(skip)]
    pub key_usage: Arc<Usage>,
    /// Every index that has entries, those being built too.
    pub indexes: Vec<Arc<IndexTable>>,
    /// Worked out from the chunks.
    #[serde(skip)]
    pub owned: Arc<RangeSet>,
    /// Owned, but closed to writes while it changes hands.
    pub fenced: Option<KeyRange>,
    /// Being filled, and not owned yet.
    pub incoming: Option<KeyRange>,
    /// No longer owned, and waiting to be deleted.
    pub orphans: RangeSet,
    /// Shared by the multi-document writes in progress, which a change of key must wait for.
    #[serde(skip)]
    pub multi_writes: Arc<tokio::sync::RwLock<()>>,
    /// No record lies below this position, so a capped collection does not scan over what it has deleted.
    #[serde(skip)]
    pub oldest: Arc<parking_lot::Mutex<Vec<u8>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexTable {
    pub index: Index,
    pub table: Table,
    pub shape: Shape,
    #[serde(skip)]
    pub usage: Arc<Usage>,
}

/// How many operations have used an index since this member loaded it.
#[derive(Debug)]
pub struct Usage {
    pub count: AtomicU64,
    pub since: DateTime,
}

impl Default for Usage {
    fn default() -> Usage {
        Usage { count: AtomicU64::new(0), since: DateTime::now() }
    }
}

impl Collection {
    pub fn decode(stored: &[u8], chunks: &Chunks) -> Result<Collection> {
        let collection: Collection = decode(stored)?;
        Ok(Collection { owned: Arc::new(chunks.owned(&collection)), ..collection })
    }

    pub fn missing() -> Error {
        error!(StaleConfig, "the shard has no such collection")
    }

    /// The keys that a request is about, unless it was routed by another chunk map than ours.
    pub fn resolve(&self, scope: &Scope) -> Result<RangeSet> {
        if scope.sole && self.owned.covers(&scope.ranges) {
            Ok(scope.ranges.clone())
        } else if !scope.sole && scope.version == self.version {
            Ok(self.owned.intersect(&scope.ranges))
        } else {
            Err(self.stale())
        }
    }

    pub fn check_writable(&self, position: &[u8]) -> Result<()> {
        if !self.owned.contains(position) {
            return Err(self.stale());
        }
        if self.fenced.as_ref().is_some_and(|fenced| fenced.contains(position)) {
            bail!(WriteConflict, "writes to part of {} are held while it changes hands", self.spec.namespace);
        }
        Ok(())
    }

    pub fn stale(&self) -> Error {
        error!(StaleConfig, "the shard's chunks of {} are not those that the router expects", self.spec.namespace)
    }

    /// Whether the records themselves, being in shard key order, serve as this index.
    pub fn is_clustered(&self, index: &Index) -> bool {
        index.is_served_by_records(&self.spec.key)
    }

    pub fn usable_indexes(&self) -> impl Iterator<Item = &Arc<IndexTable>> + Clone {
        self.indexes.iter().filter(|stored| self.spec.index(stored.index.id).is_some())
    }
}

/// The current copy of each collection. Only the store changes it; readers do not wait for the store.
#[derive(Default)]
pub struct Collections(RwLock<HashMap<CollectionId, Arc<Collection>>>);

impl Collections {
    pub fn get(&self, id: CollectionId) -> Result<Arc<Collection>> {
        Ok(self.get_with(id, || ())?.0)
    }

    /// The collection, and what `alongside` returns while that copy is current.
    pub fn get_with<T>(&self, id: CollectionId, alongside: impl FnOnce() -> T) -> Result<(Arc<Collection>, T)> {
        let collections = self.0.read();
        Ok((collections.get(&id).ok_or_else(Collection::missing)?.clone(), alongside()))
    }

    pub fn all(&self) -> Vec<Arc<Collection>> {
        self.0.read().values().cloned().collect()
    }

    pub(super) fn publish(&self, collection: Arc<Collection>) {
        self.0.write().insert(collection.spec.id, collection);
    }

    pub(super) fn withdraw(&self, id: CollectionId) {
        self.0.write().remove(&id);
    }
}
