//! Who is in the group: forming it, changing it, and reporting on it.

mod formation;
mod membership;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, ServerState};
use shardine_wire::group::{Peer, ReadStatus, State, Status};
use shardine_wire::link::Link;
use shardine_wire::{Result, bail, error};
use tokio::time::timeout;

use crate::Replica;

/// A node that is slower than this to say what it is counts as down.
const STATUS_PATIENCE: Duration = Duration::from_millis(500);

impl Replica {
    pub fn status(&self) -> Status {
        let (member, server) = (&self.member, self.member.raft.server_metrics().borrow_watched().clone());
        let voters: Vec<_> = server.membership_config.voter_ids().collect();
        let members: Vec<_> = (server.membership_config.nodes())
            .map(|(id, seat)| Peer {
                id: *id,
                address: member.peers.address_of(*id, seat),
                is_voter: voters.contains(id),
            })
            .collect();
        let own = members.iter().find(|peer| peer.id == member.id());
        let state = match (own.map(|own| own.is_voter), server.state) {
            (None, _) if members.is_empty() => State::Waiting,
            // A new member goes through the memberships from before its time.
            (None, _)
                if server.last_leader_contact.is_some_and(|heard| heard.into_inner().elapsed() < STATUS_PATIENCE) =>
            {
                State::Joining
            }
            (None, _) => State::Removed,
            (Some(false), _) => State::Joining,
            (_, ServerState::Leader) => State::Leader,
            (_, ServerState::Candidate) => State::Candidate,
            _ => State::Follower,
        };
        let is_serving = self.tenure().is_some_and(|tenure| tenure.admit_write().is_ok()) && member.has_lease();
        Status {
            id: member.id(),
            role: self.settings.role.into(),
            group: member.peers.group.get().copied(),
            state,
            term: server.vote.leader_id.term,
            is_serving,
            is_stopping: self.is_stopping.load(Relaxed),
            is_disk_full: member.health.reserve.is_spent(),
            members,
            applied_index: member.applied_index(),
            lag: if is_serving { Some(Duration::ZERO) } else { member.lag() },
            leaders_seen: self.leaders_seen.load(Relaxed),
            log_bytes: member.log.disk_bytes(),
            tags: self.settings.tags.clone(),
            http_port: self.settings.http_port,
        }
    }

    /// Never returns while Raft runs.
    pub(crate) async fn count_leaders(&self) {
        let (mut server, mut latest) = (self.member.raft.server_metrics(), None);
        // A vote from before a restart names a leader that may be long gone.
        let is_news = |server: &openraft::metrics::RaftServerMetrics<_>, latest| {
            (server.state.is_leader() || server.last_leader_contact.is_some())
                && server.current_leader.is_some()
                && Some(server.vote) != latest
        };
        while let Ok(news) = server.wait_until(|server| is_news(server, latest)).await {
            latest = Some(news.vote);
            self.leaders_seen.fetch_add(1, Relaxed);
            let leader = news.vote.leader_id;
            let who = if leader.node_id == self.member.id() {
                "this member".into()
            } else {
                format!("{:08x}", leader.node_id)
            };
            tracing::info!("{who} leads in term {}", leader.term);
        }
        std::future::pending().await
    }

    fn link_to(&self, address: &str) -> Link {
        Link::new("the node", address, self.clock.clone())
    }

    /// The status of a node that could be in this group.
    async fn status_at(&self, address: &str) -> Result<Status> {
        let status = timeout(STATUS_PATIENCE, self.link_to(address).call(&ReadStatus)).await;
        let status = status.map_err(|_| error!(HostUnreachable, "{address} does not answer"))??;
        if status.role != self.settings.role {
            bail!(IllegalOperation, "{address} is a {} node, not a {} node", status.role, self.settings.role);
        }
        if status.group.zip(self.member.peers.group.get()).is_some_and(|(other, own)| other != *own) {
            bail!(IllegalOperation, "{address} belongs to another group: start it with an empty folder");
        }
        Ok(status)
    }
}
