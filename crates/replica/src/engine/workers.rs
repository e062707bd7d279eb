//! The threads that flush and compact. They are two, so that a long compaction never holds up a flush.

use std::collections::VecDeque;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::Duration;

use lsm_tree::compaction::Leveled;
use lsm_tree::{AbstractTree, InternalValue, SeqNo, ValueType};
use parking_lot::{Condvar, Mutex};
use shardine_wire::Result;
use shardine_wire::link::encode;

use super::layers::{Layers, runs_of};
use super::memtable::Memtable;
use super::merge::Row;
use super::trickle::{Trickle, table_ids};
use super::{Applied, Engine, engine_error};
use crate::folder::Folder;
use crate::keys;

/// A snapshot holds the tables that it reads, so the tree need keep no earlier value or list of tables.
const KEEP_ONLY_LATEST: SeqNo = SeqNo::MAX;

/// How often to look again while snapshots hold memtables or tables that are otherwise finished with.
const RELEASE_INTERVAL: Duration = Duration::from_millis(100);

/// The pause before a flush or a compaction that met a full disk is tried again.
const FULL_DISK_PAUSE: Duration = Duration::from_secs(1);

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

    /// Freeing a memtable or deleting a table takes long. Holding layers until last makes that happen here.
    fn release_retired(&self) {
        let unread: Vec<_> = self.work.lock().retired.extract_if(.., |layers| Arc::strong_count(layers) == 1).collect();
        for layers in unread.into_iter().filter_map(Arc::into_inner) {
            layers.memtables.into_iter().filter_map(Arc::into_inner).for_each(Memtable::free);
        }
    }

    pub fn request_compaction(&self) {
        self.update(|work| work.compact = true);
    }

    fn update(&self, change: impl FnOnce(&mut Work)) {
        change(&mut self.work.lock());
        self.changed.notify_all();
    }
}

pub(super) struct Workers {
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
    loop {
        let mut work = engine.backlog.work.lock();
        let is_idle = |work: &mut Work| work.sealed.is_empty() && !work.stop;
        if work.retired.is_empty() {
            engine.backlog.changed.wait_while(&mut work, |work| is_idle(work) && work.retired.is_empty());
        } else {
            engine.backlog.changed.wait_while_for(&mut work, is_idle, RELEASE_INTERVAL);
        }
        if work.stop {
            return Ok(());
        }
        let sealed = work.sealed.pop_front();
        drop(work);

        if let Some((memtable, applied)) = sealed {
            let flush = || {
                if engine.is_disk_full() {
                    engine.backlog.release_retired();
                    return Ok(false);
                }
                engine.flush(memtable.clone(), &applied).map(|()| true)
            };
            if !engine.write_when_room(flush)? {
                return Ok(());
            }
            engine.garbage.trim_history(applied.horizon);
            engine.sealed_memtables.fetch_sub(1, SeqCst);
            engine.health.announce_room();
            engine.flushed.send_replace(applied);
            engine.backlog.request_compaction();
        }
        engine.backlog.release_retired();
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
        engine.write_when_room(|| {
            // Dropping a collection is the way to make room, so this much goes on when the disk is full.
            engine.drop_garbage_tables()?;
            if engine.is_disk_full() {
                engine.adopt_tables(|_| {});
                return Ok(false);
            }
            engine.tree.compact(strategy.clone(), KEEP_ONLY_LATEST).map(|()| true).map_err(engine_error)
        })?;
        if engine.tree.current_version().id() != before {
            engine.adopt_tables(|_| {});
            engine.health.announce_room();
            engine.backlog.request_compaction();
        }
    }
}

impl Engine {
    fn is_disk_full(&self) -> bool {
        self.health.reserve.is_spent()
    }

    /// Repeats `write` for as long as it lacks room on the disk, or returns false.
    /// The result is false if the threads were stopped first.
    fn write_when_room(&self, write: impl Fn() -> Result<bool>) -> Result<bool> {
        loop {
            let outcome = {
                let _writing = self.writing_tables.read();
                write()
            };
            if self.health.ran_out(&outcome) {
                self.remove_unfinished_tables()?;
            } else if outcome? {
                return Ok(true);
            }
            let mut work = self.backlog.work.lock();
            self.backlog.changed.wait_while_for(&mut work, |work| !work.stop, FULL_DISK_PAUSE);
            if work.stop {
                return Ok(false);
            }
        }
    }

    /// The tree would leave them until it is next opened.
    fn remove_unfinished_tables(&self) -> Result<()> {
        let _alone = self.writing_tables.write();
        self.adopt_tables(|_| {});
        let (shown, tables) = (self.shown_tables.lock(), self.tree.config.path.join(lsm_tree::file::TABLES_FOLDER));
        for id in table_ids(&tables)?.into_iter().filter(|id| !shown.contains(id)) {
            fs::remove_file(tables.join(id.to_string()))?;
        }
        Ok(())
    }

    /// Writes the oldest memtable as tables, and puts them in its place.
    fn flush(&self, memtable: Arc<Memtable>, applied: &Applied) -> Result<()> {
        let progress = (keys::APPLIED.into(), Some(encode(applied).into()));
        self.write_tables(std::iter::once(progress).chain(memtable.scan(&[], keys::END, applied.time, false)).map(Ok))?;
        self.adopt_tables(|layers| drop(layers.memtables.pop()));
        Ok(())
    }

    /// Adds the rows to the tree as its newest tables, all of them or none.
    pub(super) fn write_tables(&self, rows: impl Iterator<Item = Result<Row>>) -> Result<()> {
        let (seqno, mut trickle) = (self.seqno.next(), Trickle::new(&self.tree.config.path));
        let stored = rows.map(|row| {
            let (key, value) = row.map_err(std::io::Error::other)?;
            trickle.step(key.len() + value.as_ref().map_or(0, |value| value.len()))?;
            let kind = if value.is_some() { ValueType::Value } else { ValueType::Tombstone };
            Ok(InternalValue::from_components(key, value.unwrap_or_default(), seqno, kind))
        });
        let (tables, _) = self.tree.flush_to_tables(stored).map_err(engine_error)?.unwrap_or_default();
        self.tree.register_tables(&tables, None, None, &[], KEEP_ONLY_LATEST).map_err(engine_error)
    }

    fn adopt_tables(&self, also: impl FnOnce(&mut Layers)) {
        // Both threads come here, and neither may replace the tree's tables with an older list.
        let _adopting = self.tree.get_flush_lock();
        let runs = runs_of(&self.tree);
        self.shown_tables.lock().extend(runs.iter().flat_map(|run| run.iter()).map(|table| table.id()));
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
