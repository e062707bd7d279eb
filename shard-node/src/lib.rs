//! The shard node: holds documents in shard key order, and runs reads, writes and its part of catalog changes on them.
//!
//! `store` keeps records, indexes, sizes and retry records consistent. `read`, `write` and `change` answer requests to
//! the leader, which is a `Shard`. A `Member` answers the reads that need no leader.

mod audit;
mod change;
mod member;
mod read;
mod shard;
mod store;
mod write;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use shardine_protocol::read::Query;
use shardine_protocol::write::{Insert, Modify};
use shardine_protocol::{answer_as_member, answer_as_shard};
use shardine_replica::{Replica, Role, Writer, blocking};
use shardine_wire::Result;
use shardine_wire::link::Request;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use member::Member;
use shard::Shard;

/// How often idle sessions and held results are looked for. Their lifetimes are far longer.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

/// Serves as a member of a shard until `shutdown` is cancelled or the storage fails.
pub async fn run(replica: Arc<Replica>, listener: TcpListener, shutdown: CancellationToken) -> Result<()> {
    let member = Arc::new(Member::new(replica.clone()));
    tokio::select! {
        outcome = replica.serve(listener, member.clone(), shutdown) => outcome,
        () = now_and_then(|| member.expire()) => Ok(()),
    }
}

async fn now_and_then(chore: impl Fn()) {
    loop {
        tokio::time::sleep(EXPIRY_INTERVAL).await;
        chore();
    }
}

impl Role for Member {
    type Leader = Shard;

    async fn take_lead(&self, writer: Writer) -> Result<Arc<Shard>> {
        let (replica, held) = (self.replica.clone(), self.held.clone());
        blocking(move || Shard::open(replica, writer, held).map(Arc::new)).await
    }

    async fn work(&self, shard: Arc<Shard>) {
        tokio::join!(
            shard.clear_orphans_forever(),
            shard.expire_documents_forever(),
            now_and_then(|| drop(shard.write(|store| store.expire_sessions())))
        );
    }

    fn answer_as_leader(shard: Arc<Shard>, tag: u8, request: Bytes) -> impl Future<Output = Vec<u8>> {
        if matches!(tag, Query::TAG | Insert::TAG | Modify::TAG) {
            shard.has_clients.store(true, Relaxed);
        }
        answer_as_shard(shard, tag, request)
    }

    fn answer_as_member(self: Arc<Self>, tag: u8, request: Bytes) -> impl Future<Output = Vec<u8>> {
        answer_as_member(self, tag, request)
    }
}
