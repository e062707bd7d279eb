//! Three members in one process, on loopback.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use shardine_wire::group::AwaitCopies;
use shardine_wire::{Code, Result};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{file_names, ledger, settings, wait_for};
use crate::{Replica, Role, Writer};

/// Leaves its writer to the test.
#[derive(Default)]
struct Scribe(Mutex<Option<Writer>>);

impl Role for Scribe {
    type Leader = ();

    async fn take_lead(&self, writer: Writer) -> Result<Arc<()>> {
        *self.0.lock() = Some(writer);
        Ok(Arc::new(()))
    }

    async fn work(&self, _: Arc<()>) {}

    async fn answer_as_leader(_: Arc<()>, tag: u8, _: Bytes) -> Vec<u8> {
        unreachable!("request {tag}")
    }

    async fn answer_as_member(self: Arc<Self>, tag: u8, _: Bytes) -> Vec<u8> {
        unreachable!("request {tag}")
    }
}

struct Running {
    replica: Arc<Replica>,
    scribe: Arc<Scribe>,
    shutdown: CancellationToken,
    task: JoinHandle<Result<()>>,
}

pub struct Trio {
    folder: TempDir,
    /// They stay open while their members are down, so that nothing else takes the ports.
    listeners: [std::net::TcpListener; 3],
    running: [Option<Running>; 3],
    written: u32,
}

impl Trio {
    pub fn new() -> Trio {
        let listeners = [(); 3].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        Trio { folder: tempfile::tempdir().unwrap(), listeners, running: Default::default(), written: 0 }
    }

    pub fn path(&self, number: usize) -> PathBuf {
        self.folder.path().join(number.to_string())
    }

    pub async fn start(&mut self, numbers: &[usize]) {
        for &number in numbers {
            let members = self.listeners.iter().map(|listener| listener.local_addr().unwrap().to_string()).collect();
            let replica = Replica::start(&self.path(number), settings(members)).await.unwrap();
            self.listeners[number].set_nonblocking(true).unwrap();
            let listener = TcpListener::from_std(self.listeners[number].try_clone().unwrap()).unwrap();
            let (scribe, shutdown) = (Arc::<Scribe>::default(), CancellationToken::new());
            let task = tokio::spawn(replica.clone().serve(listener, scribe.clone(), shutdown.clone()));
            self.running[number] = Some(Running { replica, scribe, shutdown, task });
        }
    }

    pub async fn stop(&mut self, numbers: &[usize]) {
        for &number in numbers {
            let Running { shutdown, task, .. } = self.running[number].take().unwrap();
            shutdown.cancel();
            task.await.unwrap().unwrap();
        }
    }

    fn member(&self, number: usize) -> &Running {
        self.running[number].as_ref().unwrap()
    }

    async fn leader(&self) -> usize {
        let find =
            || self.running.iter().position(|one| one.as_ref().is_some_and(|one| one.replica.status().is_serving));
        let mut found = None;
        wait_for("a leader", || find().inspect(|number| found = Some(*number)).is_some()).await;
        found.unwrap()
    }

    /// Commits this many more batches of the ledger, and returns the number of the last.
    pub async fn write(&mut self, batches: u32) -> u32 {
        for number in self.written + 1..=self.written + batches {
            // A batch does the same if it is applied twice, so an election on a busy machine does no harm.
            loop {
                let scribe = &self.member(self.leader().await).scribe;
                let commit = ledger::write(scribe.0.lock().as_mut().unwrap(), number);
                if commit.await.is_ok() {
                    break;
                }
            }
        }
        self.written += batches;
        self.written
    }

    /// Waits until the leader has heard that all three have every batch on disk.
    pub async fn await_copies(&self) {
        let request = AwaitCopies { copies: 3, time_limit: Some(std::time::Duration::from_secs(1)) };
        for _ in 0..90 {
            if self.member(self.leader().await).replica.await_copies(request).await.is_ok() {
                return;
            }
        }
        panic!("a member did not catch up");
    }

    /// Writes until the log no longer has what a member that left before this would need.
    pub async fn outrun_log(&mut self) {
        let first_segments = |trio: &Trio| -> Vec<u64> {
            let running = (0..3).filter(|number| trio.running[*number].is_some());
            running.map(|number| segments(&trio.path(number))[0]).collect()
        };
        let needed = (0..3).map(|number| *segments(&self.path(number)).last().unwrap()).max().unwrap();
        while first_segments(self).iter().any(|first| *first <= needed + 2) {
            self.write(10).await;
        }
    }

    async fn assert_all_agree(&self) {
        for running in self.running.iter().flatten() {
            wait_for("a member to apply", || ledger::count(&running.replica.snapshot()) == self.written).await;
        }
    }
}

fn segments(folder: &Path) -> Vec<u64> {
    file_names(&folder.join("log")).iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect()
}

fn generation(folder: &Path) -> String {
    std::fs::read_to_string(folder.join("engine/CURRENT")).unwrap()
}

#[tokio::test]
async fn member_that_was_away_catches_up_from_the_log_and_later_from_a_snapshot() {
    let mut trio = Trio::new();
    trio.start(&[0, 1, 2]).await;
    trio.write(5).await;
    trio.await_copies().await;
    trio.stop(&[2]).await;
    trio.write(10).await;
    // After this, what it lacks is flushed and in no memory.
    trio.stop(&[1, 0]).await;
    trio.start(&[0, 1, 2]).await;
    trio.assert_all_agree().await;
    assert_eq!(generation(&trio.path(2)), "1\n", "the log would have done");

    trio.stop(&[2]).await;
    trio.outrun_log().await;
    trio.start(&[2]).await;
    trio.write(50).await;
    trio.assert_all_agree().await;
    assert_ne!(generation(&trio.path(2)), "1\n");
    wait_for("the old engine to go", || file_names(&trio.path(2).join("engine")).len() == 2).await;

    trio.stop(&[0]).await;
    trio.write(5).await;
    trio.assert_all_agree().await;
}

#[tokio::test]
async fn deposed_leader_takes_back_what_it_could_not_commit() {
    let mut trio = Trio::new();
    trio.start(&[0, 1, 2]).await;
    let written = trio.write(5).await;
    trio.await_copies().await;
    let leader = trio.leader().await;
    let others = [(leader + 1) % 3, (leader + 2) % 3];
    trio.stop(&others).await;
    // Enough to seal several memtables.
    let mut writer = trio.member(leader).scribe.0.lock().take().unwrap();
    let commits: Vec<_> = (1000..1100).map(|number| ledger::write(&mut writer, number)).collect();
    for commit in commits {
        assert_eq!(commit.await.unwrap_err().code(), Code::InterruptedDueToReplStateChange);
    }
    assert_eq!(ledger::count(&writer), written);
    assert!(ledger::write(&mut writer, 2000).await.is_err());
    assert_eq!(ledger::count(&writer), written, "a writer outlived its tenure");

    trio.stop(&[leader]).await;
    for other in others {
        // The connections that wait at their ports hold the entry, which could still commit.
        trio.listeners[other] = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    }
    trio.start(&others).await;
    trio.write(40).await;
    trio.start(&[leader]).await;
    trio.assert_all_agree().await;
}
