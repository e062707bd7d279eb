//! The donor's side of a migration. It only answers: the recipient pulls, so memory is bounded by one batch.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;
use shardine_catalog::CollectionId;
use shardine_protocol::control::{CopyRange, CopyRetries, Fence, FollowRange, Record, Records, SessionRecord};
use shardine_protocol::{Handle, Scope};
use shardine_query::KeyRange;
use shardine_replica::{Pacer, View, blocking};
use shardine_wire::{ClusterTime, Encoder, Raw, Result};

use crate::read::{Reading, Source};
use crate::shard::Shard;
use crate::store::layout;

/// Small enough that encoding one keeps the reactor from its point reads for well under a millisecond.
const BATCH_BYTES: usize = 256 * 1024;
/// While the copy gives way to clients.
const GENTLE_BATCH_BYTES: usize = 64 * 1024;

impl Shard {
    fn read_range(&self, collection: CollectionId, range: &KeyRange) -> Result<Reading> {
        self.read(&Scope { collection, ranges: range.clone().into(), version: 0, sole: true })
    }
}

impl Handle<CopyRange> for Shard {
    async fn handle(self: &Arc<Self>, CopyRange { change, collection, range }: CopyRange) -> Result<Records> {
        let mut turn = self.prepare(collection, change).await?;
        turn.prepared.history_pin.get_or_insert_with(|| self.tenure.pin_history());
        let Reading { collection, snapshot, .. } = self.read_range(collection, &range)?;
        let mut batch = Batch::default();
        batch.pacer.is_gentle = self.has_clients.swap(false, Relaxed);
        blocking(move || {
            for stored in collection.records.scan(&snapshot, &range) {
                let (key, record) = stored?;
                batch.push(layout::suffix(&key), Some(&record))?;
                if batch.is_full() {
                    break;
                }
            }
            Ok(batch.finish(snapshot.time()))
        })
        .await
    }
}

impl Handle<FollowRange> for Shard {
    async fn handle(self: &Arc<Self>, FollowRange { collection, range, after }: FollowRange) -> Result<Records> {
        let Reading { collection, snapshot, .. } = self.read_range(collection, &range)?;
        blocking(move || {
            let table = collection.records.prefix();
            let (mut batch, mut sent) = (Batch::default(), HashSet::default());
            for entry in snapshot.history(after)? {
                let entry = entry?;
                for change in entry.changes() {
                    let position = change.key.strip_prefix(&table).filter(|position| range.contains(position));
                    if let Some(position) = position.filter(|position| sent.insert(position.to_vec())) {
                        batch.push(position, snapshot.get(change.key)?.as_deref())?;
                    }
                }
                if batch.is_full() {
                    return Ok(batch.finish(entry.time));
                }
            }
            Ok(batch.finish(snapshot.time()))
        })
        .await
    }
}

#[derive(Default)]
struct Batch {
    records: Encoder,
    count: usize,
    last: Vec<u8>,
    pacer: Pacer,
}

impl Batch {
    fn push(&mut self, position: &[u8], record: Option<&[u8]>) -> Result<()> {
        let document = record.map(layout::document_in).transpose()?;
        self.records.append::<Record>((Raw(position), document.map(|document| Raw(document.as_bytes()))));
        self.count += 1;
        position.clone_into(&mut self.last);
        self.pacer.step();
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.records.size() >= if self.pacer.is_gentle { GENTLE_BATCH_BYTES } else { BATCH_BYTES }
    }

    fn finish(self, time: ClusterTime) -> Records {
        let (complete, has_clients) = (!self.is_full(), self.pacer.is_gentle);
        Records {
            records: self.records.finish(),
            count: self.count,
            last: self.last.into(),
            time,
            complete,
            has_clients,
        }
    }
}

impl Handle<Fence> for Shard {
    async fn handle(self: &Arc<Self>, Fence { change, collection, range }: Fence) -> Result<()> {
        let _turn = self.prepare(collection, change).await?;
        // Once this commits, so has every write that the fence did not stop.
        self.commit(|store| store.edit(collection, |collection| collection.fenced = Some(range))).await
    }
}

impl Handle<CopyRetries> for Shard {
    async fn handle(self: &Arc<Self>, request: CopyRetries) -> Result<Vec<SessionRecord>> {
        self.commit(|store| Ok(store.sessions.export(store.collections.get(request.collection)?.spec.uuid, &request)))
            .await
    }
}
