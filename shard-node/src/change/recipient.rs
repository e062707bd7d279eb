//! The recipient's side of a migration. What it receives stays unowned, and so unseen, until the move is settled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bson::raw::RawDocument;
use shardine_catalog::{CollectionId, CollectionSpec};
use shardine_protocol::control::{CopyRange, CopyRetries, FollowRange, Phase, Receive, Record, Records, Size};
use shardine_protocol::{Handle, group_of};
use shardine_query::KeyRange;
use shardine_replica::{Origin, Pacer, View, blocking};
use shardine_wire::group::{Access, Group, Lane};
use shardine_wire::link::Request;
use shardine_wire::{ClusterTime, Raw, Result, bail, decode_each, error};
use tokio::sync::mpsc;

use super::Turn;
use super::orphans::Pace;
use crate::shard::{STEP_DOCUMENTS, Shard};
use crate::store::{Existing, Placed, Store, layout};

/// Batches that wait to be stored, so that neither fetching nor storing waits for the other.
const QUEUED_BATCHES: usize = 4;
/// About one turn of a pacer.
const GENTLE_STEP_DOCUMENTS: usize = 16;
/// With no more changes than this in a round, the rest can be taken under the fence in a few milliseconds.
const CAUGHT_UP_RECORDS: usize = 100;
/// If writes keep every round large for this long, the fence goes up all the same, so that the move ends.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Follower {
    donor: Group,
    /// The donor's times up to which we have its documents and its retry records.
    time: ClusterTime,
    retries_time: ClusterTime,
}

impl Follower {
    /// What is missed here is lost for good, so this does not rest on the donor's lease.
    async fn ask<R: Request>(&self, request: &R) -> Result<R::Reply> {
        Ok(self.donor.call_leader(Access::ConfirmedLeader, Lane::Bulk, request).await?.1)
    }
}

impl Handle<Receive> for Shard {
    async fn handle(self: &Arc<Self>, request: Receive) -> Result<Size> {
        let (id, range) = (request.spec.id, &request.range);
        let mut turn = self.prepare(id, request.change).await?;
        if request.phase == Phase::Copy {
            let mut follower = self.copy(&turn, &request).await?;
            // Most retry records are taken now, which keeps them out of the time under the fence.
            self.copy_retries(&mut follower, id, range).await?;
            let started = Instant::now();
            while started.elapsed() < CATCH_UP_PATIENCE {
                // Waiting for our own commits now keeps them out of the time under the fence.
                self.barrier().await?;
                if self.follow(&turn, &mut follower, id, range).await?.is_some_and(|count| count <= CAUGHT_UP_RECORDS) {
                    break;
                }
            }
            turn.prepared.follower = Some(follower);
        } else {
            let follower = turn.prepared.follower.take();
            let mut follower = follower.ok_or_else(|| {
                error!(InterruptedDueToReplStateChange, "the recipient changed its leader during the move")
            })?;
            while self.follow(&turn, &mut follower, id, range).await?.is_none() {}
            self.copy_retries(&mut follower, id, range).await?;
        }
        self.commit(|store| Ok(store.chunks.size_of(id, range).unwrap_or_default())).await
    }
}

