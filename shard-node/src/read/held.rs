//! Sorted and grouped results, which cannot be resumed by key and so wait here for the router to fetch them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bson::raw::RawDocument;
use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use shardine_protocol::Handle;
use shardine_protocol::read::{Batch, Examined, Next, ReadHeld, ReleaseHeld, Resume};
use shardine_query::Runs;
use shardine_wire::{DocListBuilder, Result, bail, error};

use crate::member::Member;

/// Large enough to hide the round trip, and small enough to stay in the processor's cache on its way out.
const BATCH_BYTES: usize = 256 << 10;

/// Under the largest message that a link carries.
const BATCH_BYTES_MAX: usize = 128 << 20;

/// What all the held results of a shard may take of its memory.
const HELD_BYTES_MAX: usize = 2 << 30;

/// A router releases what it no longer needs, so this is for a router that has died. It is long because a slow
/// cursor may spend that long on other shards' documents.
const IDLE_LIFETIME: Duration = Duration::from_secs(60 * 60);

pub struct Rows {
    /// Each document under its merge key, which is empty without a sort.
    pub runs: Runs,
    /// How to make them again, if each has a merge key.
    pub resume: Option<Resume>,
}

fn check_room(bytes: usize) -> Result<()> {
    if bytes > HELD_BYTES_MAX {
        bail!(
            QueryExceededMemoryLimitNoDiskUseAllowed,
            "a shard holds at most {HELD_BYTES_MAX} bytes of sorted results"
        );
    }
    Ok(())
}

#[derive(Default)]
pub struct BatchBuilder {
    documents: DocListBuilder,
    merge_keys: Vec<Bytes>,
}

impl BatchBuilder {
    #[inline]
    pub fn push(&mut self, merge_key: &[u8], document: &RawDocument) {
        self.documents.push(document);
        if !merge_key.is_empty() {
            self.merge_keys.push(Bytes::copy_from_slice(merge_key));
        }
    }

    /// `$unwind` can make any number of documents from one, and a batch cannot end among them.
    pub fn check_size(&self) -> Result<()> {
        if self.documents.size() > BATCH_BYTES_MAX {
            bail!(ExceededMemoryLimit, "the pipeline makes over {BATCH_BYTES_MAX} bytes out of one document");
        }
        Ok(())
    }

    pub fn is_full(&self, documents_max: u32) -> bool {
        self.documents.count() >= documents_max as usize || self.documents.size() >= BATCH_BYTES
    }

    pub fn finish(self, next: Next, examined: Examined) -> Batch {
        Batch { documents: self.documents.finish(), merge_keys: self.merge_keys, next, examined }
    }
}

#[derive(Default)]
pub struct HeldResults(Mutex<HashMap<u64, (Rows, Instant)>>);

impl HeldResults {
    /// The next batch of `rows`. The rest is held under `id`.
    pub fn serve(&self, id: u64, mut rows: Rows, documents_max: u32, examined: Examined) -> Result<Batch> {
        let mut batch = BatchBuilder::default();
        // A batch never ends among equal keys, so that its last says where to resume.
        while let Some((merge_key, document)) = rows.runs.front()?
            && (!batch.is_full(documents_max) || batch.merge_keys.last().is_some_and(|last| last == merge_key))
        {
            batch.push(merge_key, document);
            batch.check_size()?;
            rows.runs.advance();
        }
        if rows.runs.is_empty() {
            return Ok(batch.finish(Next::Done, examined));
        }
        let resume = rows.resume.clone().zip(batch.merge_keys.last().cloned());
        let (mut held, resume) = (self.0.lock(), resume.map(|(resume, after)| Resume { after, ..resume }));
        check_room(held.values().map(|(rows, _)| rows.runs.memory_bytes()).sum::<usize>() + rows.runs.memory_bytes())?;
        held.insert(id, (rows, Instant::now()));
        Ok(batch.finish(Next::Held(id, resume), examined))
    }

    pub fn expire(&self) {
        self.0.lock().retain(|_, (_, used)| used.elapsed() < IDLE_LIFETIME);
    }
}

impl Handle<ReadHeld> for Member {
    async fn handle(self: &Arc<Self>, ReadHeld { id }: ReadHeld) -> Result<Batch> {
        let held = self.held.0.lock().remove(&id);
        let (rows, _) =
            held.ok_or_else(|| error!(CursorNotFound, "the shard's member has restarted or let the cursor expire"))?;
        self.held.serve(id, rows, u32::MAX, Examined::default())
    }
}

impl Handle<ReleaseHeld> for Member {
    async fn handle(self: &Arc<Self>, ReleaseHeld { id }: ReleaseHeld) -> Result<()> {
        self.held.0.lock().remove(&id);
        Ok(())
    }
}
