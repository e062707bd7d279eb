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

use std::path::Path;
use std::sync::Arc;

use shardine_protocol::admin::AddShard;
use shardine_protocol::answer_as_config;
use shardine_replica::Replica;
use shardine_wire::{Clock, Result, link};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use node::Node;

#[derive(Debug, Default)]
pub struct Options {
    /// Each is added once it can be reached, or has its address updated. One that was removed stays out.
    pub shards: Vec<AddShard>,
    /// Replaces the cluster's chunk size.
    pub chunk_bytes: Option<u64>,
}

/// Serves the catalog in `folder` until `shutdown` is cancelled or its storage fails.
pub async fn run(listener: TcpListener, folder: &Path, options: Options, shutdown: CancellationToken) -> Result<()> {
    let clock = Arc::<Clock>::default();
    let (replica, writer) = Replica::open(folder, "config", clock.clone()).await?;
    let node = Arc::new(Node::open(writer, clock.clone())?);
    let new_shards = node.apply_options(options).await?;
    node.resume_changes().await?;
    let answering = node.clone();
    let work = async {
        let serve = link::serve(listener, clock, move |request| answer_as_config(answering.clone(), request));
        tokio::join!(serve, node.add_when_reachable(new_shards), node.watch_sizes(), node.balance())
    };
    tokio::select! {
        _ = work => {}
        error = replica.failed() => return Err(error),
        () = shutdown.cancelled() => {}
    }
    replica.close().await
}
