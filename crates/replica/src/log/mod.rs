//! The Raft log. Its entries stay in memory until they are flushed, sharing their bytes with the memtables, so only
//! a member that is far behind waits for one to be read. A thread appends to the files, with one sync for all that is
//! waiting.

mod archive;
mod files;
mod segment;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Instant;

use metrics::histogram;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use shardine_wire::{Error, Result, bail};

use crate::folder::Folder;
use crate::health::Health;
use crate::limits::Limits;
use crate::pipeline::closed;
use crate::raft::{Entry, LogId, Types, Vote};
use archive::Archive;
use files::Files;

/// The name of the histogram of how long each write and sync takes.
pub const SYNC_SECONDS: &str = "shardine_node_sync_seconds";

/// A member that is behind is sent this much at a time, and one more entry.
const READ_BYTES_MAX: usize = 2 << 20;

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
    /// Entries below this index are only on disk.
    evicted_below: u64,
}

impl Contents {
    /// Returns the entries that the record removes.
    fn add(&mut self, record: Record) -> Entries {
        match record {
            Record::Entry(entry) => drop(self.entries.insert(entry.log_id.index, entry)),
            Record::Vote(vote) => self.vote = Some(vote),
            Record::Truncate(index) => {
                self.evicted_below = self.evicted_below.min(index);
                return self.entries.split_off(&index);
            }
            Record::Purge(log_id) => {
                self.purged = self.purged.max(Some(log_id));
                let kept = self.entries.split_off(&(log_id.index + 1));
                return std::mem::replace(&mut self.entries, kept);
            }
        }
        Entries::new()
    }

    fn evict_below(&mut self, index: u64) -> Entries {
        self.evicted_below = self.evicted_below.max(index);
        let kept = self.entries.split_off(&index);
        std::mem::replace(&mut self.entries, kept)
    }
}

/// Beside what is shared, each clone keeps the segment that it read last.
#[derive(Clone)]
pub(crate) struct Log(Arc<Shared>, Arc<Entries>);

struct Shared {
    archive: Arc<Archive>,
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
    /// `flushed` is the index of the last entry that the engine has.
    pub fn open(folder: Arc<Folder>, flushed: u64, limits: Limits, health: &Arc<Health>) -> Result<(Log, LogThread)> {
        let (mut contents, archive) = (Contents::default(), Arc::new(Archive::new(folder.log())));
        let mut unbroken = 0..0;
        let files = Files::recover(folder, archive.clone(), limits.segment_bytes(), |record| {
            match &record {
                Record::Entry(entry) if entry.log_id.index == unbroken.end => unbroken.end += 1,
                Record::Entry(entry) => unbroken = entry.log_id.index..entry.log_id.index + 1,
                Record::Truncate(index) => unbroken = unbroken.start.min(*index)..unbroken.end.min(*index),
                Record::Vote(_) | Record::Purge(_) => {}
            }
            contents.add(record);
            let end = flushed.min(archive.start_of_last(1));
            if contents.evicted_below < end {
                contents.evict_below(end);
            }
        })?;
        if !unbroken.is_empty() && unbroken.start > contents.purged.next_index() {
            bail!(InternalError, "its log is corrupt: entry {} is missing", unbroken.start - 1);
        }
        let shared = Arc::new(Shared {
            archive,
            contents: Mutex::new(contents),
            unsynced: Mutex::default(),
            wake: Condvar::new(),
            disk_bytes: AtomicU64::new(files.disk_bytes()),
        });
        let (log, thread_health) = (Log(shared.clone(), Arc::default()), health.clone());
        let thread = health.spawn("log", move || shared.write_until_stopped(files, &thread_health))?;
        Ok((log.clone(), LogThread { log, thread: Some(thread) }))
    }

    /// Nothing is applied before a vote is stored, so a log without one has never been part of a group.
    pub fn has_vote(&self) -> bool {
        self.0.contents.lock().vote.is_some()
    }

    /// Entries below this index are all in segments before the last `count`.
    pub fn start_of_last_segments(&self, count: usize) -> u64 {
        self.0.archive.start_of_last(count)
    }

    /// Lets go of the memory of entries that the engine has flushed, where they can be read back.
    pub fn evict(&self, flushed: u64) {
        let end = flushed.min(self.start_of_last_segments(1));
        free(self.0.contents.lock().evict_below(end));
    }

    /// The entries in `range` up to about `bytes_max`, and at least one if there is any.
    async fn read(&mut self, range: impl RangeBounds<u64>, bytes_max: usize) -> io::Result<Vec<Entry>> {
        let mut next = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index + 1,
            Bound::Unbounded => 0,
        };
        let (mut found, mut bytes) = (Vec::new(), 0);
        // Returns the index to go on from, unless there is no need to.
        let mut take = |entries: &Entries, mut next: u64| {
            for (index, entry) in entries.range(next..) {
                if !range.contains(index) || bytes >= bytes_max {
                    return None;
                }
                if let EntryPayload::Normal(proposal) = &entry.payload {
                    bytes += proposal.bytes();
                }
                found.push(entry.clone());
                next = index + 1;
            }
            (range.contains(&next) && bytes < bytes_max).then_some(next)
        };
        loop {
            {
                let contents = self.0.contents.lock();
                next = next.max(contents.purged.next_index());
                if next >= contents.evicted_below {
                    take(&contents.entries, next);
                    if !self.1.is_empty() {
                        self.1 = Arc::default();
                    }
                    break;
                }
            }
            if !self.1.contains_key(&next) {
                let archive = self.0.archive.clone();
                self.1 = Arc::new(crate::blocking(move || archive.read(next)).await.map_err(io::Error::other)?);
            }
            let Some(following) = take(&self.1, next) else { break };
            next = following;
        }
        Ok(found)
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
            free(self.0.contents.lock().add(record.clone()));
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

/// Freeing a memtable's worth of entries would hold up the runtime.
fn free(entries: Entries) {
    if !entries.is_empty() {
        tokio::task::spawn_blocking(move || drop(entries));
    }
}

impl Shared {
    fn write_until_stopped(&self, mut files: Files, health: &Health) -> Result<()> {
        let (mut records, mut callbacks) = (Vec::new(), Vec::new());
        let (sync_seconds, may_wait) = (histogram!(SYNC_SECONDS), || self.unsynced.lock().refusal.is_none());
        loop {
            let mut unsynced = self.unsynced.lock();
            while unsynced.records.is_empty() && unsynced.callbacks.is_empty() {
                if unsynced.refusal.is_some() {
                    drop(unsynced);
                    let closed = files.close();
                    return if health.ran_out(&closed) { Ok(()) } else { closed };
                }
                self.wake.wait(&mut unsynced);
            }
            std::mem::swap(&mut records, &mut unsynced.records);
            std::mem::swap(&mut callbacks, &mut unsynced.callbacks);
            drop(unsynced);

            let started = Instant::now();
            let outcome = health.insist(may_wait, || files.append(&records)).and_then(|()| {
                sync_seconds.record(started.elapsed());
                records.clear();
                callbacks.drain(..).for_each(|callback| callback.io_completed(Ok(())));
                health.insist(may_wait, || files.turn_over())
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
        self.read((range.start_bound().cloned(), range.end_bound().cloned()), usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, READ_BYTES_MAX).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.contents.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.0.contents.lock();
        let last_log_id = contents.entries.last_key_value().map(|(_, entry)| entry.log_id).or(contents.purged);
        Ok(LogState { last_purged_log_id: contents.purged, last_log_id })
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
