//! The threads that flush and compact. They are two, so that a long compaction never holds up a flush.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::Duration;

use lsm_tree::compaction::Leveled;
use lsm_tree::{AbstractTree, InternalValue, SeqNo, ValueType};
use parking_lot::{Condvar, Mutex};
use shardine_wire::Result;

use super::layers::{Layers, runs_of};
use super::memtable::Memtable;
use super::merge::Row;
use super::{Applied, Engine, engine_error};
use crate::folder::Folder;
use crate::{Pacer, keys};

/// A snapshot holds the tables that it reads, so the tree need keep no earlier value or list of tables.
const KEEP_ONLY_LATEST: SeqNo = SeqNo::MAX;

/// How often to look again while snapshots hold memtables or tables that are otherwise finished with.
const RELEASE_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Backlog {
    work: Mutex<Work>,
    changed: Condvar,
}

#[derive(Default)]
struct Work {
    sealed: VecDeque<(Arc<Memtable>, Applied)>,
    retired: Vec<Arc<Layers>>,
    compact: bool,
    stop: bool,
}

impl Backlog {
    pub fn request_flush(&self, memtable: Arc<Memtable>, applied: Applied) {
        self.update(|work| work.sealed.push_back((memtable, applied)));
    }

    pub fn retire(&self, layers: Arc<Layers>) {
        self.update(|work| work.retired.push(layers));
    }

    pub fn request_compaction(&self) {
        self.update(|work| work.compact = true);
    }

    fn update(&self, change: impl FnOnce(&mut Work)) {
        change(&mut self.work.lock());
        self.changed.notify_all();
    }
}

pub(crate) struct Workers {
    engine: Arc<Engine>,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    pub fn start(engine: &Arc<Engine>, folder: &Arc<Folder>) -> Result<Workers> {
        let mut workers = Workers { engine: engine.clone(), threads: Vec::new() };
        engine.backlog.request_compaction();
        for (name, run) in [("flush", run_flushes as fn(&Engine) -> _), ("compaction", run_compactions)] {
            let (engine, folder) = (engine.clone(), folder.clone());
            workers.threads.push(workers.engine.health.spawn(name, move || {
                // The engine deletes its outdated tables when it is dropped, so the lock is dropped after it.
                let (_locked, engine) = (folder, engine);
                run(&engine)
            })?);
        }
        Ok(workers)
    }

    /// Waits for the flush or compaction under way, and starts no other.
    pub fn join(mut self) {
        let threads = std::mem::take(&mut self.threads);
        drop(self);
        // A thread reports its own failure.
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.engine.backlog.update(|work| work.stop = true);
    }
}

fn run_flushes(engine: &Engine) -> Result<()> {
    // Freeing a memtable or deleting a table takes long. Holding layers until last makes that happen here.
    let mut retired: Vec<Arc<Layers>> = Vec::new();
    loop {
        let mut work = engine.backlog.work.lock();
        let idle = |work: &mut Work| work.sealed.is_empty() && work.retired.is_empty() && !work.stop;
        if retired.is_empty() {
            engine.backlog.changed.wait_while(&mut work, idle);
        } else {
            engine.backlog.changed.wait_while_for(&mut work, idle, RELEASE_INTERVAL);
        }
        if work.stop {
            return Ok(());
        }
        retired.append(&mut work.retired);
        let sealed = work.sealed.pop_front();
        drop(work);

        if let Some((memtable, applied)) = sealed {
            engine.flush(memtable, &applied)?;
            engine.garbage.trim_history(applied.horizon);
            engine.sealed_memtables.fetch_sub(1, SeqCst);
            engine.health.announce_room();
            engine.flushed.send_replace(applied);
            engine.backlog.request_compaction();
        }
        for layers in retired.extract_if(.., |layers| Arc::strong_count(layers) == 1).filter_map(Arc::into_inner) {
            layers.memtables.into_iter().filter_map(Arc::into_inner).for_each(Memtable::free);
        }
    }
}

fn run_compactions(engine: &Engine) -> Result<()> {
    let strategy = Arc::new(Leveled::default());
    loop {
        let mut work = engine.backlog.work.lock();
        engine.backlog.changed.wait_while(&mut work, |work| !work.compact && !work.stop);
        if work.stop {
            return Ok(());
        }
        work.compact = false;
        drop(work);

        let before = engine.tree.current_version().id();
        engine.drop_garbage_tables()?;
        engine.tree.compact(strategy.clone(), KEEP_ONLY_LATEST).map_err(engine_error)?;
        if engine.tree.current_version().id() != before {
            engine.adopt_tables(|_| {});
            engine.health.announce_room();
            engine.backlog.request_compaction();
        }
    }
}

impl Engine {
    /// Writes the oldest memtable as tables, and puts them in its place.
    fn flush(&self, memtable: Arc<Memtable>, applied: &Applied) -> Result<()> {
        let (seqno, mut pacer) = (self.seqno.next(), Pacer::default());
        let progress = (keys::APPLIED.into(), Some(postcard::to_stdvec(applied)?.into()));
        let rows = std::iter::once(progress).chain(memtable.scan(&[], keys::END, applied.time, false));
        let stored = rows.map(|(key, value): Row| {
            pacer.step();
            let kind = if value.is_some() { ValueType::Value } else { ValueType::Tombstone };
            Ok(InternalValue::from_components(key, value.unwrap_or_default(), seqno, kind))
        });
        let (tables, _) = self.tree.flush_to_tables(stored).map_err(engine_error)?.unwrap_or_default();
        self.tree.register_tables(&tables, None, None, &[], KEEP_ONLY_LATEST).map_err(engine_error)?;
        self.adopt_tables(|layers| drop(layers.memtables.pop()));
        Ok(())
    }

    fn adopt_tables(&self, also: impl FnOnce(&mut Layers)) {
        // Both threads come here, and neither may replace the tree's tables with an older list.
        let _adopting = self.tree.get_flush_lock();
        let runs = runs_of(&self.tree);
        self.first_level_runs.store(self.tree.l0_run_count(), SeqCst);
        self.change_layers(|layers| {
            layers.runs = runs;
            also(layers);
        });
    }

    /// Removes the tables that hold nothing but garbage, which compaction may have no reason to visit.
    fn drop_garbage_tables(&self) -> Result<()> {
        let garbage = self.garbage.copy();
        let version = self.tree.current_version();
        let ranges = version.iter_tables().map(|table| &table.metadata.key_range);
        ranges
            .filter(|range| garbage.covers(range.min(), range.max()))
            .try_for_each(|range| self.tree.drop_range::<&[u8], _>(&**range.min()..=&**range.max()))
            .map_err(engine_error)
    }
}
