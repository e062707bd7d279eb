//! The router's copy of the catalog, its links, and the one place that decides whether a failed request is sent again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use shardine_catalog::{Catalog, CatalogUpdate, Collection, Namespace, ShardId, View};
use shardine_protocol::admin::{ReadCatalog, RouterInfo};
use shardine_protocol::collections::CreateCollection;
use shardine_protocol::{Scope, ShardLinks};
use shardine_query::RangeSet;
pub use shardine_wire::group::Lane;
use shardine_wire::group::{Access, Group, Member, Mode, OUTAGE_PATIENCE};
use shardine_wire::link::Request;
use shardine_wire::{Clock, Code, Error, Result, bail};

use super::concerns::Consistency;

/// What the commands for members call the config group. No shard may have this name.
const CONFIG_GROUP: &str = "config";
const CONFIG_MEMBERS_INTERVAL: Duration = Duration::from_secs(1);

/// A shard disagrees with the catalog only while a change is being settled.
const STALE_PATIENCE: Duration = Duration::from_secs(60);
/// Sharding a large collection holds its writes for as long as it takes to copy it.
const HELD_PATIENCE: Duration = Duration::from_secs(10 * 60);
const PAUSE_MIN: Duration = Duration::from_millis(1);
const PAUSE_MAX: Duration = Duration::from_millis(100);
/// After a refusal, a config node that is slower than this is not waited for: the shard may be the one that lags.
const REFRESH_PATIENCE: Duration = Duration::from_secs(1);

pub struct Routing {
    catalog: RwLock<Arc<Catalog>>,
    config: Group,
    pub shards: ShardLinks,
    /// Those that this router is filling, which the config node must not take for abandoned.
    pub temporaries: Mutex<BTreeSet<Namespace>>,
}

impl Routing {
    pub fn new(config_members: &[String], clock: Arc<Clock>) -> Routing {
        let config = Group::new("the config group", None, config_members, clock.clone());
        Routing { catalog: RwLock::default(), config, shards: ShardLinks::new(clock), temporaries: Mutex::default() }
    }

    /// The config group and each shard, by name.
    pub fn groups(&self) -> Vec<(String, Group)> {
        let cluster = self.cached().cluster.clone();
        let shards =
            cluster.shards.iter().filter_map(|(id, shard)| Some((shard.name.clone(), self.shards.to(*id).ok()?)));
        [(CONFIG_GROUP.to_owned(), self.config.clone())].into_iter().chain(shards).collect()
    }

    pub fn group_named(&self, name: &str) -> Result<Group> {
        if name == CONFIG_GROUP {
            Ok(self.config.clone())
        } else {
            self.shards.to(self.cached().cluster.shard_named(name)?)
        }
    }

    /// The catalog lists the members of shards, but not its own. They must be known before their leader fails.
    pub async fn follow_config_members(&self) {
        loop {
            _ = self.config.leader().await;
            tokio::time::sleep(CONFIG_MEMBERS_INTERVAL).await;
        }
    }

    /// As last heard of. A shard refuses what was routed by a map that is out of date.
    pub fn cached(&self) -> Arc<Catalog> {
        self.catalog.read().clone()
    }

    pub async fn follow_catalog(&self, router: &RouterInfo) {
        loop {
            let temporaries = self.temporaries.lock().iter().cloned().collect();
            let watch = ReadCatalog { watcher: Some(router.clone()), temporaries, ..self.news() };
            match self.config.call(Lane::Bulk, &watch).await {
                Ok(update) => self.adopt(update),
                Err(_) => tokio::time::sleep(PAUSE_MAX).await,
            }
        }
    }

    fn news(&self) -> ReadCatalog {
        ReadCatalog { since: self.cached().revision, watcher: None, temporaries: Vec::new() }
    }

    fn adopt(&self, update: CatalogUpdate) {
        let mut catalog = self.catalog.write();
        if let Some(updated) = catalog.updated(update) {
            self.shards.follow(&updated.cluster);
            *catalog = Arc::new(updated);
        }
    }

    /// With every change that was made before this call, through any router.
    pub async fn fresh(&self) -> Result<Arc<Catalog>> {
        self.adopt(self.ask_config(&self.news()).await?);
        Ok(self.cached())
    }

    /// For an answer about users' data. A config node that has lost its folder starts out with no shards, and must not
    /// make the cluster look empty.
    pub async fn fresh_with_shards(&self) -> Result<Arc<Catalog>> {
        let catalog = self.fresh().await?;
        if catalog.cluster.shards.is_empty() {
            bail!(ShardNotFound, "the cluster has no shards yet");
        }
        Ok(catalog)
    }

    /// Brings the catalog up to date if the config node answers soon.
    pub async fn try_refresh(&self) {
        let request = self.news();
        if let Ok(Ok(update)) = tokio::time::timeout(REFRESH_PATIENCE, self.config.call(Lane::Quick, &request)).await {
            self.adopt(update);
        }
    }

