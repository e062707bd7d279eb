//! Writes: each statement goes to the shards that own its keys, and again to their new owners if it is refused.

mod insert;
mod modify;
mod probe;
mod temporary;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use shardine_catalog::{Namespace, ShardId};
use shardine_protocol::write::Retry;
use shardine_wire::group::AwaitCopies;
use shardine_wire::link::Request;
use shardine_wire::{Error, Result};

use super::Router;
use super::routing::{Lane, is_outage, persist};
pub use insert::Inserted;
pub use modify::Task;
pub use temporary::Temporary;

/// What the statements of one write command share.
pub struct Writing<'a> {
    pub router: &'a Arc<Router>,
    pub namespace: Namespace,
    pub retry: Option<Retry>,
    /// Nothing after the first failure is done.
    pub is_ordered: bool,
    pub deadline: Option<Instant>,
    pub bypasses_validation: bool,
    /// For a write concern that is a number: what it asks, and the shards that have been sent a part of the write.
    pub copies: Option<(AwaitCopies, Mutex<BTreeSet<ShardId>>)>,
}

impl<'a> Writing<'a> {
    /// Ordered, validated, and not retryable.
    pub fn new(router: &'a Arc<Router>, namespace: Namespace, deadline: Option<Instant>) -> Writing<'a> {
        Writing { router, namespace, retry: None, is_ordered: true, deadline, bypasses_validation: false, copies: None }
    }

    fn ask_shard<R: Request>(&self, shard: ShardId, lane: Lane, request: &R) -> impl Future<Output = Result<R::Reply>> {
        if let Some((_, involved)) = &self.copies {
            involved.lock().insert(shard);
        }
        self.router.routing.ask_shard(shard, lane, request)
    }

    /// Waits for the write concern, once the write is done. An error says that it was not met.
    pub async fn await_copies(&self) -> Result<()> {
        let Some((request, involved)) = &self.copies else { return Ok(()) };
        let shards = involved.lock().clone();
        let wait = |shard| persist(move || self.router.routing.ask_shard(shard, Lane::Quick, request));
        Box::pin(try_join_all(shards.into_iter().map(wait))).await.map(drop)
    }

    /// What is left of a batch fails with `error`. An outage fails a retryable write whole, so that the driver retries.
    fn give_up(&self, error: Error) -> Result<Error> {
        if self.retry.is_some() && is_outage(&error) { Err(error) } else { Ok(error) }
    }
}
