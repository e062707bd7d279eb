//! Calls to whichever member leads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::roster::{Leader, Miss, PROBE_INTERVAL};
use super::{Access, Group, Lane, Member, OUTAGE_PATIENCE, ReadStatus, Status};
use crate::link::Request;
use crate::{Error, Result, error};

/// How often the leader is probed while a call waits: soon for a short call, seldom for a long one.
const WATCH_INTERVAL_MIN: Duration = Duration::from_millis(50);
const WATCH_INTERVAL_MAX: Duration = Duration::from_millis(250);

/// In an outage that is known already, a caller waits only this long for news of its end.
const LAST_LOOK: Duration = Duration::from_millis(100);

impl Group {
    /// `HostUnreachable` means that no leader was found, and nothing was done. After `SocketException` and
    /// `InterruptedDueToReplStateChange`, the request may or may not have been carried out.
    pub async fn call<R: Request>(&self, lane: Lane, request: &R) -> Result<R::Reply> {
        Ok(self.call_leader(Access::Leader, lane, request).await?.1)
    }

    /// Like [`Group::call`], and also says who answered.
    pub async fn call_leader<R: Request>(
        &self,
        access: Access,
        lane: Lane,
        request: &R,
    ) -> Result<(Arc<Member>, R::Reply)> {
        let mut first_refusal = None;
        loop {
            let known = self.0.known.read().leader.clone();
            let leader = match known {
                Some(leader) => leader,
                None => Box::pin(self.find_leader()).await?,
            };
            let message = self.0.message(access, request);
            let outcome = tokio::select! {
                biased;
                outcome = leader.member.ask::<R>(lane, &message) => outcome,
                () = self.until_replaced(&leader), if !leader.is_alone => Err(leader.member.unanswered()),
            };
            match outcome {
                Ok(reply) => return Ok((leader.member, reply)),
                Err(Miss::Failed(error)) => return Err(error),
                Err(Miss::Lost(error)) => {
                    self.0.doubt(&leader.member, &error);
                    return Err(error);
                }
                Err(Miss::NotBegun(error)) => {
                    self.0.doubt(&leader.member, &error);
                    // A leader that answers probes may still refuse every call.
                    if first_refusal.get_or_insert_with(Instant::now).elapsed() > 2 * OUTAGE_PATIENCE {
                        return Err(self.leaderless());
                    }
                }
            }
        }
    }

    /// The leader's address and status.
    pub async fn leader(&self) -> Result<(String, Status)> {
        loop {
            // A header after the tag makes no difference to a request that has no body.
            let (member, status) = self.call_leader(Access::Leader, Lane::Quick, &ReadStatus).await?;
            match self.0.learn(&member, status) {
                Ok(status) if status.is_serving => return Ok((member.address().to_owned(), status)),
                Ok(_) => {}
                Err(error) => self.0.doubt(&member, &error),
            }
        }
    }

    async fn find_leader(&self) -> Result<Leader> {
        let started = Instant::now();
        loop {
            let probed = self.0.probed.notified();
            if let Some(leader) = self.0.known.read().leader.clone() {
                return Ok(leader);
            }
            if self.0.is_outage_old() && started.elapsed() > LAST_LOOK {
                return Err(self.leaderless());
            }
            self.0.probe_all(PROBE_INTERVAL);
            _ = timeout(PROBE_INTERVAL, probed).await;
        }
    }

    fn leaderless(&self) -> Error {
        error!(HostUnreachable, "{} has no leader: {}", self.0.name, self.0.troubles())
    }

    /// Resolves once another has taken over. The others are probed only while the leader does not say that it serves.
    async fn until_replaced(&self, leader: &Leader) {
        let started = Instant::now();
        loop {
            let before = Instant::now();
            sleep(((before - started) / 16).clamp(WATCH_INTERVAL_MIN, WATCH_INTERVAL_MAX)).await;
            if leader.member.owes_answer(before) || leader.member.sighting().is_none_or(|seen| !seen.status.is_serving)
            {
                if self.0.known.read().leader.as_ref().is_some_and(|current| current.rank > leader.rank) {
                    return;
                }
                self.0.probe_all(PROBE_INTERVAL);
            }
            self.0.probe(&leader.member, WATCH_INTERVAL_MIN);
        }
    }
}
