//! A result being read: the shards' merged stream or the output of a remote stage, passed through local stages.

use std::time::Instant;

use futures_util::future::BoxFuture;
use shardine_query::{Pipeline, Spool};
use shardine_wire::{Doc, Error, Result, error};
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

use super::gather::Gather;

/// Stages that have taken more documents than this and given none are sorting or grouping, and leave the reactor.
const INLINE_DOCUMENTS: u64 = 10_000;

#[derive(Default)]
pub struct Cursor {
    put_back: Option<Doc>,
    ready: Spool,
    /// `None` once everything is in `ready`.
    source: Option<Box<Source>>,
    was_partial: bool,
    /// Having no next document does not end it.
    is_tailing: bool,
}

struct Source {
    input: Input,
    pipeline: Pipeline,
    /// How many documents the pipeline has taken since it last gave one.
    swallowed: u64,
}

pub(super) enum Input {
    Shards(Gather),
    /// What has been made so far, and what makes more.
    Made(Spool, Option<Box<dyn Producer>>),
}

/// A stage that has to wait for something, such as another collection.
pub(super) trait Producer: Send {
    /// Makes any number of documents, of which about `wanted` are needed. Returns whether there may be more.
    fn produce<'a>(
        &'a mut self,
        wanted: u32,
        deadline: Option<Instant>,
        out: &'a mut Spool,
    ) -> BoxFuture<'a, Result<bool>>;
}

impl Cursor {
    pub(super) fn new(input: Input, pipeline: Pipeline) -> Cursor {
        Cursor { source: Some(Box::new(Source { input, pipeline, swallowed: 0 })), ..Cursor::default() }
    }

    pub(super) fn tailing(self) -> Cursor {
        Cursor { is_tailing: true, ..self }
    }

    /// What `pipeline` makes of documents that are already here.
    pub fn over(documents: Vec<Doc>, pipeline: Pipeline) -> Result<Cursor> {
        Ok(Cursor::new(Input::listed(&documents)?, pipeline))
    }

    /// The next document, if that takes no waiting.
    #[inline]
    pub fn try_next(&mut self) -> Result<Option<Doc>> {
        if self.put_back.is_some() {
            return Ok(self.put_back.take());
        }
        if self.ready.is_empty()
            && let Some(source) = &mut self.source
        {
            if source.pipeline.is_empty() {
                return source.input.next();
            }
            source.pump(INLINE_DOCUMENTS, &mut self.ready)?;
        }
        self.ready.pop()
    }

    /// `wanted` is how many more documents the caller would like.
    pub async fn next(&mut self, wanted: u32, deadline: Option<Instant>) -> Result<Option<Doc>> {
        loop {
            if let Some(document) = self.try_next()? {
                return Ok(Some(document));
            }
            let Some(source) = &mut self.source else { return Ok(None) };
            if source.has_ended() {
                self.finish().await?;
            } else if source.swallowed >= INLINE_DOCUMENTS && source.input.has_next() {
                Box::pin(self.work_aside(|source, ready| source.pump(u64::MAX, ready))).await?;
            } else {
                Box::pin(source.input.refill(wanted, source.pipeline.is_empty(), deadline)).await?;
                if self.is_tailing && !source.input.has_next() {
                    return Ok(None);
                }
            }
        }
    }

    /// Whether it is known, without asking a shard, that no document is left.
    pub async fn is_exhausted(&mut self) -> Result<bool> {
        if self.source.as_ref().is_some_and(|source| source.has_ended()) {
            self.finish().await?;
        }
        Ok(self.source.is_none() && self.ready.is_empty() && self.put_back.is_none())
    }

    /// Whether a shard that was down has been left out so far.
    pub fn is_partial(&self) -> bool {
        let input = self.source.as_ref().map(|source| &source.input);
        self.was_partial || matches!(input, Some(Input::Shards(gather)) if gather.is_partial())
    }

    /// Undoes the last [`Cursor::next`].
    pub fn put_back(&mut self, document: Doc) {
        self.put_back = Some(document);
    }

    async fn finish(&mut self) -> Result<()> {
        self.was_partial = self.is_partial();
        match &mut self.source {
            Some(source) if source.swallowed < INLINE_DOCUMENTS => source.finish(&mut self.ready)?,
            _ => Box::pin(self.work_aside(Source::finish)).await?,
        }
        self.source = None;
        Ok(())
    }

    async fn work_aside(&mut self, work: fn(&mut Source, &mut Spool) -> Result<()>) -> Result<()> {
        let (Some(mut source), mut ready) = (self.source.take(), std::mem::take(&mut self.ready)) else {
            return Ok(());
        };
        let task = tokio::task::spawn_blocking(move || work(&mut source, &mut ready).map(|()| (Some(source), ready)));
        (self.source, self.ready) = task.await.map_err(stopped)??;
        Ok(())
    }
}

fn stopped(cause: JoinError) -> Error {
    error!(ShutdownInProgress, "{cause}")
}

impl Source {
    fn has_ended(&self) -> bool {
        self.pipeline.is_satisfied() || self.input.is_exhausted()
    }

    /// Pushes what the input has until the pipeline gives something, or has swallowed as much as it may.
    #[inline]
    fn pump(&mut self, swallowed_max: u64, ready: &mut Spool) -> Result<()> {
        while ready.is_empty()
            && self.swallowed < swallowed_max
            && !self.pipeline.is_satisfied()
            && let Some(document) = self.input.next()?
        {
            self.pipeline.push(&document, &mut |document| ready.push(&[], document))?;
            self.swallowed = if ready.is_empty() { self.swallowed + 1 } else { 0 };
        }
        Ok(())
    }

    fn finish(&mut self, ready: &mut Spool) -> Result<()> {
        self.pipeline.finish(&mut |document| ready.push(&[], document))
    }
}

impl Input {
    pub fn listed<'a>(documents: impl IntoIterator<Item = &'a Doc>) -> Result<Input> {
        let mut spool = Spool::default();
        documents.into_iter().try_for_each(|document| spool.push(&[], document))?;
        Ok(Input::Made(spool, None))
    }

    #[inline]
    fn next(&mut self) -> Result<Option<Doc>> {
        match self {
            Input::Shards(gather) => Ok(gather.next()),
            Input::Made(made, _) => made.pop(),
        }
    }

    fn has_next(&mut self) -> bool {
        match self {
            Input::Shards(gather) => gather.has_next(),
            Input::Made(made, _) => !made.is_empty(),
        }
    }

    fn is_exhausted(&self) -> bool {
        match self {
            Input::Shards(gather) => gather.is_exhausted(),
            Input::Made(made, producer) => made.is_empty() && producer.is_none(),
        }
    }

    async fn refill(&mut self, wanted: u32, is_whole: bool, deadline: Option<Instant>) -> Result<()> {
        let (made, slot) = match self {
            Input::Shards(gather) => return gather.refill(wanted, is_whole, deadline).await,
            Input::Made(made, slot) => (made, slot),
        };
        let (Some(mut producer), mut out) = (slot.take(), std::mem::take(made)) else { return Ok(()) };
        // Each stage reads the one before it. As a task of its own it needs no stack for that, however many there are.
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let has_more = producer.produce(wanted, deadline, &mut out).await;
            has_more.map(|has_more| (out, has_more.then_some(producer)))
        }));
        (*made, *slot) = task.await.map_err(stopped)??;
        Ok(())
    }
}
