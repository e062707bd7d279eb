//! A replicated, durable, ordered store.
//!
//! The one [`Writer`] builds batches of effects. The pipeline merges waiting batches into a Raft entry, the log makes
//! the entry durable, and the state machine applies it to the engine, which then shows it to new [`Snapshot`]s. The
//! log is the only journal: it is kept back to what the engine has flushed. `docs/storage.md` has the formats.

mod engine;
mod folder;
mod health;
mod history;
mod keys;
mod limits;
mod log;
mod pacer;
mod pipeline;
mod proposal;
mod raft;
mod replica;
#[cfg(test)]
mod tests;
mod view;
mod writer;

pub use engine::{HistoryPin, Snapshot};
pub use history::{Change, HISTORY_WINDOW, HistoryEntry, Operation, Origin};
pub use keys::MAX_KEY_BYTES;
pub use lsm_tree::Slice;
pub use pacer::Pacer;
pub use pipeline::Commit;
pub use replica::Replica;
pub use view::{Scan, View};
pub use writer::Writer;
