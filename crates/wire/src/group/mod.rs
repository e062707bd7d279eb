//! Calls to a replicated group: finding its leader, and choosing a member for a read.
//!
//! A [`Group`] learns what it knows by probing: it asks members for their [`Status`], and only while it has a reason to.

mod leader;
mod messages;
mod preference;
mod roster;

use std::sync::Arc;
use std::time::Duration;

pub use messages::{
    Access, AwaitCopies, ChangeMembers, GroupId, Header, Introduce, MemberId, Peer, ReadStatus, State, Status, Tags,
};
pub use preference::{Mode, ReadPreference};
pub use roster::Member;
use roster::Roster;

use crate::Clock;

/// Long enough for an election or a restart, and short enough that an outage is reported rather than sat through.
pub const OUTAGE_PATIENCE: Duration = Duration::from_secs(5);

/// Work that may have large messages has connections of its own, so that it never delays a point read.
#[derive(Clone, Copy)]
pub enum Lane {
    Quick,
    Bulk,
}

#[derive(Clone)]
pub struct Group(Arc<Roster>);

impl Group {
    /// `name` is what errors call it. Without an `id`, it is the group of the first member that answers.
    pub fn new(name: impl Into<String>, id: Option<GroupId>, addresses: &[String], clock: Arc<Clock>) -> Group {
        let group = Group(Arc::new(Roster::new(name.into(), id, clock)));
        group.look_at(addresses);
        group
    }

    /// Adds places where members may be. The leader's word replaces them.
    pub fn look_at(&self, addresses: &[String]) {
        self.0.add(addresses);
    }

    /// Asks every member now. The status is missing for one that does not answer soon.
    pub async fn survey(&self) -> Vec<(String, Option<Status>)> {
        self.0.survey().await
    }
}

/// Checks the form `host:port`.
pub fn parse_address(address: &str) -> crate::Result<String> {
    let is_plain =
        |host: &str| !host.is_empty() && !host.contains(|letter: char| letter <= ' ' || ",/".contains(letter));
    if address.rsplit_once(':').is_none_or(|(host, port)| !is_plain(host) || port.parse::<u16>().is_err()) {
        crate::bail!(FailedToParse, "{address:?} is not of the form host:port");
    }
    Ok(address.to_owned())
}
