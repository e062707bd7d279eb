//! What a leader does to its group: adds and removes members, hands over, and counts copies.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use openraft::ChangeMembers as Edit;
use openraft::async_runtime::WatchReceiver;
use shardine_wire::group::{AwaitCopies, ChangeMembers, MemberId, Status, parse_address};
use shardine_wire::{Error, Result, bail, error};
use tokio::time::{sleep, timeout};

use crate::raft::Seat;
use crate::{Replica, Tenure};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A new member that has not answered for this long is taken out again.
const NEWCOMER_PATIENCE: Duration = Duration::from_secs(10);

/// A new member gets its vote once it takes no longer than this to catch up with a moment of the log.
const CAUGHT_UP: Duration = Duration::from_millis(500);

/// Handing over takes milliseconds, unless the successor has just failed.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(1);

/// How often a leader looks whether its disk is full.
const DISK_INTERVAL: Duration = Duration::from_millis(500);

impl Replica {
    pub(crate) async fn change_members(&self, tenure: &Tenure, change: ChangeMembers) -> Result<()> {
        let _rearranging = tenure.run(self.rearranging.lock()).await.ok_or_else(Tenure::interruption)?;
        match change {
            ChangeMembers::Add { address, leader_address } => {
                let address = parse_address(&address)?;
                tenure.run(self.add(&address, &leader_address)).await.ok_or_else(Tenure::interruption)?
            }
            ChangeMembers::Remove { address } => self.remove(tenure, self.member_at(&address)?).await,
            ChangeMembers::Transfer { address } => {
                let successor = address.map(|address| self.member_at(&address)).transpose()?;
                if successor == Some(self.member.id()) { Ok(()) } else { self.hand_over(tenure, successor).await }
            }
        }
    }

    /// A member is named by its address, or by its id where two are listed at one address.
    fn member_at(&self, address: &str) -> Result<MemberId> {
        let found = self
            .status()
            .members
            .into_iter()
            .find(|peer| peer.address == address || format!("{:08x}", peer.id) == address);
        found.map(|peer| peer.id).ok_or_else(|| error!(NodeNotFound, "the group has no member at {address:?}"))
    }

