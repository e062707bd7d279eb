//! This member's part in its Raft group.

mod freshness;
mod messages;
mod network;
mod state_machine;
mod transfer;
mod upkeep;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, RaftError};
use openraft::raft::linearizable_read::LinearizerOption;
use openraft::type_config::alias;
use openraft::{Config, Instant, Raft, SnapshotPolicy};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use shardine_wire::group::{GroupId, MemberId};
use shardine_wire::{Clock, Error, Result, error};
use tokio::time::{sleep, timeout};

use crate::engine::Generations;
use crate::health::Health;
use crate::log::Log;
use crate::proposal::Proposal;
use freshness::Freshness;
pub use messages::{FIRST_PEER_TAG, Route};
pub(crate) use network::Peers;
use network::{Network, Peer};
pub(crate) use state_machine::StateMachine;
use transfer::Incoming;

openraft::declare_raft_types!(
    /// The response to a proposal says whether it was applied.
    pub(crate) Types: D = Arc<Proposal>, R = bool, Node = Seat
);

pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = alias::StoredMembershipOf<Types>;
/// A term, and the member that leads in it.
pub(crate) type LeaderId = alias::CommittedLeaderIdOf<Types>;

/// What the membership says of a member.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub address: String,
    pub group: GroupId,
}

const HEARTBEAT_MILLIS: u64 = 100;

/// A follower votes for no other for the longer of these after hearing from its leader, which is the leader's lease.
/// It then waits a random time between the two before it stands itself.
const ELECTION_MILLIS: (u64, u64) = (250, 400);

/// The part of its lease that a leader relies on. The rest allows for clocks that run at different rates.
const TRUSTED_LEASE: Duration = Duration::from_millis(ELECTION_MILLIS.1 * 4 / 5);

/// A leader that no majority has answered for this long fails the requests that wait on it.
const QUORUM_PATIENCE: Duration = Duration::from_millis(1500);

/// How long a read waits for this member to apply what is committed.
const APPLY_PATIENCE: Duration = Duration::from_secs(1);

/// Raft refuses proposals while its lease has lapsed, and nothing announces that it is renewed.
const REFUSAL_PAUSE: Duration = Duration::from_millis(5);

pub(crate) struct Member {
    pub raft: Raft<Types, StateMachine>,
    pub peers: Arc<Peers>,
    pub engines: Arc<Generations>,
    pub log: Log,
    pub health: Arc<Health>,
    freshness: Arc<Mutex<Freshness>>,
    incoming: tokio::sync::Mutex<Option<Incoming>>,
    to_leader: Mutex<Option<Arc<Peer>>>,
}

impl Member {
    pub async fn start(
        id: MemberId,
        log: Log,
        engines: Arc<Generations>,
        health: Arc<Health>,
        clock: Arc<Clock>,
    ) -> Result<Member> {
        let config = Config {
            heartbeat_interval: HEARTBEAT_MILLIS,
            heartbeat_min_interval: Some(HEARTBEAT_MILLIS / 2),
            election_timeout_min: ELECTION_MILLIS.0,
            election_timeout_max: ELECTION_MILLIS.1,
            enable_pre_vote: Some(true),
            enable_local_lease_read: Some(true),
            backoff: Some("10ms 20ms ...200ms".into()),
            // The link notices a transfer that has stalled.
            install_snapshot_timeout: 7 * 24 * 60 * 60 * 1000,
            // Raft knows nothing of the engine's flushes, so `upkeep` says when to snapshot and to purge.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            ..Config::default()
        };
        let (peers, state_machine) =
            (Arc::new(Peers::new(id, clock.clone())), StateMachine::new(engines.clone(), clock));
        let freshness = state_machine.freshness.clone();
        let raft = Raft::new(id, Arc::new(config), Network(peers.clone()), log.clone(), state_machine).await;
        let raft = raft.map_err(raft_error)?;
        let membership = raft.with_raft_state(|state| state.membership_state.effective().membership().clone()).await;
        if let Some((_, seat)) = membership.map_err(raft_error)?.nodes().next() {
            peers.group.get_or_init(|| seat.group);
        }
        let (incoming, to_leader) = Default::default();
        Ok(Member { raft, peers, engines, log, health, freshness, incoming, to_leader })
    }

    pub fn id(&self) -> MemberId {
        self.peers.id
    }

    pub fn membership(&self) -> Arc<Membership> {
        self.raft.server_metrics().borrow_watched().membership_config.clone()
    }

    pub fn applied_index(&self) -> u64 {
        self.raft.data_metrics().borrow_watched().last_applied.map_or(0, |applied| applied.index)
    }

    /// For a leader, the index up to which each member has the log on disk.
    pub fn matched(&self, member: MemberId) -> Option<u64> {
        let metrics = self.raft.data_metrics();
        metrics.borrow_watched().replication.as_ref()?.get(&member)?.map(|matched| matched.index)
    }

