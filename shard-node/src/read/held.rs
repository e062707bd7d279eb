//! Sorted and grouped results, which cannot be resumed by key and so wait here for the router to fetch them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bson::raw::RawDocument;
use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use shardine_protocol::Handle;
use shardine_protocol::read::{Batch, Examined, Next, ReadHeld, ReleaseHeld};
use shardine_wire::{Doc, DocListBuilder, Result, error};

use crate::shard::Shard;

/// Large enough to hide the round trip, and small enough not to delay what shares its connection for long.
const BATCH_BYTES: usize = 1 << 20;

/// A router releases what it no longer needs, so this is for a router that has died. It is long because a slow
/// cursor may spend that long on other shards' documents.
const IDLE_LIFETIME: Duration = Duration::from_secs(60 * 60);

/// Each document after its merge key, which is empty without a sort.
pub type Rows = std::vec::IntoIter<(Vec<u8>, Doc)>;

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
    pub fn serve(&self, id: u64, mut rows: Rows, documents_max: u32, examined: Examined) -> Batch {
        let mut batch = BatchBuilder::default();
        while !batch.is_full(documents_max)
            && let Some((merge_key, document)) = rows.next()
        {
            batch.push(&merge_key, &document);
        }
        if rows.len() == 0 {
            return batch.finish(Next::Done, examined);
        }
        self.0.lock().insert(id, (rows, Instant::now()));
        batch.finish(Next::Held(id), examined)
    }

    pub fn expire(&self) {
        self.0.lock().retain(|_, (_, used)| used.elapsed() < IDLE_LIFETIME);
    }
}

impl Handle<ReadHeld> for Shard {
    async fn handle(self: &Arc<Self>, ReadHeld { id }: ReadHeld) -> Result<Batch> {
        let held = self.held.0.lock().remove(&id);
        let (rows, _) =
            held.ok_or_else(|| error!(CursorNotFound, "the shard has restarted or let the cursor expire"))?;
        Ok(self.held.serve(id, rows, u32::MAX, Examined::default()))
    }
}

impl Handle<ReleaseHeld> for Shard {
    async fn handle(self: &Arc<Self>, ReleaseHeld { id }: ReleaseHeld) -> Result<()> {
        self.held.0.lock().remove(&id);
        Ok(())
    }
}
