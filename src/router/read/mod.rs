//! Reads: from a parsed query to a cursor over the merged answers of the shards.

mod cursor;
mod cursors;
mod gather;
mod hint;

use std::sync::Arc;
use std::time::Instant;

use bson::rawdoc;
use shardine_catalog::{Collection, Namespace};
use shardine_protocol::read::{Output, Selection, Work};
use shardine_query::{Context, Filter, Pipeline, RangeSet, SplitPipeline};
use shardine_wire::{Code, Doc, Error, Result};

use super::concerns::Consistency;
use super::routing::{Patience, is_outage};
use super::{Router, views};
pub use cursor::Cursor;
pub use cursors::{CursorOptions, Cursors};
pub use gather::Tally;
use gather::{Gather, Shared};
pub use hint::GivenHint;

/// Any of `find`, `aggregate`, `count` and `distinct`.
pub struct Read {
    pub namespace: Namespace,
    pub plan: SplitPipeline,
    pub hint: Option<GivenHint>,
    pub context: Context,
    pub consistency: Consistency,
}

/// The shard keys that a match can have.
pub fn ranges_for(collection: &Collection, filter: &Filter) -> RangeSet {
    collection.spec.key.bounds(filter, 0).ranges
}

impl Read {
    /// What each shard is asked to do.
    pub async fn work(&self, router: &Router, collection: &Collection) -> Result<Work> {
        let SplitPipeline { filter, sort, limit, shard_stages, counts_only, .. } = &self.plan;
        let hint = match &self.hint {
            Some(hint) => Some(hint.resolve(router, collection).await?),
            None => None,
        };
        let output = if *counts_only { Output::Count } else { Output::Documents(shard_stages.clone()) };
        Ok(Work {
            selection: Selection { filter: filter.clone(), sort: sort.clone(), hint, context: self.context.clone() },
            limit: *limit,
            output,
        })
    }

    /// Asks the shards for about `first_batch` documents. With a `tally`, they also say what that cost them.
    pub async fn open(
        &self,
        router: &Arc<Router>,
        first_batch: u32,
        deadline: Option<Instant>,
        tally: Option<Tally>,
    ) -> Result<Cursor> {
        if self.namespace.database() == "config" {
            return self.over(Box::pin(views::config::documents(router, self.namespace.collection())).await?);
        }
        let filter = Filter::parse(&self.plan.filter, &self.context)?;
        let mut patience = Patience::default();
        loop {
            let Some(collection) = router.routing.collection(&self.namespace).await? else {
                return self.over(Vec::new());
            };
            let (ranges, work) = (ranges_for(&collection, &filter), self.work(router, &collection).await?);
            let query = Shared::new(router.clone(), work, self.consistency.clone(), tally.clone());
            let gather = match Gather::open(query, collection, ranges, first_batch, deadline).await {
                // The collection or the index went before anything was read, so the read can simply start again.
                Err(error) if error.code() == Code::QueryPlanKilled => {
                    Box::pin(router.routing.fresh()).await?;
                    continue;
                }
                gather => gather?,
            };
            let is_fragile = gather.is_fragile();
            let mut cursor = Cursor::gathering(gather, Pipeline::new(&self.plan.router_stages, &self.context)?);
            if !is_fragile {
                return Ok(cursor);
            }
            // Groups are merged before the first is given out, and until then losing some costs only a fresh start.
            match Box::pin(cursor.next(first_batch, deadline)).await {
                Err(error) if is_outage(&error) || error.code() == Code::CursorNotFound => {
                    let lost = Error::new(Code::SocketException, error.message());
                    Box::pin(patience.wait(&router.routing, lost)).await?;
                }
                first => {
                    first?.into_iter().for_each(|document| cursor.put_back(document));
                    return Ok(cursor);
                }
            }
        }
    }

    /// Runs the shards' part and the router's on documents that are already here.
    fn over(&self, documents: Vec<Doc>) -> Result<Cursor> {
        let SplitPipeline { filter, sort, limit, shard_stages, router_stages, counts_only } = &self.plan;
        let selecting = [
            Some(rawdoc! { "$match": filter }),
            sort.as_ref().map(|sort| rawdoc! { "$sort": sort }),
            limit.map(|limit| rawdoc! { "$limit": limit.min(i64::MAX as u64) as i64 }),
            counts_only.then(|| rawdoc! { "$count": "n" }),
        ];
        let selecting = selecting.into_iter().flatten().map(Doc::from);
        let stages: Vec<Doc> = selecting.chain(shard_stages.iter().chain(router_stages).cloned()).collect();
        Cursor::over(documents, Pipeline::new(&stages, &self.context)?)
    }
}
