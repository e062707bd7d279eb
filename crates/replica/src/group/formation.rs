//! How a node that is told where its group's members are takes its place among them.
//!
//! If all of them are new, the first founds the group. Otherwise a new node asks the leader to add it, and one that has
//! moved asks to be listed at its new address. A group is never founded while any of them is unheard from, so a node
//! that has lost its folder cannot start a second one.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use shardine_wire::group::{ChangeMembers, Group, Introduce, Lane, MemberId, State, Status};
use shardine_wire::{Code, Result, bail};
use tokio::time::sleep;

use crate::Replica;
use crate::raft::{Seat, raft_error};

const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_millis(500);

impl Replica {
    /// Returns only if Raft fails.
    pub(crate) async fn form_group(&self) -> Result<()> {
        if self.settings.founds_alone && self.settings.members.is_empty() {
            self.found([(self.member.id(), String::new())]).await?;
        }
        let mut introductions = self.introduction.subscribe();
        let mut is_new = self.status().state == State::Waiting;
        loop {
            let introduction = introductions.borrow_and_update().clone();
            let settle = async {
                let (mut pause, mut complaint) = (PAUSE_MIN, None);
                loop {
                    is_new &= !self.member.membership().voter_ids().any(|voter| voter == self.member.id());
                    match self.take_place(&introduction, is_new && introduction.may_form).await {
                        Ok(true) => std::future::pending::<()>().await,
                        Err(error) if complaint.as_ref() != Some(&error) => {
                            tracing::warn!(%error, "cannot take a place in the group yet");
                            complaint = Some(error);
                        }
                        _ => {}
                    }
                    sleep(pause).await;
                    pause = PAUSE_MAX.min(pause + pause / 4);
                }
            };
            tokio::select! {
                _ = settle => {}
                _ = introductions.changed() => {}
            }
        }
    }

    pub(crate) fn introduce(&self, introduction: Introduce) {
        if self.settings.members.is_empty() {
            self.introduction.send_replace(introduction);
        }
    }

    /// Returns whether there is nothing more to do.
    async fn take_place(&self, Introduce { addresses, .. }: &Introduce, may_join: bool) -> Result<bool> {
        let look_at = async |address: &String| {
            let status = self.status_at(address).await?;
            if let Some(seat) = self.member.membership().get_node(&status.id) {
                self.member.peers.note_address(status.id, seat, address);
            }
            Ok((address.clone(), status))
        };
        let looks: Vec<_> = addresses.iter().map(look_at).collect();
        let mut found: Vec<(String, Status)> = Vec::new();
        let mut mistake = None;
        for look in join_all(looks).await {
            match look {
                Result::<_>::Ok(node) => found.push(node),
                Err(error) if error.code() == Code::IllegalOperation => mistake = Some(error),
                Err(_) => {}
            }
        }
        _ = self.member.peers.located.set(());
        let (id, has_all) = (self.member.id(), found.len() == addresses.len());
        let Some((own_address, _)) = found.iter().find(|(_, status)| status.id == id) else { return Ok(has_all) };

        let Some((leader_address, leader)) = found.iter().find(|(_, status)| status.is_serving) else {
            mistake.map_or(Ok(()), Err)?;
            if may_join && has_all && found[0].1.id == id && found.iter().all(|(_, status)| status.group.is_none()) {
                let founders: BTreeMap<_, _> =
                    found.iter().map(|(address, status)| (status.id, address.clone())).collect();
                if founders.len() < found.len() {
                    bail!(BadValue, "one node is listed twice among the members");
                }
                self.found(founders).await?;
            }
            return Ok(false);
        };
        let is_listed = leader.members.iter().any(|peer| peer.id == id);
        // Our own copy of the membership says where we are listed: the leader's status has what it found out itself.
        let membership = self.member.membership();
        let is_in_place = membership.voter_ids().any(|voter| voter == id)
            && membership.get_node(&id).is_some_and(|seat| seat.address == *own_address);
        if is_in_place || !is_listed && !may_join {
            return Ok(true);
        }
        let add = ChangeMembers::Add { address: own_address.clone(), leader_address: leader_address.clone() };
        let group = Group::new("the group", leader.group, std::slice::from_ref(leader_address), self.clock.clone());
        group.call(Lane::Quick, &add).await.map(|()| false)
    }

    /// Does nothing if this node is in a group already.
    async fn found(&self, founders: impl IntoIterator<Item = (MemberId, String)>) -> Result<()> {
        let group = rand::random();
        if self.member.peers.group.set(group).is_err() {
            return Ok(());
        }
        let seats: BTreeMap<_, _> = founders.into_iter().map(|(id, address)| (id, Seat { address, group })).collect();
        self.member.raft.initialize(seats).await.map_err(raft_error)
    }
}
