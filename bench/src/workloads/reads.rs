//! Reads of the loaded collection. The scans count the documents that they pass over.

use anyhow::{Result, ensure};
use bson::{Document, doc};
use futures_util::TryStreamExt;

use super::{MANY_CLIENTS, ORDERS, Scale};
use crate::cluster::{Cluster, Orders};
use crate::measure::{Measurement, repeat};
use crate::orders::{self, AMOUNTS, ORDER_BYTES, ORDERS_PER_CUSTOMER};

pub async fn point(cluster: &Cluster, scale: Scale, clients: usize) -> Result<Measurement> {
    let collection = cluster.collection(ORDERS);
    repeat(cluster, clients, scale.duration, async || orders::read_one(&collection, 0..scale.documents).await).await
}

pub async fn targeted(cluster: &Cluster, scale: Scale) -> Result<Measurement> {
    let collection = cluster.collection(ORDERS);
    let read = async || {
        let customer = rand::random_range(0..orders::customer(scale.documents));
        let expected = customer * ORDERS_PER_CUSTOMER..(customer + 1) * ORDERS_PER_CUSTOMER;
        let found = find_ids(&collection, doc! {"customer": customer}).await?;
        ensure!(found.into_iter().eq(expected), "customer {customer} has the wrong orders");
        Ok(1)
    };
    repeat(cluster, MANY_CLIENTS, scale.duration, read).await
}

/// No index helps, and one document in a thousand matches.
pub async fn filtered_scan(cluster: &Cluster, scale: Scale) -> Result<Measurement> {
    let collection = cluster.collection(ORDERS);
    let amount = AMOUNTS / 2;
    let expected: Vec<_> = (0..scale.documents).filter(|id| orders::amount(*id) == amount).collect();
    let scan = async || {
        ensure!(find_ids(&collection, doc! {"amount": amount}).await? == expected, "the wrong orders matched");
        Ok(scale.documents)
    };
    repeat(cluster, 1, scale.duration, scan).await
}

pub async fn group(cluster: &Cluster, scale: Scale) -> Result<Measurement> {
    let collection = cluster.collection(ORDERS);
    let expected = orders::totals_by_region(scale.documents);
    let group = async || {
        let pipeline = [doc! {"$group": {"_id": "$region", "total": {"$sum": "$amount"}}}, doc! {"$sort": {"_id": 1}}];
        let found: Vec<_> = collection.aggregate(pipeline).await?.try_collect().await?;
        ensure!(found == expected, "the totals by region are wrong");
        Ok(scale.documents)
    };
    repeat(cluster, 1, scale.duration, group).await
}

/// Checks ids and sizes only: comparing every byte would cost the client as much as the export costs the servers.
pub async fn export(cluster: &Cluster, scale: Scale) -> Result<Measurement> {
    let collection = cluster.collection(ORDERS);
    let export = async || {
        let mut seen = vec![false; scale.documents as usize];
        let mut cursor = collection.find(doc! {}).await?;
        while cursor.advance().await? {
            let id = cursor.current().get_i64("_id")?;
            let is_new = seen.get_mut(id as usize).is_some_and(|seen| !std::mem::replace(seen, true));
            ensure!(is_new && cursor.current().as_bytes().len() == ORDER_BYTES, "order {id} is repeated or wrong");
        }
        ensure!(!seen.contains(&false), "an order is missing");
        Ok(scale.documents)
    };
    repeat(cluster, 1, scale.duration, export).await
}

/// The sorted ids of the orders that match, each of them checked.
async fn find_ids(collection: &Orders, filter: Document) -> Result<Vec<i64>> {
    let (mut cursor, mut ids) = (collection.find(filter).await?, Vec::new());
    while cursor.advance().await? {
        ids.push(orders::check(cursor.current())?);
    }
    ids.sort_unstable();
    Ok(ids)
}
