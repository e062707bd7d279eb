//! One unbroken spell as leader. All that a node keeps in memory to write with is made for it, and ends with it.

use std::sync::Arc;
use std::time::Duration;

use shardine_wire::{Error, Result, bail, error};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio_util::sync::CancellationToken;

use crate::engine::{Engine, Pen};
use crate::health::Health;
use crate::pipeline::Pipeline;
use crate::raft::{LeaderId, Member};
use crate::{HistoryPin, Snapshot};

/// Writes are held for up to this long while those in progress finish. Routers wait a little longer for a leader.
const DRAIN_PATIENCE: Duration = Duration::from_secs(3);

pub struct Tenure {
    /// No other member has led since this one started.
    pub is_first: bool,
    pub(crate) leader: LeaderId,
    pub(crate) engine: Arc<Engine>,
    pub(crate) pen: Pen,
    pub(crate) pipeline: Pipeline,
    health: Arc<Health>,
    ended: CancellationToken,
    /// Shared by clients' writes in progress. A leader that hands over takes it alone.
    writes: RwLock<()>,
}

impl Tenure {
    pub(crate) fn begin(engine: Arc<Engine>, health: Arc<Health>, leader: LeaderId, is_first: bool) -> Option<Tenure> {
        let ended = CancellationToken::new();
        let (pen, pipeline) = (engine.begin_writing(leader, ended.clone())?, Pipeline::default());
        Some(Tenure { is_first, leader, engine, pen, pipeline, health, ended, writes: RwLock::new(()) })
    }

    /// Commits the writer's batches until the tenure ends.
    pub(crate) async fn drive(&self, member: &Member) {
        let _end = EndOnDrop(self);
        let commit = async {
            while let Some(proposal) = self.pipeline.next().await
                && member.commit(proposal).await
            {
                self.pipeline.commit_oldest();
                self.health.announce_room();
            }
        };
        // Apart, so that a commit does not poll what is seldom ready.
        let (ended, health, deposed) = (self.ended.clone(), self.health.clone(), member.until_deposed(self.leader));
        tokio::spawn(async move {
            tokio::select! {
                () = deposed => {}
                _ = health.failed() => {}
                () = ended.cancelled() => {}
            }
            ended.cancel();
        });
        self.run(commit).await;
    }

    pub(crate) fn end(&self) {
        self.ended.cancel();
    }

    pub(crate) fn interruption() -> Error {
        error!(
            InterruptedDueToReplStateChange,
            "the node stopped leading before it finished, so the outcome is unknown"
        )
    }

    /// Fails once the tenure has ended, which is before any snapshot shows the work of another leader.
    pub fn check(&self) -> Result<()> {
        if self.ended.is_cancelled() { Err(Tenure::interruption()) } else { Ok(()) }
    }

    /// Runs `work`, unless the tenure ends first.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            outcome = work => Some(outcome),
            () = self.ended.cancelled() => None,
        }
    }

    /// What is committed and applied, in whole batches. Taking one is cheap; holding one retains memory and files.
    pub fn snapshot(&self) -> Snapshot {
        self.engine.snapshot()
    }

    /// While the pin lives, history is kept from the time of the present snapshot on.
    pub fn pin_history(&self) -> HistoryPin {
        self.engine.pin_history()
    }

    /// Waits while commits, flushes or compactions lag behind the writes, and fails while the disk is full. Memory is
    /// bounded if writers call it first.
    pub async fn wait_for_room(&self) -> Result<()> {
        self.health.wait_for_room(|| self.pipeline.has_room() && self.engine.has_room() || self.check().is_err()).await
    }

    /// A write that holds this is let finish before the lead is handed over, as it may not be safe to send again.
    pub fn admit_write(&self) -> Result<RwLockReadGuard<'_, ()>> {
        let Ok(admitted) = self.writes.try_read() else { bail!(NotWritablePrimary, "the node is handing over") };
        Ok(admitted)
    }

    /// Waits for what is in progress, and keeps new writes out for as long as the result is held.
    pub(crate) async fn drain(&self) -> Option<RwLockWriteGuard<'_, ()>> {
        let drained = async {
            let alone = self.writes.write().await;
            _ = self.pipeline.wait_for_all().await;
            alone
        };
        tokio::time::timeout(DRAIN_PATIENCE, drained).await.ok()
    }
}

/// Leaves nobody waiting, however the driving task ends.
struct EndOnDrop<'a>(&'a Tenure);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.engine.end_writing();
        self.0.pipeline.poison(Tenure::interruption());
        self.0.health.announce_room();
    }
}
