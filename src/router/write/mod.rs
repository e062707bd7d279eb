//! Writes: each statement goes to the shards that own its keys, and again to their new owners if it is refused.

mod insert;
mod modify;
mod probe;
mod temporary;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use bson::raw::{RawArrayBuf, RawDocumentBuf, cstr};
use bson::rawdoc;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use shardine_catalog::{Namespace, ShardId};
use shardine_protocol::write::Retry;
use shardine_wire::link::Request;
use shardine_wire::{Code, Error, Result};

use super::Router;
use super::concerns::WriteConcern;
use super::reply::describe;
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
    pub concern: Option<WriteConcern>,
    /// The shards that have been sent a part of the write, if the concern is to wait for them.
    pub involved: Mutex<BTreeSet<ShardId>>,
}

impl<'a> Writing<'a> {
    /// Ordered, validated, and not retryable.
    pub fn new(router: &'a Arc<Router>, namespace: Namespace, deadline: Option<Instant>) -> Writing<'a> {
        let (retry, bypasses_validation, concern, involved) = Default::default();
        Writing { router, namespace, retry, is_ordered: true, deadline, bypasses_validation, concern, involved }
    }

    fn ask_shard<R: Request>(&self, shard: ShardId, lane: Lane, request: &R) -> impl Future<Output = Result<R::Reply>> {
        if let Some(WriteConcern::Copies(_)) = self.concern {
            self.involved.lock().insert(shard);
        }
        self.router.routing.ask_shard(shard, lane, request)
    }

    /// Gives the reply once the write concern is met, or with the reason why it is not.
    pub async fn concluded(&self, mut reply: RawDocumentBuf) -> Result<RawDocumentBuf> {
        if let Err(error) = self.await_concern().await {
            let mut unmet = describe(RawDocumentBuf::new(), &error);
            if error.code() == Code::WriteConcernTimeout {
                unmet.append(cstr!("errInfo"), rawdoc! { "wtimeout": true });
            }
            reply.append(cstr!("writeConcernError"), unmet);
            if self.retry.is_some() && is_outage(&error) {
                reply.append(cstr!("errorLabels"), RawArrayBuf::from_iter(["RetryableWriteError"]));
            }
        }
        Ok(reply)
    }

    async fn await_concern(&self) -> Result<()> {
        let request = match &self.concern {
            None | Some(WriteConcern::Nothing) => return Ok(()),
            Some(WriteConcern::Unknown(error)) => return Err(error.clone()),
            Some(WriteConcern::Copies(request)) => request,
        };
        let shards = self.involved.lock().clone();
        let wait = |shard| persist(move || self.router.routing.ask_shard(shard, Lane::Quick, request));
        Box::pin(try_join_all(shards.into_iter().map(wait))).await.map(drop)
    }

    /// What is left of a batch fails with `error`. An outage fails a retryable write whole, so that the driver retries.
    fn give_up(&self, error: Error) -> Result<Error> {
        if self.retry.is_some() && is_outage(&error) { Err(error) } else { Ok(error) }
    }
}
