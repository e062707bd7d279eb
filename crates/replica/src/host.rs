//! Runs a role on a member: gives it each tenure, and each request that this member may answer.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use parking_lot::RwLock;
use shardine_wire::group::{Access, AwaitCopies, ChangeMembers, Header, Introduce, ReadStatus};
use shardine_wire::link::{self, Request, decode, encode};
use shardine_wire::{Error, Result, bail, error};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{FIRST_PEER_TAG, Replica, Tenure, Writer};

/// What a kind of node does with its store. An answer is an encoded `Result`.
pub trait Role: Send + Sync + 'static {
    /// Made anew for each tenure, from what is stored.
    type Leader: Send + Sync + 'static;

    fn take_lead(&self, writer: Writer) -> impl Future<Output = Result<Arc<Self::Leader>>> + Send;

    /// The leader's own work, which is dropped when its tenure ends.
    fn work(&self, leader: Arc<Self::Leader>) -> impl Future<Output = ()> + Send;

    /// This too is dropped when the tenure ends.
    fn answer_as_leader(leader: Arc<Self::Leader>, tag: u8, request: Bytes) -> impl Future<Output = Vec<u8>> + Send;

    fn answer_as_member(self: Arc<Self>, tag: u8, request: Bytes) -> impl Future<Output = Vec<u8>> + Send;
}

type Leading<Leader> = (Arc<Tenure>, Arc<Leader>);

struct Host<R: Role> {
    replica: Arc<Replica>,
    role: Arc<R>,
    leading: RwLock<Option<Leading<R::Leader>>>,
}

impl Replica {
    /// Serves until `shutdown` is cancelled or the storage fails, and then closes the store. A leader hands over first.
    pub async fn serve<R: Role>(
        self: Arc<Self>,
        listener: TcpListener,
        role: Arc<R>,
        shutdown: CancellationToken,
    ) -> Result<()> {
        let host = Arc::new(Host { replica: self.clone(), role, leading: RwLock::default() });
        let (stop, answering) = (CancellationToken::new(), host.clone());
        let answer = move |message| answering.clone().answer(message);
        let listening = tokio::spawn(link::serve(listener, self.clock.clone(), stop.clone(), answer));
        let step_down = async {
            shutdown.cancelled().await;
            self.is_stopping.store(true, Relaxed);
            if let Some(tenure) = self.tenure()
                && self.hand_over(&tenure, None).await.is_err()
            {
                let _drained = tenure.drain().await;
                tenure.end();
            }
        };
        let outcome = tokio::select! {
            () = step_down => Ok(()),
            error = host.lead() => Err(error),
            error = self.failed() => Err(error),
        };
        self.tenure().inspect(|tenure| tenure.end());
        stop.cancel();
        _ = listening.await;
        outcome.and(self.close().await)
    }
}

fn refusal(error: Error) -> Vec<u8> {
    encode(&Result::<()>::Err(error))
}

impl<R: Role> Host<R> {
    /// Leads whenever this member is elected. Returns only why it cannot.
    async fn lead(&self) -> Error {
        loop {
            let writer = match self.replica.lead().await {
                Ok(writer) => writer,
                Err(error) => return error,
            };
            let tenure = writer.tenure().clone();
            let serve = async {
                let leader = self.role.take_lead(writer).await?;
                *self.leading.write() = Some((tenure.clone(), leader.clone()));
                *self.replica.serving.lock() = Some(tenure.clone());
                tokio::join!(self.role.work(leader), self.replica.look_after_group(&tenure));
                Result::<()>::Ok(())
            };
            if let Some(Err(error)) = tenure.run(serve).await
                && tenure.check().is_ok()
            {
                tenure.end();
                return error;
            }
            *self.leading.write() = None;
        }
    }

    async fn answer(self: Arc<Self>, message: Bytes) -> Vec<u8> {
        let (tag, body) = (message.first().copied().unwrap_or_default(), message.slice(message.len().min(1)..));
        match tag {
            ReadStatus::TAG => encode(&Result::<_>::Ok(self.replica.status())),
            Introduce::TAG => encode(&decode(&body).map(|introduction| self.replica.introduce(introduction))),
            FIRST_PEER_TAG.. => self.replica.member.answer(tag, body).await,
            _ => self.answer_with_header(tag, body).await.unwrap_or_else(refusal),
        }
    }

    async fn answer_with_header(&self, tag: u8, body: Bytes) -> Result<Vec<u8>> {
        let (Header { group, access }, request) = postcard::take_from_bytes(&body)?;
        let (request, replica, member) = (body.slice_ref(request), &self.replica, &self.replica.member);
        if member.peers.group.get() != Some(&group) {
            bail!(NotWritablePrimary, "the node at that address is not in the group");
        }
        if let Access::Secondary { after } = access
            && (member.lag().is_none() || replica.snapshot().time() < after && !Box::pin(member.catch_up()).await)
        {
            bail!(NotWritablePrimary, "the member has not caught up");
        }
        if matches!(access, Access::Secondary { .. } | Access::Member) {
            return Ok(Box::pin(self.role.clone().answer_as_member(tag, request)).await);
        }

        let not_leading = || error!(NotWritablePrimary, "the member does not lead");
        let (tenure, leader) = self.leading.read().clone().ok_or_else(not_leading)?;
        let committed = member.confirm_lead(access == Access::Leader).await;
        if committed.is_none_or(|committed| committed.leader_id != tenure.leader) || tenure.check().is_err() {
            return Err(not_leading());
        }
        let reply = match tag {
            ChangeMembers::TAG => Some(encode(&Box::pin(replica.change_members(&tenure, decode(&request)?)).await)),
            AwaitCopies::TAG => {
                tenure.run(Box::pin(replica.await_copies(decode(&request)?))).await.map(|copied| encode(&copied))
            }
            _ => tenure.run(R::answer_as_leader(leader, tag, request)).await,
        };
        reply.ok_or_else(Tenure::interruption)
    }
}
