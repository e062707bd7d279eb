//! Writes: each statement goes to the shards that own its keys, and again to their new owners if it is refused.

mod insert;
mod modify;
mod probe;

use std::sync::Arc;
use std::time::Instant;

use shardine_catalog::Namespace;
use shardine_protocol::write::Retry;
use shardine_wire::{Error, Result};

use super::Router;
use super::routing::is_outage;
pub use insert::Inserted;
pub use modify::Task;

/// What the statements of one write command share.
pub struct Writing<'a> {
    pub router: &'a Arc<Router>,
    pub namespace: Namespace,
    pub retry: Option<Retry>,
    /// Nothing after the first failure is done.
    pub is_ordered: bool,
    pub deadline: Option<Instant>,
}

impl Writing<'_> {
    /// What is left of a batch fails with `error`. An outage fails a retryable write whole, so that the driver retries.
    fn give_up(&self, error: Error) -> Result<Error> {
        if self.retry.is_some() && is_outage(&error) { Err(error) } else { Ok(error) }
    }
}
