//! What a caller knows of a group's members, and the probes that keep that current.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::{Access, GroupId, Header, Lane, MemberId, OUTAGE_PATIENCE, ReadStatus, Status};
use crate::link::{Link, Request, decode, encode};
use crate::{Clock, Code, Error, Result, error};

/// The least time between two probes of a member, however many callers wait.
pub const PROBE_INTERVAL: Duration = Duration::from_millis(20);

/// A member that has let a probe wait this long is taken to be frozen or cut off.
const SILENCE: Duration = Duration::from_millis(500);

/// Two searches further apart than this may have met different outages.
const OUTAGE_MEMORY: Duration = Duration::from_secs(2);

pub struct Roster {
    pub name: String,
    clock: Arc<Clock>,
    pub known: RwLock<Known>,
    pub probed: Notify,
}

#[derive(Default)]
pub struct Known {
    id: Option<GroupId>,
    pub members: Vec<Arc<Member>>,
    pub leader: Option<Leader>,
    /// When callers began to search for a leader in vain, and when one last did.
    outage: Option<(Instant, Instant)>,
}

#[derive(Clone)]
pub struct Leader {
    pub member: Arc<Member>,
    /// Later leaders have higher ones.
    pub rank: (u64, MemberId),
    pub is_alone: bool,
}

/// An address at which a member is, or may be.
pub struct Member {
    links: [Link; 2],
    probe: Mutex<Probe>,
}

#[derive(Default)]
struct Probe {
    /// When the latest was sent, and whether it is still out.
    sent: Option<Instant>,
    is_out: bool,
    outcome: Option<Result<Arc<Sighting>>>,
}

pub struct Sighting {
    pub status: Status,
    pub asked: Instant,
    pub round_trip: Duration,
}

/// A call that failed, by what it says of the member.
pub enum Miss {
    /// The member is not one that may answer, or was not reached. Another can be asked.
    NotBegun(Error),
    /// The member may have done it, and is gone or no longer leads.
    Lost(Error),
    /// The member's answer.
    Failed(Error),
}

impl Member {
    pub fn address(&self) -> &str {
        self.links[0].address()
    }

    pub(super) fn is_silent(&self) -> bool {
        let probe = self.probe.lock();
        probe.is_out && probe.sent.is_some_and(|sent| sent.elapsed() >= SILENCE)
    }

    /// Whether a probe that was sent at or before `time` is still out.
    pub(super) fn owes_answer(&self, time: Instant) -> bool {
        let probe = self.probe.lock();
        probe.is_out && probe.sent <= Some(time)
    }

    /// Its latest answer, unless it has stopped answering.
    pub(super) fn sighting(&self) -> Option<Arc<Sighting>> {
        let sighting = self.probe.lock().outcome.clone()?.ok();
        sighting.filter(|_| !self.is_silent())
    }

    pub(super) fn unanswered(&self) -> Miss {
        Miss::Lost(self.links[0].unanswered())
    }

    pub(super) async fn ask<R: Request>(&self, lane: Lane, message: &[u8]) -> Result<R::Reply, Miss> {
        let reply: Bytes = self.links[lane as usize].exchange(message).await.map_err(|error| match error.code() {
            Code::HostUnreachable => Miss::NotBegun(error),
            _ => Miss::Lost(error),
        })?;
        decode::<Result<R::Reply>>(&reply).flatten().map_err(|error| match error.code() {
            Code::NotWritablePrimary => Miss::NotBegun(error),
            Code::InterruptedDueToReplStateChange => Miss::Lost(error),
            _ => Miss::Failed(error),
        })
    }

    fn trouble(&self) -> String {
        let outcome = self.probe.lock().outcome.clone();
        match outcome.filter(|_| !self.is_silent()) {
            Some(Ok(sighting)) => format!("{} is {}", self.address(), sighting.status.state.word()),
            Some(Err(error)) => error.to_string(),
            None => format!("{} does not answer", self.address()),
        }
    }
}

impl Roster {
    pub fn new(name: String, id: Option<GroupId>, clock: Arc<Clock>) -> Roster {
        Roster { name, clock, known: RwLock::new(Known { id, ..Known::default() }), probed: Notify::new() }
    }

    pub fn add(&self, addresses: &[String]) {
        let mut known = self.known.write();
        let before = known.members.len();
        addresses.iter().for_each(|address| self.add_to(&mut known, address));
        if known.members.len() > before {
            // It may no longer be alone.
            known.leader = None;
        }
    }

    fn add_to(&self, known: &mut Known, address: &str) {
        if !address.is_empty() && known.members.iter().all(|member| member.address() != address) {
            let links = [(); 2].map(|()| Link::new(&self.name, address, self.clock.clone()));
            known.members.push(Arc::new(Member { links, probe: Mutex::default() }));
        }
    }

