//! Tests of the whole store, each on a runtime with one thread.

#[cfg(target_os = "linux")]
mod disk;
#[cfg(target_os = "linux")]
mod disk_faults;
mod folder;
mod group;
mod history;
mod ledger;
mod model;
mod raft_suite;

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use shardine_wire::Result;
use tokio::runtime::{Builder, Runtime};

use crate::{Limits, Replica, Settings, Writer};

/// A few batches fill a memtable or a segment.
const SMALL: Limits = Limits { memtable_bytes: 24 << 10 };

const ROLE: &str = "shard";

fn settings(members: Vec<String>) -> Settings {
    Settings { role: ROLE, members, founds_alone: true, tags: Default::default(), http_port: 0, limits: SMALL }
}

/// The time limit only turns a hang into a failure.
async fn wait_for(what: &str, mut holds: impl FnMut() -> bool) {
    let poll = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(90), poll).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// A group of one. Its tasks run only inside [`Store::wait`], so until then a proposed batch stays in flight.
struct Store {
    replica: Arc<Replica>,
    writer: Writer,
    runtime: Runtime,
}

impl Store {
    fn open(folder: &Path) -> Result<Store> {
        let runtime = Builder::new_current_thread().enable_time().build()?;
        let replica = runtime.block_on(Replica::start(folder, settings(Vec::new())))?;
        Ok(Store { writer: runtime.block_on(replica.lead())?, replica, runtime })
    }

    fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    fn commit(&mut self) {
        let commit = self.writer.propose();
        self.wait(commit).unwrap();
    }

    fn wait_for_room(&self) -> Result<()> {
        self.wait(self.writer.tenure().wait_for_room())
    }

    /// Commits enough to seal the memtable.
    fn fill_memtable(&mut self) {
        self.writer.put("~filler", vec![0; SMALL.memtable_bytes]);
        self.commit();
        self.wait_for_room().unwrap();
    }

    fn close(self) {
        self.wait(self.writer.tenure().pipeline.wait_for_all()).unwrap();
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
