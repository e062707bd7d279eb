//! The donor's side of a migration. It only answers: the recipient pulls, so memory is bounded by one batch.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;
use shardine_catalog::CollectionId;
use shardine_protocol::control::{CopyRange, CopyRetries, Fence, FollowRange, Records, SessionRecord};
use shardine_protocol::{Handle, Scope};
use shardine_query::KeyRange;
use shardine_replica::View;
use shardine_wire::Result;

use crate::shard::{Reading, Shard, blocking};
use crate::store::layout;

/// Small enough that encoding one keeps the reactor from its point reads for well under a millisecond.
const BATCH_BYTES: usize = 256 * 1024;

impl Shard {
    fn read_range(&self, collection: CollectionId, range: &KeyRange) -> Result<Reading> {
        self.read(&Scope { collection, ranges: range.clone().into(), version: 0, sole: true })
    }
}

impl Handle<CopyRange> for Shard {
    async fn handle(self: &Arc<Self>, CopyRange { change, collection, range }: CopyRange) -> Result<Records> {
        let mut turn = self.changes.prepare(collection, change).await?;
        turn.prepared.history_pin.get_or_insert_with(|| self.replica.pin_history());
        let Reading { collection, snapshot, .. } = self.read_range(collection, &range)?;
        blocking(move || {
            let (mut records, mut bytes) = (Vec::new(), 0);
            for stored in collection.records.scan(&snapshot, &range) {
                let (key, record) = stored?;
                records
                    .push((Bytes::copy_from_slice(layout::suffix(&key)), Some(layout::document_in(&record)?.into())));
                bytes += key.len() + record.len();
                if bytes >= BATCH_BYTES {
                    break;
                }
            }
            Ok(Records { records, time: snapshot.time(), complete: bytes < BATCH_BYTES })
        })
        .await
    }
}

impl Handle<FollowRange> for Shard {
    async fn handle(self: &Arc<Self>, FollowRange { collection, range, after }: FollowRange) -> Result<Records> {
        let Reading { collection, snapshot, .. } = self.read_range(collection, &range)?;
        blocking(move || {
            let table = collection.records.prefix();
            let (mut records, mut bytes, mut sent) = (Vec::new(), 0, HashSet::default());
            for entry in snapshot.history(after)? {
                let entry = entry?;
                for change in entry.changes() {
                    let position = change.key.strip_prefix(&table).filter(|position| range.contains(position));
                    let Some(position) = position.map(Bytes::copy_from_slice) else { continue };
                    if sent.insert(position.clone()) {
                        let record = snapshot.get(change.key)?;
                        bytes += position.len() + record.as_ref().map_or(0, |record| record.len());
                        records.push((
                            position,
                            record.map(|record| layout::document_in(&record).map(Into::into)).transpose()?,
                        ));
                    }
                }
                if bytes >= BATCH_BYTES {
                    return Ok(Records { records, time: entry.time, complete: false });
                }
            }
            Ok(Records { records, time: snapshot.time(), complete: true })
        })
        .await
    }
}

impl Handle<Fence> for Shard {
    async fn handle(self: &Arc<Self>, Fence { change, collection, range }: Fence) -> Result<()> {
        let _turn = self.changes.prepare(collection, change).await?;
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
