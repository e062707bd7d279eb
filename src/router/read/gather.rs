//! Asks each shard for its share of a query, and merges their streams into one.
//!
//! A stream stands for a set of key ranges, not for a shard. When a shard refuses because a chunk has moved, the
//! stream's ranges go to their present owners, which carry on from the same place. So each document is seen once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use shardine_catalog::{Collection, ShardId};
use shardine_protocol::Scope;
use shardine_protocol::read::{Batch, Examined, Hint, Next, Query, ReadHeld, ReleaseHeld, Resume, Work};
use shardine_query::RangeSet;
use shardine_wire::group::Member;
use shardine_wire::{Code, Doc, DocList, Result, bail, error};
use tokio::task::JoinHandle;

use crate::router::Router;
use crate::router::call::time_left;
use crate::router::concerns::Consistency;
use crate::router::routing::{Lane, Patience, is_outage, may_resend, route};

/// For each shard, the documents that it returned and what it examined for them.
pub type Tally = Arc<Mutex<BTreeMap<ShardId, (u64, Examined)>>>;

pub struct Gather {
    query: Arc<Shared>,
    streams: Vec<Stream>,
    batch_documents: u32,
}

pub struct Shared {
    router: Arc<Router>,
    work: Work,
    consistency: Consistency,
    /// A shard was down, and its part is left out.
    is_partial: AtomicBool,
    /// The shards send keys to merge by: there is a sort, or a filter that implies one.
    is_sorted: AtomicBool,
    tally: Option<Tally>,
}

/// What one shard is asked, by the chunk map that chose it.
struct Part {
    collection: Arc<Collection>,
    shard: ShardId,
    scope: Scope,
    resume: Option<Resume>,
}

struct Stream {
    head: Option<(Bytes, Doc)>,
    documents: DocList,
    merge_keys: std::vec::IntoIter<Bytes>,
    rest: Rest,
}

enum Rest {
    Nothing,
    Resumable(Part),
    Held(Held),
    Fetching(JoinHandle<Result<Vec<Stream>>>),
}

/// A result that a shard's member holds for us, until it is read to its end or this is dropped.
struct Held {
    router: Arc<Router>,
    shard: ShardId,
    member: Arc<Member>,
    id: Option<u64>,
    /// How another member can go on in its place, if any can.
    fallback: Option<Box<Part>>,
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(id) = self.id
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
            && let Ok(group) = self.router.routing.shards.to(self.shard)
        {
            let member = self.member.clone();
            runtime.spawn(async move { group.call_member(&member, Lane::Quick, &ReleaseHeld { id }).await });
        }
    }
}

impl Gather {
    pub async fn open(
        query: Arc<Shared>,
        collection: Arc<Collection>,
        ranges: RangeSet,
        batch_documents: u32,
        deadline: Option<Instant>,
    ) -> Result<Gather> {
        let parts: Vec<Part> = Part::all(&collection, ranges, None).collect();
        query.router.metrics.count_routed(parts.len());
        let streams = query.fetch(parts, batch_documents.max(1), deadline).await?;
        Ok(Gather { query, streams, batch_documents })
    }

    /// Whether part of the result would be lost with the member that holds it.
    pub fn is_fragile(&self) -> bool {
        self.streams.iter().any(|stream| matches!(&stream.rest, Rest::Held(held) if held.fallback.is_none()))
    }

    pub fn is_partial(&self) -> bool {
        self.query.is_partial.load(Relaxed)
    }

    pub fn is_exhausted(&self) -> bool {
        self.streams.iter().all(Stream::is_exhausted)
    }

    /// The next document, if it is here. Otherwise [`Gather::refill`] must come first.
    #[inline]
    pub fn next(&mut self) -> Option<Doc> {
        self.first_stream()?.advance().map(|(_, document)| document)
    }

    pub fn has_next(&mut self) -> bool {
        self.first_stream().is_some_and(|stream| stream.head.is_some())
    }

