//! Consistent views of the engine, and how much history they have.

use std::ops::Range;
use std::sync::{Arc, Weak};

use shardine_wire::{ClusterTime, Result, bail};

use super::layers::Layers;
use super::{Applied, Engine};
use crate::{HISTORY_WINDOW, HistoryEntry, Scan, Slice, View, keys};

/// The state after some whole batch. It retains its memtables and tables, so hold it briefly.
#[derive(Clone)]
pub struct Snapshot(Arc<Published>);

struct Published {
    layers: Arc<Layers>,
    time: ClusterTime,
    horizon: ClusterTime,
}

impl Snapshot {
    /// The commit time of the last batch in it.
    pub fn time(&self) -> ClusterTime {
        self.0.time
    }

    /// The batches later than `after` that recorded changes, in order.
    pub fn history(&self, after: ClusterTime) -> Result<impl Iterator<Item = Result<HistoryEntry>> + Send + use<>> {
        if after < self.0.horizon {
            bail!(SnapshotTooOld, "history is trimmed up to {}, past {}", self.0.horizon.date(), after.date());
        }
        let start = keys::history(ClusterTime(after.0.saturating_add(1)));
        let pairs = self.0.layers.scan(&start[..]..&[keys::HISTORY + 1][..], self.0.time, false);
        Ok(pairs.map(|pair| pair.and_then(|(key, value)| HistoryEntry::decode(&key, value))))
    }

    pub(super) fn layers(&self) -> &Layers {
        &self.0.layers
    }

    /// A later `time` than its own shows batches in flight too.
    #[inline]
    pub(crate) fn get_at(&self, key: &[u8], time: ClusterTime) -> Result<Option<Slice>> {
        if keys::is_callers(key) { self.0.layers.get(key, time) } else { Ok(None) }
    }

    pub(crate) fn scan_at(&self, range: Range<&[u8]>, time: ClusterTime, descending: bool) -> Scan<'static> {
        match keys::callers_range(range) {
            Some(range) => Box::new(self.0.layers.scan(range, time, descending)),
            None => Box::new(std::iter::empty()),
        }
    }
}

impl View for Snapshot {
    fn get(&self, key: &[u8]) -> Result<Option<Slice>> {
        self.get_at(key, self.0.time)
    }

    fn scan(&self, start: &[u8], end: &[u8]) -> Scan<'_> {
        self.scan_at(start..end, self.0.time, false)
    }

    fn scan_back(&self, start: &[u8], end: &[u8]) -> Scan<'_> {
        self.scan_at(start..end, self.0.time, true)
    }
}

/// Keeps history from being trimmed. It lives in this process only.
pub struct HistoryPin(Arc<ClusterTime>);

impl HistoryPin {
    /// Every batch later than this is kept.
    pub fn time(&self) -> ClusterTime {
        *self.0
    }
}

/// What new readers get, and the history that earlier ones have pinned.
pub(super) struct Readers {
    latest: Snapshot,
    pins: Vec<Weak<ClusterTime>>,
    horizon: ClusterTime,
}

impl Engine {
    /// Shows new snapshots every batch up to `time`.
    pub(super) fn publish(&self, time: ClusterTime) {
        let mut readers = self.readers.lock();
        let layers = readers.latest.0.layers.clone();
        readers.replace_latest(layers, time);
    }

    /// Shows new snapshots the same state through other layers.
    pub(super) fn change_layers(&self, change: impl FnOnce(&mut Layers)) {
        let mut readers = self.readers.lock();
        let (old, time) = (readers.latest.0.layers.clone(), readers.latest.time());
        let mut layers = Layers::clone(&old);
        change(&mut layers);
        readers.replace_latest(Arc::new(layers), time);
        drop(readers);
        self.backlog.retire(old);
    }
}

impl Readers {
    pub fn new(layers: Layers, applied: &Applied) -> Readers {
        let Applied { time, horizon, .. } = *applied;
        let latest = Snapshot(Arc::new(Published { layers: Arc::new(layers), time, horizon }));
        Readers { latest, pins: Vec::new(), horizon }
    }

    pub fn latest(&self) -> &Snapshot {
        &self.latest
    }

    fn replace_latest(&mut self, layers: Arc<Layers>, time: ClusterTime) {
        self.latest = Snapshot(Arc::new(Published { layers, time, horizon: self.horizon }));
    }

    pub fn pin_history(&mut self) -> HistoryPin {
        let time = Arc::new(self.latest.time());
        self.pins.retain(|pin| pin.strong_count() > 0);
        self.pins.push(Arc::downgrade(&time));
        HistoryPin(time)
    }

    /// Gives up the history that is behind the window and every pin, and returns the new horizon.
    pub fn advance_horizon(&mut self, first_time: Option<ClusterTime>) -> ClusterTime {
        let pins = self.pins.iter().filter_map(Weak::upgrade);
        let cutoff = pins.fold(self.latest.time().earlier_by(HISTORY_WINDOW), |cutoff, pin| cutoff.min(*pin));
        // Until the first batch falls behind, history is whole and can be read from any time.
        if first_time.is_some_and(|first_time| first_time <= cutoff) {
            self.horizon = self.horizon.max(cutoff);
        }
        self.horizon
    }
}
