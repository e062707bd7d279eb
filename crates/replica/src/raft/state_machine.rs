//! Applies committed entries to the engine.
//!
//! To Raft, a snapshot is what the engine has flushed. So the log is never purged beyond what survives a crash.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, SnapshotMeta};
use parking_lot::Mutex;
use shardine_wire::Clock;

use super::freshness::Freshness;
use super::transfer::Transferred;
use super::{Entry, LogId, Membership, Types};
use crate::engine::{Applied, Engine, Generations};

pub(crate) struct StateMachine {
    pub(super) freshness: Arc<Mutex<Freshness>>,
    engines: Arc<Generations>,
    applied: Applied,
    clock: Arc<Clock>,
}

impl StateMachine {
    pub fn new(engines: Arc<Generations>, clock: Arc<Clock>) -> StateMachine {
        let applied = engines.current().flushed();
        clock.observe(applied.clock);
        StateMachine { freshness: Arc::default(), engines, applied, clock }
    }

    /// Returns whether the entry took effect.
    async fn apply_entry(&mut self, entry: Entry) -> bool {
        let engine = self.engines.current();
        engine.follow(Some(entry.log_id.leader_id));
        self.applied.log_id = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => self.applied.membership = Membership::new(Some(entry.log_id), members),
            EntryPayload::Normal(proposal) if proposal.predecessor != self.applied.time => return false,
            EntryPayload::Normal(proposal) => {
                self.clock.observe(proposal.clock);
                self.applied.first_time.get_or_insert(proposal.time);
                self.applied.time = proposal.time;
                self.applied.clock = self.applied.clock.max(proposal.clock);
                engine.apply(&proposal, &mut self.applied).await;
            }
        }
        true
    }

    /// Hands all that is applied to the flush thread, and returns the last entry of it.
    pub fn seal(&mut self) -> Option<LogId> {
        self.engines.current().flush_applied(&mut self.applied);
        self.applied.log_id
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Transferred;
    type SnapshotBuilder = Flush;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        Ok((self.applied.log_id, self.applied.membership.clone()))
    }

    async fn apply<Entries>(&mut self, mut entries: Entries) -> io::Result<()>
    where
        Entries: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let took_effect = self.apply_entry(entry).await;
            if let Some(responder) = responder {
                responder.send(took_effect);
            }
        }
        Ok(())
    }

    /// Raft forces one only as it starts, when its log ends before what is applied.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Flush> {
        let engine = self.engines.current();
        let awaited = if force && engine.flushed().log_id < self.applied.log_id { self.seal() } else { None };
        Some(Flush { engine, awaited })
    }

    async fn get_snapshot_builder(&mut self) -> Flush {
        Flush { engine: self.engines.current(), awaited: None }
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, data: Transferred) -> io::Result<()> {
        // Compaction may have removed what only later entries drop, so there are no reads until those are applied.
        *self.freshness.lock() = Freshness::default();
        let engines = self.engines.clone();
        let install = crate::blocking(move || match data {
            Transferred::Flushed(image) => engines.install(engines.stage(image.rows())?),
            Transferred::Staged(engine) => engines.install(*engine),
        });
        install.await.map_err(io::Error::other)?;
        self.applied = self.engines.current().flushed();
        self.clock.observe(self.applied.clock);
        tracing::info!("installed a snapshot");
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Transferred>>> {
        let snapshot = self.get_snapshot_builder().await.build_snapshot().await?;
        Ok(snapshot.meta.last_log_id.is_some().then_some(snapshot))
    }
}

/// What the engine has flushed, once that includes `awaited`.
pub(crate) struct Flush {
    engine: Arc<Engine>,
    awaited: Option<LogId>,
}

impl RaftSnapshotBuilder<Types> for Flush {
    type SnapshotData = Transferred;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Transferred>> {
        self.engine
            .watch_flushed()
            .wait_for(|flushed| flushed.log_id >= self.awaited)
            .await
            .map_err(io::Error::other)?;
        let image = self.engine.image().map_err(io::Error::other)?;
        let meta =
            SnapshotMeta { last_log_id: image.applied.log_id, last_membership: image.applied.membership.clone() };
        Ok(openraft::Snapshot { meta, snapshot: Transferred::Flushed(image) })
    }
}
