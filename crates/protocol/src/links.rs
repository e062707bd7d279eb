//! One link to each shard.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use shardine_catalog::{Cluster, ShardId};
use shardine_wire::link::Link;
use shardine_wire::{Clock, Result};

pub struct ShardLinks {
    clock: Arc<Clock>,
    links: RwLock<BTreeMap<ShardId, Arc<Link>>>,
}

impl ShardLinks {
    pub fn new(clock: Arc<Clock>) -> ShardLinks {
        ShardLinks { clock, links: RwLock::default() }
    }

    /// The link to where `cluster` says that the shard is.
    pub fn to(&self, cluster: &Cluster, id: ShardId) -> Result<Arc<Link>> {
        let shard = cluster.shard(id)?;
        if let Some(link) = self.links.read().get(&id).filter(|link| link.address() == shard.address) {
            return Ok(link.clone());
        }
        let link = Arc::new(Link::new(format!("shard {}", shard.name), &shard.address, self.clock.clone()));
        self.links.write().insert(id, link.clone());
        Ok(link)
    }
}
