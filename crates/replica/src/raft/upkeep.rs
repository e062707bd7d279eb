//! What a member does by the clock: keeps its log short, and looks after a full disk and a lost majority.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use shardine_wire::{Error, Result};
use tokio::time::timeout;

use super::{ELECTION_MILLIS, Member, QUORUM_PATIENCE, raft_error};
use crate::{Limits, blocking};

const INTERVAL: Duration = Duration::from_millis(100);

/// Followers that hear a leader elect no other, even if it cannot hear them. So it falls silent for this long, which is
/// enough for an election, and then tries again for as long.
const MUTE_MILLIS: u128 = 3 * ELECTION_MILLIS.1 as u128;

impl Member {
    /// Runs until Raft stops, and says why it did.
    pub async fn keep_up(&self, limits: Limits) -> Error {
        loop {
            let mut flushes = self.engines.current().watch_flushed();
            if let Err(error) = self.shorten_log(limits).await {
                return error;
            }
            self.mind_majority();
            if self.health.reserve.is_spent() {
                let health = self.health.clone();
                if blocking(move || Ok(health.reserve.restore())).await == Ok(true) {
                    tracing::info!("the disk has room again");
                }
            }
            _ = timeout(INTERVAL, flushes.changed()).await;
        }
    }

    fn mind_majority(&self) {
        let silence = self.quorum_silence();
        let overdue = silence.and_then(|silence| silence.checked_sub(QUORUM_PATIENCE));
        self.peers
            .is_muted
            .store(overdue.is_some_and(|overdue| (overdue.as_millis() / MUTE_MILLIS).is_multiple_of(2)), Relaxed);
        let (vote, committed) = {
            let metrics = self.raft.metrics();
            let metrics = metrics.borrow_watched();
            (metrics.vote, metrics.local_committed)
        };
        if let Some((silence, committed)) = silence.zip(committed.filter(|commit| commit.leader_id == vote.leader_id)) {
            self.freshness.lock().note_commit(committed.index, Instant::now() - silence, self.applied_index());
        }
    }

    async fn shorten_log(&self, limits: Limits) -> Result<()> {
        self.raft.metrics().borrow_watched().running_state.clone().map_err(raft_error)?;
        let engine = self.engines.current();
        let Some(flushed) = engine.flushed().log_id else { return Ok(()) };
        self.log.evict(flushed.index);

        let membership = self.membership();
        let others = membership.nodes().filter(|(id, _)| **id != self.id());
        let needed_from = others.map(|(id, _)| self.matched(*id).map_or(0, |matched| matched + 1)).min();
        let kept_from = needed_from.map_or(u64::MAX, |needed_from| {
            // Any member may lead next, and find another a little behind.
            let margin = self.log.start_of_last_segments(Limits::SEGMENTS_PER_MEMTABLE);
            let limit = self.log.start_of_last_segments(limits.kept_segments(engine.disk_bytes()));
            if self.raft.is_leader() { margin.min(needed_from.max(limit)) } else { margin }
        });
        let Some(last_purged) = kept_from.checked_sub(1).map(|index| index.min(flushed.index)) else { return Ok(()) };
        let (snapshot, purged) = {
            let metrics = self.raft.data_metrics();
            let metrics = metrics.borrow_watched();
            (metrics.snapshot, metrics.purged)
        };
        if purged.is_none_or(|purged| purged.index < last_purged) {
            // Raft purges only behind its snapshot, which is whatever is flushed when it asks.
            if snapshot < Some(flushed) {
                self.raft.trigger().snapshot().await.map_err(raft_error)?;
                _ = self
                    .raft
                    .wait(Some(INTERVAL))
                    .metrics(|metrics| metrics.snapshot >= Some(flushed), "a snapshot")
                    .await;
            }
            self.raft.trigger().purge_log(last_purged).await.map_err(raft_error)?;
        }
        Ok(())
    }

    /// Moves everything applied into the engine's tables, so that the next start replays nothing.
    pub async fn flush(&self, limits: Limits) -> Result<()> {
        let seal = self.raft.with_state_machine(|state_machine| Box::pin(async { state_machine.seal() }));
        let sealed = seal.await.map_err(raft_error)?;
        while self.engines.current().flushed().log_id < sealed && !self.health.reserve.is_spent() {
            self.health.check()?;
            let mut flushes = self.engines.current().watch_flushed();
            _ = timeout(INTERVAL, flushes.wait_for(|flushed| flushed.log_id >= sealed)).await;
        }
        self.shorten_log(limits).await?;
        // Raft takes its commands in order, so it has made that purge once it answers this.
        self.raft.is_initialized().await.map(drop).map_err(raft_error)
    }
}
