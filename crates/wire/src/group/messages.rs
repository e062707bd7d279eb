//! What any member of any group answers, whatever its role.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ClusterTime;
use crate::link::Request;

/// Random, and made with the member's folder. So a member that was wiped is a stranger, whose votes do not count.
pub type MemberId = u64;

/// Random, and made when the group is founded.
pub type GroupId = u32;

pub type Tags = BTreeMap<String, String>;

/// Comes between the tag and the body of each request that is sent through a [`Group`](super::Group).
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Header {
    pub group: GroupId,
    pub access: Access,
}

/// Who may answer. Any other member refuses with `NotWritablePrimary`, which promises that nothing was done.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Access {
    /// The leader, while its lease shows that there is no other.
    Leader,
    /// The leader, once a majority has confirmed that there is no other. This relies on no clock.
    ConfirmedLeader,
    /// Any member, once it has all that was committed up to this time.
    Secondary { after: ClusterTime },
    /// The member that was called, for what it holds in memory.
    Member,
}

/// Has no header.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadStatus;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub id: MemberId,
    /// `shard` or `config`.
    pub role: String,
    pub group: Option<GroupId>,
    pub state: State,
    pub term: u64,
    /// It leads, and takes requests.
    pub is_serving: bool,
    pub is_stopping: bool,
    pub is_disk_full: bool,
    /// As this member last heard.
    pub members: Vec<Peer>,
    pub applied_index: u64,
    /// The time since it last had all that was committed. `None` if it has not had that since it started.
    pub lag: Option<Duration>,
    /// How many leaders it has known since it started.
    pub leaders_seen: u64,
    pub log_bytes: u64,
    pub tags: Tags,
    pub http_port: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub id: MemberId,
    /// Empty for a member that founded its group alone, until another joins it.
    pub address: String,
    pub is_voter: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    /// It is in no group yet.
    #[default]
    Waiting,
    /// It is catching up, and has no vote yet.
    Joining,
    Follower,
    Candidate,
    Leader,
    Removed,
}

impl State {
    pub const ALL: [State; 6] =
        [State::Waiting, State::Joining, State::Follower, State::Candidate, State::Leader, State::Removed];

    pub fn word(self) -> &'static str {
        match self {
            State::Waiting => "waiting",
            State::Joining => "joining",
            State::Follower => "follower",
            State::Candidate => "candidate",
            State::Leader => "leader",
            State::Removed => "removed",
        }
    }
}

/// Tells a node where the members of its group are, itself among them, unless its own flags do. Has no header.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Introduce {
    pub addresses: Vec<String>,
    /// If the node is in no group, it is to found one with the others, or to join theirs.
    pub may_form: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ChangeMembers {
    /// Makes the node there a voter once it has caught up, in place of any earlier member at that address. For a member
    /// that has moved, this records its address.
    Add {
        address: String,
        leader_address: String,
    },
    Remove {
        address: String,
    },
    /// Hands the lead to this member, or to the one that is best placed.
    Transfer {
        address: Option<String>,
    },
}

/// Waits until this many voters have on disk all that the leader has committed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct AwaitCopies {
    pub copies: u64,
    pub time_limit: Option<Duration>,
}

impl Request for ReadStatus {
    const TAG: u8 = 200;
    type Reply = Status;
}

impl Request for Introduce {
    const TAG: u8 = 201;
    type Reply = ();
}

impl Request for ChangeMembers {
    const TAG: u8 = 202;
    type Reply = ();
}

impl Request for AwaitCopies {
    const TAG: u8 = 203;
    type Reply = ();
}
