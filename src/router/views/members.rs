//! The members of every group, as they are this moment.

use std::time::Duration;

use futures_util::future::join_all;
use shardine_wire::group::{Group, MemberId, State, Status};

use crate::router::Router;

pub struct Member {
    pub group: String,
    pub address: String,
    /// Unknown only if no member of the group answers.
    pub id: Option<MemberId>,
    /// `None` if it does not answer.
    pub status: Option<Status>,
}

impl Member {
    pub fn state_word(&self) -> &'static str {
        self.status.as_ref().map_or("unreachable", |status| status.state.word())
    }

    pub fn lag(&self) -> Option<Duration> {
        self.status.as_ref()?.lag
    }
}

/// It needs no leader anywhere, as it is wanted most when there is none.
pub async fn all(router: &Router) -> Vec<Member> {
    let groups = router.routing.groups();
    join_all(groups.iter().map(|(name, group)| of(name, group)).collect::<Vec<_>>())
        .await
        .into_iter()
        .flatten()
        .collect()
}

async fn of(name: &str, group: &Group) -> Vec<Member> {
    let survey = group.survey().await;
    let answers = || survey.iter().filter_map(|(address, status)| Some((address, status.as_ref()?)));
    let informed =
        answers().map(|(_, status)| status).filter(|status| !matches!(status.state, State::Waiting | State::Removed));
    let member = |address: &String, id, status: Option<&Status>| Member {
        group: name.to_owned(),
        address: address.clone(),
        id,
        status: status.cloned(),
    };
    let mut members: Vec<Member> =
        match informed.max_by_key(|status| (status.is_serving, status.term, status.applied_index)) {
            Some(informed) => (informed.members.iter())
                .map(|peer| match answers().find(|(_, status)| status.id == peer.id) {
                    Some((address, status)) if peer.address.is_empty() => member(address, Some(peer.id), Some(status)),
                    answer => member(&peer.address, Some(peer.id), answer.map(|(_, status)| status)),
                })
                .collect(),
            None => survey
                .iter()
                .map(|(address, status)| member(address, status.as_ref().map(|status| status.id), status.as_ref()))
                .collect(),
        };
    members.sort_by(|a, b| a.address.cmp(&b.address));
    members
}
