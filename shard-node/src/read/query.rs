//! Answers a query with one batch: streamed from the scan, or cut from a result that had to be made whole first.

use std::ops::ControlFlow;
use std::sync::Arc;

use bson::{RawDocument, rawdoc};
use shardine_protocol::Handle;
use shardine_protocol::read::{Batch, Examined, Next, Output, Query};
use shardine_query::{Pipeline, Runs, Sorter, Spool, fields_needed};
use shardine_wire::Result;

use super::held::{BatchBuilder, Rows};
use super::{Criteria, Match, Reading, Selector, Source, Visitor};
use crate::shard::Deadline;
use crate::store::Chunks;
use crate::{Member, Shard};

impl Handle<Query> for Shard {
    fn handle(self: &Arc<Self>, query: Query) -> impl Future<Output = Result<Batch>> {
        answer(self, query)
    }
}

impl Handle<Query> for Member {
    fn handle(self: &Arc<Self>, query: Query) -> impl Future<Output = Result<Batch>> {
        answer(self, query)
    }
}

async fn answer(source: &Arc<impl Source>, query: Query) -> Result<Batch> {
    let Query { scope, work, batch_documents, resume, time_limit } = query;
    let Reading { collection, ranges, snapshot } = source.read(&scope)?;
    let criteria = Criteria::compile(work.selection)?;
    let remaining = work.limit.unwrap_or(u64::MAX);
    if matches!(work.output, Output::Count)
        && criteria.filter.is_empty()
        && criteria.hint().is_none()
        && let Some(size) = Chunks::load_one(&snapshot, scope.collection)?.size_of_all(scope.collection, &ranges)
    {
        return Ok(count_batch((size.documents as u64).min(remaining), Examined::default()));
    }
    let plan = match &resume {
        Some(resume) => criteria.planner(&collection, &ranges, true).resume(resume)?,
        None => criteria.plan(&snapshot, &collection, &ranges, work.limit.is_some())?,
    };
    let (is_sorted, after) = (plan.is_sorted, resume.map(|resume| Vec::from(resume.after)));
    let (scanned, sent) = if is_sorted { (after, None) } else { (None, after) };
    let selector = Selector::new(criteria.clone(), plan, ranges, scanned).covering(|| fields_read(&work.output));
    let deadline = Deadline::after(time_limit);

    let Output::Documents(stages) = work.output else {
        let counter = Counter { count: 0, limit: remaining };
        let (selector, counter, _) = selector.run(source, &collection, snapshot, deadline, counter).await?;
        return Ok(count_batch(counter.count, selector.examined));
    };
    let pipeline = Pipeline::new(&stages, criteria.context())?;
    let is_blocking = pipeline.is_blocking();
    if is_sorted && !is_blocking {
        let (batch, merge_key) = Default::default();
        let stream = Stream { pipeline, remaining, batch_documents, batch, merge_key };
        let (selector, stream, ended) = selector.run(source, &collection, snapshot, deadline, stream).await?;
        let examined = selector.examined;
        let next = if ended || stream.remaining == 0 { Next::Done } else { Next::Resume(selector.resume()) };
        return Ok(stream.batch.finish(next, examined));
    }
    let sorter = (!is_sorted).then(|| Sorter::new(work.limit.map(|limit| limit as usize), criteria.context()));
    let whole = Whole {
        sorter,
        is_limited: work.limit.is_some(),
        sent,
        pipeline,
        remaining,
        spool: Spool::default(),
        sorted: None,
        merge_key: Vec::new(),
    };
    let (selector, Whole { spool, sorted, .. }, _) =
        selector.run(source, &collection, snapshot, deadline, whole).await?;
    let examined = selector.examined;
    let rows = Rows { runs: sorted.unwrap_or(spool.into()), resume: (!is_blocking).then(|| selector.resume()) };
    source.held().serve(rand::random(), rows, batch_documents, examined)
}

/// The fields of each match that go into the output, unless all do.
pub(super) fn fields_read(output: &Output) -> Option<Vec<&str>> {
    match output {
        Output::Count => Some(Vec::new()),
        Output::Documents(stages) => fields_needed(stages).map(Vec::from_iter),
    }
}

fn count_batch(count: u64, examined: Examined) -> Batch {
    let mut batch = BatchBuilder::default();
    batch.push(&[], &rawdoc! { "n": count as i64 });
    batch.finish(Next::Done, examined)
}

fn stop_if(condition: bool) -> Result<ControlFlow<()>> {
    Ok(if condition { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
}

struct Counter {
    count: u64,
    limit: u64,
}

impl Visitor for Counter {
    fn visit(&mut self, _: &Match) -> Result<ControlFlow<()>> {
        self.count += 1;
        stop_if(self.count >= self.limit)
    }
}

struct Stream {
    pipeline: Pipeline,
    remaining: u64,
    batch_documents: u32,
    batch: BatchBuilder,
    merge_key: Vec<u8>,
}

impl Visitor for Stream {
    fn visit(&mut self, found: &Match) -> Result<ControlFlow<()>> {
        self.merge_key.clear();
        found.write_merge_key(&mut self.merge_key)?;
        self.pipeline.push(found.document, &mut |document| {
            self.batch.push(&self.merge_key, document);
            self.batch.check_size()
        })?;
        self.remaining = self.remaining.saturating_sub(1);
        stop_if(self.remaining == 0 || self.batch.is_full(self.batch_documents))
    }
}

/// Sorts or groups every match.
struct Whole {
    sorter: Option<Sorter>,
    /// Few documents survive the sort, so the stages come after it. Otherwise they come first, and make it smaller.
    is_limited: bool,
    /// The merge key up to which the router has the result already.
    sent: Option<Vec<u8>>,
    pipeline: Pipeline,
    remaining: u64,
    /// The result is in one of these.
    spool: Spool,
    sorted: Option<Runs>,
    merge_key: Vec<u8>,
}

impl Visitor for Whole {
    fn visit(&mut self, found: &Match) -> Result<ControlFlow<()>> {
        if let Some(sorter) = &mut self.sorter {
            self.merge_key.clear();
            found.write_merge_key(&mut self.merge_key)?;
            if self.sent.as_ref().is_some_and(|sent| self.merge_key <= *sent) {
                return Ok(ControlFlow::Continue(()));
            }
            let mut sort = |document: &RawDocument| sorter.push(&self.merge_key, document);
            let pushed =
                if self.is_limited { sort(found.document) } else { self.pipeline.push(found.document, &mut sort) };
            return pushed.map(ControlFlow::Continue);
        }
        self.pipeline.push(found.document, &mut |document| self.spool.push(&[], document))?;
        self.remaining = self.remaining.saturating_sub(1);
        let is_last = self.remaining == 0 || self.pipeline.is_satisfied();
        if is_last {
            self.finish()?;
        }
        stop_if(is_last)
    }

    fn finish(&mut self) -> Result<()> {
        let Whole { sorter, pipeline, spool, .. } = self;
        match sorter {
            Some(sorter) if self.is_limited => sorter
                .finish(&mut |merge_key, document| pipeline.push(document, &mut |made| spool.push(merge_key, made))),
            Some(sorter) => sorter.take_runs().map(|runs| self.sorted = Some(runs)),
            None => pipeline.finish(&mut |document| spool.push(&[], document)),
        }
    }
}
