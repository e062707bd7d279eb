//! `$unionWith`: its input, and then another collection.

use std::time::Instant;

use futures_util::future::BoxFuture;
use shardine_query::Spool;
use shardine_query::remote::Foreign;
use shardine_wire::Result;

use super::{Batches, Host, Producer};

pub(super) struct Uniting {
    /// `None` once it has become the input.
    pub foreign: Option<Foreign>,
    pub input: Batches,
    pub host: Host,
}

impl Producer for Uniting {
    fn produce<'a>(
        &'a mut self,
        wanted: u32,
        deadline: Option<Instant>,
        out: &'a mut Spool,
    ) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            self.input.next(wanted, deadline).await?.iter().try_for_each(|document| out.push(&[], document))?;
            if !self.input.has_more().await?
                && let Some(Foreign { collection, stages }) = self.foreign.take()
            {
                self.input.cursor = self.host.read(collection.as_ref(), &stages, deadline).await?;
            }
            self.input.has_more().await
        })
    }
}