    #[inline]
    fn first_stream(&mut self) -> Option<&mut Stream> {
        let mut live = self.streams.iter_mut().filter(|stream| !stream.is_exhausted());
        // A stream with no head comes first in a sort, since its next document might.
        match self.query.is_sorted.load(Relaxed) {
            true => live.min_by(|a, b| a.merge_key().cmp(&b.merge_key())),
            false => live.next(),
        }
    }

    /// Waits for the batch that [`Gather::next`] lacks. Every shard is kept one batch ahead meanwhile.
    ///
    /// Without a sort, shards are read one after another, so that pages cut by skip and limit agree with each other.
    /// If the result `is_whole`, they take turns, and so all work at once.
    pub async fn refill(&mut self, wanted: u32, is_whole: bool, deadline: Option<Instant>) -> Result<()> {
        self.streams.retain(|stream| !stream.is_exhausted());
        self.batch_documents = self.batch_documents.saturating_mul(2).max(wanted);
        self.fetch_ahead(deadline);
        if is_whole && !self.query.is_sorted.load(Relaxed) && !self.streams.is_empty() {
            self.streams.rotate_left(1);
            if self.streams[0].head.is_some() {
                return Ok(());
            }
        }
        let Some(place) = self.streams.iter().position(|stream| stream.head.is_none()) else { return Ok(()) };
        if let Rest::Fetching(task) = &mut self.streams[place].rest {
            let streams = task.await.map_err(|cause| error!(ShutdownInProgress, "{cause}"))??;
            self.streams.splice(place..=place, streams);
        }
        self.fetch_ahead(deadline);
        Ok(())
    }

    fn fetch_ahead(&mut self, deadline: Option<Instant>) {
        for stream in &mut self.streams {
            let (query, batch_documents) = (self.query.clone(), self.batch_documents.max(1));
            stream.rest = match std::mem::replace(&mut stream.rest, Rest::Nothing) {
                Rest::Resumable(part) => {
                    Rest::Fetching(tokio::spawn(
                        async move { query.fetch(vec![part], batch_documents, deadline).await },
                    ))
                }
                Rest::Held(held) => Rest::Fetching(tokio::spawn(async move { query.fetch_held(held, deadline).await })),
                other => other,
            };
        }
    }
}

impl Part {
    fn all(collection: &Arc<Collection>, ranges: RangeSet, resume: Option<Resume>) -> impl Iterator<Item = Part> {
        let part = move |(shard, scope)| Part { collection: collection.clone(), shard, scope, resume: resume.clone() };
        route(collection, ranges).into_iter().map(part)
    }
}

impl Shared {
    pub fn new(router: Arc<Router>, work: Work, consistency: Consistency, tally: Option<Tally>) -> Arc<Shared> {
        let (is_partial, is_sorted) = Default::default();
        Arc::new(Shared { router, work, consistency, is_partial, is_sorted, tally })
    }

    /// One stream for each part, or more where its chunks have gone separate ways.
    async fn fetch(
        &self,
        mut parts: Vec<Part>,
        batch_documents: u32,
        deadline: Option<Instant>,
    ) -> Result<Vec<Stream>> {
        let routing = &self.router.routing;
        let (mut streams, mut patience) = (Vec::with_capacity(parts.len()), Patience::default());
        loop {
            let ask = |part: &Part| {
                let lane = if part.resume.is_some() || batch_documents == u32::MAX { Lane::Bulk } else { Lane::Quick };
                let (scope, work, resume) = (part.scope.clone(), self.work.clone(), part.resume.clone());
                let (shard, query) =
                    (part.shard, Query { scope, work, batch_documents, resume, time_limit: time_left(deadline) });
                async move { routing.read_shard(shard, &self.consistency, lane, &query).await }
            };
            let batches = join_all(parts.iter().map(ask)).await;
            let (mut refused, mut failure) = (Vec::new(), None);
            for (part, batch) in parts.drain(..).zip(batches) {
                match batch {
                    Ok((member, batch)) => streams.push(self.stream(part.shard, member, Some(part), batch)),
                    Err(error)
                        if self.consistency.allows_partial
                            && matches!(error.code(), Code::HostUnreachable | Code::FailedToSatisfyReadPreference) =>
                    {
                        self.is_partial.store(true, Relaxed)
                    }
                    Err(error) if may_resend(&error, true) => refused.push((part, error)),
                    Err(error) => failure = Some(error),
                }
            }
            failure.map_or(Ok(()), Err)?;
            let Some((_, error)) = refused.first() else { return Ok(streams) };
            Box::pin(patience.wait(routing, error.clone())).await?;
            for (part, _) in refused {
                let current = self.current(&part.collection)?;
                let ranges = part.collection.chunks.share_of(part.shard, &part.scope.ranges);
                parts.extend(Part::all(&current, ranges, part.resume));
            }
        }
    }

