//! The log on disk: numbered segments, of which the last is appended to and the first are deleted once purged.

use std::collections::VecDeque;
use std::fs;
use std::sync::Arc;

use shardine_wire::{Result, bail};

use super::Record;
use super::archive::Archive;
use super::segment::{self, Segment};
use crate::folder::{Folder, create_directory, sync_parent};
use crate::raft::{LogId, Vote};

pub(super) struct Files {
    _locked: Arc<Folder>,
    archive: Arc<Archive>,
    segment_bytes: u64,
    /// Oldest first.
    finished: VecDeque<Finished>,
    active: Segment,
    active_number: u64,
    summary: Summary,
}

struct Finished {
    number: u64,
    bytes: u64,
    /// No entry in it has a higher index.
    highest_index: u64,
}

/// What the records so far say, apart from the entries themselves.
#[derive(Default)]
struct Summary {
    vote: Option<Vote>,
    purged: Option<LogId>,
    highest_index: u64,
}

impl Summary {
    fn add(&mut self, record: &Record) {
        match record {
            Record::Entry(entry) => self.highest_index = self.highest_index.max(entry.log_id.index),
            Record::Vote(vote) => self.vote = Some(*vote),
            Record::Purge(log_id) => self.purged = self.purged.max(Some(*log_id)),
            Record::Truncate(_) => {}
        }
    }
}

impl Files {
    /// Replays every record in order, and cuts off a torn tail.
    pub fn recover(
        folder: Arc<Folder>,
        archive: Arc<Archive>,
        segment_bytes: u64,
        mut replay: impl FnMut(Record),
    ) -> Result<Files> {
        create_directory(&folder.log())?;
        let mut numbers = Vec::new();
        for file in fs::read_dir(folder.log())? {
            let name = file?.file_name();
            numbers.extend(name.to_str().and_then(|name| name.strip_suffix(".log")?.parse::<u64>().ok()));
        }
        numbers.sort_unstable();
        if let Some(pair) = numbers.windows(2).find(|pair| pair[0] + 1 != pair[1]) {
            bail!(InternalError, "its log is corrupt: segment {} is missing", pair[0] + 1);
        }

        let (mut summary, mut finished) = (Summary::default(), VecDeque::new());
        let mut read = |summary: &mut Summary, number, is_last| {
            let path = archive.path(number);
            let each = |record| {
                archive.note(number, &record);
                summary.add(&record);
                replay(record);
            };
            segment::read(&path, is_last, each).map_err(|error| error.context(path.display()))
        };
        let last = numbers.pop();
        for number in numbers {
            let bytes = read(&mut summary, number, false)?.bytes;
            finished.push_back(Finished { number, bytes, highest_index: summary.highest_index });
        }
        let active_number = last.unwrap_or(1);
        let path = archive.path(active_number);
        let active = match last {
            Some(number) => Segment::resume(&path, read(&mut summary, number, true)?)?,
            None => Segment::create(&path, &[])?,
        };
        Ok(Files { _locked: folder, archive, segment_bytes, finished, active, active_number, summary })
    }

    /// The records are durable on return. After a full disk, this may be repeated.
    pub fn append(&mut self, records: &[Record]) -> Result<()> {
        for record in records {
            self.summary.add(record);
            self.archive.note(self.active_number, record);
        }
        self.active.append(records)
    }

    /// Starts a segment if the active one is full, and deletes those that are wholly purged. It too may be repeated.
    pub fn turn_over(&mut self) -> Result<()> {
        if self.active.used_bytes() >= self.segment_bytes {
            self.active.trim()?;
            let Summary { vote, purged, highest_index } = self.summary;
            // Each segment repeats these, so that those before it can go.
            let opening: Vec<_> = vote.map(Record::Vote).into_iter().chain(purged.map(Record::Purge)).collect();
            let next = Segment::create(&self.archive.path(self.active_number + 1), &opening)?;
            let bytes = std::mem::replace(&mut self.active, next).used_bytes();
            self.finished.push_back(Finished { number: self.active_number, bytes, highest_index });
            self.active_number += 1;
        }
        let purged_index = self.summary.purged.map(|log_id| log_id.index);
        while let Some(oldest) = self.finished.pop_front_if(|oldest| Some(oldest.highest_index) <= purged_index) {
            let path = self.archive.path(oldest.number);
            self.archive.forget(oldest.number);
            fs::remove_file(&path)?;
            // One at a time, so that a power loss leaves no gap among the numbers.
            sync_parent(&path)?;
        }
        Ok(())
    }

    /// Ends with an empty frame, so that later damage to the last records cannot pass for a torn tail.
    pub fn close(mut self) -> Result<()> {
        self.active.append(&[])?;
        self.active.trim()
    }

    pub fn disk_bytes(&self) -> u64 {
        self.active.file_bytes() + self.finished.iter().map(|segment| segment.bytes).sum::<u64>()
    }
}
