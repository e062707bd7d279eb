//! Moves two large chunks of a range-keyed collection. The first moves under a reader and a writer, for what they
//! feel. The second moves alone, for the rate and the CPU time, which their work would distort.

use std::cell::Cell;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bson::doc;
use futures_util::TryStreamExt;
use tokio::time::sleep;
use tokio::try_join;

use super::{Outcome, Scale, writes};
use crate::cluster::{Cluster, Orders};
use crate::measure::{Measurement, as_long_as, for_each};
use crate::orders::{self, ORDERS_PER_CUSTOMER, Totals};

/// The largest allowed, so that the cluster neither splits the chunks nor finds them too big to move.
const CHUNK_SIZE_MB: i32 = 1024;
const MAX_CHUNK_DOCUMENTS: i64 = 1_000_000;

pub async fn run(cluster: &Cluster, scale: Scale) -> Result<Outcome> {
    let recipient = cluster.shards.get(1).context("a migration needs two shards")?;
    let collection = cluster.shard("ranged", doc! {"customer": 1}).await?;
    let namespace = collection.namespace().to_string();
    let chunk_documents = orders::customer(MAX_CHUNK_DOCUMENTS.min(scale.documents / 3)) * ORDERS_PER_CUSTOMER;
    cluster.admin(doc! {"configureCollectionBalancing": &namespace, "chunkSize": CHUNK_SIZE_MB}).await?;
    for bound in [chunk_documents, 2 * chunk_documents] {
        cluster.admin(doc! {"split": &namespace, "middle": {"customer": orders::customer(bound)}}).await?;
    }
    writes::fill(cluster, &collection, scale.documents).await?;
    cluster.settle().await?;

    let move_chunk = async |id| {
        let command = doc! {"moveChunk": &namespace, "find": {"customer": orders::customer(id)}, "to": recipient};
        cluster.admin(command).await.map(|_| chunk_documents)
    };
    let probes = Probes {
        cluster,
        collection: &collection,
        read: 2 * chunk_documents..scale.documents,
        written: 0..chunk_documents,
    };
    let wait = async {
        sleep(scale.duration).await;
        Ok(0)
    };
    let (reads_before, writes_before) = probes.during(wait).await?;
    let (reads_during, writes_during) = probes.during(move_chunk(0)).await?;
    cluster.settle().await?;
    let measurement = for_each(cluster, 1, [chunk_documents].into_iter(), move_chunk).await?;

    Totals { orders: scale.documents, edits: writes_before.units + writes_during.units }.check(&collection).await?;
    check_count(&collection, recipient, 2 * chunk_documents).await?;
    let details = vec![
        (
            "Documents moved per second, under the reader and the writer",
            chunk_documents as f64 / reads_during.elapsed.as_secs_f64(),
        ),
        ("Longest write to the range before it moves, ms", writes_before.latency_millis(1.0)),
        ("Longest write to the range while it moves, ms", writes_during.latency_millis(1.0)),
        ("p99 of point reads on another range before, ms", reads_before.latency_millis(0.99)),
        ("p99 of point reads on another range during, ms", reads_during.latency_millis(0.99)),
    ];
    Ok(Outcome { measurement, details })
}

/// One reader and one writer, each with its own range of ids on the donor.
struct Probes<'a> {
    cluster: &'a Cluster,
    collection: &'a Orders,
    read: Range<i64>,
    written: Range<i64>,
}

impl Probes<'_> {
    /// Measures the reads and the writes for as long as `event` takes.
    async fn during(&self, event: impl Future<Output = Result<i64>>) -> Result<(Measurement, Measurement)> {
        let running = Cell::new(true);
        let read = async |()| orders::read_one(self.collection, self.read.clone()).await;
        let write = async |()| orders::edit_one(self.collection, self.written.clone()).await;
        let (reads, writes, _) = try_join!(
            for_each(self.cluster, 1, as_long_as(|| running.get()), read),
            for_each(self.cluster, 1, as_long_as(|| running.get()), write),
            async { event.await.inspect(|_| running.set(false)) },
        )?;
        Ok((reads, writes))
    }
}

async fn check_count(collection: &Orders, shard: &str, expected: i64) -> Result<()> {
    let pipeline = [doc! {"$collStats": {"count": {}}}, doc! {"$match": {"shard": shard, "count": expected}}];
    let found = collection.aggregate(pipeline).await?.try_next().await?;
    ensure!(found.is_some(), "{shard} does not hold the {expected} documents that moved to it");
    Ok(())
}
