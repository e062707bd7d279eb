//! Adding and removing shards, and keeping track of where they are.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bson::oid::ObjectId;
use bson::rawdoc;
use futures_util::future::join_all;
use shardine_catalog::{Catalog, Cluster, Shard, ShardId};
use shardine_protocol::Handle;
use shardine_protocol::admin::{AddShard, Remaining, Removal, RemoveShard};
use shardine_protocol::control::{Identify, Join};
use shardine_wire::group::{Group, GroupId, Introduce, Lane, ReadStatus};
use shardine_wire::link::Link;
use shardine_wire::{Code, Result, bail, error};
use tokio::time::sleep;

use crate::node::Node;

/// How often a shard from the command line is tried until it is up.
const JOIN_RETRY: Duration = Duration::from_millis(100);

/// How often a shard's members are read: soon at first, as they may all have moved.
const MEMBERS_INTERVAL_MIN: Duration = Duration::from_millis(10);
const MEMBERS_INTERVAL_MAX: Duration = Duration::from_secs(1);

impl Node {
    /// A leader's first change, which gives the catalog its revision.
    pub async fn begin_catalog(&self, chunk_bytes: Option<u64>) -> Result<()> {
        self.edit_cluster(|cluster| {
            if cluster.id == <[u8; 12]>::default() {
                cluster.id = ObjectId::new().bytes();
            }
            cluster.settings.chunk_bytes = chunk_bytes.or(cluster.settings.chunk_bytes);
            Ok(())
        })
        .await
    }

    /// Adds the shards of the command line that are new, and looks for the others where it says.
    pub async fn seek_shards(self: &Arc<Self>, shards: &[AddShard]) {
        let seek = async |shard: &AddShard| {
            let (cluster, name) = (self.catalog().cluster.clone(), shard.name.as_deref().unwrap_or_default());
            if let Ok(known) = cluster.shard_named(name) {
                self.links.to(known)?.look_at(&shard.members);
                self.introduce(&shard.members, false).await
            } else if cluster.removed_shards.values().any(|removed| removed == name) {
                Ok(())
            } else {
                self.handle(shard.clone()).await.map(drop)
            }
        };
        let persist = async |shard: &AddShard| {
            while let Err(error) = seek(shard).await {
                if !matches!(
                    error.code(),
                    Code::HostUnreachable | Code::SocketException | Code::InterruptedDueToReplStateChange
                ) {
                    return tracing::error!(members = ?shard.members, %error, "cannot add a shard");
                }
                sleep(JOIN_RETRY).await;
            }
        };
        join_all(shards.iter().map(persist).collect::<Vec<_>>()).await;
    }

    /// Tells each of these nodes of the others.
    async fn introduce(&self, addresses: &[String], may_form: bool) -> Result<()> {
        let introduction = Introduce { addresses: addresses.to_vec(), may_form };
        let tell = async |address: &String| {
            let link = Link::new("the shard", address, self.clock.clone());
            if link.call(&ReadStatus).await?.role != "shard" {
                bail!(IllegalOperation, "{address} is not a shard node");
            }
            link.call(&introduction).await
        };
        join_all(addresses.iter().map(tell).collect::<Vec<_>>()).await.into_iter().collect()
    }

    /// Keeps the catalog's list of a shard's members as the shard's leader has it, for ever.
    pub async fn watch_members(&self, id: ShardId) {
        let mut interval = MEMBERS_INTERVAL_MIN;
        while let Ok(group) = self.links.to(id) {
            if let Ok((_, members)) = members_of(&group).await
                && self.catalog().cluster.shards.get(&id).is_some_and(|shard| shard.members != members)
            {
                let list = |cluster: &mut Cluster| Ok(cluster.shards.get_mut(&id).map(|shard| shard.members = members));
                _ = self.edit_cluster(list).await;
            }
            sleep(interval).await;
            interval = MEMBERS_INTERVAL_MAX.min(interval * 2);
        }
    }
}

/// The group's id, and its members' addresses in order.
async fn members_of(group: &Group) -> Result<(GroupId, Vec<String>)> {
    let (_, leader) = group.leader().await?;
    let addresses: BTreeSet<String> = leader.members.into_iter().map(|peer| peer.address).collect();
    Ok((leader.group.unwrap_or_default(), addresses.into_iter().collect()))
}

