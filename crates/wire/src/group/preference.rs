//! Reads that may go to a member other than the leader.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::seq::IndexedRandom;
use tokio::time::sleep;

use super::roster::{Miss, PROBE_INTERVAL, Sighting};
use super::{Access, Group, Lane, Member, OUTAGE_PATIENCE, State, Tags};
use crate::link::Request;
use crate::{ClusterTime, Result, bail};

/// How old the members' statuses may be when one is chosen, and how long a read waits for newer ones.
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
const REFRESH_PATIENCE: Duration = Duration::from_millis(100);

/// Members this much slower than the nearest still share the reads, as with MongoDB's drivers.
const LATENCY_WINDOW: Duration = Duration::from_millis(15);

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Primary,
    PrimaryPreferred,
    Secondary,
    SecondaryPreferred,
    Nearest,
}

#[derive(Clone, Debug, Default)]
pub struct ReadPreference {
    pub mode: Mode,
    /// The first that some member has all of decides. With none, any member will do.
    pub tag_sets: Vec<Tags>,
    pub max_staleness: Option<Duration>,
}

type Candidate = (Arc<Member>, Arc<Sighting>);

impl ReadPreference {
    fn choose(&self, candidates: &[Candidate]) -> Option<Candidate> {
        let leader = || {
            let serving = candidates.iter().filter(|(_, sighting)| sighting.status.is_serving);
            serving.max_by_key(|(_, sighting)| (sighting.status.term, sighting.status.id)).cloned()
        };
        let secondary = || self.among(candidates, false);
        match self.mode {
            Mode::Primary => leader(),
            Mode::PrimaryPreferred => leader().or_else(secondary),
            Mode::Secondary => secondary(),
            Mode::SecondaryPreferred => secondary().or_else(leader),
            Mode::Nearest => self.among(candidates, true),
        }
    }

    fn among(&self, candidates: &[Candidate], with_leader: bool) -> Option<Candidate> {
        let is_eligible = |(_, sighting): &&Candidate| {
            let Sighting { status, asked, .. } = &**sighting;
            let is_fresh = |lag: Duration| self.max_staleness.is_none_or(|max| lag + asked.elapsed() <= max);
            // A leader that has lost its majority is a copy like any other.
            let has_vote = matches!(status.state, State::Follower | State::Candidate | State::Leader);
            if status.is_serving { with_leader } else { has_vote && status.lag.is_some_and(is_fresh) }
        };
        let tagged = |tags: &Tags| {
            let has_tags = |(_, sighting): &&Candidate| {
                tags.iter().all(|(name, value)| sighting.status.tags.get(name) == Some(value))
            };
            let found: Vec<_> = candidates.iter().filter(is_eligible).filter(has_tags).collect();
            (!found.is_empty()).then_some(found)
        };
        let mut found = match &self.tag_sets[..] {
            [] => tagged(&Tags::new()),
            tag_sets => tag_sets.iter().find_map(tagged),
        }?;
        let nearest = found.iter().map(|(_, sighting)| sighting.round_trip).min()?;
        found.retain(|(_, sighting)| sighting.round_trip <= nearest + LATENCY_WINDOW);
        found.choose(&mut rand::rng()).copied().cloned()
    }
}

impl Group {
    /// Sends a request that changes nothing to a member that `preference` allows, and to another if that one fails.
    /// The member sees all that was committed up to `after`.
    pub async fn read<R: Request>(
        &self,
        preference: &ReadPreference,
        after: ClusterTime,
        lane: Lane,
        request: &R,
    ) -> Result<(Arc<Member>, R::Reply)> {
        let (mut interval, mut failing_since) = (REFRESH_INTERVAL, None);
        loop {
            self.0.refresh(interval, REFRESH_PATIENCE).await;
            let members = self.0.members();
            let seen = members.iter().filter_map(|member| Some((member.clone(), member.sighting()?)));
            let candidates: Vec<Candidate> = seen.collect();
            let is_hopeless = match preference.choose(&candidates) {
                Some((member, sighting)) => {
                    let access = if sighting.status.is_serving { Access::Leader } else { Access::Secondary { after } };
                    match self.ask_while_heard(&member, access, lane, request).await {
                        Ok(reply) => return Ok((member, reply)),
                        Err(Miss::Failed(error)) => return Err(error),
                        Err(Miss::NotBegun(error) | Miss::Lost(error)) => self.0.doubt(&member, &error),
                    }
                    false
                }
                None if self.0.known.read().leader.is_none() => self.0.is_outage_old(),
                // In a group that is whole and well, waiting would change nothing.
                None => {
                    let is_well =
                        |(_, sighting): &&Candidate| sighting.status.lag.is_some_and(|lag| lag < REFRESH_INTERVAL);
                    candidates.iter().filter(is_well).count() == members.len()
                }
            };
            let waited = failing_since.get_or_insert_with(Instant::now).elapsed();
            if is_hopeless && interval == PROBE_INTERVAL || waited > OUTAGE_PATIENCE {
                let (name, troubles) = (&self.0.name, self.0.troubles());
                bail!(FailedToSatisfyReadPreference, "no member of {name} fits the read preference: {troubles}");
            }
            interval = PROBE_INTERVAL;
            sleep(PROBE_INTERVAL).await;
        }
    }

    /// Asks one member about what it holds in memory.
    pub async fn call_member<R: Request>(&self, member: &Arc<Member>, lane: Lane, request: &R) -> Result<R::Reply> {
        let outcome = self.ask_while_heard(member, Access::Member, lane, request).await;
        outcome.map_err(|(Miss::NotBegun(error) | Miss::Lost(error) | Miss::Failed(error))| error)
    }

    async fn ask_while_heard<R: Request>(
        &self,
        member: &Arc<Member>,
        access: Access,
        lane: Lane,
        request: &R,
    ) -> Result<R::Reply, Miss> {
        let until_silent = async {
            while !member.is_silent() {
                sleep(WATCH_INTERVAL).await;
                self.0.probe(member, WATCH_INTERVAL);
            }
        };
        let (message, has_others) = (self.0.message(access, request), self.0.known.read().members.len() > 1);
        tokio::select! {
            biased;
            outcome = member.ask::<R>(lane, &message) => outcome,
            () = until_silent, if has_others => Err(member.unanswered()),
        }
    }
}

#[test]
fn a_member_that_is_too_stale_is_passed_over() {
    use super::{Status, roster::Roster};

    let roster = Roster::new(String::new(), None, Arc::default());
    roster.add(&["leader:1", "stale:1", "restarted:1"].map(String::from));
    let candidate = |(member, lag): (Arc<Member>, Option<u64>)| {
        let status = Status {
            state: State::Follower,
            is_serving: lag == Some(0),
            lag: lag.map(Duration::from_secs),
            ..Status::default()
        };
        (member, Arc::new(Sighting { status, asked: Instant::now(), round_trip: Duration::ZERO }))
    };
    let candidates: Vec<_> = roster.members().into_iter().zip([Some(0), Some(1000), None]).map(candidate).collect();
    for (mode, max_seconds, expected) in [
        (Mode::Secondary, None, Some("stale:1")),
        (Mode::Secondary, Some(2000), Some("stale:1")),
        (Mode::Secondary, Some(900), None),
        (Mode::SecondaryPreferred, Some(900), Some("leader:1")),
        (Mode::Nearest, Some(900), Some("leader:1")),
    ] {
        let preference =
            ReadPreference { mode, tag_sets: Vec::new(), max_staleness: max_seconds.map(Duration::from_secs) };
        assert_eq!(preference.choose(&candidates).as_ref().map(|(member, _)| member.address()), expected);
    }
}
