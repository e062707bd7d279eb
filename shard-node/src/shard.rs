//! What the requests to one shard share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardine_protocol::Scope;
use shardine_query::RangeSet;
use shardine_replica::{Commit, Replica, Snapshot, Writer};
use shardine_wire::{Clock, Result, bail, error};
use tokio::sync::Notify;

use crate::change::Changes;
use crate::read::HeldResults;
use crate::store::{Collection, Collections, Store};

/// How many documents one hold of the store's lock takes on: about half a millisecond of work.
pub const STEP_DOCUMENTS: usize = 128;
/// Ends a step of large documents early.
pub const STEP_BYTES: usize = 1 << 20;

pub struct Shard {
    pub replica: Replica,
    pub clock: Arc<Clock>,
    pub collections: Arc<Collections>,
    pub held: HeldResults,
    pub changes: Changes,
    pub orphans_added: Notify,
    store: Mutex<Store>,
}

/// Committed data in which the shard owned `ranges`.
pub struct Reading {
    pub collection: Arc<Collection>,
    pub ranges: RangeSet,
    pub snapshot: Snapshot,
}

impl Shard {
    pub fn open(replica: Replica, writer: Writer, clock: Arc<Clock>) -> Result<Shard> {
        let store = Store::load(writer, clock.clone())?;
        let collections = store.collections.clone();
        let (held, changes, orphans_added) = Default::default();
        Ok(Shard { replica, clock, collections, held, changes, orphans_added, store: Mutex::new(store) })
    }

    /// Runs `step` alone, and proposes its effects as one batch. It may have seen effects in flight, so nothing that it
    /// returns may leave the shard before the commit resolves.
    pub fn write<T>(&self, step: impl FnOnce(&mut Store) -> T) -> (T, Commit) {
        let mut store = self.store.lock();
        let outcome = step(&mut store);
        (outcome, store.propose())
    }

    pub async fn commit<T>(&self, step: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        let (outcome, commit) = self.write(step);
        commit.await.and(outcome)
    }

    /// Like [`Shard::write`], for one of the many steps of background work, which must end with a [`Shard::barrier`].
    pub fn write_unhurried<T>(&self, step: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        let mut store = self.store.lock();
        let outcome = step(&mut store);
        store.propose_unhurried().and(outcome)
    }

    /// Like [`Shard::write_unhurried`], off the reactor.
    pub async fn write_in_background<T: Send + 'static>(
        self: &Arc<Self>,
        step: impl FnOnce(&mut Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.replica.wait_for_room().await;
        let shard = self.clone();
        blocking(move || shard.write_unhurried(step)).await
    }

    /// Resolves once every earlier write is committed.
    pub async fn barrier(&self) -> Result<()> {
        self.commit(|_| Ok(())).await
    }

    pub fn read(&self, scope: &Scope) -> Result<Reading> {
        // A range's documents are deleted only after its loss is published, so this snapshot still has them.
        let (collection, snapshot) = self.collections.get_with(scope.collection, || self.replica.snapshot())?;
        Ok(Reading { ranges: collection.resolve(scope)?, collection, snapshot })
    }
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| error!(ShutdownInProgress, "{cause}"))?
}

/// When a client's `maxTimeMS` runs out.
#[derive(Clone, Copy)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    pub fn after(limit: Option<Duration>) -> Deadline {
        Deadline(limit.map(|limit| Instant::now() + limit))
    }

    pub fn check(self) -> Result<()> {
        if self.0.is_some_and(|deadline| Instant::now() >= deadline) {
            bail!(MaxTimeMSExpired, "operation exceeded time limit");
        }
        Ok(())
    }
}
