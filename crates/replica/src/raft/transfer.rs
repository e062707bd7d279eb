//! Sending a snapshot to a member that is behind the log. Both ends hold a few parts of it in memory at a time.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::raft::SnapshotResponse;
use openraft::type_config::alias::SnapshotOf;
use shardine_wire::{Encoder, Error, Raw, Result, bail, decode_each, error};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use super::messages::{Install, SnapshotPart};
use super::network::Peer;
use super::{Member, Types, Vote, raft_error};
use crate::engine::{Engine, Generations, Image};
use crate::{Pacer, Slice};

const PART_BYTES: usize = 1 << 20;
const QUEUED_PARTS: usize = 2;

/// A transfer whose sender has gone gives its room back after this long.
const PART_PATIENCE: Duration = Duration::from_secs(30);

/// A snapshot's data.
pub(crate) enum Transferred {
    /// In the tables of the member that made it.
    Flushed(Image),
    /// In an engine of its own, on the member that is to install it.
    Staged(Box<Engine>),
}

impl Peer {
    pub(super) async fn send_snapshot(
        &self,
        vote: Vote,
        snapshot: SnapshotOf<Types, Transferred>,
    ) -> Result<SnapshotResponse<Types>> {
        let Transferred::Flushed(image) = snapshot.snapshot else { bail!(InternalError, "the snapshot is not ours") };
        let (transfer, mut number) = (rand::random(), 0);
        // Nothing is read for a member that is down.
        self.call(SnapshotPart { transfer, number, rows: Bytes::new() }).await?;
        let (sender, mut parts) = mpsc::channel(QUEUED_PARTS);
        let read = spawn_blocking(move || cut_into_parts(&image, &sender));
        while let Some(rows) = parts.recv().await {
            number += 1;
            self.call(SnapshotPart { transfer, number, rows }).await?;
        }
        read.await.map_err(raft_error)?.inspect_err(|error| tracing::error!(%error, "cannot read a snapshot"))?;
        self.call(Install { transfer, parts: number + 1, vote, meta: snapshot.meta }).await
    }
}

fn cut_into_parts(image: &Image, parts: &mpsc::Sender<Bytes>) -> Result<()> {
    let (mut rows, mut pacer) = (image.rows().peekable(), Pacer::default());
    while rows.peek().is_some() {
        let mut part = Encoder::default();
        while part.size() < PART_BYTES
            && let Some((key, value)) = rows.next().transpose()?
        {
            part.append((Raw(&key), Raw(&value)));
            pacer.step();
        }
        if parts.blocking_send(part.finish()).is_err() {
            break;
        }
    }
    Ok(())
}

/// A snapshot that is being written to disk as it arrives.
pub(super) struct Incoming {
    transfer: u64,
    received: u64,
    /// `None` says that there are no more.
    parts: mpsc::Sender<Option<Bytes>>,
    staging: JoinHandle<Result<Engine>>,
}

fn broken_off() -> Error {
    error!(Interrupted, "the transfer of the snapshot was broken off")
}

impl Incoming {
    fn start(transfer: u64, engines: Arc<Generations>) -> Incoming {
        let ((parts, mut arriving), runtime) = (mpsc::channel::<Option<Bytes>>(QUEUED_PARTS), Handle::current());
        let staging = spawn_blocking(move || {
            let next_part = || {
                let part = runtime.block_on(async { timeout(PART_PATIENCE, arriving.recv()).await });
                part.ok().flatten().ok_or_else(broken_off).transpose()
            };
            let rows_of = |part: Result<Bytes>| match part {
                Ok(part) => decode_each::<(Raw, Raw)>(&part)
                    .map(|(key, value)| Ok((Slice::new(key.0), Slice::new(value.0))))
                    .collect(),
                Err(error) => vec![Err(error)],
            };
            let staged = engines.stage(std::iter::from_fn(next_part).flat_map(rows_of));
            staged.inspect_err(|error| tracing::warn!(%error, "cannot receive a snapshot"))
        });
        Incoming { transfer, received: 0, parts, staging }
    }

    pub async fn abandon(self) {
        drop(self.parts);
        _ = self.staging.await;
    }
}

impl Member {
    pub(super) async fn receive_part(&self, SnapshotPart { transfer, number, rows }: SnapshotPart) -> Result<()> {
        self.health.wait_for_room(|| true).await?;
        let mut incoming = self.incoming.lock().await;
        if number == 0 {
            if let Some(earlier) = incoming.take() {
                earlier.abandon().await;
            }
            tracing::info!("receiving a snapshot");
            *incoming = Some(Incoming::start(transfer, self.engines.clone()));
        }
        let incoming = incoming.as_mut().filter(|own| (own.transfer, own.received) == (transfer, number));
        let incoming = incoming.ok_or_else(broken_off)?;
        incoming.received += 1;
        incoming.parts.send(Some(rows)).await.map_err(|_| broken_off())
    }

    pub(super) async fn install(
        &self,
        Install { transfer, parts, vote, meta }: Install,
    ) -> Result<SnapshotResponse<Types>> {
        let mut slot = self.incoming.lock().await;
        let incoming = slot.take_if(|own| (own.transfer, own.received) == (transfer, parts)).ok_or_else(broken_off)?;
        _ = incoming.parts.send(None).await;
        let snapshot = Transferred::Staged(Box::new(incoming.staging.await.map_err(raft_error)??));
        self.raft.install_full_snapshot(vote, openraft::Snapshot { meta, snapshot }).await.map_err(raft_error)
    }
}
