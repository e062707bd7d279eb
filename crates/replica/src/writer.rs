//! The one writer: builds a batch against everything proposed before it, committed or not.

use std::cmp::Ordering;
use std::iter::Peekable;
use std::ops::{Bound, Deref, Range};
use std::sync::Arc;

use shardine_wire::{Clock, ClusterTime, Error, Result, error};

use crate::history::Recorder;
use crate::proposal::{Effects, Proposal};
use crate::{Change, Commit, MAX_KEY_BYTES, Replica, Scan, Slice, View, keys};

/// Reads see applied state, effects in flight and effects not yet proposed. No method waits for a commit.
///
/// A key starts with a byte of at least 0x10 and has at most [`MAX_KEY_BYTES`]. A batch with any other key is refused
/// whole when it is proposed.
pub struct Writer {
    replica: Replica,
    clock: Arc<Clock>,
    /// The commit time of the last batch proposed.
    predecessor: ClusterTime,
    batch: Batch,
}

#[derive(Default)]
struct Batch {
    effects: Effects,
    history: Recorder,
    time: Option<ClusterTime>,
    refusal: Option<Error>,
}

impl Writer {
    pub(crate) fn new(replica: Replica, clock: Arc<Clock>) -> Writer {
        Writer { predecessor: replica.snapshot().time(), replica, clock, batch: Batch::default() }
    }

    pub fn put(&mut self, key: impl Into<Slice>, value: impl Into<Slice>) {
        self.set(key.into(), Some(value.into()));
    }

    pub fn delete(&mut self, key: impl Into<Slice>) {
        self.set(key.into(), None);
    }

    fn set(&mut self, key: Slice, value: Option<Slice>) {
        if self.admit(&key) {
            self.batch.effects.set(key, value);
        }
    }

    /// Promises that keys with this prefix are never read or written again. Compaction then removes them, in no
    /// particular order, so a later read of them would see any of their past values.
    pub fn discard_prefix(&mut self, prefix: &[u8]) {
        if self.admit(prefix) {
            self.batch.effects.set(keys::discarded(prefix), Some(Slice::default()));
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
        self.batch.history.record(change);
    }

    /// The commit time of the batch being built, which is later than that of every batch before it.
    pub fn time(&mut self) -> ClusterTime {
        *self.batch.time.get_or_insert_with(|| self.clock.tick())
    }

    /// Sends the batch, which commits atomically and after those before it. With nothing pending, the result only
    /// waits for those before it.
    pub fn propose(&mut self) -> Commit {
        let Batch { mut effects, mut history, time, refusal } = std::mem::take(&mut self.batch);
        if let Some(error) = refusal {
            return Commit::ready(Err(error));
        }
        let history = history.finish();
        if effects.values().is_empty() && history.is_none() {
            return self.replica.pipeline().submit(None);
        }
        let time = time.unwrap_or_else(|| self.clock.tick());
        if history.is_some() {
            effects.set(keys::history(time), history);
        }
        let predecessor = std::mem::replace(&mut self.predecessor, time);
        self.replica.pipeline().submit(Some(Proposal { predecessor, time, clock: self.clock.now(), effects }))
    }

    fn scan_towards(&self, start: &[u8], end: &[u8], descending: bool) -> Scan<'_> {
        let Some(range) = keys::callers_range(start, end) else { return Box::new(std::iter::empty()) };
        // The proposals come first: one leaves the pipeline only after new snapshots show it.
        let in_flight = self.replica.pipeline().proposals_touching(&range);
        let mut scan = self.replica.snapshot().scan_range(range.clone(), descending);
        for proposal in in_flight {
            scan = overlay(scan, EffectsOf(proposal), &range, descending);
        }
        overlay(scan, &self.batch.effects, &range, descending)
    }
}

impl View for Writer {
    fn get(&self, key: &[u8]) -> Result<Option<Slice>> {
        if !keys::is_callers(key) {
            return Ok(None);
        }
        match self.batch.effects.values().get(key).cloned().or_else(|| self.replica.pipeline().effect_on(key)) {
            Some(value) => Ok(value),
            None => self.replica.snapshot().get(key),
        }
    }

    fn scan(&self, start: &[u8], end: &[u8]) -> Scan<'_> {
        self.scan_towards(start, end, false)
    }

    fn scan_back(&self, start: &[u8], end: &[u8]) -> Scan<'_> {
        self.scan_towards(start, end, true)
    }
}

struct EffectsOf(Arc<Proposal>);

impl Deref for EffectsOf {
    type Target = Effects;

    fn deref(&self) -> &Effects {
        &self.0.effects
    }
}

/// The scan `below` as it is once `effects` are applied.
fn overlay<'a>(
    below: Scan<'a>,
    effects: impl Deref<Target = Effects> + 'a,
    range: &Range<Slice>,
    descending: bool,
) -> Scan<'a> {
    let mut rest = (Bound::Included(range.start.clone()), Bound::Excluded(range.end.clone()));
    // Seeking at each step lets the iterator own the effects that it walks.
    let mut above = std::iter::from_fn(move || {
        let mut remaining = effects.values().range::<Slice, _>((rest.0.as_ref(), rest.1.as_ref()));
        let (key, value) = if descending { remaining.next_back() } else { remaining.next() }?;
        *(if descending { &mut rest.1 } else { &mut rest.0 }) = Bound::Excluded(key.clone());
        Some((key.clone(), value.clone()))
    })
    .fuse()
    .peekable();
    if above.peek().is_none() {
        return below;
    }
    Box::new(Overlay { above, below: below.peekable(), descending })
}

struct Overlay<'a, Above: Iterator> {
    above: Peekable<Above>,
    below: Peekable<Scan<'a>>,
    descending: bool,
}

impl<Above: Iterator<Item = (Slice, Option<Slice>)>> Iterator for Overlay<'_, Above> {
    type Item = Result<(Slice, Slice)>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let order = match (self.above.peek(), self.below.peek()) {
                (None, _) | (_, Some(Err(_))) => Ordering::Greater,
                (Some(_), None) => Ordering::Less,
                (Some((above, _)), Some(Ok((below, _)))) if self.descending => below.cmp(above),
                (Some((above, _)), Some(Ok((below, _)))) => above.cmp(below),
            };
            match order {
                Ordering::Greater => return self.below.next(),
                Ordering::Equal => drop(self.below.next()),
                Ordering::Less => {}
            }
            if let (key, Some(value)) = self.above.next()? {
                return Some(Ok((key, value)));
            }
        }
    }
}
