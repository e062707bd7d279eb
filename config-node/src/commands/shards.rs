//! Adding and removing shards.

use std::sync::Arc;
use std::time::Duration;

use bson::oid::ObjectId;
use bson::rawdoc;
use shardine_catalog::{Catalog, Cluster, Shard, ShardId};
use shardine_protocol::Handle;
use shardine_protocol::admin::{AddShard, Remaining, Removal, RemoveShard};
use shardine_protocol::control::{Identify, Join};
use shardine_wire::link::Link;
use shardine_wire::{Code, Result, bail, error};

use crate::Options;
use crate::node::Node;

/// How often a shard from the command line is tried until it is up.
const JOIN_RETRY: Duration = Duration::from_millis(100);
/// Something that accepts connections but is no shard may never answer.
const IDENTIFY_PATIENCE: Duration = Duration::from_secs(20);

impl Node {
    /// Returns the shards that are not in the cluster yet.
    pub async fn apply_options(&self, Options { mut shards, chunk_bytes }: Options) -> Result<Vec<AddShard>> {
        self.edit_cluster(|cluster| {
            if cluster.id == <[u8; 12]>::default() {
                cluster.id = ObjectId::new().bytes();
            }
            cluster.settings.chunk_bytes = chunk_bytes.or(cluster.settings.chunk_bytes);
            shards.retain(|listed| {
                let is_named = |name: &String| listed.name.as_ref() == Some(name);
                let known = cluster.shards.values_mut().find(|shard| is_named(&shard.name));
                let is_known = known.map(|shard| shard.address.clone_from(&listed.address)).is_some();
                !is_known && !cluster.removed_shards.values().any(is_named)
            });
            Ok(shards)
        })
        .await
    }

    pub async fn add_when_reachable(self: &Arc<Self>, shards: Vec<AddShard>) {
        let add = async |shard: AddShard| {
            while let Err(error) = self.handle(shard.clone()).await {
                if !matches!(error.code(), Code::HostUnreachable | Code::SocketException) {
                    return tracing::error!(address = shard.address, %error, "cannot add a shard");
                }
                tokio::time::sleep(JOIN_RETRY).await;
            }
        };
        futures_util::future::join_all(shards.into_iter().map(add)).await;
    }
}

impl Handle<AddShard> for Node {
    async fn handle(self: &Arc<Self>, AddShard { name, address }: AddShard) -> Result<String> {
        let _membership = self.locks.membership().await;
        let link = Link::new("the new shard", &address, self.clock.clone());
        let identity = tokio::time::timeout(IDENTIFY_PATIENCE, link.call(&Identify)).await;
        let identity = identity.map_err(|_| error!(HostUnreachable, "{address} does not answer as a shard"))??;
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
                link.call(&join).await.map(|()| join)?
            }
        };
        let added = self.clock.tick();
        self.edit_cluster(|cluster| {
            if !cluster.shards.contains_key(&join.shard) {
                check_name_is_free(cluster, &join.name)?;
                self.log("addShard", "", rawdoc! { "name": join.name.as_str(), "host": address.as_str() });
            }
            let (name, zones) = (join.name.clone(), Default::default());
            let new = Shard { name, address: String::new(), added, zones, draining: false };
            cluster.shards.entry(join.shard).or_insert(new).address = address;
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
