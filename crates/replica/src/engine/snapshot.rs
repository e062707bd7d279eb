//! Consistent views of the engine, and the record of which ones are still held.

use std::ops::{Bound, Range};
use std::sync::{Arc, Weak};

use lsm_tree::{AbstractTree, SeqNo, Tree};
use shardine_wire::{ClusterTime, Result, bail};

use super::{Applied, engine_error};
use crate::{HISTORY_WINDOW, HistoryEntry, Scan, Slice, View, keys};

/// The state after some whole batch. It retains every later memtable and table, so hold it briefly.
#[derive(Clone)]
pub struct Snapshot(Arc<Published>);

struct Published {
    tree: Tree,
    /// Versions with a lower number are visible.
    seqno: SeqNo,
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
        let bounds = (Bound::Excluded(keys::history(after)), Bound::Excluded(keys::end_of(keys::HISTORY)));
        Ok(self.clone().pairs(bounds).map(|pair| pair.and_then(|(key, value)| HistoryEntry::decode(&key, value))))
    }

    pub(crate) fn scan_range(self, range: Range<Slice>, descending: bool) -> Scan<'static> {
        let pairs = self.pairs((Bound::Included(range.start), Bound::Excluded(range.end)));
        if descending { Box::new(pairs.rev()) } else { Box::new(pairs) }
    }

    fn pairs(self, bounds: (Bound<Slice>, Bound<Slice>)) -> impl DoubleEndedIterator<Item = Result<(Slice, Slice)>> {
        self.0.tree.create_range::<Slice, _>(&bounds, self.0.seqno, None).map(move |pair| {
            // The iterator holds the snapshot, or the versions ahead of it could be pruned.
            let _held = &self;
            pair.map_err(engine_error)
        })
    }

    fn scan_towards(&self, start: &[u8], end: &[u8], descending: bool) -> Scan<'static> {
        match keys::callers_range(start, end) {
            Some(range) => self.clone().scan_range(range, descending),
            None => Box::new(std::iter::empty()),
        }
    }
}

impl View for Snapshot {
    fn get(&self, key: &[u8]) -> Result<Option<Slice>> {
        if !keys::is_callers(key) {
            return Ok(None);
        }
        self.0.tree.get(key, self.0.seqno).map_err(engine_error)
    }

    fn scan(&self, start: &[u8], end: &[u8]) -> Scan<'_> {
        self.scan_towards(start, end, false)
    }

    fn scan_back(&self, start: &[u8], end: &[u8]) -> Scan<'_> {
        self.scan_towards(start, end, true)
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

/// Who may still read what.
pub(super) struct Readers {
    latest: Snapshot,
    /// Earlier snapshots that may still be held, oldest first.
    earlier: Vec<(SeqNo, Weak<Published>)>,
    pins: Vec<Weak<ClusterTime>>,
    horizon: ClusterTime,
    /// While an entry is half inserted, no later sequence number may be published.
    inserting: bool,
}

impl Readers {
    pub fn new(tree: Tree, seqno: SeqNo, applied: &Applied) -> Readers {
        let Applied { time, horizon, .. } = *applied;
        let latest = Snapshot(Arc::new(Published { tree, seqno, time, horizon }));
        Readers { latest, earlier: Vec::new(), pins: Vec::new(), horizon, inserting: false }
    }

    pub fn latest(&self) -> &Snapshot {
        &self.latest
    }

    /// The sequence numbers of all snapshots that are held or can be taken, ascending.
    pub fn seqnos(&self) -> impl Iterator<Item = SeqNo> {
        let held = self.earlier.iter().filter(|(_, snapshot)| snapshot.strong_count() > 0);
        held.map(|(seqno, _)| *seqno).chain([self.latest.0.seqno])
    }

    pub fn begin_entry(&mut self) {
        self.inserting = true;
    }

    pub fn finish_entry(&mut self, seqno: SeqNo, time: ClusterTime) {
        self.inserting = false;
        self.publish(seqno, time);
    }

    /// Shows the same state through the tree's newest tables, so that an idle store lets go of the old ones.
    pub fn refresh(&mut self, seqno: SeqNo) {
        if !self.inserting {
            self.publish(seqno, self.latest.time());
        }
    }

    fn publish(&mut self, seqno: SeqNo, time: ClusterTime) {
        let next = Published { tree: self.latest.0.tree.clone(), seqno, time, horizon: self.horizon };
        let Snapshot(previous) = std::mem::replace(&mut self.latest, Snapshot(Arc::new(next)));
        self.earlier.retain(|(_, snapshot)| snapshot.strong_count() > 0);
        self.earlier.push((previous.seqno, Arc::downgrade(&previous)));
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
