//! Spreads the cost of writing a table, so that clients hardly notice it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use lsm_tree::TableId;

use crate::Pacer;

/// The tree syncs a table only when it is whole, and the log's syncs would wait on the disk behind all 64 MB of it.
const UNSYNCED_BYTES_MAX: usize = 4 << 20;

/// A flush and a compaction.
const TABLES_BEING_WRITTEN: usize = 2;

pub(super) struct Trickle {
    tables: PathBuf,
    unsynced_bytes: usize,
    pacer: Pacer,
}

impl Trickle {
    pub fn new(tree: &Path) -> Trickle {
        Trickle { tables: tree.join(lsm_tree::file::TABLES_FOLDER), unsynced_bytes: 0, pacer: Pacer::default() }
    }

    /// Comes before each row that is written.
    #[inline]
    pub fn step(&mut self, bytes: usize) -> io::Result<()> {
        self.pacer.step();
        self.unsynced_bytes += bytes;
        if self.unsynced_bytes < UNSYNCED_BYTES_MAX { Ok(()) } else { self.sync_newest_tables() }
    }

    fn sync_newest_tables(&mut self) -> io::Result<()> {
        self.unsynced_bytes = 0;
        let mut ids = table_ids(&self.tables)?;
        ids.sort_unstable();
        for id in ids.iter().rev().take(TABLES_BEING_WRITTEN) {
            match File::open(self.tables.join(id.to_string())) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                file => file?.sync_data()?,
            }
        }
        Ok(())
    }
}

/// Of all the files in a tree's directory of tables, finished or not.
pub(super) fn table_ids(tables: &Path) -> io::Result<Vec<TableId>> {
    let id = |file: io::Result<fs::DirEntry>| file.map(|file| file.file_name().to_str()?.parse().ok()).transpose();
    fs::read_dir(tables)?.filter_map(id).collect()
}
