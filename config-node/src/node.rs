//! What the config leader's tasks share for as long as it leads, and the one way to change the catalog.

use std::sync::Arc;

use bson::raw::RawDocumentBuf;
use parking_lot::Mutex;
use shardine_catalog::{Catalog, Cluster, Collection, Namespace, ShardId};
use shardine_protocol::ShardLinks;
use shardine_protocol::admin::{Activity, Event};
use shardine_replica::{Tenure, Writer};
use shardine_wire::group::Lane;
use shardine_wire::link::Request;
use shardine_wire::{Clock, Result, error};
use tokio::sync::watch;

use crate::balancer::Sizes;
use crate::commands::Leases;
use crate::locks::Locks;
use crate::store::Store;

pub struct Node {
    pub clock: Arc<Clock>,
    pub tenure: Arc<Tenure>,
    pub links: ShardLinks,
    pub store: Mutex<Store>,
    pub locks: Locks,
    pub sizes: Sizes,
    pub leases: Leases,
    pub activity: Mutex<Activity>,
    /// Shared by the balancer's moves, from before they are chosen. Taking it alone waits for them.
    pub balancing: Arc<tokio::sync::RwLock<()>>,
    /// Only what is committed.
    catalog: watch::Sender<Arc<Catalog>>,
    editing: tokio::sync::Mutex<()>,
}

impl Node {
    pub fn open(writer: Writer, clock: Arc<Clock>) -> Result<Node> {
        let (tenure, store) = (writer.tenure().clone(), Store::open(writer)?);
        let catalog = watch::Sender::new(Arc::new(store.load_catalog()?));
        let (locks, sizes, leases, activity, balancing, editing) = Default::default();
        let links = ShardLinks::new(clock.clone());
        Ok(Node {
            clock,
            tenure,
            store: Mutex::new(store),
            locks,
            sizes,
            leases,
            activity,
            balancing,
            catalog,
            editing,
            links,
        })
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    pub fn watch_catalog(&self) -> watch::Receiver<Arc<Catalog>> {
        self.catalog.subscribe()
    }

    /// Commits what `change` does to the catalog, unless it fails.
    pub async fn edit<T>(&self, change: impl FnOnce(&mut Catalog) -> Result<T>) -> Result<T> {
        let _editing = self.editing.lock().await;
        let old = self.catalog();
        let mut new = Catalog::clone(&old);
        let outcome = change(&mut new)?;
        let commit = self.store.lock().save_catalog(&old, &mut new);
        commit.await?;
        self.links.follow(&new.cluster);
        self.catalog.send_replace(Arc::new(new));
        Ok(outcome)
    }

    pub async fn edit_cluster<T>(&self, change: impl FnOnce(&mut Cluster) -> Result<T>) -> Result<T> {
        self.edit(|catalog| change(Arc::make_mut(&mut catalog.cluster))).await
    }

    pub async fn edit_collection<T>(
        &self,
        namespace: &Namespace,
        change: impl FnOnce(&mut Collection, &Cluster) -> Result<T>,
    ) -> Result<T> {
        self.edit(|catalog| {
            let collection = catalog.collections.get_mut(namespace);
            let collection = collection.ok_or_else(|| error!(NamespaceNotFound, "ns not found: {namespace}"))?;
            change(Arc::make_mut(collection), &catalog.cluster)
        })
        .await
    }

    pub async fn call<R: Request>(&self, shard: ShardId, request: &R) -> Result<R::Reply> {
        self.links.to(shard)?.call(Lane::Quick, request).await
    }

    pub fn log(&self, what: &str, namespace: impl ToString, details: RawDocumentBuf) {
        let (what, namespace, details) = (what.to_owned(), namespace.to_string(), details.into());
        let mut store = self.store.lock();
        store.add_event(Event { time: self.clock.tick(), millis: now_millis(), what, namespace, details });
    }
}

pub fn now_millis() -> i64 {
    bson::DateTime::now().timestamp_millis()
}
