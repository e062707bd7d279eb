//! The threads that flush and compact. They are two, so that a long compaction never holds up a flush.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::Duration;

use lsm_tree::compaction::Leveled;
use lsm_tree::{AbstractTree, Memtable, SeqNo};
use parking_lot::{Condvar, Mutex};
use shardine_wire::Result;

use super::{Applied, Engine, engine_error};
use crate::folder::Folder;

/// How often to look again while snapshots hold memtables or tables that are otherwise finished with.
const RELEASE_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Backlog {
    work: Mutex<Work>,
    changed: Condvar,
}

#[derive(Default)]
struct Work {
    sealed: Vec<(Arc<Memtable>, Applied)>,
    compact: bool,
    release: bool,
    stop: bool,
}

impl Backlog {
    pub fn request_flush(&self, memtable: Arc<Memtable>, applied: Applied) {
        self.update(|work| work.sealed.push((memtable, applied)));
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
    // Freeing a memtable takes long. Holding each until last makes that happen here, and not in a reader or a lock.
    let mut retired: Vec<Arc<Memtable>> = Vec::new();
    let mut held = false;
    loop {
        let mut work = engine.backlog.work.lock();
        let idle = |work: &mut Work| work.sealed.is_empty() && !work.release && !work.stop;
        if held {
            engine.backlog.changed.wait_while_for(&mut work, idle, RELEASE_INTERVAL);
        } else {
            engine.backlog.changed.wait_while(&mut work, idle);
        }
        if work.stop {
            return Ok(());
        }
        work.release = false;
        let (memtables, mut applied): (Vec<_>, Vec<_>) = work.sealed.drain(..).unzip();
        drop(work);

        if let Some(applied) = applied.pop() {
            engine.tree.flush(&engine.tree.get_flush_lock(), engine.watermark()).map_err(engine_error)?;
            engine.garbage.trim_history(applied.horizon);
            engine.sealed_memtables.fetch_sub(memtables.len(), SeqCst);
            engine.after_new_tables();
            engine.flushed.send_replace(applied);
            engine.backlog.request_compaction();
            retired.extend(memtables);
        }
        engine.release_versions()?;
        retired.retain(|memtable| Arc::strong_count(memtable) > 1);
        held = !retired.is_empty() || engine.tree.version_free_list_len() > 0;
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
        engine.tree.compact(strategy.clone(), engine.watermark()).map_err(engine_error)?;
        if engine.tree.current_version().id() != before {
            engine.after_new_tables();
            engine.backlog.update(|work| (work.compact, work.release) = (true, true));
        }
    }
}

impl Engine {
    /// No snapshot reads below this sequence number, now or later.
    fn watermark(&self) -> SeqNo {
        self.readers.lock().seqnos().next().unwrap_or_default()
    }

    fn after_new_tables(&self) {
        // Both threads come here, and the count must not be overwritten with an older one.
        let work = self.backlog.work.lock();
        self.first_level_runs.store(self.tree.l0_run_count(), SeqCst);
        drop(work);
        self.health.announce_room();
    }

    /// Lets go of the memtables and tables that no snapshot can read any more.
    fn release_versions(&self) -> Result<()> {
        let mut readers = self.readers.lock();
        readers.refresh(self.seqno.get());
        drop(readers);
        let (path, watermark) = (&self.tree.tree_config().path, self.watermark());
        let mut versions = self.tree.get_version_history_lock();
        // Tables are deleted with their last version, which is slow, so it happens after the lock is released.
        let oldest = versions.get_version_for_snapshot(0);
        let outcome = versions.maintenance(path, watermark);
        drop((versions, oldest));
        outcome.map_err(engine_error)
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
