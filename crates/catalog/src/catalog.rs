//! The whole catalog at one revision, and the updates that keep a router's copy current.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardine_wire::group::GroupId;
use shardine_wire::{ClusterTime, Result, bail, error};

use crate::{Collection, Namespace, Settings, Steering, Views, Zones};

/// Never used twice within a cluster. Record ids carry it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShardId(pub u16);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    pub name: String,
    pub group: GroupId,
    /// Their addresses, as the shard's leader last listed them.
    pub members: Vec<String>,
    pub added: ClusterTime,
    pub zones: BTreeSet<String>,
    /// Being emptied, for `removeShard`.
    pub draining: bool,
}

impl Shard {
    pub fn address(&self) -> String {
        self.members.join(",")
    }

    /// As MongoDB writes it: `name/host:port,host:port`.
    pub fn host(&self) -> String {
        format!("{}/{}", self.name, self.address())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Database {
    /// Where new collections start.
    pub primary: ShardId,
    pub uuid: [u8; 16],
    pub created: ClusterTime,
}

/// Everything but the collections. It is small and seldom changes, so it is stored and sent whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub id: [u8; 12],
    pub shards: BTreeMap<ShardId, Shard>,
    /// How many shard ids have been given out.
    pub shard_ids: u16,
    /// Kept so that a shard does not come back because the command line still lists it.
    pub removed_shards: BTreeMap<ShardId, String>,
    pub databases: BTreeMap<String, Database>,
    pub zones: BTreeMap<Namespace, Zones>,
    pub settings: Settings,
    /// By the hash of a query shape.
    pub steering: BTreeMap<String, Steering>,
}

impl Cluster {
    pub fn shard(&self, id: ShardId) -> Result<&Shard> {
        self.shards.get(&id).ok_or_else(|| error!(ShardNotFound, "shard number {} has left the cluster", id.0))
    }

    /// Finds a shard by its name or its host.
    pub fn shard_named(&self, name: &str) -> Result<ShardId> {
        let named = |shard: &Shard| {
            shard.name == name || shard.members.iter().any(|member| member == name) || shard.host() == name
        };
        let found = self.shards.iter().find(|(_, shard)| named(shard));
        found.map(|(id, _)| *id).ok_or_else(|| error!(ShardNotFound, "there is no shard named {name:?}"))
    }

    /// The shards that may be given chunks of `zone`, or with `None` chunks outside every zone.
    pub fn open_shards(&self, zone: Option<&str>) -> Vec<ShardId> {
        let is_open = |shard: &Shard| !shard.draining && zone.is_none_or(|zone| shard.zones.contains(zone));
        self.shards.iter().filter(|(_, shard)| is_open(shard)).map(|(id, _)| *id).collect()
    }

    pub fn shard_name(&self, id: ShardId) -> &str {
        let name = self.shards.get(&id).map(|shard| &shard.name).or_else(|| self.removed_shards.get(&id));
        name.map_or("", String::as_str)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub revision: ClusterTime,
    pub cluster: Arc<Cluster>,
    pub collections: BTreeMap<Namespace, Arc<Collection>>,
    /// No name is both a collection and a view.
    pub views: Arc<Views>,
    /// The revision at which a view last changed, or later.
    pub views_revision: ClusterTime,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CatalogUpdate {
    pub revision: ClusterTime,
    /// `None` if the asker's revision is the current one.
    changes: Option<Changes>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Changes {
    cluster: Arc<Cluster>,
    /// Every collection, with `None` for one that has not changed.
    collections: Vec<(Namespace, Option<Arc<Collection>>)>,
    views: Option<Arc<Views>>,
}

impl Catalog {
    pub fn collections_in(&self, database: &str) -> impl Iterator<Item = &Arc<Collection>> {
        self.collections.values().filter(move |collection| collection.spec.namespace.database() == database)
    }

    pub fn sharded(&self, namespace: &Namespace) -> Result<&Arc<Collection>> {
        let collection = self.collections.get(namespace).filter(|collection| collection.spec.is_sharded());
        collection.ok_or_else(|| error!(NamespaceNotSharded, "{namespace} is not a sharded collection"))
    }

    pub fn existing(&self, namespace: &Namespace) -> Result<&Arc<Collection>> {
        self.refuse_view(namespace)?;
        self.collections.get(namespace).ok_or_else(|| error!(NamespaceNotFound, "ns not found: {namespace}"))
    }

    pub fn refuse_view(&self, namespace: &Namespace) -> Result<()> {
        if self.views.contains_key(namespace) {
            bail!(CommandNotSupportedOnView, "{namespace} is a view, not a collection");
        }
        Ok(())
    }

    pub fn update_since(&self, revision: ClusterTime) -> CatalogUpdate {
        let entry = |(namespace, collection): (&Namespace, &Arc<Collection>)| {
            (namespace.clone(), (collection.revision > revision).then(|| collection.clone()))
        };
        let changes = || Changes {
            cluster: self.cluster.clone(),
            collections: self.collections.iter().map(entry).collect(),
            views: (self.views_revision > revision).then(|| self.views.clone()),
        };
        CatalogUpdate { revision: self.revision, changes: (revision < self.revision).then(changes) }
    }

    /// The catalog after `update`, which was made for this revision or an earlier one; `None` if it brings no news.
    pub fn updated(&self, update: CatalogUpdate) -> Option<Catalog> {
        let changes = update.changes.filter(|_| update.revision > self.revision)?;
        let entry = |(namespace, changed): (Namespace, Option<Arc<Collection>>)| {
            let collection = changed.or_else(|| self.collections.get(&namespace).cloned())?;
            Some((namespace, collection))
        };
        let collections = changes.collections.into_iter().filter_map(entry).collect();
        let (revision, cluster) = (update.revision, changes.cluster);
        let views = changes.views.unwrap_or_else(|| self.views.clone());
        Some(Catalog { revision, cluster, collections, views, views_revision: revision })
    }
}
