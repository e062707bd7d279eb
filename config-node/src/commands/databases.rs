//! Databases, which are a name and a primary shard.

use std::sync::Arc;

use bson::{Uuid, rawdoc};
use shardine_catalog::{Database, ShardId, check_database_name, is_internal_database};
use shardine_protocol::Handle;
use shardine_protocol::admin::{CreateDatabase, DropDatabase, MovePrimary, Target, WhichChunk};
use shardine_wire::{Code, Result, bail, error};

use super::Cause;
use super::collections::drop_views;
use super::shards::check_open;
use crate::locks::Claim;
use crate::node::Node;

impl Node {
    /// Returns the database's primary shard.
    pub(super) async fn ensure_database(&self, name: &str, primary: Option<ShardId>) -> Result<ShardId> {
        check_database_name(name)?;
        if is_internal_database(name) {
            bail!(IllegalOperation, "the database {name} cannot be sharded or hold collections");
        }
        if let Some(existing) = self.catalog().cluster.databases.get(name) {
            return Ok(existing.primary);
        }
        self.edit(|catalog| {
            let bytes = self.sizes.bytes_by_shard(catalog);
            let cluster = Arc::make_mut(&mut catalog.cluster);
            match cluster.databases.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)) {
                Some((other, existing)) if other == name => return Ok(existing.primary),
                Some((other, _)) => bail!(DatabaseDifferCase, "the database {other} differs from {name} only in case"),
                None => {}
            }
            let databases_on = |shard| cluster.databases.values().filter(|other| other.primary == shard).count();
            let load = |shard: &ShardId| (bytes.get(shard).copied().unwrap_or(0), databases_on(*shard));
            let emptiest = cluster.open_shards(None).into_iter().min_by_key(load);
            let primary = primary.or(emptiest).ok_or_else(|| error!(ShardNotFound, "the cluster has no shards yet"))?;
            check_open(cluster, primary)?;
            let database = Database { primary, uuid: Uuid::new().bytes(), created: self.clock.tick() };
            cluster.databases.insert(name.to_owned(), database);
            self.log("createDatabase", name, rawdoc! { "primaryShard": cluster.shard_name(primary) });
            Ok(primary)
        })
        .await
    }
}

impl Handle<CreateDatabase> for Node {
    async fn handle(self: &Arc<Self>, CreateDatabase { name, primary }: CreateDatabase) -> Result<()> {
        let wanted = primary.map(|shard| self.catalog().cluster.shard_named(&shard)).transpose()?;
        let primary = self.ensure_database(&name, wanted).await?;
        if wanted.is_some_and(|wanted| wanted != primary) {
            let catalog = self.catalog();
            bail!(NamespaceExists, "{name} exists with the primary shard {}", catalog.cluster.shard_name(primary));
        }
        Ok(())
    }
}

impl Handle<DropDatabase> for Node {
    async fn handle(self: &Arc<Self>, DropDatabase { name }: DropDatabase) -> Result<()> {
        let _database = self.locks.database(&name).await;
        let catalog = self.catalog();
        for collection in catalog.collections_in(&name) {
            let held = self.locks.claim_under(Vec::new(), &collection.spec.namespace, Claim::Collection).await;
            self.drop_collection(&held).await?;
        }
        self.edit(|catalog| {
            drop_views(catalog, |view| view.database() == name);
            let cluster = Arc::make_mut(&mut catalog.cluster);
            cluster.zones.retain(|namespace, _| namespace.database() != name);
            if cluster.databases.remove(&name).is_some() {
                self.log("dropDatabase", &name, rawdoc! {});
            }
            Ok(())
        })
        .await
    }
}

impl Handle<MovePrimary> for Node {
    async fn handle(self: &Arc<Self>, MovePrimary { database: name, to }: MovePrimary) -> Result<()> {
        let catalog = self.catalog();
        let to = catalog.cluster.shard_named(&to)?;
        let missing = || error!(NamespaceNotFound, "there is no database {name}");
        let from = catalog.cluster.databases.get(&name).ok_or_else(missing)?.primary;
        // The collections go first, so that running the command again after a failure finishes the job.
        for collection in catalog.collections_in(&name) {
            if !collection.spec.is_sharded() && collection.chunks.owner_of(&[]) == from {
                let target = Target::of(collection);
                match self.move_chunk(&target, &WhichChunk::Holding(Default::default()), to, Cause::User).await {
                    Err(error) if error.code() != Code::StaleConfig => return Err(error),
                    _ => {}
                }
            }
        }
        self.edit_cluster(|cluster| {
            check_open(cluster, to)?;
            cluster.databases.get_mut(&name).ok_or_else(missing)?.primary = to;
            self.log("movePrimary", &name, rawdoc! { "from": cluster.shard_name(from), "to": cluster.shard_name(to) });
            Ok(())
        })
        .await
    }
}