    pub fn members(&self) -> Vec<Arc<Member>> {
        self.known.read().members.clone()
    }

    /// Only for a member that has answered a probe, which made the group's id known.
    pub fn message<R: Request>(&self, access: Access, request: &R) -> Vec<u8> {
        let group = self.known.read().id.unwrap_or_default();
        encode(&(R::TAG, Header { group, access }, request))
    }

    /// Stops relying on what the member last said.
    pub fn doubt(&self, member: &Arc<Member>, cause: &Error) {
        member.probe.lock().outcome = Some(Err(cause.clone()));
        self.known.write().leader.take_if(|leader| Arc::ptr_eq(&leader.member, member));
    }

    /// Probes each member that has not been probed for `interval`.
    pub fn probe_all(self: &Arc<Self>, interval: Duration) {
        self.members().iter().for_each(|member| self.probe(member, interval));
    }

    pub fn probe(self: &Arc<Self>, member: &Arc<Member>, interval: Duration) {
        let (asked, mut probe) = (Instant::now(), member.probe.lock());
        if probe.is_out || probe.sent.is_some_and(|sent| asked - sent < interval) {
            return;
        }
        (probe.sent, probe.is_out) = (Some(asked), true);
        let (roster, member) = (self.clone(), member.clone());
        tokio::spawn(async move {
            let status = member.links[0].call(&ReadStatus).await.and_then(|status| roster.learn(&member, status));
            match status {
                Ok(status) => {
                    let sighting = Sighting { status, asked, round_trip: asked.elapsed() };
                    member.probe.lock().outcome = Some(Ok(Arc::new(sighting)));
                }
                Err(error) => roster.doubt(&member, &error),
            }
            member.probe.lock().is_out = false;
            roster.probed.notify_waiters();
        });
    }

    pub fn learn(&self, member: &Arc<Member>, status: Status) -> Result<Status> {
        let known = &mut *self.known.write();
        if status.group.is_some_and(|group| group != *known.id.get_or_insert(group)) {
            return Err(error!(HostUnreachable, "{} belongs to another group", member.address()));
        }
        known.leader.take_if(|leader| Arc::ptr_eq(&leader.member, member));
        let others = || status.members.iter().filter(|peer| peer.id != status.id);
        let rank = (status.term, status.id);
        if status.is_serving && known.leader.as_ref().is_none_or(|leader| leader.rank < rank) {
            known.leader = Some(Leader { member: member.clone(), rank, is_alone: others().next().is_none() });
            known.outage = None;
            // A member that has moved answers at its new address before the leader lists that.
            let is_listed = |other: &Member| {
                let id = other.sighting().map(|sighting| sighting.status.id);
                others().any(|peer| peer.address == other.address() || Some(peer.id) == id)
            };
            known.members.retain(|other| Arc::ptr_eq(other, member) || is_listed(other) || other.probe.lock().is_out);
        } else if known.leader.is_some() {
            return Ok(status);
        }
        others().for_each(|peer| self.add_to(known, &peer.address));
        Ok(status)
    }

    /// Probes each member that has not been probed for `interval`, and waits up to `patience` for those answers.
    pub async fn refresh(self: &Arc<Self>, interval: Duration, patience: Duration) {
        let started = Instant::now();
        let all_answered = async {
            loop {
                let probed = self.probed.notified();
                // An answer may name members that were not known.
                self.probe_all(interval.max(started.elapsed()));
                let is_awaited = |member: &Arc<Member>| {
                    let probe = member.probe.lock();
                    probe.is_out && probe.sent.is_some_and(|sent| sent.elapsed() < patience)
                };
                if !self.known.read().members.iter().any(is_awaited) {
                    return;
                }
                probed.await;
            }
        };
        _ = tokio::time::timeout(patience, all_answered).await;
    }

    pub async fn survey(self: &Arc<Self>) -> Vec<(String, Option<Status>)> {
        self.refresh(Duration::ZERO, SILENCE).await;
        let entry = |member: &Arc<Member>| {
            (member.address().to_owned(), member.sighting().map(|sighting| sighting.status.clone()))
        };
        self.members().iter().map(entry).collect()
    }

    /// Notes that a caller found nobody to ask, and says whether that has been so for too long to wait.
    pub fn is_outage_old(&self) -> bool {
        let (now, outage) = (Instant::now(), &mut self.known.write().outage);
        outage.take_if(|(_, latest)| now - *latest > OUTAGE_MEMORY);
        let (began, latest) = outage.get_or_insert((now, now));
        *latest = now;
        now - *began > OUTAGE_PATIENCE
    }

    /// What is wrong with each member.
    pub fn troubles(&self) -> String {
        self.members().iter().map(|member| member.trouble()).collect::<Vec<_>>().join("; ")
    }
}