    fn current(&self, collection: &Collection) -> Result<Arc<Collection>> {
        let (catalog, namespace) = (self.router.routing.cached(), &collection.spec.namespace);
        let Some(current) = catalog.collections.get(namespace).filter(|current| current.spec.id == collection.spec.id)
        else {
            bail!(QueryPlanKilled, "{namespace} was dropped or sharded while the cursor was open");
        };
        if matches!(self.work.selection.hint, Some(Hint::Index(id, _)) if current.spec.index(id).is_none()) {
            bail!(QueryPlanKilled, "the query's index was dropped");
        }
        Ok(current.clone())
    }

    async fn fetch_held(&self, mut held: Held, deadline: Option<Instant>) -> Result<Vec<Stream>> {
        let Some(id) = held.id.take() else { return Ok(Vec::new()) };
        let read = async {
            self.router.routing.shards.to(held.shard)?.call_member(&held.member, Lane::Bulk, &ReadHeld { id }).await
        };
        match (read.await, held.fallback.take()) {
            (Ok(batch), part) => Ok(vec![self.stream(held.shard, held.member.clone(), part.map(|part| *part), batch)]),
            (Err(error), Some(part))
                if is_outage(&error)
                    || matches!(error.code(), Code::CursorNotFound | Code::NotWritablePrimary | Code::StaleConfig) =>
            {
                self.fetch(vec![*part], u32::MAX, deadline).await
            }
            (Err(error), _) => Err(error),
        }
    }

    fn stream(&self, shard: ShardId, member: Arc<Member>, part: Option<Part>, batch: Batch) -> Stream {
        if let Some(tally) = &self.tally {
            let mut tally = tally.lock();
            let (returned, examined) = tally.entry(shard).or_default();
            *returned += batch.documents.clone().count() as u64;
            *examined = *examined + batch.examined;
        }
        self.is_sorted.fetch_or(!batch.merge_keys.is_empty(), Relaxed);
        let rest = match (batch.next, part) {
            (Next::Resume(resume), Some(part)) => Rest::Resumable(Part { resume: Some(resume), ..part }),
            (Next::Held(id, resume), part) => {
                let fallback = part.filter(|_| resume.is_some()).map(|part| Box::new(Part { resume, ..part }));
                Rest::Held(Held { router: self.router.clone(), shard, member, id: Some(id), fallback })
            }
            _ => Rest::Nothing,
        };
        let mut stream =
            Stream { head: None, documents: batch.documents, merge_keys: batch.merge_keys.into_iter(), rest };
        stream.advance();
        stream
    }
}

impl Stream {
    fn is_exhausted(&self) -> bool {
        self.head.is_none() && matches!(self.rest, Rest::Nothing)
    }

    fn merge_key(&self) -> Option<&Bytes> {
        self.head.as_ref().map(|(key, _)| key)
    }

    #[inline]
    fn advance(&mut self) -> Option<(Bytes, Doc)> {
        let next = self.documents.next().map(|document| (self.merge_keys.next().unwrap_or_default(), document));
        std::mem::replace(&mut self.head, next)
    }
}
