//! Creating and dropping collections.

use std::sync::Arc;

use bson::{Uuid, rawdoc};
use shardine_catalog::{Bound, ChunkMap, Collection, CollectionId, CollectionSpec, Index, Namespace, Policy};
use shardine_protocol::Handle;
use shardine_protocol::admin::{CreateCollection, DropCollection};
use shardine_query::{KeyPattern, KeyRange};
use shardine_wire::Result;

use super::shards::check_open;
use crate::change::participants;
use crate::locks::{Claim, Held};
use crate::node::Node;

impl Node {
    pub(super) fn new_spec(&self, namespace: &Namespace) -> CollectionSpec {
        CollectionSpec {
            collation: Default::default(),
            id: CollectionId(self.clock.tick()),
            uuid: Uuid::new().bytes(),
            namespace: namespace.clone(),
            key: KeyPattern::default(),
            indexes: vec![Index::primary()],
        }
    }

    /// Commits a new collection, in place of any other of its name.
    pub(super) async fn install(&self, spec: CollectionSpec, unique_key: bool, chunks: ChunkMap) -> Result<()> {
        self.edit(|catalog| {
            chunks.shards().try_for_each(|shard| check_open(&catalog.cluster, shard))?;
            let namespace = spec.namespace.clone();
            if let Some(zones) = Arc::make_mut(&mut catalog.cluster).zones.get_mut(&namespace)
                && spec.is_sharded()
            {
                *zones = zones.under(&spec.key)?;
            }
            let collection =
                Collection { spec, unique_key, policy: Policy::default(), chunks, revision: catalog.revision };
            catalog.collections.insert(namespace, Arc::new(collection));
            Ok(())
        })
        .await
    }

    /// Returns whether the collection had to be made.
    pub(super) async fn ensure_collection(self: &Arc<Self>, held: &Held) -> Result<bool> {
        if self.catalog().collections.contains_key(&held.namespace) {
            return Ok(false);
        }
        held.namespace.check_creatable()?;
        let primary = self.ensure_database(held.namespace.database(), None).await?;
        let spec = self.new_spec(&held.namespace);
        let chunks = ChunkMap::new([(Bound::lowest(&spec.key), primary)], Bound::highest(&spec.key), spec.id.0);
        let participants = participants([primary], spec.id, Some(KeyRange::all()));
        self.change(held, participants, |_| self.install(spec, false, chunks)).await?;
        Ok(true)
    }

    pub(super) async fn drop_collection(self: &Arc<Self>, held: &Held) -> Result<()> {
        let (catalog, namespace) = (self.catalog(), &held.namespace);
        let Some(collection) = catalog.collections.get(namespace) else { return Ok(()) };
        let remove = self.edit(|catalog| {
            catalog.collections.remove(namespace);
            Arc::make_mut(&mut catalog.cluster).zones.remove(namespace);
            Ok(())
        });
        self.change(held, participants(collection.chunks.shards(), collection.spec.id, None), |_| remove).await?;
        self.log("dropCollection", namespace, rawdoc! {});
        Ok(())
    }
}

impl Handle<CreateCollection> for Node {
    async fn handle(self: &Arc<Self>, CreateCollection { namespace }: CreateCollection) -> Result<()> {
        // An application that starts up during a migration need not wait for it.
        if !self.catalog().collections.contains_key(&namespace) {
            self.ensure_collection(&self.locks.claim(&namespace, Claim::Collection).await).await?;
        }
        Ok(())
    }
}

impl Handle<DropCollection> for Node {
    async fn handle(self: &Arc<Self>, DropCollection { namespace }: DropCollection) -> Result<()> {
        self.drop_collection(&self.locks.claim(&namespace, Claim::Collection).await).await
    }
}
