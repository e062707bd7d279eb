//! Writes, with the driver's default write concern and retries. Each workload ends by checking the collection's totals.

use std::cell::Cell;
use std::ops::Range;

use anyhow::Result;
use bson::doc;
use mongodb::IndexModel;

use super::{ORDERS, Scale};
use crate::cluster::{Cluster, Orders};
use crate::measure::{Measurement, for_each, repeat};
use crate::orders::{self, ORDERS_PER_CUSTOMER, Totals};

/// A batch is 300 KB, and a few clients keep every shard busy while the next ones are built.
const BATCH_DOCUMENTS: i64 = 1000;
const BULK_CLIENTS: usize = 4;

pub async fn load(cluster: &Cluster, scale: Scale) -> Result<Measurement> {
    fill(cluster, &cluster.shard(ORDERS, doc! {"customer": "hashed"}).await?, scale.documents).await
}

/// Gives an empty collection its secondary index, and then its documents.
pub async fn fill(cluster: &Cluster, collection: &Orders, documents: i64) -> Result<Measurement> {
    collection.create_index(IndexModel::builder().keys(doc! {"sku": 1}).build()).await?;
    let starts = (0..documents).step_by(BATCH_DOCUMENTS as usize);
    let insert = async |start| insert_many(collection, start..documents.min(start + BATCH_DOCUMENTS), false).await;
    let measurement = for_each(cluster, BULK_CLIENTS, starts, insert).await?;
    Totals { orders: documents, edits: 0 }.check(collection).await?;
    Ok(measurement)
}

pub async fn update_one(cluster: &Cluster, scale: Scale, clients: usize) -> Result<Measurement> {
    let collection = cluster.collection(ORDERS);
    let (before, edits) = (Totals::of(&collection).await?, Cell::new(0));
    let update = async || {
        edits.set(edits.get() + 1);
        orders::edit_one(&collection, 0..scale.documents).await
    };
    let measurement = repeat(cluster, clients, scale.duration, update).await?;
    Totals { edits: before.edits + edits.get(), ..before }.check(&collection).await?;
    Ok(measurement)
}

pub async fn insert_one(cluster: &Cluster, scale: Scale, clients: usize) -> Result<Measurement> {
    let insert = async |collection: &Orders, ids: Range<i64>| {
        collection.insert_one(orders::order(ids.start)).await?;
        Ok(1)
    };
    append(cluster, scale, clients, 1, insert).await
}

pub async fn ordered_insert(cluster: &Cluster, scale: Scale) -> Result<Measurement> {
    let insert = async |collection: &Orders, ids| insert_many(collection, ids, true).await;
    append(cluster, scale, BULK_CLIENTS, BATCH_DOCUMENTS, insert).await
}

/// Adds orders after those that exist, `count` in each operation.
async fn append(
    cluster: &Cluster,
    scale: Scale,
    clients: usize,
    count: i64,
    insert: impl AsyncFn(&Orders, Range<i64>) -> Result<i64>,
) -> Result<Measurement> {
    let collection = cluster.collection(ORDERS);
    let before = Totals::of(&collection).await?;
    let next_id = Cell::new(before.orders);
    let insert_next = async || {
        let start = next_id.replace(next_id.get() + count);
        insert(&collection, start..start + count).await
    };
    let measurement = repeat(cluster, clients, scale.duration, insert_next).await?;
    Totals { orders: next_id.get(), ..before }.check(&collection).await?;
    Ok(measurement)
}

async fn insert_many(collection: &Orders, ids: Range<i64>, ordered: bool) -> Result<i64> {
    // The customers take turns, so that neighbours in a batch go to different shards, as they do in real traffic.
    let turn = |turn| (ids.start + turn..ids.end).step_by(ORDERS_PER_CUSTOMER as usize);
    let batch = (0..ORDERS_PER_CUSTOMER).flat_map(turn).map(orders::order);
    Ok(collection.insert_many(batch).ordered(ordered).await?.inserted_ids.len() as i64)
}
