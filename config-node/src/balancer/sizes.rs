//! The size of each chunk, as shards report it whenever it changes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardine_catalog::{Catalog, Collection, CollectionId, ShardId};
use shardine_protocol::control::{self, WatchSizes};
use shardine_wire::ClusterTime;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::node::Node;

/// The least time between two reports of a busy shard.
const REPORT_INTERVAL: Duration = Duration::from_millis(200);
/// With very many chunks, reports are spaced so that they take at most one part in this many of our time.
const REPORT_DUTY: u32 = 20;

#[derive(Default)]
pub struct Sizes {
    /// By a chunk's first key rather than its shard, so that a move does not outdate it.
    reported: Mutex<HashMap<CollectionId, HashMap<Vec<u8>, Reported>>>,
    pub changed: Notify,
}

struct Reported {
    end: Vec<u8>,
    bytes: u64,
}

impl Sizes {
    /// For each chunk in order; `None` for one that its shard has not reported in its present bounds.
    pub fn of(&self, collection: &Collection) -> Vec<Option<u64>> {
        let (reported, map) = (self.reported.lock(), &collection.chunks);
        let reported = reported.get(&collection.spec.id);
        let bytes = |position: usize| {
            let chunk = reported?.get(&*map.chunks()[position].min.key)?;
            (chunk.end == map.max_of(position).key).then_some(chunk.bytes)
        };
        (0..map.chunks().len()).map(bytes).collect()
    }

    pub fn bytes_by_shard(&self, catalog: &Catalog) -> BTreeMap<ShardId, u64> {
        let mut totals = BTreeMap::new();
        for collection in catalog.collections.values() {
            for (chunk, bytes) in collection.chunks.chunks().iter().zip(self.of(collection)) {
                *totals.entry(chunk.shard).or_default() += bytes.unwrap_or(0);
            }
        }
        totals
    }

    fn forget_all_but(&self, catalog: &Catalog) {
        let maps: HashMap<_, _> = catalog.collections.values().map(|one| (one.spec.id, &one.chunks)).collect();
        self.reported.lock().retain(|id, chunks| {
            let Some(map) = maps.get(id) else { return false };
            if chunks.len() > map.chunks().len() {
                chunks.retain(|start, _| map.chunks()[map.position_of(start)].min.key == *start);
            }
            true
        });
    }
}

impl Node {
    /// Keeps one watch on the sizes and the members of each shard, for ever.
    pub async fn watch_shards(self: &Arc<Self>) {
        let (mut changes, mut watches) = (self.watch_catalog(), HashMap::new());
        loop {
            let shards = &self.catalog().cluster.shards;
            watches.retain(|shard, _| shards.contains_key(shard));
            for &shard in shards.keys() {
                let node = self.clone();
                let watch = async move { tokio::join!(node.watch_sizes(shard), node.watch_members(shard)) };
                watches.entry(shard).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(watch)));
            }
            _ = changes.changed().await;
        }
    }

    async fn watch_sizes(&self, shard: ShardId) {
        let mut since = None;
        loop {
            let report = self.call(shard, &WatchSizes { since }).await.ok();
            let started = Instant::now();
            since = report.map(|report| self.take_report(report));
            tokio::time::sleep(REPORT_INTERVAL.max(started.elapsed() * REPORT_DUTY)).await;
        }
    }

    fn take_report(&self, report: control::Sizes) -> ClusterTime {
        let mut reported = self.sizes.reported.lock();
        for (id, range, size) in report.chunks {
            reported.entry(id).or_default().insert(range.start, Reported { end: range.end, bytes: size.bytes as u64 });
        }
        drop(reported);
        self.sizes.forget_all_but(&self.catalog());
        self.sizes.changed.notify_one();
        report.time
    }

    /// Like [`Sizes::of`], with the writes that were acknowledged a moment ago.
    pub async fn fresh_sizes(&self, collection: &Collection) -> Vec<Option<u64>> {
        for shard in collection.chunks.shards() {
            if let Ok(report) = self.call(shard, &WatchSizes { since: None }).await {
                self.take_report(report);
            }
        }
        self.sizes.of(collection)
    }
}