impl Handle<AddShard> for Node {
    async fn handle(self: &Arc<Self>, AddShard { name, members }: AddShard) -> Result<String> {
        let address = members.join(",");
        self.introduce(&members, true).await?;
        let link = Group::new(format!("the new shard at {address}"), None, &members, self.clock.clone());
        let (group, members) = members_of(&link).await?;
        let _membership = self.locks.membership().await;
        let identity = link.call(Lane::Quick, &Identify).await?;
        let cluster = self.catalog().cluster.clone();
        let join = match identity {
            Some(join) if join.cluster != cluster.id => bail!(IllegalOperation, "{address} belongs to another cluster"),
            Some(join) if cluster.removed_shards.contains_key(&join.shard) => {
                bail!(IllegalOperation, "{address} was removed as {}: start it with an empty folder", join.name)
            }
            Some(join) if name.as_ref().is_some_and(|name| *name != join.name) => {
                bail!(IllegalOperation, "{address} is already the shard {}", join.name)
            }
            Some(join) => join,
            None => {
                let join = self.edit_cluster(|cluster| new_identity(cluster, name)).await?;
                link.call(Lane::Quick, &join).await.map(|()| join)?
            }
        };
        let added = self.clock.tick();
        self.edit_cluster(|cluster| {
            if !cluster.shards.contains_key(&join.shard) {
                check_name_is_free(cluster, &join.name)?;
                self.log("addShard", "", rawdoc! { "name": join.name.as_str(), "host": address.as_str() });
            }
            let (name, zones) = (join.name.clone(), Default::default());
            let new = Shard { name, group, members: Vec::new(), added, zones, draining: false };
            cluster.shards.entry(join.shard).or_insert(new).members = members;
            Ok(join.name)
        })
        .await
    }
}

/// The id is spent before the node hears of it, so that a crash cannot give it to two nodes.
fn new_identity(cluster: &mut Cluster, name: Option<String>) -> Result<Join> {
    let shard = ShardId(cluster.shard_ids);
    let mut unused = (shard.0..=u16::MAX).map(|number| format!("shard{number}"));
    let name = name.or_else(|| unused.find(|name| cluster.shard_named(name).is_err())).unwrap_or_default();
    if name.is_empty() || name == "config" || name.contains(['/', '\0']) {
        bail!(BadValue, "{name:?} cannot be a shard's name");
    }
    check_name_is_free(cluster, &name)?;
    cluster.shard_ids =
        shard.0.checked_add(1).ok_or_else(|| error!(Overflow, "the cluster has had too many shards"))?;
    Ok(Join { cluster: cluster.id, shard, name })
}

fn check_name_is_free(cluster: &Cluster, name: &str) -> Result<()> {
    if cluster.shard_named(name).is_ok() {
        bail!(IllegalOperation, "another node is the shard {name}, and this one does not have its data");
    }
    Ok(())
}

impl Handle<RemoveShard> for Node {
    async fn handle(self: &Arc<Self>, RemoveShard { shard: name }: RemoveShard) -> Result<Removal> {
        let _membership = self.locks.membership().await;
        self.edit(|catalog| {
            let id = match catalog.cluster.shard_named(&name) {
                Err(_) if catalog.cluster.removed_shards.values().any(|removed| *removed == name) => {
                    return Ok(Removal::Completed);
                }
                found => found?,
            };
            let remaining = remaining_on(catalog, id);
            let cluster = Arc::make_mut(&mut catalog.cluster);
            if !cluster.shard(id)?.draining {
                start_draining(cluster, id)?;
                self.log("removeShard.start", "", rawdoc! { "shard": name.as_str() });
                return Ok(Removal::Started(remaining));
            }
            // Until its last move is settled, a shard would still answer a router that has not heard of that move.
            let unsettled = self.store.lock().pending()?;
            let is_unsettled = unsettled.iter().flat_map(|change| &change.participants).any(|one| one.shard == id);
            if remaining.chunks > 0 || !remaining.unsharded_collections.is_empty() || is_unsettled {
                return Ok(Removal::Ongoing(remaining));
            }
            cluster.removed_shards.extend(cluster.shards.remove(&id).map(|shard| (id, shard.name)));
            self.log("removeShard", "", rawdoc! { "shard": name.as_str() });
            Ok(Removal::Completed)
        })
        .await
    }
}

fn start_draining(cluster: &mut Cluster, id: ShardId) -> Result<()> {
    cluster.shards.entry(id).and_modify(|shard| shard.draining = true);
    let others = cluster.open_shards(None);
    if others.is_empty() {
        bail!(IllegalOperation, "the last shard cannot be removed");
    }
    super::settings::check_zones_have_shards(cluster)?;
    let homeless = cluster.databases.values_mut().filter(|database| database.primary == id);
    homeless.zip(others.iter().cycle()).for_each(|(database, other)| database.primary = *other);
    Ok(())
}

fn remaining_on(catalog: &Catalog, id: ShardId) -> Remaining {
    let mut remaining = Remaining { chunks: 0, jumbo_chunks: 0, unsharded_collections: Vec::new() };
    for collection in catalog.collections.values() {
        for chunk in collection.chunks.chunks().iter().filter(|chunk| chunk.shard == id) {
            if collection.spec.is_sharded() {
                remaining.chunks += 1;
                remaining.jumbo_chunks += u64::from(chunk.jumbo);
            } else {
                remaining.unsharded_collections.push(collection.spec.namespace.clone());
            }
        }
    }
    remaining
}

/// Checked as the catalog commits, since a shard may start draining at any moment before.
pub fn check_open(cluster: &Cluster, id: ShardId) -> Result<()> {
    let shard = cluster.shard(id)?;
    if shard.draining {
        bail!(ShardNotFound, "the shard {} is being removed, and takes no new data", shard.name);
    }
    Ok(())
}
