//! Sizes, from the counters that writes keep.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use shardine_catalog::{Index, IndexId};
use shardine_protocol::Handle;
use shardine_protocol::control::{Size, Sizes, WatchSizes};
use shardine_protocol::read::{Measure, Measurement, Measurements};
use shardine_query::{IndexKeys, KeyRange};
use shardine_wire::Result;

use crate::shard::Shard;
use crate::store::{Collection, layout};

/// How many documents an index's size is estimated from.
const SAMPLE_DOCUMENTS: usize = 100;
/// A watch is answered after this long even with no news, so that a lost connection is noticed.
const WATCH_PATIENCE: Duration = Duration::from_secs(10);

impl Handle<Measure> for Shard {
    async fn handle(self: &Arc<Self>, request: Measure) -> Result<Measurements> {
        let sizes = self.commit(|store| {
            let size = |(id, version): &(_, u32)| {
                let collection = store.collections.get(*id)?;
                let size = store.chunks.size_of_all(*id, &collection.owned).filter(|_| collection.version == *version);
                Ok((size.ok_or_else(|| collection.stale())?, collection))
            };
            request.collections.iter().map(size).collect::<Result<Vec<_>>>()
        });
        let mut collections = Vec::new();
        for (size, collection) in sizes.await? {
            let index_bytes = if request.indexes { self.estimate_indexes(&collection, size)? } else { Vec::new() };
            let index_uses = if request.indexes { index_uses(&collection) } else { Vec::new() };
            collections.push(Measurement { size, index_bytes, index_uses });
        }
        Ok(Measurements { collections, disk_bytes: self.replica.disk_bytes() })
    }
}

fn index_uses(collection: &Collection) -> Vec<(IndexId, u64, i64)> {
    let of = |index: &Index| {
        let stored = collection.indexes.iter().find(|stored| stored.index.id == index.id);
        let usage = stored.map_or(&collection.key_usage, |stored| &stored.usage);
        (index.id, usage.count.load(Relaxed), usage.since.timestamp_millis())
    };
    collection.spec.indexes.iter().map(of).collect()
}

impl Shard {
    fn estimate_indexes(&self, collection: &Collection, size: Size) -> Result<Vec<(IndexId, u64)>> {
        let snapshot = self.tenure.snapshot();
        let records = collection.owned.ranges().iter().flat_map(|range| collection.records.scan(&snapshot, range));
        let sample = records.take(SAMPLE_DOCUMENTS).collect::<Result<Vec<_>>>()?;
        let mut keys = IndexKeys::default();
        let mut estimates = Vec::new();
        for stored in collection.usable_indexes() {
            let mut sample_bytes = 0;
            for (key, record) in &sample {
                stored.index.keys(layout::document_in(record)?, &mut keys)?;
                sample_bytes += keys.iter().map(|own| layout::stored_index_key(own).len() + key.len()).sum::<usize>();
            }
            estimates.push((stored.index.id, (sample_bytes / sample.len().max(1)) as u64 * size.documents as u64));
        }
        Ok(estimates)
    }
}

impl Handle<WatchSizes> for Shard {
    async fn handle(self: &Arc<Self>, WatchSizes { since }: WatchSizes) -> Result<Sizes> {
        let mut last_change = self.peek(|store| store.chunks.watch());
        if let Some(since) = since {
            _ = tokio::time::timeout(WATCH_PATIENCE, last_change.wait_for(|time| *time != since)).await;
        }
        self.commit(|store| {
            let (all, mut chunks) = (KeyRange::all(), Vec::new());
            for collection in store.collections.all() {
                let id = collection.spec.id;
                let owned =
                    store.chunks.starting_in(id, &all).filter(|(range, _)| collection.owned.contains(&range.start));
                chunks.extend(owned.map(|(range, size)| (id, range.clone(), size)));
            }
            Ok(Sizes { time: *last_change.borrow(), chunks })
        })
        .await
    }
}
