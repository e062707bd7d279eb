//! The shard node: holds documents in shard key order, and runs reads, writes and its part of catalog changes on them.
//!
//! `store` keeps records, indexes, sizes and retry records consistent. `read`, `write` and `change` answer requests.

mod change;
mod read;
mod shard;
mod store;
mod write;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use shardine_protocol::answer_as_shard;
use shardine_replica::Replica;
use shardine_wire::{Clock, Result, link};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use shard::Shard;

/// How often idle sessions and held results are looked for. Their lifetimes are far longer.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

/// Serves the shard in `folder` until `shutdown` is cancelled or its storage fails.
pub async fn run(listener: TcpListener, folder: &Path, shutdown: CancellationToken) -> Result<()> {
    let clock = Arc::<Clock>::default();
    let (replica, writer) = Replica::open(folder, "shard", clock.clone()).await?;
    let shard = Arc::new(Shard::open(replica.clone(), writer, clock.clone())?);
    let expire = async {
        loop {
            tokio::time::sleep(EXPIRY_INTERVAL).await;
            shard.held.expire();
            drop(shard.write(|store| store.expire_sessions()));
        }
    };
    let answering = shard.clone();
    tokio::select! {
        () = link::serve(listener, clock, move |request| answer_as_shard(answering.clone(), request)) => {}
        () = shard.clear_orphans_forever() => {}
        () = expire => {}
        error = replica.failed() => return Err(error),
        () = shutdown.cancelled() => {}
    }
    replica.close().await
}
