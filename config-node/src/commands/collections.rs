//! Creating and dropping collections and views.

use std::sync::Arc;

use bson::{Uuid, rawdoc};
use shardine_catalog::{
    Bound, Catalog, ChunkMap, Collection, CollectionId, CollectionSpec, Index, Namespace, Policy, View,
};
use shardine_protocol::Handle;
use shardine_protocol::collections::{CreateCollection, Definition, DropCollection};
use shardine_query::{KeyPattern, KeyRange};
use shardine_wire::{Result, bail};

use super::shards::check_open;
use crate::change::participants;
use crate::locks::{Claim, Held};
use crate::node::Node;

impl Node {
    pub(super) fn new_spec(&self, namespace: &Namespace) -> CollectionSpec {
        CollectionSpec {
            collation: Default::default(),
            options: Default::default(),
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
        self.catalog().refuse_view(&held.namespace)?;
        held.namespace.check_creatable()?;
        self.create_unsharded(held, self.new_spec(&held.namespace)).await.map(|()| true)
    }

    pub(super) async fn create_unsharded(self: &Arc<Self>, held: &Held, spec: CollectionSpec) -> Result<()> {
        let primary = self.ensure_database(held.namespace.database(), None).await?;
        let chunks = ChunkMap::new([(Bound::lowest(&spec.key), primary)], Bound::highest(&spec.key), spec.id.0);
        let participants = participants([primary], spec.id, Some(KeyRange::all()));
        self.change(held, participants, |_| self.install(spec, false, chunks)).await
    }

    /// Shards know nothing of views, so this one write is the whole change.
    pub(super) async fn save_view(&self, held: &Held, view: View) -> Result<()> {
        self.edit(|catalog| {
            Arc::make_mut(&mut catalog.views).insert(held.namespace.clone(), Arc::new(view));
            View::check_all(&catalog.views, held.namespace.database())
        })
        .await
    }

    /// Whether what the request asks for exists already.
    fn has_created(&self, CreateCollection { namespace, definition }: &CreateCollection) -> Result<bool> {
        let catalog = self.catalog();
        let is_same = match (definition, catalog.collections.get(namespace), catalog.views.get(namespace)) {
            (_, None, None) => return Ok(false),
            (None, ..) => catalog.refuse_view(namespace).map(|()| true)?,
            (Some(Definition::Collection(collation, options)), Some(existing), _) => {
                existing.spec.collation == *collation && existing.spec.options == *options
            }
            (Some(Definition::View(view)), _, Some(existing)) => **existing == *view,
            _ => false,
        };
        if !is_same {
            bail!(NamespaceExists, "{namespace} already exists, with other options");
        }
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

pub(super) fn drop_views(catalog: &mut Catalog, is_dropped: impl Fn(&Namespace) -> bool) {
    if catalog.views.keys().any(&is_dropped) {
        Arc::make_mut(&mut catalog.views).retain(|name, _| !is_dropped(name));
    }
}

impl Handle<CreateCollection> for Node {
    async fn handle(self: &Arc<Self>, request: CreateCollection) -> Result<()> {
        // An application that starts up during a migration need not wait for it.
        if self.has_created(&request)? {
            return Ok(());
        }
        request.namespace.check_creatable()?;
        let held = self.locks.claim(&request.namespace, Claim::Collection).await;
        if self.has_created(&request)? {
            return Ok(());
        }
        match request.definition {
            None => self.ensure_collection(&held).await.map(drop),
            Some(Definition::Collection(collation, options)) => {
                let indexes = vec![options.primary_index(&collation)];
                let spec = CollectionSpec { indexes, collation, options, ..self.new_spec(&held.namespace) };
                self.create_unsharded(&held, spec).await
            }
            Some(Definition::View(view)) => {
                self.ensure_database(held.namespace.database(), None).await?;
                self.save_view(&held, view).await
            }
        }
    }
}

impl Handle<DropCollection> for Node {
    async fn handle(self: &Arc<Self>, DropCollection { namespace }: DropCollection) -> Result<()> {
        let held = self.locks.claim(&namespace, Claim::Collection).await;
        let is_dropped =
            |view: &Namespace| *view == namespace || namespace.lists_views() && view.database() == namespace.database();
        if !self.catalog().views.keys().any(is_dropped) {
            return self.drop_collection(&held).await;
        }
        self.edit(|catalog| {
            drop_views(catalog, is_dropped);
            Ok(())
        })
        .await
    }
}