    async fn edit(&self, edit: Edit<MemberId, Seat>) -> Result<()> {
        // A change has up to two steps, and must not be dropped between them.
        let raft = self.member.raft.clone();
        match tokio::spawn(async move { raft.change_membership(edit, false).await }).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => Err(Tenure::interruption().context(error)),
            Err(_) => Err(Tenure::interruption()),
        }
    }

    async fn add(&self, address: &str, leader_address: &str) -> Result<()> {
        let (id, membership) = (self.status_at(address).await?.id, self.member.membership());
        let own_seat = membership.get_node(&self.member.id()).ok_or_else(Tenure::interruption)?;
        let seat_at = |address: &str| Seat { address: address.to_owned(), group: own_seat.group };
        let mut seats = BTreeMap::new();
        if own_seat.address.is_empty() {
            seats.insert(self.member.id(), seat_at(leader_address));
        }
        if let Some(listed) = membership.get_node(&id) {
            self.member.peers.note_address(id, listed, address);
        }
        if membership.get_node(&id) != Some(&seat_at(address)) {
            seats.insert(id, seat_at(address));
        }
        if !seats.is_empty() {
            self.edit(Edit::SetNodes(seats)).await?;
        }
        if membership.voter_ids().any(|voter| voter == id) {
            return Ok(());
        }
        if let Err(error) = self.await_newcomer(id, address).await {
            self.edit(Edit::RemoveNodes([id].into())).await?;
            return Err(error);
        }
        let members = self.status().members.into_iter();
        let replaced = members.filter(|peer| peer.address == address && peer.id != id && peer.id != self.member.id());
        let replaced: BTreeSet<_> = replaced.map(|peer| peer.id).collect();
        self.edit(Edit::Batch(vec![Edit::AddVoterIds([id].into()), Edit::RemoveVoters(replaced.clone())])).await?;
        tracing::info!("added the member {id:08x} at {address}");
        self.forget(replaced).await
    }

    /// Takes out those that are still listed, which had no vote.
    async fn forget(&self, mut members: BTreeSet<MemberId>) -> Result<()> {
        members.retain(|id| self.member.membership().get_node(id).is_some());
        if members.is_empty() { Ok(()) } else { self.edit(Edit::RemoveNodes(members)).await }
    }

    async fn await_newcomer(&self, id: MemberId, address: &str) -> Result<()> {
        let mut heard = Instant::now();
        loop {
            let (goal, started) = (self.member.applied_index(), Instant::now());
            while self.member.matched(id) < Some(goal) {
                match self.status_at(address).await {
                    Ok(status) if status.id != id => bail!(NodeNotFound, "another node has come to {address}"),
                    Ok(status) if status.is_disk_full => bail!(OutOfDiskSpace, "the disk of {address} is full"),
                    Ok(_) => heard = Instant::now(),
                    Err(error) if heard.elapsed() > NEWCOMER_PATIENCE => return Err(error),
                    Err(_) => {}
                }
                sleep(POLL_INTERVAL.max(started.elapsed() / 16).min(CAUGHT_UP)).await;
            }
            if started.elapsed() < CAUGHT_UP {
                return Ok(());
            }
        }
    }

    /// The voters that answer, this one among them.
    async fn live_voters(&self) -> Vec<Status> {
        let own = self.status();
        let others = own.members.iter().filter(|peer| peer.is_voter && peer.id != own.id);
        let asked: Vec<_> = others
            .map(|peer| async { self.status_at(&peer.address).await.ok().filter(|status| status.id == peer.id) })
            .collect();
        let mut live: Vec<_> =
            join_all(asked).await.into_iter().flatten().filter(|status| !status.is_stopping).collect();
        live.push(own);
        live
    }

    async fn remove(&self, tenure: &Tenure, id: MemberId) -> Result<()> {
        let voters: Vec<_> = self.member.membership().voter_ids().collect();
        if voters == [id] {
            bail!(IllegalOperation, "the last member of a group cannot be removed");
        }
        if voters.contains(&id) {
            let (left, live) = (voters.len() - 1, self.live_voters().await.iter().filter(|live| live.id != id).count());
            if 2 * live <= left {
                bail!(
                    IllegalOperation,
                    "only {live} of the {left} members that would be left answer, which is no majority"
                );
            }
            if id == self.member.id() {
                self.hand_over(tenure, None).await?;
                bail!(NotWritablePrimary, "the member has handed over, so that the new leader can remove it");
            }
            tenure.run(self.edit(Edit::RemoveVoters([id].into()))).await.ok_or_else(Tenure::interruption)??;
        }
        tracing::info!("removed the member {id:08x}");
        tenure.run(self.forget([id].into())).await.ok_or_else(Tenure::interruption)?
    }

    /// Lets the writes in progress finish, and then has `wanted` or the best placed member take the lead.
    pub(crate) async fn hand_over(&self, tenure: &Tenure, wanted: Option<MemberId>) -> Result<()> {
        let is_fit = |status: &Status| {
            let is_current = status.lag.is_some_and(|lag| lag < HANDOVER_PATIENCE);
            status.id != self.member.id()
                && wanted.is_none_or(|wanted| wanted == status.id)
                && is_current
                && !status.is_disk_full
        };
        let fit = self.live_voters().await.into_iter().filter(is_fit).map(|status| status.id);
        let Some(successor) = fit.max_by_key(|id| self.member.matched(*id)) else {
            bail!(IllegalOperation, "a member can take over only if it has a vote, answers, is caught up and has room");
        };
        let _drained = tenure.drain().await;
        self.member.raft.trigger().transfer_leader(successor).await.map_err(|_| Tenure::interruption())?;
        let mut server = self.member.raft.server_metrics();
        let taken_over =
            server.wait_until(|server| server.current_leader.is_some_and(|leader| leader != self.member.id()));
        let outcome = timeout(HANDOVER_PATIENCE, taken_over).await;
        tenure.end();
        outcome.map(drop).map_err(|_| error!(ExceededTimeLimit, "the member {successor:08x} did not take over"))
    }

    /// What a leader does for its group unasked. It never returns.
    pub(crate) async fn look_after_group(&self, tenure: &Tenure) {
        {
            let _rearranging = self.rearranging.lock().await;
            // The leader before this one may have left a change half made.
            if self.member.membership().membership().get_joint_config().len() > 1 {
                _ = self.edit(Edit::AddVoterIds(BTreeSet::new())).await;
            }
        }
        loop {
            sleep(DISK_INTERVAL).await;
            if self.member.health.reserve.is_spent() {
                _ = self.hand_over(tenure, None).await;
            }
        }
    }

    pub(crate) async fn await_copies(&self, AwaitCopies { copies, time_limit }: AwaitCopies) -> Result<()> {
        let (goal, mut progress) = (self.member.applied_index(), self.member.raft.data_metrics());
        let copied = async {
            loop {
                let voters: Vec<_> = self.member.membership().voter_ids().collect();
                if copies > voters.len() as u64 {
                    bail!(UnsatisfiableWriteConcern, "w is {copies}, and the number of members is {}", voters.len());
                }
                if voters.iter().filter(|id| self.member.matched(**id) >= Some(goal)).count() as u64 >= copies {
                    return Ok(());
                }
                progress.changed().await.map_err(|_| Tenure::interruption())?;
            }
        };
        let late =
            |_| -> Error { error!(WriteConcernTimeout, "the write is on a majority, and not yet on {copies} members") };
        timeout(time_limit.unwrap_or(Duration::MAX), copied).await.map_err(late)?
    }
}
