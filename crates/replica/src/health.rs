//! Whether the store can write. A full disk passes; from any other failure the only way back is to open the folder again.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use shardine_wire::{Code, Error, Result, bail, error};
use tokio::sync::{Notify, SetOnce};

use crate::reserve::Reserve;

const FULL_DISK_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Health {
    pub reserve: Reserve,
    failure: SetOnce<Error>,
    room: Notify,
}

impl Health {
    pub fn new(reserve: Reserve) -> Health {
        Health { reserve, failure: SetOnce::new(), room: Notify::new() }
    }

    /// Returns the first failure, which is the cause of any later one.
    pub fn fail(&self, error: Error) -> Error {
        if self.failure.set(error.clone()).is_ok() {
            tracing::error!("the store can no longer write: {error}");
            self.announce_room();
        }
        self.failure.get().cloned().unwrap_or(error)
    }

    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub async fn failed(&self) -> Error {
        self.failure.wait().await.clone()
    }

    /// Tells writers held by back-pressure to look again.
    pub fn announce_room(&self) {
        self.room.notify_waiters();
    }

    /// Waits until `has_room`, unless the disk is full or fills up meanwhile.
    pub async fn wait_for_room(&self, has_room: impl Fn() -> bool) -> Result<()> {
        // A store that has failed holds nobody back: the commit will say why.
        let may_go = || has_room() || self.reserve.is_spent() || self.failure.initialized();
        while !may_go() {
            let announced = self.room.notified();
            if !may_go() {
                announced.await;
            }
        }
        if self.reserve.is_spent() {
            bail!(OutOfDiskSpace, "the node's disk is full, and it takes no writes until there is room");
        }
        Ok(())
    }

    /// Returns whether `outcome` is that of a write which met a full disk.
    pub fn ran_out<T>(&self, outcome: &Result<T>) -> bool {
        let is_full = outcome.as_ref().is_err_and(|error| error.code() == Code::OutOfDiskSpace);
        if is_full {
            self.reserve.spend();
            self.announce_room();
        }
        is_full
    }

    /// For a small write that the store cannot go on without. It draws on the reserve, and then waits for room.
    pub fn insist(&self, may_wait: impl Fn() -> bool, mut write: impl FnMut() -> Result<()>) -> Result<()> {
        let mut outcome = write();
        while self.ran_out(&outcome) {
            outcome = write();
            if outcome.is_ok() || !may_wait() {
                break;
            }
            thread::sleep(FULL_DISK_PAUSE);
        }
        outcome
    }

    /// Starts a thread whose error or panic fails the store.
    pub fn spawn(
        self: &Arc<Health>,
        name: &'static str,
        work: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let health = self.clone();
        let run = move || {
            let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(error!(InternalError, "panic")));
            if let Err(error) = outcome {
                health.fail(error.context(format_args!("in the {name} thread")));
            }
        };
        Ok(thread::Builder::new().name(name.into()).spawn(run)?)
    }
}
