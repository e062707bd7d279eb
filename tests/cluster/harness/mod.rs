//! What the tests share: processes, clusters, clients and seeds.

mod cluster;
mod node;
mod process;
mod proxy;
mod router;
mod seed;
mod up;
mod wire;
mod writers;

use std::time::Duration;

pub use cluster::{Cluster, Group, shard_name};
pub use node::Node;
pub use process::shardine;
pub use proxy::{Cuts, OUTSIDE, Proxy};
pub use router::{DATABASE, Router, assert_same, code_name, documents_in, integer, namespace, numbered};
pub use seed::{Seeded, setting};
pub use up::{Up, child_id, up_arguments};
pub use wire::{Connection, OP_MSG, http_get, int_at, message, op_msg};
pub use writers::{WRITTEN_KEYS, Writers};

/// Only turns a hang into a failure. Nothing should come near it, even on a busy machine.
const HANG: Duration = Duration::from_secs(90);

pub async fn bounded<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(HANG, work).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub async fn wait_for(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    bounded(what, poll).await
}
