//! Reads: from a parsed query to a cursor over the merged answers of the shards.

mod cursor;
mod cursors;
mod gather;
mod hint;
mod stages;
mod tail;

use std::sync::Arc;
use std::time::Instant;

use bson::rawdoc;
use shardine_catalog::{Collection, Namespace, View};
use shardine_protocol::read::{self, Hint, Selection, Work};
use shardine_query::remote::{RankFusion, Remote};
use shardine_query::{Context, Direction, Filter, RangeSet, SplitPipeline, listed_documents};
use shardine_wire::{Code, Doc, Error, Result, bail};

use super::concerns::Consistency;
use super::routing::{Patience, is_outage};
use super::{Router, views};
pub use cursor::Cursor;
use cursor::Input;
pub use cursors::{CursorOptions, Cursors};
pub use gather::Tally;
use gather::{Gather, Shared};
pub use hint::GivenHint;
pub use stages::Output;
use stages::{Host, chain};

/// In place of a collection's name, for `aggregate: 1`.
pub const WHOLE_DATABASE: &str = "$cmd.aggregate";

/// Any of `find`, `aggregate`, `count` and `distinct`.
#[derive(Clone)]
pub struct Read {
    pub namespace: Namespace,
    pub plan: SplitPipeline,
    pub hint: Option<GivenHint>,
    pub context: Context,
    pub consistency: Consistency,
    /// How many pipelines and views it is nested in.
    depth: usize,
}

/// The shard keys that a match can have.
pub fn ranges_for(collection: &Collection, filter: &Filter) -> RangeSet {
    collection.spec.key.bounds(filter).ranges
}

impl Read {
    pub fn new(
        namespace: Namespace,
        plan: SplitPipeline,
        hint: Option<GivenHint>,
        context: Context,
        consistency: Consistency,
    ) -> Read {
        Read { namespace, plan, hint, context, consistency, depth: 0 }
    }

    pub fn of_stages(
        namespace: Namespace,
        stages: &[Doc],
        hint: Option<GivenHint>,
        mut context: Context,
        consistency: Consistency,
    ) -> Result<Read> {
        Ok(Read::new(namespace, SplitPipeline::new(stages, &mut context)?, hint, context, consistency))
    }

    /// The same read, of the collection that the view is on.
    fn behind(&self, view: View) -> Result<Read> {
        let mut context = self.context.clone();
        context.inherit(&view.collation);
        if context.collation != view.collation {
            bail!(OptionNotSupportedOnView, "the view {} can be read only under its own collation", self.namespace);
        }
        context.has_own_collation = true;
        Ok(Read { namespace: view.on, plan: self.plan.behind(&view.pipeline, &mut context)?, context, ..self.clone() })
    }

    /// The read as it would run now: through any view, and under its collection's collation.
    pub async fn resolved(mut self, router: &Router) -> Result<Read> {
        if self.plan.source.is_some() || self.namespace.database() == "config" {
            return Ok(self);
        }
        match (router.routing.collection(&self.namespace).await?, router.routing.view(&self.namespace)) {
            (Some(collection), _) => _ = self.context.inherit(&collection.spec.collation),
            (None, Some(view)) => return self.behind(view),
            (None, None) => {}
        }
        Ok(self)
    }

    fn below(self, depth: usize) -> Result<Read> {
        if depth == Remote::NESTING_MAX {
            bail!(232, "pipelines may nest at most {} deep", Remote::NESTING_MAX);
        }
        Ok(Read { depth: depth + 1, ..self })
    }

    /// What each shard is asked to do.
    pub async fn work(&self, router: &Router, collection: &Collection) -> Result<Work> {
        let SplitPipeline { filter, sort, limit, shard_stages, counts_only, .. } = &self.plan;
        let hint = match &self.hint {
            Some(hint) => Some(hint.resolve(router, collection).await?),
            None => None,
        };
        // The natural order of a clustered collection is that of `_id`.
        let (sort, hint) = match (sort, hint) {
            (None, Some(Hint::Natural(direction))) if collection.spec.options.clustering.is_some() && !counts_only => {
                (Some(rawdoc! { "_id": if direction == Direction::Forward { 1 } else { -1 } }.into()), None)
            }
            (sort, hint) => (sort.clone(), hint),
        };
        let output = if *counts_only { read::Output::Count } else { read::Output::Documents(shard_stages.clone()) };
        Ok(Work {
            selection: Selection { filter: filter.clone(), sort, hint, context: self.context.clone() },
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
        if let Some(documents) = self.made_up(router, deadline).await? {
            return self.over(router, &documents);
        }
        let filter = Filter::parse(&self.plan.filter, &self.context)?;
        let mut patience = Patience::default();
        loop {
            let Some(collection) = router.routing.collection(&self.namespace).await? else {
                return match router.routing.view(&self.namespace) {
                    Some(view) => Box::pin(self.behind(view)?.open(router, first_batch, deadline, tally)).await,
                    None if self.namespace.lists_views() => self.over(
                        router,
                        &views::listing::stored_views(&router.routing.cached(), self.namespace.database()),
                    ),
                    None if filter.near().is_some() && !filter.has_near() => {
                        bail!(NamespaceNotFound, "$geoNear needs the collection {}", self.namespace)
                    }
                    None => self.over(router, &[]),
                };
            };
            if !self.context.has_own_collation && self.context.collation != collection.spec.collation {
                let mut read = self.clone();
                read.context.inherit(&collection.spec.collation);
                return Box::pin(read.open(router, first_batch, deadline, tally)).await;
            }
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
            let mut cursor =
                chain(Input::Shards(gather), &self.plan.router_stages, &self.context, || Host::of(self, router))?;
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

    /// The documents that the read starts from, if no shard has them.
    async fn made_up(&self, router: &Arc<Router>, deadline: Option<Instant>) -> Result<Option<Vec<Doc>>> {
        let (database, collection) = (self.namespace.database(), self.namespace.collection());
        match &self.plan.source {
            None if database == "config" => Box::pin(views::config::documents(router, collection)).await.map(Some),
            None => Ok(None),
            Some(source) if let Some(fusion) = RankFusion::of(source)? => {
                Box::pin(Host::of(self, router).fuse(fusion, deadline)).await.map(Some)
            }
            Some(source) => match listed_documents(source, &self.context)? {
                None => {
                    Box::pin(views::sources::documents(
                        router,
                        database,
                        Some(collection).filter(|name| *name != WHOLE_DATABASE),
                        source,
                    ))
                    .await
                }
                listed => Ok(listed),
            },
        }
    }

    /// Runs the shards' part and the router's on documents that are already here.
    fn over(&self, router: &Arc<Router>, documents: &[Doc]) -> Result<Cursor> {
        chain(Input::listed(documents)?, &self.plan.in_one_place()?, &self.context, || Host::of(self, router))
    }
}
