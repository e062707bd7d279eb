//! Where each entry is on disk, so that those which are flushed can leave memory and still serve a member that is behind.

use std::collections::BTreeMap;
use std::path::PathBuf;

use parking_lot::Mutex;
use shardine_wire::{Result, error};

use super::{Contents, Entries, Record, segment};

pub(super) struct Archive {
    directory: PathBuf,
    /// By a segment's number, the lowest index that it appends or truncates. It outdates those before it from there on.
    starts: Mutex<BTreeMap<u64, u64>>,
}

impl Archive {
    pub fn new(directory: PathBuf) -> Archive {
        Archive { directory, starts: Mutex::default() }
    }

    pub fn path(&self, number: u64) -> PathBuf {
        self.directory.join(format!("{number:012}.log"))
    }

    pub fn note(&self, number: u64, record: &Record) {
        let index = match record {
            Record::Entry(entry) => entry.log_id.index,
            Record::Truncate(index) => *index,
            Record::Vote(_) | Record::Purge(_) => return,
        };
        self.starts.lock().entry(number).and_modify(|start| *start = index.min(*start)).or_insert(index);
    }

    pub fn forget(&self, number: u64) {
        self.starts.lock().remove(&number);
    }

    /// Entries below this index are all in segments before the last `count`.
    pub fn start_of_last(&self, count: usize) -> u64 {
        self.starts.lock().values().rev().take(count).copied().min().unwrap_or(0)
    }

    /// The entries of the segment that has `index`, which must not be the last segment.
    pub fn read(&self, index: u64) -> Result<Entries> {
        let missing = || error!(InternalError, "the log has no entry {index}");
        let (number, outdated_from) = {
            let starts = self.starts.lock();
            let (number, _) = starts.iter().rfind(|(_, start)| **start <= index).ok_or_else(missing)?;
            (*number, starts.range(number + 1..).map(|(_, start)| *start).min().ok_or_else(missing)?)
        };
        let (path, mut contents) = (self.path(number), Contents::default());
        segment::read(&path, false, |record| drop(contents.add(record)))
            .map_err(|error| error.context(path.display()))?;
        contents.add(Record::Truncate(outdated_from));
        contents.entries.contains_key(&index).then_some(contents.entries).ok_or_else(missing)
    }
}
