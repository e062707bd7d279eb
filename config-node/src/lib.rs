//! The config node: owns the catalog, and drives everything that has several steps.
//!
//! `commands` answers routers, and `balancer` decides on splits, merges and moves by itself. Both go through `change`,
//! which sees to it that shards end up agreeing with the catalog, whatever crashes meanwhile.

mod balancer;
mod change;
mod commands;
mod locks;
mod node;
mod store;

use std::sync::Arc;

use bytes::Bytes;
use shardine_protocol::admin::AddShard;
use shardine_protocol::answer_as_config;
use shardine_replica::{Replica, Role, Writer, blocking};
use shardine_wire::link::encode;
use shardine_wire::{Clock, Error, Result};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use node::Node;

#[derive(Debug, Default)]
pub struct Options {
    /// Each is added once it can be reached, or is looked for at these addresses. One that was removed stays out.
    pub shards: Vec<AddShard>,
    /// Replaces the cluster's chunk size, if this member is the first to lead after it starts.
    pub chunk_bytes: Option<u64>,
}

/// Serves as a member of the config group until `shutdown` is cancelled or the storage fails.
pub async fn run(
    replica: Arc<Replica>,
    listener: TcpListener,
    options: Options,
    shutdown: CancellationToken,
) -> Result<()> {
    let member = Arc::new(Member { options, clock: replica.clock.clone() });
    replica.serve(listener, member, shutdown).await
}

struct Member {
    options: Options,
    clock: Arc<Clock>,
}

impl Role for Member {
    type Leader = Node;

    async fn take_lead(&self, writer: Writer) -> Result<Arc<Node>> {
        let clock = self.clock.clone();
        let node = blocking(move || Node::open(writer, clock).map(Arc::new)).await?;
        // A failover must not undo what the user has set since the start.
        node.begin_catalog(self.options.chunk_bytes.filter(|_| node.tenure.is_first)).await?;
        node.resume_changes().await?;
        Ok(node)
    }

    async fn work(&self, node: Arc<Node>) {
        tokio::join!(
            node.seek_shards(&self.options.shards),
            node.watch_shards(),
            node.balance(),
            node.sweep_temporaries()
        );
    }

    fn answer_as_leader(node: Arc<Node>, tag: u8, request: Bytes) -> impl Future<Output = Vec<u8>> {
        answer_as_config(node, tag, request)
    }

    async fn answer_as_member(self: Arc<Self>, _: u8, _: Bytes) -> Vec<u8> {
        encode(&Result::<()>::Err(Error::unsupported("reading the catalog from a follower")))
    }
}
