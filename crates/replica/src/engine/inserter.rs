//! Puts effects into the active memtable, and seals it when it is full.
//!
//! The writer's effects go in before they are proposed, so that it reads them as it reads anything else. No snapshot
//! shows them until their entry is applied, which then only has to publish its time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use shardine_wire::ClusterTime;

use super::memtable::Memtable;
use super::{Applied, Engine};
use crate::keys;
use crate::proposal::{Effect, Proposal};

/// A few hundred microseconds of work, after which reads on the same thread get their turn.
const BYTES_PER_TURN: usize = 32 << 10;

pub(super) struct Inserter {
    active: Arc<Memtable>,
    /// The commit time of the last whole batch.
    written: ClusterTime,
    /// The memtables whose last batch is not applied yet, each with that batch's time. Oldest first.
    sealed: VecDeque<(ClusterTime, Arc<Memtable>)>,
}

impl Inserter {
    pub fn new(active: Arc<Memtable>, written: ClusterTime) -> Inserter {
        Inserter { active, written, sealed: VecDeque::new() }
    }
}

impl Engine {
    #[inline]
    pub fn insert(&self, effect: Effect, time: ClusterTime) {
        self.inserter.lock().active.insert(effect, time);
    }

    /// Takes back what was inserted since the last whole batch.
    pub fn abandon_batch(&self) {
        let inserter = self.inserter.lock();
        inserter.active.revert_to(inserter.written);
    }

    /// Returns the batch, and whether it was its memtable's last and so must be the last of its entry too.
    pub fn finish_batch(&self, time: ClusterTime) -> (Bytes, bool) {
        let mut inserter = self.inserter.lock();
        (inserter.active.finish_batch(), self.advance(&mut inserter, time))
    }

    /// Returns whether it sealed the memtable.
    fn advance(&self, inserter: &mut Inserter, time: ClusterTime) -> bool {
        inserter.written = time;
        let is_full = inserter.active.bytes() >= self.limits.memtable_bytes;
        if is_full {
            self.seal_active(inserter, time);
        }
        is_full
    }

    fn seal_active(&self, inserter: &mut Inserter, time: ClusterTime) {
        let sealed = std::mem::take(&mut inserter.active);
        inserter.sealed.push_back((time, sealed));
        self.sealed_memtables.fetch_add(1, SeqCst);
        self.change_layers(|layers| layers.memtables.insert(0, inserter.active.clone()));
    }

    /// Snapshots show none of the proposal's effects until they show all. `applied` includes the proposal.
    pub async fn apply(&self, proposal: &Proposal, applied: &mut Applied) {
        if proposal.time > self.inserter.lock().written {
            let mut turn_bytes = 0;
            for batch in &proposal.batches {
                self.inserter.lock().active.adopt_batch(batch, proposal.time);
                turn_bytes += batch.len();
                if turn_bytes >= BYTES_PER_TURN {
                    turn_bytes = 0;
                    tokio::task::yield_now().await;
                }
            }
            self.advance(&mut self.inserter.lock(), proposal.time);
        }
        self.publish(proposal.time);
        // Only now is every snapshot that may read the discarded keys older than any compaction that removes them.
        if proposal.discards {
            proposal.effects().filter_map(|(key, _)| keys::discarded_prefix(key)).for_each(|one| self.garbage.add(one));
            self.backlog.request_compaction();
        }
        self.flush_sealed(applied);
    }

    /// Hands all that is applied to the flush thread. Batches in flight are left out, so none of them may commit.
    pub fn flush_applied(&self, applied: &mut Applied) {
        self.seal_active(&mut self.inserter.lock(), applied.time);
        self.flush_sealed(applied);
    }

    fn flush_sealed(&self, applied: &mut Applied) {
        let mut inserter = self.inserter.lock();
        let Some(last) = inserter.sealed.iter().rposition(|(time, _)| *time <= applied.time) else { return };
        applied.horizon = self.readers.lock().advance_horizon(applied.first_time);
        inserter.sealed.drain(..=last).for_each(|(_, memtable)| self.backlog.request_flush(memtable, applied.clone()));
    }
}
