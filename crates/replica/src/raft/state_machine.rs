//! Applies committed entries to the engine.
//!
//! To Raft, a snapshot is what the engine has flushed. So the log is never purged beyond what survives a crash.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, SnapshotMeta};
use shardine_wire::{Clock, Error};

use super::{Entry, LogId, Membership, Types};
use crate::engine::{Applied, Engine};

pub(crate) struct StateMachine {
    engine: Arc<Engine>,
    applied: Applied,
    clock: Arc<Clock>,
}

impl StateMachine {
    pub fn new(engine: Arc<Engine>, clock: Arc<Clock>) -> StateMachine {
        let applied = engine.flushed();
        clock.observe(applied.clock);
        StateMachine { engine, applied, clock }
    }

    /// Returns whether the entry took effect.
    async fn apply_entry(&mut self, entry: Entry) -> bool {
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
                self.engine.apply(&proposal, &mut self.applied).await;
            }
        }
        true
    }

    /// Hands all that is applied to the flush thread, and returns the last entry of it.
    pub fn seal(&mut self) -> Option<LogId> {
        self.engine.flush_applied(&mut self.applied);
        self.applied.log_id
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = ();
    type SnapshotBuilder = Arc<Engine>;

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

    async fn get_snapshot_builder(&mut self) -> Arc<Engine> {
        self.engine.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, (): ()) -> io::Result<()> {
        Err(io::Error::other(Error::unsupported("snapshot transfer between members")))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, ()>>> {
        let snapshot = self.engine.build_snapshot().await?;
        Ok(snapshot.meta.last_log_id.is_some().then_some(snapshot))
    }
}

impl RaftSnapshotBuilder<Types> for Arc<Engine> {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, ()>> {
        let Applied { log_id, membership, .. } = self.flushed();
        Ok(openraft::Snapshot { meta: SnapshotMeta { last_log_id: log_id, last_membership: membership }, snapshot: () })
    }
}
