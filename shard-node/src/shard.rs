//! What the requests to a shard's leader share, for as long as it leads.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use shardine_catalog::CollectionId;
use shardine_replica::{Commit, Replica, Snapshot, Tenure, Writer, blocking};
use shardine_wire::{Result, bail};
use tokio::sync::Notify;

use crate::change::Changes;
use crate::read::{HeldResults, Source};
use crate::store::{Collection, Collections, Store};

/// How many documents one hold of the store's lock takes on: about half a millisecond of work.
pub const STEP_DOCUMENTS: usize = 128;
/// Ends a step of large documents early.
pub const STEP_BYTES: usize = 1 << 20;

pub struct Shard {
    pub replica: Arc<Replica>,
    pub tenure: Arc<Tenure>,
    pub collections: Arc<Collections>,
    pub changes: Changes,
    pub orphans_added: Notify,
    /// Set by each client's request, and cleared by a migration that looks.
    pub has_clients: AtomicBool,
    held: Arc<HeldResults>,
    store: Mutex<Store>,
}

impl Shard {
    pub fn open(replica: Arc<Replica>, writer: Writer, held: Arc<HeldResults>) -> Result<Shard> {
        let (tenure, store) = (writer.tenure().clone(), Store::load(writer, replica.clock.clone())?);
        let (collections, (changes, orphans_added, has_clients)) = (store.collections.clone(), Default::default());
        Ok(Shard { replica, tenure, collections, changes, orphans_added, has_clients, held, store: Mutex::new(store) })
    }

    /// Runs `step` alone, and proposes its effects as one batch. It may have seen effects in flight, so nothing that it
    /// returns may leave the shard before the commit resolves.
    pub fn write<T>(&self, step: impl FnOnce(&mut Store) -> T) -> (T, Commit) {
        let mut store = self.store.lock();
        let outcome = step(&mut store);
        (outcome, store.propose())
    }

    /// Looks at the store, effects in flight and all.
    pub fn peek<T>(&self, look: impl FnOnce(&Store) -> T) -> T {
        look(&self.store.lock())
    }

    pub async fn commit<T>(&self, step: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        let (outcome, commit) = self.write(step);
        commit.await.and(outcome)
    }

    /// Like [`Shard::write`], for one of the many steps of background work, which must end with a [`Shard::barrier`].
    pub fn write_unhurried<T>(&self, step: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        let mut store = self.store.lock();
        let outcome = step(&mut store);
        let proposed = store.propose_unhurried();
        // Or the next step would take the lock again ahead of a client's write that waits for it.
        MutexGuard::unlock_fair(store);
        proposed.and(outcome)
    }

    /// Like [`Shard::write_unhurried`], off the reactor.
    pub async fn write_in_background<T: Send + 'static>(
        self: &Arc<Self>,
        step: impl FnOnce(&mut Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.tenure.wait_for_room().await?;
        let shard = self.clone();
        blocking(move || shard.write_unhurried(step)).await
    }

    /// Resolves once every earlier write is committed.
    pub async fn barrier(&self) -> Result<()> {
        self.commit(|_| Ok(())).await
    }
}

impl Source for Shard {
    fn current(&self, id: CollectionId) -> Result<(Arc<Collection>, Snapshot)> {
        // A range's documents are deleted only after its loss is published, so this snapshot still has them.
        let current = self.collections.get_with(id, || self.tenure.snapshot());
        // Another leader would delete them without telling us.
        self.tenure.check().and(current)
    }

    fn held(&self) -> &HeldResults {
        &self.held
    }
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
