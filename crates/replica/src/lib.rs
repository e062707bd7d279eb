//! A replicated, durable, ordered store.
//!
//! The leader's one [`Writer`] builds batches of effects. The pipeline merges waiting batches into a Raft entry, the
//! logs of a majority make the entry durable, and each member's state machine applies it to its engine, which then shows
//! it to new [`Snapshot`]s. The log is the only journal: it is kept back to what the engine has flushed.
//!
//! A [`Role`] is what a node does with the store. [`Replica::serve`] gives it a writer for each [`Tenure`] as leader, and
//! the requests that it may answer. `docs/storage.md` has the formats.

mod engine;
mod folder;
mod group;
mod health;
mod history;
mod host;
mod keys;
mod limits;
mod log;
mod pacer;
mod pipeline;
mod proposal;
mod raft;
mod replica;
mod reserve;
mod tenure;
#[cfg(test)]
mod tests;
mod view;
mod writer;

pub use engine::{HistoryPin, Snapshot};
pub use history::{Change, HISTORY_WINDOW, HistoryEntry, Operation, Origin};
pub use host::Role;
pub use keys::MAX_KEY_BYTES;
pub use limits::Limits;
pub use log::SYNC_SECONDS;
pub use lsm_tree::Slice;
pub use pacer::Pacer;
pub use pipeline::Commit;
pub use raft::{FIRST_PEER_TAG, Route};
pub use replica::{Replica, Settings};
pub use tenure::Tenure;
pub use view::{Scan, View};
pub use writer::Writer;

use shardine_wire::{Result, error};

/// Runs `work` off the reactor.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| error!(ShutdownInProgress, "{cause}"))?
}