impl Shard {
    async fn copy(self: &Arc<Self>, turn: &Turn, request: &Receive) -> Result<Follower> {
        let id = request.spec.id;
        self.clear_orphans(id, request.range.clone(), Pace::Full).await?;
        self.write(|store| expect(store, &request.spec, &request.range)).0?;
        let donor = group_of(&request.donor, self.replica.clock.clone());
        let (shard, (sender, mut fetched)) = (self.clone(), mpsc::channel::<Records>(QUEUED_BATCHES));
        let store = blocking(move || {
            let (mut batches, mut pacer) = (std::iter::from_fn(|| fetched.blocking_recv()), Pacer::default());
            batches.try_for_each(|batch| {
                pacer.is_gentle = batch.has_clients;
                shard.store_records(id, &batch.records, Kind::Copies(&mut pacer))?;
                if batch.has_clients {
                    // One write of many batches to the log would keep a core for longer than a read takes.
                    drop(shard.write(|_| ()));
                }
                Ok(())
            })
        });
        let fetch = async {
            let (sender, mut first_time) = (sender, None);
            let mut next = CopyRange { change: request.change, collection: id, range: request.range.clone() };
            loop {
                turn.check()?;
                let batch = donor.call(Lane::Bulk, &next).await?;
                // Later batches see later states, and following from the first makes up for whatever any of them missed.
                let time = *first_time.get_or_insert(batch.time);
                self.tenure.wait_for_room().await?;
                next.range.start = layout::successor(&batch.last);
                let is_last = batch.complete;
                if sender.send(batch).await.is_err() || is_last {
                    return Result::<_>::Ok(time);
                }
            }
        };
        // Both must end, even if one fails: a document stored after a rollback would never be deleted.
        let (stored, time) = tokio::join!(store, fetch);
        let time = stored.and(time)?;
        Ok(Follower { donor, time, retries_time: ClusterTime::default() })
    }

    async fn copy_retries(&self, follower: &mut Follower, id: CollectionId, range: &KeyRange) -> Result<()> {
        let since = std::mem::replace(&mut follower.retries_time, follower.time);
        let mut request = CopyRetries { collection: id, range: range.clone(), since, after_session: None };
        loop {
            let records = follower.ask(&request).await?;
            let Some(last) = records.last() else { return Ok(()) };
            request.after_session = Some(last.retry.session);
            drop(self.write(|store| records.into_iter().for_each(|record| store.sessions.import(record))));
        }
    }

    /// Takes one batch of changes. Returns their number if that was all of them.
    async fn follow(
        self: &Arc<Self>,
        turn: &Turn,
        follower: &mut Follower,
        id: CollectionId,
        range: &KeyRange,
    ) -> Result<Option<usize>> {
        turn.check()?;
        let changes = follower.ask(&FollowRange { collection: id, range: range.clone(), after: follower.time }).await?;
        self.tenure.wait_for_room().await?;
        let shard = self.clone();
        blocking(move || shard.store_records(id, &changes.records, Kind::Changes)).await?;
        follower.time = changes.time;
        Ok(changes.complete.then_some(changes.count))
    }

    fn store_records(&self, id: CollectionId, records: &[u8], mut kind: Kind) -> Result<()> {
        let mut records = decode_each::<Record>(records).peekable();
        let step = if matches!(&kind, Kind::Copies(pacer) if pacer.is_gentle) {
            GENTLE_STEP_DOCUMENTS
        } else {
            STEP_DOCUMENTS
        };
        while records.peek().is_some() {
            self.write_unhurried(|store| {
                let collection = store.collections.get(id)?;
                for (Raw(position), document) in records.by_ref().take(step) {
                    let old = match kind {
                        Kind::Copies(_) => None,
                        Kind::Changes => store.writer.get(&collection.records.key(position))?,
                    };
                    let old = old.as_deref().map(|value| Existing { position, value });
                    let document = document.map(|Raw(bytes)| RawDocument::from_bytes(bytes)).transpose()?;
                    let new = document.map(|document| Placed { position, document });
                    store.put(&collection, old, new, Origin::Migration)?;
                }
                Ok(())
            })?;
            if let Kind::Copies(pacer) = &mut kind {
                pacer.pause();
            }
        }
        Ok(())
    }
}

enum Kind<'a> {
    Copies(&'a mut Pacer),
    /// They may replace a document, and are taken at full speed, since writes may be fenced until they are.
    Changes,
}

/// Makes an empty place for documents that the shard does not own yet.
pub(super) fn expect(store: &mut Store, spec: &CollectionSpec, range: &KeyRange) -> Result<()> {
    let mut collection = store.collection_or_new(spec)?;
    if collection.incoming.is_some() || collection.owned.overlaps(&range.clone().into()) {
        bail!(ConflictingOperationInProgress, "the shard already holds part of that range of {}", spec.namespace);
    }
    collection.incoming = Some(range.clone());
    store.chunks.replace(spec.id, range, vec![(range.clone(), Size::default())]);
    store.save(collection);
    Ok(())
}