    /// Nobody would refuse the answer that a collection does not exist, so that is checked with the config node.
    pub async fn collection(&self, namespace: &Namespace) -> Result<Option<Arc<Collection>>> {
        let cached = self.catalog.read().collections.get(namespace).cloned();
        if cached.is_some() {
            return Ok(cached);
        }
        Ok(Box::pin(self.fresh_with_shards()).await?.collections.get(namespace).cloned())
    }

    /// The view of this name, resolved down to a collection. No shard checks a view's definition, so this is up to date
    /// only just after [`Routing::collection`] has found no such collection.
    pub fn view(&self, namespace: &Namespace) -> Option<View> {
        View::resolve(&self.cached().views, namespace)
    }

    pub async fn collection_or_create(&self, namespace: &Namespace) -> Result<Arc<Collection>> {
        loop {
            if let Some(collection) = self.collection(namespace).await? {
                return Ok(collection);
            }
            Box::pin(self.ask_config(&CreateCollection { namespace: namespace.clone(), definition: None })).await?;
        }
    }

    /// Rides through a change of the config group's leader. Each of its requests can be repeated, or says what it found.
    pub async fn ask_config<R: Request>(&self, request: &R) -> Result<R::Reply> {
        persist(|| self.config.call(Lane::Quick, request)).await
    }

    /// Like [`Routing::ask_config`], for a request that changes the catalog, which this router then knows at once.
    pub async fn change<R: Request>(&self, request: &R) -> Result<R::Reply> {
        let outcome = self.ask_config(request).await;
        self.try_refresh().await;
        outcome
    }

    pub async fn ask_shard<R: Request>(&self, shard: ShardId, lane: Lane, request: &R) -> Result<R::Reply> {
        self.shards.to(shard)?.call(lane, request).await
    }

    /// Asks a member that `consistency` allows, and says which.
    pub async fn read_shard<R: Request>(
        &self,
        shard: ShardId,
        consistency: &Consistency,
        lane: Lane,
        request: &R,
    ) -> Result<(Arc<Member>, R::Reply)> {
        let (group, Consistency { preference, is_linearizable, after, .. }) = (self.shards.to(shard)?, consistency);
        if preference.mode != Mode::Primary && !is_linearizable {
            return Box::pin(group.read(preference, *after, lane, request)).await;
        }
        group.call_leader(if *is_linearizable { Access::ConfirmedLeader } else { Access::Leader }, lane, request).await
    }
}

/// Sends a request that may be repeated again when its outcome is unknown, a few times.
pub async fn persist<T, Sent: Future<Output = Result<T>>>(send: impl Fn() -> Sent) -> Result<T> {
    const RESENDS_MAX: usize = 10;
    for _ in 0..RESENDS_MAX {
        match send().await {
            Err(error) if is_in_doubt(&error) => tokio::time::sleep(PAUSE_MIN).await,
            outcome => return outcome,
        }
    }
    send().await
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

/// The request may or may not have been carried out.
fn is_in_doubt(error: &Error) -> bool {
    matches!(error.code(), Code::SocketException | Code::InterruptedDueToReplStateChange)
}

/// Drivers retry after these codes too.
pub fn is_outage(error: &Error) -> bool {
    error.code() == Code::HostUnreachable || is_in_doubt(error)
}

/// Whether a request that failed so may be sent again. `is_idempotent` says that running it twice would do no harm.
pub fn may_resend(error: &Error, is_idempotent: bool) -> bool {
    matches!(error.code(), Code::StaleConfig | Code::WriteConflict | Code::HostUnreachable)
        || is_idempotent && is_in_doubt(error)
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
        if error.code() == Code::HostUnreachable {
            // The search for a leader has waited already.
            return Err(error);
        }
        let kind = if is_in_doubt(&error) { Code::SocketException } else { error.code() };
        self.failing.take_if(|(earlier, _)| *earlier != kind);
        let is_first = self.failing.is_none();
        let waited = self.failing.get_or_insert_with(|| (kind, Instant::now())).1.elapsed();
        let limit = match error.code() {
            Code::WriteConflict => HELD_PATIENCE,
            Code::StaleConfig => STALE_PATIENCE,
            _ => 2 * OUTAGE_PATIENCE,
        };
        if waited > limit {
            return Err(error);
        }
        if !is_first || error.code() != Code::StaleConfig {
            // A short hold is noticed soon after it ends, and a long one is not hammered.
            tokio::time::sleep((waited / 8).clamp(PAUSE_MIN, PAUSE_MAX)).await;
        }
        if error.code() == Code::StaleConfig {
            Box::pin(routing.try_refresh()).await;
        }
        Ok(())
    }

    /// Some of the work was done, so the next failure is a new one.
    pub fn renew(&mut self) {
        self.failing = None;
    }
}
