//! Puts effects into the active memtable, and seals it when it is full.
//!
//! The writer's effects go in before they are proposed, so that it reads them as it reads anything else. No snapshot
//! shows them until their entry is applied, which then only has to publish its time. If the writer's
//! tenure ends first, they are taken back, and whatever commits after all is inserted as on a follower.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use shardine_wire::ClusterTime;
use tokio_util::sync::CancellationToken;

use super::memtable::Memtable;
use super::{Applied, Engine};
use crate::keys;
use crate::proposal::{Effect, Proposal};
use crate::raft::LeaderId;

/// A few hundred microseconds of work, after which reads on the same thread get their turn.
const BYTES_PER_TURN: usize = 32 << 10;

pub(super) struct Inserter {
    active: Arc<Memtable>,
    /// The commit time of the last whole batch.
    written: ClusterTime,
    /// The memtables whose last batch is not applied yet, each with that batch's time. Oldest first.
    sealed: VecDeque<(ClusterTime, Arc<Memtable>)>,
    /// The leader that made the latest entry to be applied.
    leader: Option<LeaderId>,
    /// The one pen that may write, and what to cancel when it no longer may.
    writing: Option<(Pen, CancellationToken)>,
    pens_made: u64,
}

/// The right to insert effects that are not committed yet.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Pen(u64);

impl Inserter {
    pub fn new(active: Arc<Memtable>, written: ClusterTime) -> Inserter {
        Inserter { active, written, sealed: VecDeque::new(), leader: None, writing: None, pens_made: 0 }
    }

    #[inline]
    fn takes(&self, pen: Pen) -> bool {
        self.writing.as_ref().is_some_and(|(current, _)| *current == pen)
    }
}

impl Engine {
    /// For a leader that has applied an entry of its own, and has no other in flight. `None` if it is deposed already.
    pub fn begin_writing(&self, leader: LeaderId, ended: CancellationToken) -> Option<Pen> {
        let mut inserter = self.inserter.lock();
        if inserter.leader != Some(leader) || inserter.writing.is_some() {
            return None;
        }
        inserter.pens_made += 1;
        let pen = Pen(inserter.pens_made);
        inserter.writing = Some((pen, ended));
        Some(pen)
    }

    pub fn end_writing(&self) {
        self.take_back(&mut self.inserter.lock());
    }

    /// Comes before each entry is applied.
    pub fn follow(&self, leader: Option<LeaderId>) {
        let mut inserter = self.inserter.lock();
        if std::mem::replace(&mut inserter.leader, leader) != leader {
            self.take_back(&mut inserter);
        }
    }

    fn take_back(&self, inserter: &mut Inserter) {
        let Some((_, ended)) = inserter.writing.take() else { return };
        ended.cancel();
        // Only the oldest of the memtables that are not flushing has anything that is applied.
        let unapplied = inserter.sealed.len();
        if let Some((_, oldest)) = std::mem::take(&mut inserter.sealed).pop_front() {
            inserter.active = oldest;
            self.sealed_memtables.fetch_sub(unapplied, SeqCst);
            self.change_layers(|layers| drop(layers.memtables.drain(..unapplied)));
        }
        inserter.written = self.snapshot().time();
        inserter.active.revert_to(inserter.written);
    }

    #[inline]
    pub fn insert(&self, pen: Pen, effect: Effect, time: ClusterTime) {
        let inserter = self.inserter.lock();
        if inserter.takes(pen) {
            inserter.active.insert(effect, time);
        }
    }

    /// Takes back what was inserted since the last whole batch.
    pub fn abandon_batch(&self, pen: Pen) {
        let inserter = self.inserter.lock();
        if inserter.takes(pen) {
            inserter.active.revert_to(inserter.written);
        }
    }

    /// Returns the batch, and whether it was its memtable's last and so must be the last of its entry too.
    pub fn finish_batch(&self, pen: Pen, time: ClusterTime) -> Option<(Bytes, bool)> {
        let mut inserter = self.inserter.lock();
        inserter.takes(pen).then(|| (inserter.active.finish_batch(), self.advance(&mut inserter, time)))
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
        {
            let mut inserter = self.inserter.lock();
            if inserter.writing.is_some() {
                return self.show(&mut inserter, proposal, applied);
            }
        }
        let mut turn_bytes = 0;
        for batch in &proposal.batches {
            self.inserter.lock().active.adopt_batch(batch, proposal.time);
            turn_bytes += batch.len();
            if turn_bytes >= BYTES_PER_TURN {
                turn_bytes = 0;
                tokio::task::yield_now().await;
            }
        }
        let mut inserter = self.inserter.lock();
        self.advance(&mut inserter, proposal.time);
        self.show(&mut inserter, proposal, applied);
    }

    fn show(&self, inserter: &mut Inserter, proposal: &Proposal, applied: &mut Applied) {
        self.publish(proposal.time);
        // Only now is every snapshot that may read the discarded keys older than any compaction that removes them.
        if proposal.discards {
            proposal.effects().filter_map(|(key, _)| keys::discarded_prefix(key)).for_each(|one| self.garbage.add(one));
            self.backlog.request_compaction();
        }
        self.flush_sealed(inserter, applied);
    }

    /// Hands all that is applied to the flush thread, which ends any writing.
    pub fn flush_applied(&self, applied: &mut Applied) {
        let mut inserter = self.inserter.lock();
        self.take_back(&mut inserter);
        self.seal_active(&mut inserter, applied.time);
        self.flush_sealed(&mut inserter, applied);
    }

    /// A seal ends an entry, so at most one memtable is due.
    fn flush_sealed(&self, inserter: &mut Inserter, applied: &mut Applied) {
        let Some((_, memtable)) = inserter.sealed.pop_front_if(|(time, _)| *time <= applied.time) else { return };
        applied.horizon = self.readers.lock().advance_horizon(applied.first_time);
        self.backlog.request_flush(memtable, applied.clone());
    }
}
