//! The Raft log. Its entries stay in memory until they are purged, sharing their bytes with the memtables, so Raft
//! never waits to read one. A thread appends to the files, with one sync for all that is waiting.

mod files;
mod segment;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use shardine_wire::{Error, Result, bail};

use crate::folder::Folder;
use crate::health::Health;
use crate::limits::Limits;
use crate::pipeline::closed;
use crate::raft::{Entry, LogId, Types, Vote};
use files::Files;

/// The log is what these add up to, in order.
#[derive(Clone, Serialize, Deserialize)]
enum Record {
    Entry(Entry),
    Vote(Vote),
    /// Entries from this index on are void.
    Truncate(u64),
    /// Entries up to this one are no longer needed.
    Purge(LogId),
}

type Entries = BTreeMap<u64, Entry>;

#[derive(Default)]
struct Contents {
    entries: Entries,
    vote: Option<Vote>,
    purged: Option<LogId>,
}

impl Contents {
    /// Returns the entries that the record removes.
    fn add(&mut self, record: Record) -> Entries {
        match record {
            Record::Entry(entry) => drop(self.entries.insert(entry.log_id.index, entry)),
            Record::Vote(vote) => self.vote = Some(vote),
            Record::Truncate(index) => return self.entries.split_off(&index),
            Record::Purge(log_id) => {
                self.purged = self.purged.max(Some(log_id));
                let kept = self.entries.split_off(&(log_id.index + 1));
                return std::mem::replace(&mut self.entries, kept);
            }
        }
        Entries::new()
    }
}

#[derive(Clone)]
pub(crate) struct Log(Arc<Shared>);

struct Shared {
    contents: Mutex<Contents>,
    unsynced: Mutex<Unsynced>,
    wake: Condvar,
    disk_bytes: AtomicU64,
}

#[derive(Default)]
struct Unsynced {
    records: Vec<Record>,
    callbacks: Vec<IOFlushed<Types>>,
    /// Once set, the thread takes no more records.
    refusal: Option<Error>,
}

impl Log {
    pub fn open(folder: Arc<Folder>, limits: Limits, health: &Arc<Health>) -> Result<(Log, LogThread)> {
        let mut contents = Contents::default();
        let files = Files::recover(folder, limits.segment_bytes, |record| drop(contents.add(record)))?;
        let mut expected = contents.purged.next_index()..;
        if let Some((_, missing)) = contents.entries.keys().zip(&mut expected).find(|(index, next)| *index != next) {
            bail!(InternalError, "its log is corrupt: entry {missing} is missing");
        }
        let log = Log(Arc::new(Shared {
            contents: Mutex::new(contents),
            unsynced: Mutex::default(),
            wake: Condvar::new(),
            disk_bytes: AtomicU64::new(files.disk_bytes()),
        }));
        let (shared, thread_health) = (log.0.clone(), health.clone());
        let thread = health.spawn("log", move || shared.write_until_stopped(files, &thread_health))?;
        Ok((log.clone(), LogThread { log, thread: Some(thread) }))
    }

    pub fn last_log_id(&self) -> Option<LogId> {
        let contents = self.0.contents.lock();
        contents.entries.last_key_value().map(|(_, entry)| entry.log_id).or(contents.purged)
    }

    pub fn disk_bytes(&self) -> u64 {
        self.0.disk_bytes.load(Relaxed)
    }

    /// Readers see the records at once. The callback is told when they are durable.
    fn submit(&self, records: impl IntoIterator<Item = Record>, callback: Option<IOFlushed<Types>>) -> io::Result<()> {
        let mut unsynced = self.0.unsynced.lock();
        if let Some(error) = &unsynced.refusal {
            return Err(io::Error::other(error.clone()));
        }
        for record in records {
            let removed = self.0.contents.lock().add(record.clone());
            if !removed.is_empty() {
                // Freeing a memtable's worth of entries would hold up the runtime.
                tokio::task::spawn_blocking(move || drop(removed));
            }
            unsynced.records.push(record);
        }
        unsynced.callbacks.extend(callback);
        drop(unsynced);
        self.0.wake.notify_one();
        Ok(())
    }

    async fn submit_and_sync(&self, record: Record) -> io::Result<()> {
        let (sender, receiver) = Types::oneshot();
        self.submit([record], Some(IOFlushed::signal(sender)))?;
        receiver.await.map_err(io::Error::other)?
    }
}

impl Shared {
    fn write_until_stopped(&self, mut files: Files, health: &Health) -> Result<()> {
        let (mut records, mut callbacks) = (Vec::new(), Vec::new());
        loop {
            let mut unsynced = self.unsynced.lock();
            while unsynced.records.is_empty() && unsynced.callbacks.is_empty() {
                if unsynced.refusal.is_some() {
                    drop(unsynced);
                    return files.close();
                }
                self.wake.wait(&mut unsynced);
            }
            std::mem::swap(&mut records, &mut unsynced.records);
            std::mem::swap(&mut callbacks, &mut unsynced.callbacks);
            drop(unsynced);

            let outcome = files.append(&records).and_then(|()| {
                records.clear();
                callbacks.drain(..).for_each(|callback| callback.io_completed(Ok(())));
                files.turn_over()
            });
            if let Err(error) = outcome {
                // After a failed sync nobody knows what the file holds, so it is never tried again.
                let error = health.fail(error.context("writing the log"));
                let mut unsynced = self.unsynced.lock();
                unsynced.refusal = Some(error.clone());
                for callback in callbacks.into_iter().chain(unsynced.callbacks.drain(..)) {
                    callback.io_completed(Err(io::Error::other(error.clone())));
                }
                return Err(error);
            }
            self.disk_bytes.store(files.disk_bytes(), Relaxed);
        }
    }
}

/// When this is dropped, the thread writes what it was given and ends.
pub(crate) struct LogThread {
    log: Log,
    thread: Option<JoinHandle<()>>,
}

impl LogThread {
    pub fn join(mut self) {
        let thread = self.thread.take();
        drop(self);
        // The thread reports its own failure.
        drop(thread.map(JoinHandle::join));
    }
}

impl Drop for LogThread {
    fn drop(&mut self) {
        self.log.0.unsynced.lock().refusal.get_or_insert_with(closed);
        self.log.0.wake.notify_one();
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let contents = self.0.contents.lock();
        // Raft may ask for a range that ends before it starts, on which a map would panic.
        let from_start = contents.entries.range((range.start_bound(), std::ops::Bound::Unbounded));
        Ok(from_start.take_while(|(index, _)| range.contains(*index)).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.contents.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_log_id = self.last_log_id();
        Ok(LogState { last_purged_log_id: self.0.contents.lock().purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Log {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.submit_and_sync(Record::Vote(*vote)).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        self.submit(entries.into_iter().map(Record::Entry), Some(callback))
    }

    async fn truncate_after(&mut self, last_log_id: Option<LogId>) -> io::Result<()> {
        self.submit_and_sync(Record::Truncate(last_log_id.next_index())).await
    }

    async fn purge(&mut self, log_id: LogId) -> io::Result<()> {
        // Nothing waits for this: if it is lost, the entries are purged again.
        self.submit([Record::Purge(log_id)], None)
    }
}
