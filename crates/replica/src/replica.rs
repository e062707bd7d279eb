//! Opening a member, and the task that drives it until it stops.

use std::path::Path;
use std::sync::Arc;

use shardine_wire::{Clock, Error, Result, bail, error};
use tokio::sync::SetOnce;

use crate::engine::{Engine, Workers};
use crate::folder::Folder;
use crate::health::Health;
use crate::limits::Limits;
use crate::log::{Log, LogThread};
use crate::pipeline::{Pipeline, closed};
use crate::raft::Member;
use crate::{HistoryPin, Snapshot, Writer};

/// One member of a Raft group, with its data. Dropping every clone and the writer closes it in the background.
#[derive(Clone)]
pub struct Replica(Arc<CloseOnDrop>);

struct CloseOnDrop(Arc<Shared>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.pipeline.close();
    }
}

struct Shared {
    pipeline: Pipeline,
    engine: Arc<Engine>,
    log: Log,
    health: Arc<Health>,
    stopped: SetOnce<Result<()>>,
}

impl Replica {
    /// Creates or locks the folder, checks its format version and role, and recovers. On return this member leads and
    /// has applied its whole log, and the clock has observed the latest stored time.
    pub async fn open(folder: &Path, role: &str, clock: Arc<Clock>) -> Result<(Replica, Writer)> {
        let opened = Replica::open_with(folder, role, clock, Limits::STANDARD).await;
        opened.map_err(|error| error.context(format_args!("cannot open the folder {}", folder.display())))
    }

    pub(crate) async fn open_with(
        folder: &Path,
        role: &str,
        clock: Arc<Clock>,
        limits: Limits,
    ) -> Result<(Replica, Writer)> {
        let (folder, role) = (folder.to_owned(), role.to_owned());
        let Storage { engine, log, health, threads } = blocking(move || Storage::open(&folder, &role, limits)).await?;
        let member = match Member::start(log.clone(), engine.clone(), clock.clone()).await {
            Ok(member) => member,
            Err(error) => return Err(threads.join().await.and(health.check()).err().unwrap_or(error)),
        };
        let shared = Arc::new(Shared { pipeline: Pipeline::default(), engine, log, health, stopped: SetOnce::new() });
        tokio::spawn(drive(Driven(shared.clone()), member, threads));
        let replica = Replica(Arc::new(CloseOnDrop(shared)));
        Ok((replica.clone(), Writer::new(replica, clock)))
    }

    /// What is committed and applied, in whole batches. Taking one is cheap; holding one retains memory and files.
    pub fn snapshot(&self) -> Snapshot {
        self.shared().engine.snapshot()
    }

    /// Waits while commits, flushes or compactions lag behind the writes. Memory is bounded if writers call it first.
    pub async fn wait_for_room(&self) {
        let Shared { pipeline, engine, health, stopped, .. } = self.shared();
        // A store that has stopped holds nobody back: the commit will say why.
        let may_go = || pipeline.has_room() && engine.has_room() || health.check().is_err() || stopped.initialized();
        while !may_go() {
            let announced = health.room_announced();
            if !may_go() {
                announced.await;
            }
        }
    }

    /// While the pin lives, history is kept from the time of the present snapshot on.
    pub fn pin_history(&self) -> HistoryPin {
        self.shared().engine.pin_history()
    }

    pub fn disk_bytes(&self) -> u64 {
        self.shared().engine.disk_bytes() + self.shared().log.disk_bytes()
    }

    /// Resolves when a failure leaves the store unable to write. A clean close is not one.
    pub async fn failed(&self) -> Error {
        self.shared().health.failed().await
    }

    /// Commits what is in flight, flushes so that the next start replays nothing, and unlocks the folder.
    pub async fn close(&self) -> Result<()> {
        self.pipeline().close();
        self.shared().stopped.wait().await.clone()
    }

    pub(crate) fn pipeline(&self) -> &Pipeline {
        &self.shared().pipeline
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.shared().engine
    }

    fn shared(&self) -> &Shared {
        &self.0.0
    }
}

/// Everything beneath Raft.
pub(crate) struct Storage {
    pub engine: Arc<Engine>,
    pub log: Log,
    pub health: Arc<Health>,
    pub threads: Threads,
}

impl Storage {
    pub fn open(folder: &Path, role: &str, limits: Limits) -> Result<Storage> {
        let folder = Arc::new(Folder::open(folder, role)?);
        let health = Arc::new(Health::default());
        let engine = Arc::new(Engine::open(&folder, limits, health.clone())?);
        let (log, log_thread) = Log::open(folder.clone(), limits, &health)?;
        if engine.flushed().log_id > log.last_log_id() {
            bail!(InternalError, "its log is missing or ends before its data does");
        }
        let workers = Workers::start(&engine, &folder)?;
        Ok(Storage { engine, log, health, threads: Threads { workers, log_thread } })
    }
}

/// The folder is unlocked when the last of them ends. Dropping them ends them too, without waiting.
pub(crate) struct Threads {
    workers: Workers,
    log_thread: LogThread,
}

impl Threads {
    async fn join(self) -> Result<()> {
        blocking(move || {
            self.workers.join();
            self.log_thread.join();
            Ok(())
        })
        .await
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error!(InternalError, "{error}"))?
}

/// Leaves nobody waiting, however the driving task ends: it may panic, or its runtime may stop.
struct Driven(Arc<Shared>);

impl Drop for Driven {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.health.fail(error!(InternalError, "the task that drives the store panicked"));
        }
        let error = self.0.health.check().err().unwrap_or_else(closed);
        self.0.pipeline.poison(error.clone());
        let _ = self.0.stopped.set(Err(error));
        self.0.health.announce_room();
    }
}

async fn drive(driven: Driven, member: Member, threads: Threads) {
    let Shared { pipeline, health, stopped, .. } = &*driven.0;
    let commit_until_closed = async {
        while let Some(proposal) = pipeline.next().await {
            member.commit(proposal).await?;
            pipeline.commit_oldest();
            health.announce_room();
        }
        member.flush_and_purge().await
    };
    let outcome = tokio::select! {
        outcome = commit_until_closed => outcome,
        error = member.purge_behind_flushes() => Err(error),
        error = health.failed() => Err(error),
    };
    if let Err(error) = outcome {
        pipeline.poison(health.fail(error));
    }
    member.stop().await;
    let _ = stopped.set(threads.join().await.and(health.check()));
}
