//! Tests of the whole store, each on a runtime with one thread.

mod folder;
mod history;
mod model;
mod raft_suite;

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use shardine_wire::{Clock, Result};
use tokio::runtime::{Builder, Runtime};

use crate::limits::Limits;
use crate::{Replica, Writer};

/// A few batches fill a memtable or a segment.
const SMALL: Limits = Limits { memtable_bytes: 24 << 10, segment_bytes: 4 << 10 };

const ROLE: &str = "shard";

/// The store's tasks run only inside [`Store::wait`], so until then a proposed batch stays in flight.
struct Store {
    replica: Replica,
    writer: Writer,
    clock: Arc<Clock>,
    runtime: Runtime,
}

impl Store {
    fn open(folder: &Path) -> Result<Store> {
        let runtime = Builder::new_current_thread().enable_time().build()?;
        let clock = Arc::new(Clock::default());
        let (replica, writer) = runtime.block_on(Replica::open_with(folder, ROLE, clock.clone(), SMALL))?;
        Ok(Store { replica, writer, clock, runtime })
    }

    fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    fn commit(&mut self) {
        let commit = self.writer.propose();
        self.wait(commit).unwrap();
    }

    /// Commits enough to seal the memtable.
    fn fill_memtable(&mut self) {
        self.writer.put("~filler", vec![0; SMALL.memtable_bytes]);
        self.commit();
        self.wait(self.replica.wait_for_room());
    }

    fn close(self) {
        self.wait(self.replica.close()).unwrap();
    }

    /// Stops without committing or flushing anything more.
    fn crash(self, folder: &Path) {
        drop(self);
        // The store's threads hold the lock until they end.
        File::open(folder.join("LOCK")).unwrap().lock().unwrap();
    }
}

fn file_names(directory: &Path) -> Vec<String> {
    let files = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> = files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
