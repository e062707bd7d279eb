//! Raft's calls to other members.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use shardine_wire::group::{GroupId, MemberId};
use shardine_wire::link::{Link, Request};
use shardine_wire::{Clock, Error, Result, error};
use tokio::sync::SetOnce;
use tokio::time::timeout;

use super::messages::{PreVote, Route, Routed};
use super::transfer::Transferred;
use super::{Seat, Types, Vote};

/// News of a commit waits this long for the next entry to carry it, which halves the messages of a busy group.
const COMMIT_NEWS_DELAY: Duration = Duration::from_millis(3);

pub(crate) struct Peers {
    pub id: MemberId,
    pub group: OnceLock<GroupId>,
    pub clock: Arc<Clock>,
    /// Set once the members have been looked for, so that nothing is sent to where they used to be.
    pub located: SetOnce<()>,
    /// While set, this member sends no entry and no heartbeat.
    pub is_muted: AtomicBool,
    /// The listed and the real address of each member that was found elsewhere. If all have moved, they need this to
    /// elect the leader that lists them anew.
    moved: Mutex<HashMap<MemberId, (String, String)>>,
}

impl Peers {
    pub fn new(id: MemberId, clock: Arc<Clock>) -> Peers {
        let (group, located, is_muted, moved) = Default::default();
        Peers { id, group, clock, located, is_muted, moved }
    }

    pub fn note_address(&self, member: MemberId, listed: &Seat, found: &str) {
        self.moved.lock().insert(member, (listed.address.clone(), found.to_owned()));
    }

    pub fn address_of(&self, member: MemberId, listed: &Seat) -> String {
        let moved = self.moved.lock();
        let found = moved.get(&member).filter(|(old, _)| *old == listed.address);
        found.map_or(&listed.address, |(_, found)| found).clone()
    }
}

pub(super) struct Network(pub Arc<Peers>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: MemberId, seat: &Seat) -> Peer {
        Peer::new(self.0.clone(), id, seat.clone())
    }
}

/// Each has a connection of its own, so heartbeats never wait behind entries.
pub(crate) struct Peer {
    pub id: MemberId,
    pub seat: Seat,
    peers: Arc<Peers>,
    link: Mutex<Option<Arc<Link>>>,
}

impl Peer {
    pub fn new(peers: Arc<Peers>, id: MemberId, seat: Seat) -> Peer {
        Peer { id, seat, peers, link: Mutex::default() }
    }

    pub(super) async fn call<M>(&self, message: M) -> Result<<Routed<M> as Request>::Reply>
    where
        Routed<M>: Request,
    {
        self.peers.located.wait().await;
        let link = {
            let (address, mut link) = (self.peers.address_of(self.id, &self.seat), self.link.lock());
            link.take_if(|link| link.address() != address);
            link.get_or_insert_with(|| Arc::new(Link::new("a member", address, self.peers.clock.clone()))).clone()
        };
        link.call(&Routed(Route { group: self.seat.group, from: self.peers.id, to: self.id }, message)).await
    }

    async fn append(&self, request: AppendEntriesRequest<Types>) -> Result<AppendResult<Types>, RPCError<Types>> {
        if self.peers.is_muted.load(Relaxed) {
            return Err(unreachable(error!(HostUnreachable, "this member has lost its majority")));
        }
        Ok(self.call(request).await.map_err(unreachable)?.map_err(Into::into))
    }
}

fn unreachable(error: Error) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Transferred;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.append(request).await
    }

    /// One request is out at a time, and the next takes all that has come meanwhile.
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let peer = &*self;
        let replies = stream::unfold(Some(requests.fuse()), move |requests| async move {
            let mut requests = requests?;
            let mut request = requests.next().await?;
            if request.entries.is_empty()
                && let Ok(Some(later)) = timeout(COMMIT_NEWS_DELAY, requests.next()).await
            {
                request = later;
            }
            let reply = peer.append(request).await;
            let may_go_on = matches!(reply, Ok(Ok(_)));
            Some((reply, may_go_on.then_some(requests)))
        });
        Box::pin(std::future::ready(Ok(replies.boxed())))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(request).await.map_err(unreachable)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(PreVote(request)).await.map_err(unreachable)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(request).await.map_err(unreachable)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, Transferred>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(vote, snapshot) => sent.map_err(|error| Unreachable::new(&error).into()),
            closed = cancel => Err(closed.into()),
        }
    }
}