    /// For a leader, the time since a majority last answered.
    fn quorum_silence(&self) -> Option<Duration> {
        let acked = self.raft.data_metrics().borrow_watched().last_quorum_acked?;
        Some(if self.membership().voter_ids().eq([self.id()]) { Duration::ZERO } else { acked.into_inner().elapsed() })
    }

    pub fn has_lease(&self) -> bool {
        self.quorum_silence().is_some_and(|silence| silence < Duration::from_millis(ELECTION_MILLIS.1))
    }

    /// The time since this member last had all that was committed, if it has had that since it started.
    pub fn lag(&self) -> Option<Duration> {
        self.freshness.lock().lag(self.applied_index())
    }

    /// Waits until this member leads, and has applied all that any leader has committed or still could.
    pub async fn take_lead(&self) -> Result<LeaderId> {
        let mut server = self.raft.server_metrics();
        loop {
            let leading = server.wait_until(|server| server.state.is_leader()).await.map_err(raft_error)?;
            tokio::select! {
                barrier = self.raft.write_blank() => match barrier {
                    Ok(barrier) => return Ok(barrier.log_id.leader_id),
                    Err(RaftError::Fatal(fatal)) => return Err(raft_error(fatal)),
                    Err(_) => sleep(REFUSAL_PAUSE).await,
                },
                _ = server.wait_until(|server| server.vote != leading.vote) => {}
            }
        }
    }

    /// Resolves when this member no longer leads as `leader`, or has lost its majority.
    pub fn until_deposed(&self, leader: LeaderId) -> impl Future<Output = ()> + use<> {
        let (mut server, data) = (self.raft.server_metrics(), self.raft.data_metrics());
        async move {
            loop {
                let (is_leading, is_alone) = {
                    let server = server.borrow_and_update();
                    (
                        server.state.is_leader() && server.vote.leader_id == leader,
                        server.membership_config.voter_ids().count() == 1,
                    )
                };
                let acked = data.borrow_watched().last_quorum_acked;
                let is_cut_off = !is_alone && acked.is_some_and(|acked| acked.into_inner().elapsed() > QUORUM_PATIENCE);
                if !is_leading || is_cut_off || matches!(timeout(TRUSTED_LEASE, server.changed()).await, Ok(Err(_))) {
                    return;
                }
            }
        }
    }

    /// Returns whether the proposal is known to have been applied.
    pub async fn commit(&self, proposal: Arc<Proposal>) -> bool {
        loop {
            match self.raft.client_write(proposal.clone()).await {
                Err(RaftError::APIError(ClientWriteError::ForwardToLeader(_))) => sleep(REFUSAL_PAUSE).await,
                outcome => return outcome.is_ok_and(|response| response.data),
            }
        }
    }

    /// Makes sure that no other member leads, and that all that is committed is applied. Returns the last entry of that.
    pub async fn confirm_lead(&self, trusts_lease: bool) -> Option<LogId> {
        let option = LinearizerOption::new(Some(if trusts_lease { TRUSTED_LEASE } else { Duration::ZERO }), true);
        let linearizer = self.raft.get_local_read_linearizer(option).await.ok()?;
        let ready = linearizer.try_await_ready(&self.raft, Some(APPLY_PATIENCE)).await.ok()?.ok()?;
        Some(*ready.read_log_id().log_id())
    }

    /// Applies all that was committed before this call, and returns whether it could.
    pub async fn catch_up(&self) -> bool {
        let catch_up = async {
            let leader = self.raft.server_metrics().borrow_watched().current_leader?;
            if leader == self.id() {
                return self.confirm_lead(true).await.map(drop);
            }
            let seat = self.membership().get_node(&leader)?.clone();
            let peer = {
                let mut cached = self.to_leader.lock();
                cached.take_if(|peer| peer.id != leader || peer.seat != seat);
                cached.get_or_insert_with(|| Arc::new(Peer::new(self.peers.clone(), leader, seat))).clone()
            };
            let index = peer.call(messages::ReadIndex).await.ok()??;
            self.raft.wait(None).applied_index_at_least(Some(index), "a causal read").await.ok().map(drop)
        };
        timeout(APPLY_PATIENCE, catch_up).await.is_ok_and(|caught_up| caught_up.is_some())
    }

    pub async fn stop(&self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!("Raft did not stop cleanly: {error}");
        }
        let incoming = self.incoming.lock().await.take();
        if let Some(incoming) = incoming {
            incoming.abandon().await;
        }
    }
}

pub(crate) fn raft_error(error: impl Display) -> Error {
    error!(InternalError, "Raft: {}", error.to_string().replace('\n', " "))
}
