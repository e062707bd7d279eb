//! The one writer: builds a batch against everything proposed before it, committed or not.

use std::sync::Arc;

use shardine_wire::{Clock, ClusterTime, Error, Result, error};

use crate::history::Recorder;
use crate::proposal::Proposal;
use crate::{Change, Commit, MAX_KEY_BYTES, Scan, Slice, Tenure, View, keys};

const AFTER_EVERYTHING: ClusterTime = ClusterTime(u64::MAX);

/// Reads see applied state, effects in flight and effects not yet proposed. No method waits for a commit.
///
/// A key starts with a byte of at least 0x10 and has at most [`MAX_KEY_BYTES`]. A batch with any other key is refused
/// whole when it is proposed. So is every batch once the tenure has ended, after which reads mean nothing.
pub struct Writer {
    tenure: Arc<Tenure>,
    clock: Arc<Clock>,
    /// The commit time of the last batch proposed.
    predecessor: ClusterTime,
    history: Recorder,
    batch: Batch,
}

#[derive(Default)]
struct Batch {
    time: Option<ClusterTime>,
    has_effects: bool,
    discards: bool,
    refusal: Option<Error>,
}

impl Writer {
    pub(crate) fn new(tenure: Arc<Tenure>, clock: Arc<Clock>) -> Writer {
        let (history, batch) = Default::default();
        Writer { predecessor: tenure.snapshot().time(), tenure, clock, history, batch }
    }

    pub fn tenure(&self) -> &Arc<Tenure> {
        &self.tenure
    }

    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        if self.admit(key.as_ref()) {
            self.set(key.as_ref(), Some(value.as_ref()));
        }
    }

    pub fn delete(&mut self, key: impl AsRef<[u8]>) {
        if self.admit(key.as_ref()) {
            self.set(key.as_ref(), None);
        }
    }

    fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        let time = self.time();
        self.batch.has_effects = true;
        self.tenure.engine.insert(self.tenure.pen, (key, value), time);
    }

    /// Promises that keys with this prefix are never read or written again. Compaction then removes them, in no
    /// particular order, so a later read of them would see any of their past values.
    pub fn discard_prefix(&mut self, prefix: &[u8]) {
        if self.admit(prefix) {
            self.batch.discards = true;
            self.set(&keys::discarded(prefix), Some(&[]));
        }
    }

    /// A key that made the engine panic would do so again on every replay, so it must not reach the log.
    fn admit(&mut self, key: &[u8]) -> bool {
        let valid = keys::is_callers(key);
        if !valid {
            let bytes = key.len();
            self.batch.refusal =
                Some(error!(BadValue, "a key of {bytes} bytes is reserved or over the limit of {MAX_KEY_BYTES}"));
        }
        valid
    }

    /// Adds to the history of the batch being built.
    pub fn record(&mut self, change: Change<'_>) {
        self.history.record(change);
    }

    /// The commit time of the batch being built, which is later than that of every batch before it.
    pub fn time(&mut self) -> ClusterTime {
        *self.batch.time.get_or_insert_with(|| self.clock.tick())
    }

    /// Sends the batch, which commits atomically and after those before it. With nothing pending, the result only
    /// waits for those before it.
    pub fn propose(&mut self) -> Commit {
        match self.propose_unhurried() {
            Ok(()) => self.tenure.pipeline.wait_for_all(),
            Err(error) => Commit::ready(Err(error)),
        }
    }

    /// Ends the batch, but lets it wait for more to share its sync with, until a [`Writer::propose`].
    pub fn propose_unhurried(&mut self) -> Result<()> {
        if let Some(history) = self.history.take() {
            let key = keys::history(self.time());
            self.set(&key, Some(&history));
        }
        let Batch { time, has_effects, discards, refusal } = std::mem::take(&mut self.batch);
        let Tenure { engine, pipeline, pen, .. } = &*self.tenure;
        if let Some(error) = refusal {
            engine.abandon_batch(*pen);
            return Err(error);
        }
        let Some(time) = time.filter(|_| has_effects) else { return self.tenure.check() };
        let (effects, ends_entry) = engine.finish_batch(*pen, time).ok_or_else(Tenure::interruption)?;
        let predecessor = std::mem::replace(&mut self.predecessor, time);
        let proposal = Proposal { predecessor, time, clock: self.clock.now(), discards, batches: vec![effects] };
        pipeline.submit(proposal, ends_entry)
    }
}

impl View for Writer {
    fn get(&self, key: &[u8]) -> Result<Option<Slice>> {
        self.tenure.snapshot().get_at(key, AFTER_EVERYTHING)
    }

    fn scan(&self, start: &[u8], end: &[u8]) -> Scan<'_> {
        self.tenure.snapshot().scan_at(start..end, AFTER_EVERYTHING, false)
    }

    fn scan_back(&self, start: &[u8], end: &[u8]) -> Scan<'_> {
        self.tenure.snapshot().scan_at(start..end, AFTER_EVERYTHING, true)
    }
}
