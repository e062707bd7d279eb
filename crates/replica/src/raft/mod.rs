//! This member's part in its Raft group, which has no other member.

mod network;
mod state_machine;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias;
use openraft::{BasicNode, Config, Raft, ServerState, SnapshotPolicy};
use shardine_wire::{Clock, Error, Result, bail, error};

use crate::engine::Engine;
use crate::log::Log;
use crate::proposal::Proposal;
use network::NoPeers;
pub(crate) use state_machine::StateMachine;

openraft::declare_raft_types!(
    /// The response to a proposal says whether it was applied.
    pub(crate) Types: D = Arc<Proposal>, R = bool
);

pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = alias::StoredMembershipOf<Types>;

/// The id of the member that founds a group.
const FOUNDER: u64 = 1;

pub(crate) struct Member {
    raft: Raft<Types, StateMachine>,
    engine: Arc<Engine>,
}

impl Member {
    /// Returns once this member leads and has applied its whole log.
    pub async fn start(log: Log, engine: Arc<Engine>, clock: Arc<Clock>) -> Result<Member> {
        let config = Config {
            // A lone member has nobody to time out on, and without ticks it sleeps while idle.
            enable_tick: false,
            // `take_lead` starts the one election, which another would only void.
            enable_elect: false,
            enable_leader_restore: Some(false),
            // Raft purges behind its snapshots, and we take one after each flush.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: 0,
            purge_batch_size: 1,
            ..Config::default()
        };
        let state_machine = StateMachine::new(engine.clone(), clock);
        let raft = Raft::new(FOUNDER, Arc::new(config), NoPeers, log, state_machine).await.map_err(raft_error)?;
        let member = Member { raft, engine };
        if let Err(error) = member.take_lead().await {
            member.stop().await;
            return Err(error);
        }
        Ok(member)
    }

    async fn take_lead(&self) -> Result<()> {
        if self.raft.is_initialized().await.map_err(raft_error)? {
            self.raft.trigger().elect(false).await.map_err(raft_error)?;
        } else {
            self.raft.initialize(BTreeMap::from([(FOUNDER, BasicNode::default())])).await.map_err(raft_error)?;
        }
        self.raft.wait(None).state(ServerState::Leader, "taking the lead").await.map_err(raft_error)?;
        // The barrier: once it is applied, so is everything that an earlier leader may have committed.
        self.raft.write_blank().await.map_err(raft_error)?;
        Ok(())
    }

    pub async fn commit(&self, proposal: Arc<Proposal>) -> Result<()> {
        if !self.raft.client_write(proposal).await.map_err(raft_error)?.data {
            bail!(NotWritablePrimary, "a write was skipped, because the one before it was not applied");
        }
        Ok(())
    }

    /// Runs until Raft stops, and says why it did.
    pub async fn purge_behind_flushes(&self) -> Error {
        let mut flushed = self.engine.watch_flushed();
        let mut server = self.raft.server_metrics();
        loop {
            let running = tokio::select! {
                _ = flushed.changed() => self.raft.trigger().snapshot().await.is_ok(),
                changed = server.changed() => changed.is_ok(),
            };
            if !running {
                return self.raft.is_initialized().await.map_or_else(raft_error, |_| raft_error("stopped"));
            }
        }
    }

    /// Moves everything applied into the engine's tables, and out of the log.
    pub async fn flush_and_purge(&self) -> Result<()> {
        let seal = self.raft.with_state_machine(|state_machine| Box::pin(async { state_machine.seal() }));
        let sealed = seal.await.map_err(raft_error)?;
        self.engine.watch_flushed().wait_for(|flushed| flushed.log_id >= sealed).await.map_err(raft_error)?;
        let mut metrics = self.raft.data_metrics();
        // Raft ignores the trigger while it builds an earlier snapshot, so ask again at each sign of progress.
        while metrics.borrow_and_update().purged < sealed {
            self.raft.trigger().snapshot().await.map_err(raft_error)?;
            metrics.changed().await.map_err(raft_error)?;
        }
        Ok(())
    }

    pub async fn stop(&self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!("Raft did not stop cleanly: {error}");
        }
    }
}

fn raft_error(error: impl Display) -> Error {
    error!(InternalError, "Raft: {}", error.to_string().replace('\n', " "))
}
