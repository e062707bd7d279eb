//! What members send each other, and the answers.

use std::time::{Duration, Instant};

use bytes::Bytes;
use openraft::raft::{
    AppendEntriesRequest, AppendError, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotMetaOf;
use serde::{Deserialize, Serialize};
use shardine_wire::group::{GroupId, MemberId};
use shardine_wire::link::{Request, decode, encode};
use shardine_wire::{Result, bail, error};
use tokio::time::timeout;

use super::{Member, Types, Vote, raft_error};

/// Requests with this tag or a higher one are between members, and begin with a [`Route`].
pub const FIRST_PEER_TAG: u8 = 210;

/// How long a follower whose flushes lag keeps its leader waiting, before it has the entries sent again.
const ROOM_PATIENCE: Duration = Duration::from_secs(1);

/// Addresses get reused, so each message names the member that it is for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Route {
    pub group: GroupId,
    pub from: MemberId,
    pub to: MemberId,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Routed<M>(pub Route, pub M);

#[derive(Serialize, Deserialize)]
pub(super) struct PreVote(pub VoteRequest<Types>);

/// Asks the leader for the index that a read must wait for. One that cannot confirm its lead has none.
#[derive(Serialize, Deserialize)]
pub(super) struct ReadIndex;

/// The next rows of a snapshot. Part 0 abandons any earlier transfer.
#[derive(Serialize, Deserialize)]
pub(super) struct SnapshotPart {
    pub transfer: u64,
    pub number: u64,
    pub rows: Bytes,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Install {
    pub transfer: u64,
    pub parts: u64,
    pub vote: Vote,
    pub meta: SnapshotMetaOf<Types>,
}

macro_rules! messages {
    ($($tag:literal: $message:ty => $reply:ty, $answer:ident;)*) => {
        $(impl Request for Routed<$message> {
            const TAG: u8 = $tag;
            type Reply = $reply;
        })*

        impl Member {
            pub(crate) async fn answer(&self, tag: u8, message: Bytes) -> Vec<u8> {
                match tag {
                    $($tag => encode(&Box::pin(async {
                        let Routed(route, message) = decode::<Routed<$message>>(&message)?;
                        self.check_route(route)?;
                        self.$answer(message).await
                    }).await),)*
                    _ => encode(&Result::<()>::Err(error!(ProtocolError, "the request is of an unknown kind"))),
                }
            }
        }
    };
}

messages! {
    210: AppendEntriesRequest<Types> => StreamAppendResult<Types>, append;
    211: VoteRequest<Types> => VoteResponse<Types>, vote;
    212: PreVote => VoteResponse<Types>, pre_vote;
    213: TransferLeaderRequest<Types> => TransferLeaderResponse<Types>, take_over;
    214: ReadIndex => Option<u64>, read_index;
    215: SnapshotPart => (), receive_part;
    216: Install => SnapshotResponse<Types>, install;
}

impl Member {
    /// A node that is in no group yet belongs to the first that calls it by its id.
    fn check_route(&self, Route { group, to, .. }: Route) -> Result<()> {
        if to != self.id() || group != *self.peers.group.get_or_init(|| group) {
            bail!(NodeNotFound, "the node at that address is not the member {to:08x}");
        }
        Ok(())
    }

    async fn append(&self, request: AppendEntriesRequest<Types>) -> Result<StreamAppendResult<Types>> {
        // With a full disk they are taken all the same, out of the reserve: a new leader needs them to serve reads.
        if !request.entries.is_empty() && !self.engines.current().has_room() {
            let room = timeout(ROOM_PATIENCE, self.health.wait_for_room(|| self.engines.current().has_room())).await;
            _ = room.map_err(|_| error!(ExceededTimeLimit, "the member's flushes lag"))?;
        }
        // A new leader does not know how much is committed until an entry of its own is.
        let committed = request.leader_commit.filter(|commit| commit.leader_id == request.vote.leader_id);
        let (heard, outcome) = (Instant::now(), self.raft.append_entries(request).await.map_err(raft_error)?);
        if let Some(committed) = committed.filter(|_| !matches!(outcome, Err(AppendError::HigherVote(_)))) {
            self.freshness.lock().note_commit(committed.index, heard, self.applied_index());
        }
        Ok(outcome.map_err(Into::into))
    }

    async fn vote(&self, request: VoteRequest<Types>) -> Result<VoteResponse<Types>> {
        self.raft.vote(request).await.map_err(raft_error)
    }

    async fn pre_vote(&self, PreVote(request): PreVote) -> Result<VoteResponse<Types>> {
        self.raft.pre_vote(request).await.map_err(raft_error)
    }

    async fn take_over(&self, request: TransferLeaderRequest<Types>) -> Result<TransferLeaderResponse<Types>> {
        self.raft.handle_transfer_leader(request).await.map_err(raft_error)
    }

    async fn read_index(&self, _: ReadIndex) -> Result<Option<u64>> {
        Ok(self.confirm_lead(true).await.map(|committed| committed.index))
    }
}
