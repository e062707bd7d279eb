//! The memtables and tables that make up the store at one moment, and reading across them.
//!
//! Tables are read directly and not through their tree, whose lock is held while it syncs its manifest. A table's file
//! stays for as long as anybody holds the table.

use std::ops::Range;
use std::sync::Arc;

use lsm_tree::table::filter::standard_bloom::Builder as Bloom;
use lsm_tree::{AbstractTree, InternalValue, SeqNo, Table, Tree};
use shardine_wire::{ClusterTime, Result};

use super::engine_error;
use super::generations::Directory;
use super::memtable::Memtable;
use super::merge::{Merge, Row, Rows};
use crate::Slice;

/// Tables in the order of their keys, which do not overlap.
type Run = Arc<[Table]>;

/// Each list has the newest first, and every memtable is newer than every table.
#[derive(Clone)]
pub(super) struct Layers {
    pub memtables: Vec<Arc<Memtable>>,
    pub runs: Vec<Run>,
    /// Where the tables' files are.
    pub directory: Arc<Directory>,
}

pub(super) fn runs_of(tree: &Tree) -> Vec<Run> {
    let version = tree.current_version();
    version.iter_levels().flat_map(|level| level.iter()).map(|run| run.iter().cloned().collect()).collect()
}

/// The number of tables that lie wholly below `key`.
fn tables_below(run: &Run, key: &[u8]) -> usize {
    run.partition_point(|table| table.metadata.key_range.max()[..] < *key)
}

#[inline]
fn row_of(stored: InternalValue) -> Row {
    let value = (!stored.is_tombstone()).then_some(stored.value);
    (stored.key.user_key, value)
}

impl Layers {
    pub fn get(&self, key: &[u8], time: ClusterTime) -> Result<Option<Slice>> {
        if let Some(value) = self.memtables.iter().find_map(|memtable| memtable.get(key, time)) {
            return Ok(value);
        }
        let hash = Bloom::get_hash(key);
        for table in self.runs.iter().filter_map(|run| run.get(tables_below(run, key))) {
            if let Some(stored) = table.get(key, SeqNo::MAX, hash).map_err(engine_error)? {
                return Ok(row_of(stored).1);
            }
        }
        Ok(None)
    }

    /// `range` must not be empty.
    pub fn scan(&self, range: Range<&[u8]>, time: ClusterTime, descending: bool) -> Merge {
        let mut scans: Vec<Rows> = Vec::with_capacity(self.memtables.len() + self.runs.len());
        for memtable in &self.memtables {
            scans.push(Box::new(memtable.clone().scan(range.start, range.end, time, descending).map(Ok)));
        }
        let bounds = Slice::from(range.start)..Slice::from(range.end);
        for run in &self.runs {
            let end = run.partition_point(|table| table.metadata.key_range.min()[..] < *range.end);
            let (places, run, bounds) = (tables_below(run, range.start)..end, run.clone(), bounds.clone());
            let stored = places.flat_map(move |place| run[place].range(bounds.clone()));
            let rows = stored.map(|stored| stored.map(row_of).map_err(engine_error));
            scans.push(if descending { Box::new(rows.rev()) } else { Box::new(rows) });
        }
        Merge::new(scans, descending)
    }
}
