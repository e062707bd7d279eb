//! The router's copy of the catalog, its links, and the one place that decides whether a failed request is sent again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use shardine_catalog::{Catalog, CatalogUpdate, Collection, Namespace, ShardId};
use shardine_protocol::admin::{CreateCollection, ReadCatalog, RouterInfo};
use shardine_protocol::{Scope, ShardLinks};
use shardine_query::RangeSet;
use shardine_wire::link::{Link, Request};
use shardine_wire::{Clock, Code, Error, Result};

/// Long enough for a node to be restarted, and short enough that an outage is reported rather than sat through.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(10);
/// A shard disagrees with the catalog only while a change is being settled.
const STALE_PATIENCE: Duration = Duration::from_secs(60);
/// Sharding a large collection holds its writes for as long as it takes to copy it.
const HELD_PATIENCE: Duration = Duration::from_secs(10 * 60);
const PAUSE_MIN: Duration = Duration::from_millis(1);
const PAUSE_MAX: Duration = Duration::from_millis(100);
/// After a refusal, a config node that is slower than this is not waited for: the shard may be the one that lags.
const REFRESH_PATIENCE: Duration = Duration::from_secs(1);

/// Work that may return a large reply has connections of its own, so that it never delays a point read.
#[derive(Clone, Copy)]
pub enum Lane {
    Quick,
    Bulk,
}

pub struct Routing {
    catalog: RwLock<Arc<Catalog>>,
    config: Link,
    shards: [ShardLinks; 2],
}

impl Routing {
    pub fn new(config_address: String, clock: Arc<Clock>) -> Routing {
        let shards = [ShardLinks::new(clock.clone()), ShardLinks::new(clock.clone())];
        Routing { catalog: RwLock::default(), config: Link::new("the config node", config_address, clock), shards }
    }

    /// As last heard of. A shard refuses what was routed by a map that is out of date.
    pub fn cached(&self) -> Arc<Catalog> {
        self.catalog.read().clone()
    }

    pub async fn follow_catalog(&self, router: &RouterInfo) {
        loop {
            match self.config.call(&ReadCatalog { since: self.cached().revision, watcher: Some(router.clone()) }).await
            {
                Ok(update) => self.adopt(update),
                Err(_) => tokio::time::sleep(PAUSE_MAX).await,
            }
        }
    }

    fn adopt(&self, update: CatalogUpdate) {
        let mut catalog = self.catalog.write();
        if let Some(updated) = catalog.updated(update) {
            *catalog = Arc::new(updated);
        }
    }

    /// With every change that was made before this call, through any router.
    pub async fn fresh(&self) -> Result<Arc<Catalog>> {
        self.adopt(self.ask_config(&ReadCatalog { since: self.cached().revision, watcher: None }).await?);
        Ok(self.cached())
    }

    /// Brings the catalog up to date if the config node answers soon.
    pub async fn try_refresh(&self) {
        let request = ReadCatalog { since: self.cached().revision, watcher: None };
        if let Ok(Ok(update)) = tokio::time::timeout(REFRESH_PATIENCE, self.config.call(&request)).await {
            self.adopt(update);
        }
    }

    /// Nobody would refuse the answer that a collection does not exist, so that is checked with the config node.
    pub async fn collection(&self, namespace: &Namespace) -> Result<Option<Arc<Collection>>> {
        let cached = self.catalog.read().collections.get(namespace).cloned();
        match cached {
            Some(collection) => Ok(Some(collection)),
            None => Ok(Box::pin(self.fresh()).await?.collections.get(namespace).cloned()),
        }
    }

    pub async fn collection_or_create(&self, namespace: &Namespace) -> Result<Arc<Collection>> {
        loop {
            if let Some(collection) = self.collection(namespace).await? {
                return Ok(collection);
            }
            Box::pin(self.ask_config(&CreateCollection { namespace: namespace.clone() })).await?;
        }
    }

    /// Waits out a restart of the config node. Each of its requests can be repeated, or says what it found.
    pub async fn ask_config<R: Request>(&self, request: &R) -> Result<R::Reply> {
        let started = Instant::now();
        loop {
            match self.config.call(request).await {
                Err(error) if is_outage(&error) && started.elapsed() < OUTAGE_PATIENCE => {
                    tokio::time::sleep(PAUSE_MAX).await
                }
                outcome => return outcome,
            }
        }
    }

    /// Like [`Routing::ask_config`], for a request that changes the catalog, which this router then knows at once.
    pub async fn change<R: Request>(&self, request: &R) -> Result<R::Reply> {
        let outcome = self.ask_config(request).await;
        self.try_refresh().await;
        outcome
    }

    pub async fn ask_shard<R: Request>(&self, shard: ShardId, lane: Lane, request: &R) -> Result<R::Reply> {
        let link = self.shards[lane as usize].to(&self.catalog.read().cluster, shard);
        // Only a map that is out of date names a shard that has left.
        link.map_err(|error| Error::new(Code::StaleConfig, error.message()))?.call(request).await
    }
}

/// The shards that own part of `ranges`, each with the scope to send it.
pub fn route(collection: &Collection, ranges: RangeSet) -> Vec<(ShardId, Scope)> {
    let owners = collection.chunks.owners_of(&ranges);
    let sole = owners.len() == 1;
    let scope = |(shard, ranges)| {
        let version = collection.chunks.shard_version(shard).unwrap_or_default();
        (shard, Scope { collection: collection.spec.id, ranges, version, sole })
    };
    let copies = std::iter::repeat_n(ranges, owners.len());
    owners.into_iter().zip(copies).map(scope).collect()
}

pub fn is_outage(error: &Error) -> bool {
    matches!(error.code(), Code::HostUnreachable | Code::SocketException)
}

/// Whether a request that failed so may be sent again. `is_idempotent` says that running it twice would do no harm.
pub fn may_resend(error: &Error, is_idempotent: bool) -> bool {
    match error.code() {
        Code::StaleConfig | Code::WriteConflict | Code::HostUnreachable => true,
        Code::SocketException => is_idempotent,
        _ => false,
    }
}

/// The pauses between the attempts of one request.
#[derive(Default)]
pub struct Patience {
    /// The kind of the latest failure, and since when it has been that kind.
    failing: Option<(Code, Instant)>,
}

impl Patience {
    /// Returns when it is worth trying again after `error`, or gives it back once that has been tried long enough.
    pub async fn wait(&mut self, routing: &Routing, error: Error) -> Result<()> {
        let kind = if is_outage(&error) { Code::HostUnreachable } else { error.code() };
        self.failing.take_if(|(earlier, _)| *earlier != kind);
        let is_first = self.failing.is_none();
        let waited = self.failing.get_or_insert_with(|| (kind, Instant::now())).1.elapsed();
        let limit = match error.code() {
            Code::WriteConflict => HELD_PATIENCE,
            Code::StaleConfig => STALE_PATIENCE,
            _ => OUTAGE_PATIENCE,
        };
        if waited > limit {
            return Err(error);
        }
        if !is_first || error.code() != Code::StaleConfig {
            // A short hold is noticed soon after it ends, and a long one is not hammered.
            tokio::time::sleep((waited / 8).clamp(PAUSE_MIN, PAUSE_MAX)).await;
        }
        if error.code() != Code::WriteConflict {
            Box::pin(routing.try_refresh()).await;
        }
        Ok(())
    }

    /// Some of the work was done, so the next failure is a new one.
    pub fn renew(&mut self) {
        self.failing = None;
    }
}
