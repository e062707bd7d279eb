//! A result being read: the shards' merged stream, passed through the router's stages.

use std::collections::VecDeque;
use std::time::Instant;

use shardine_query::Pipeline;
use shardine_wire::{Doc, Result, bail, error};

use super::gather::Gather;

/// A sort or a group over more documents than this is finished off the reactor.
const INLINE_DOCUMENTS: u64 = 10_000;

/// Room for the output of a sort or a group, and a bound on what `$unwind` makes of one document.
const READY_BYTES_MAX: usize = 1 << 30;

#[derive(Default)]
pub struct Cursor {
    ready: VecDeque<Doc>,
    /// `None` once everything is in `ready`.
    source: Option<Source>,
    was_partial: bool,
}

struct Source {
    gather: Gather,
    pipeline: Pipeline,
    pushed: u64,
}

impl Cursor {
    pub(super) fn gathering(gather: Gather, pipeline: Pipeline) -> Cursor {
        Cursor { ready: VecDeque::new(), source: Some(Source { gather, pipeline, pushed: 0 }), was_partial: false }
    }

    /// What `pipeline` makes of documents that are already here.
    pub fn over(documents: Vec<Doc>, mut pipeline: Pipeline) -> Result<Cursor> {
        let mut ready = VecDeque::new();
        for document in documents {
            pipeline.push(&document, &mut into(&mut ready))?;
        }
        pipeline.finish(&mut into(&mut ready))?;
        Ok(Cursor { ready, source: None, was_partial: false })
    }

    /// The next document, if that takes no waiting.
    #[inline]
    pub fn try_next(&mut self) -> Result<Option<Doc>> {
        while self.ready.is_empty()
            && let Some(Source { gather, pipeline, pushed }) = &mut self.source
            && !pipeline.is_satisfied()
            && let Some(document) = gather.next()
        {
            if pipeline.is_empty() {
                return Ok(Some(document));
            }
            *pushed += 1;
            pipeline.push(&document, &mut into(&mut self.ready))?;
        }
        Ok(self.ready.pop_front())
    }

    /// `wanted` is how many more documents the caller would like.
    pub async fn next(&mut self, wanted: u32, deadline: Option<Instant>) -> Result<Option<Doc>> {
        loop {
            if let Some(document) = self.try_next()? {
                return Ok(Some(document));
            }
            match &mut self.source {
                None => return Ok(None),
                Some(source) if source.has_ended() => self.finish().await?,
                Some(source) => Box::pin(source.gather.refill(wanted, source.pipeline.is_empty(), deadline)).await?,
            }
        }
    }

    /// Whether it is known, without asking a shard, that no document is left.
    pub async fn is_exhausted(&mut self) -> Result<bool> {
        if self.source.as_ref().is_some_and(Source::has_ended) {
            self.finish().await?;
        }
        Ok(self.source.is_none() && self.ready.is_empty())
    }

    /// Whether a shard that was down has been left out so far.
    pub fn is_partial(&self) -> bool {
        self.was_partial || self.source.as_ref().is_some_and(|source| source.gather.is_partial())
    }

    pub fn put_back(&mut self, document: Doc) {
        self.ready.push_front(document);
    }

    async fn finish(&mut self) -> Result<()> {
        self.was_partial = self.is_partial();
        let Some(Source { mut pipeline, pushed, .. }) = self.source.take() else { return Ok(()) };
        if pushed <= INLINE_DOCUMENTS {
            return pipeline.finish(&mut into(&mut self.ready));
        }
        let mut ready = std::mem::take(&mut self.ready);
        let finish = tokio::task::spawn_blocking(move || {
            let outcome = pipeline.finish(&mut into(&mut ready));
            outcome.map(|()| ready)
        });
        self.ready = finish.await.map_err(|cause| error!(ShutdownInProgress, "{cause}"))??;
        Ok(())
    }
}

impl Source {
    fn has_ended(&self) -> bool {
        self.pipeline.is_satisfied() || self.gather.is_exhausted()
    }
}

fn into(ready: &mut VecDeque<Doc>) -> impl FnMut(&bson::RawDocument) -> Result<()> {
    let mut bytes = 0;
    move |document| {
        bytes += document.as_bytes().len();
        if bytes > READY_BYTES_MAX {
            bail!(ExceededMemoryLimit, "the pipeline makes over {READY_BYTES_MAX} bytes at once");
        }
        ready.push_back(document.into());
        Ok(())
    }
}
