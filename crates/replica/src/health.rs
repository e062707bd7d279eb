//! The first failure of any part of the store. There is no way back from one but to open the folder again.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use shardine_wire::{Error, Result, error};
use tokio::sync::{Notify, SetOnce, futures::Notified};

#[derive(Default)]
pub(crate) struct Health {
    failure: SetOnce<Error>,
    room: Notify,
}

impl Health {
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

    pub fn room_announced(&self) -> Notified<'_> {
        self.room.notified()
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
