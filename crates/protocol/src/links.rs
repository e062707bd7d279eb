//! The way to each shard.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use shardine_catalog::{Cluster, Shard, ShardId};
use shardine_wire::group::Group;
use shardine_wire::{Clock, Result, error};

pub struct ShardLinks {
    clock: Arc<Clock>,
    /// Each with the addresses that the catalog last gave.
    groups: RwLock<BTreeMap<ShardId, (Group, Vec<String>)>>,
}

pub fn group_of(shard: &Shard, clock: Arc<Clock>) -> Group {
    Group::new(format!("shard {}", shard.name), Some(shard.group), &shard.members, clock)
}

impl ShardLinks {
    pub fn new(clock: Arc<Clock>) -> ShardLinks {
        ShardLinks { clock, groups: RwLock::default() }
    }

    /// Calls that are waiting for a shard learn of its new addresses too.
    pub fn follow(&self, cluster: &Cluster) {
        let mut groups = self.groups.write();
        groups.retain(|id, _| cluster.shards.contains_key(id));
        for (id, shard) in &cluster.shards {
            let (group, listed) =
                groups.entry(*id).or_insert_with(|| (group_of(shard, self.clock.clone()), Vec::new()));
            if *listed != shard.members {
                listed.clone_from(&shard.members);
                group.look_at(listed);
            }
        }
    }

    pub fn to(&self, id: ShardId) -> Result<Group> {
        let group = self.groups.read().get(&id).map(|(group, _)| group.clone());
        // Only a map that is out of date names a shard that has left.
        group.ok_or_else(|| error!(StaleConfig, "shard number {} has left the cluster", id.0))
    }
}
