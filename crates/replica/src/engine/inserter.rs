//! Writes entries into the active memtable, and seals it when it is full.
//!
//! It works on the memtable's skip list directly. That skips the tree's lock, which a manifest sync holds, and lets it
//! remove versions that nobody can read: a scan walks every version of each key that it passes.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use lsm_tree::{AbstractTree, InternalValue, Memtable, SeqNo, ValueType};

use super::{Applied, Engine};
use crate::proposal::Proposal;
use crate::{Slice, keys};

/// A few hundred microseconds of work, after which reads on the same thread get their turn.
const EFFECTS_PER_TURN: usize = 256;

/// Each write adds one version of its key and looks at this many, so pruning keeps up at a bounded cost.
const MAX_VERSIONS_EXAMINED: usize = 16;

pub(crate) struct Inserter {
    engine: Arc<Engine>,
    memtable: Arc<Memtable>,
    /// Counts pruned versions too: the log holds them until this memtable is flushed.
    bytes: usize,
    /// The sequence numbers of the snapshots that can be read while the present entry is inserted.
    readers: Vec<SeqNo>,
}

impl Inserter {
    pub fn new(engine: Arc<Engine>) -> Inserter {
        Inserter { memtable: engine.tree.active_memtable(), engine, bytes: 0, readers: Vec::new() }
    }

    /// Snapshots show none of the effects until they show all.
    pub async fn insert(&mut self, proposal: &Proposal) {
        let seqno = {
            let mut readers = self.engine.readers.lock();
            readers.begin_entry();
            self.readers.clear();
            self.readers.extend(readers.seqnos());
            self.engine.seqno.next()
        };
        let mut discards = false;
        for (index, (key, value)) in proposal.effects.values().iter().enumerate() {
            if index % EFFECTS_PER_TURN == EFFECTS_PER_TURN - 1 {
                tokio::task::yield_now().await;
            }
            self.insert_version(key.clone(), value.clone(), seqno);
            discards |= keys::discarded_prefix(key).is_some();
        }
        self.bytes += proposal.bytes();
        self.engine.readers.lock().finish_entry(self.engine.seqno.get(), proposal.time);
        // Only now is every snapshot that may read the discarded keys older than any compaction that removes them.
        if discards {
            proposal.effects.values().keys().for_each(|key| self.engine.garbage.notice(key));
            self.engine.backlog.request_compaction();
        }
    }

    fn insert_version(&self, key: Slice, value: Option<Slice>, seqno: SeqNo) {
        let kind = if value.is_some() { ValueType::Value } else { ValueType::Tombstone };
        let InternalValue { key, value } = InternalValue::from_components(key, value.unwrap_or_default(), seqno, kind);
        let inserted = self.memtable.items.insert(key, value);
        // The older versions of a key follow it, newest first.
        let (mut next, mut replaced_at) = (inserted.next(), seqno);
        for _ in 0..MAX_VERSIONS_EXAMINED {
            let Some(older) = next.filter(|older| older.key().user_key == inserted.key().user_key) else { break };
            next = older.next();
            let written_at = older.key().seqno;
            let first_reader = self.readers.get(self.readers.partition_point(|reader| *reader <= written_at));
            if first_reader.is_some_and(|reader| *reader <= replaced_at) {
                replaced_at = written_at;
            } else {
                older.remove();
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= self.engine.limits.memtable_bytes
    }

    /// Stores `applied` with the effects that led to it, and hands the memtable to the flush thread.
    pub fn seal(&mut self, applied: &mut Applied) {
        let Engine { tree, seqno, readers, sealed_memtables, backlog, .. } = &*self.engine;
        applied.horizon = readers.lock().advance_horizon(applied.first_time);
        let value = postcard::to_stdvec(applied).expect("a vector takes any write");
        self.insert_version(keys::APPLIED.into(), Some(value.into()), seqno.next());
        tree.rotate_memtable();
        let sealed = std::mem::replace(&mut self.memtable, tree.active_memtable());
        self.bytes = 0;
        sealed_memtables.fetch_add(1, SeqCst);
        backlog.request_flush(sealed, applied.clone());
    }
}
