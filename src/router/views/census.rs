//! The size of collections on each shard, all by one catalog, so that a moving chunk is counted once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use shardine_catalog::{Cap, Catalog, Collection, IndexId, Shard, ShardId};
use shardine_protocol::control::Size;
use shardine_protocol::read::{Measure, Measurement};
use shardine_wire::{Error, Result};

use crate::router::Router;
use crate::router::routing::{Lane, Patience, may_resend};

pub struct Census {
    pub catalog: Arc<Catalog>,
    pub parts: Vec<Part>,
    pub disk_bytes: BTreeMap<ShardId, u64>,
    /// Why some shards' parts are missing.
    pub failures: Vec<Error>,
}

/// What one shard owns of one collection.
pub struct Part {
    pub collection: Arc<Collection>,
    pub shard: ShardId,
    pub measurement: Measurement,
}

#[derive(Default)]
pub struct Totals {
    pub collections: usize,
    pub size: Size,
    /// That of any one of the collections.
    pub cap: Option<Cap>,
    /// Each index's name and estimated size.
    pub index_bytes: Vec<(String, i64)>,
}

impl Census {
    /// Of the collections that are `chosen`, with their indexes and with no part missing.
    pub async fn take(router: &Router, chosen: impl Fn(&Collection) -> bool) -> Result<Census> {
        let mut patience = Patience::default();
        loop {
            let mut census = Census::attempt(router, router.routing.fresh_with_shards().await?, &chosen, true).await;
            match census.failures.pop() {
                None => return Ok(census),
                Some(error) if may_resend(&error, true) => patience.wait(&router.routing, error).await?,
                Some(error) => return Err(error),
            }
        }
    }

    pub async fn attempt(
        router: &Router,
        catalog: Arc<Catalog>,
        chosen: impl Fn(&Collection) -> bool,
        indexes: bool,
    ) -> Census {
        let mut by_shard: BTreeMap<ShardId, Vec<Arc<Collection>>> = BTreeMap::new();
        for collection in catalog.collections.values().filter(|collection| chosen(collection)) {
            collection.chunks.shards().for_each(|shard| by_shard.entry(shard).or_default().push(collection.clone()));
        }
        let ask = |(&shard, collections): (&ShardId, &Vec<Arc<Collection>>)| {
            let versioned = |one: &Arc<Collection>| (one.spec.id, one.chunks.shard_version(shard).unwrap_or_default());
            let request = Measure { collections: collections.iter().map(versioned).collect(), indexes };
            async move { router.routing.ask_shard(shard, Lane::Quick, &request).await }
        };
        let asked: Vec<_> = by_shard.iter().map(ask).collect();
        let replies = join_all(asked).await;
        let mut census = Census { catalog, parts: Vec::new(), disk_bytes: BTreeMap::new(), failures: Vec::new() };
        for ((shard, collections), reply) in by_shard.into_iter().zip(replies) {
            match reply {
                Ok(reply) => {
                    let parts = collections.into_iter().zip(reply.collections);
                    census.parts.extend(parts.map(|(collection, measurement)| Part { collection, shard, measurement }));
                    census.disk_bytes.insert(shard, reply.disk_bytes);
                }
                Err(error) => census.failures.push(error),
            }
        }
        census
    }

    /// The shards that own part of a chosen collection.
    pub fn shards_with(&self, chosen: impl Fn(&Collection) -> bool) -> Vec<(ShardId, &Shard)> {
        let owners: BTreeSet<_> =
            self.parts.iter().filter(|part| chosen(&part.collection)).map(|part| part.shard).collect();
        owners.into_iter().filter_map(|id| Some((id, self.catalog.cluster.shards.get(&id)?))).collect()
    }

    /// On one shard, or on all.
    pub fn totals(&self, shard: Option<ShardId>, chosen: impl Fn(&Collection) -> bool) -> Totals {
        let (mut size, mut collections, mut indexes) = (Size::default(), BTreeSet::new(), BTreeMap::new());
        let mut cap = None;
        for part in
            self.parts.iter().filter(|part| shard.is_none_or(|shard| part.shard == shard) && chosen(&part.collection))
        {
            size = size + part.measurement.size;
            cap = cap.or(part.collection.spec.options.cap);
            collections.insert(part.collection.spec.id);
            for index in &part.collection.spec.indexes {
                let (_, bytes) = indexes.entry((part.collection.spec.id, index.id)).or_insert((index.name.clone(), 0));
                *bytes += part.index_bytes(index.id);
            }
        }
        Totals { collections: collections.len(), size, cap, index_bytes: indexes.into_values().collect() }
    }
}

impl Part {
    /// Zero for the index that the documents' own order serves.
    fn index_bytes(&self, id: IndexId) -> i64 {
        self.measurement.index_bytes.iter().find(|(other, _)| *other == id).map_or(0, |(_, bytes)| *bytes as i64)
    }
}

impl Totals {
    pub fn all_index_bytes(&self) -> i64 {
        self.index_bytes.iter().map(|(_, bytes)| bytes).sum()
    }

    pub fn total_bytes(&self) -> i64 {
        self.size.bytes + self.all_index_bytes()
    }
}
