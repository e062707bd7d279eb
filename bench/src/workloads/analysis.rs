//! Sorts, joins and other work on the whole of the loaded collection. Each counts the orders that it passes over.

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use bson::raw::cstr;
use bson::{Document, RawDocumentBuf, doc, rawdoc};
use futures_util::TryStreamExt;
use mongodb::IndexModel;

use super::{ORDERS, Scale};
use crate::cluster::{Cluster, Orders};
use crate::measure::{Measurement, for_each, repeat};
use crate::orders::{self, ORDER_BYTES, ORDERS_PER_CUSTOMER};

/// The share of the orders that are joined.
const JOINED_REGIONS: i64 = 5;
const ITEMS_PER_BASKET: i64 = 10;

/// The spilling sort has this many bytes to order: twice what a sort may hold on each of three shards.
const SORTED_BYTES: i64 = 600 << 20;
const WIDE_ORDER_BYTES: usize = 2000;

async fn expect(collection: &Orders, stages: &[Document], expected: &[Document]) -> Result<()> {
    let found: Vec<_> = collection.aggregate(stages.to_vec()).await?.try_collect().await?;
    ensure!(found == expected, "{stages:?} gave the wrong answer");
    Ok(())
}

async fn fill(cluster: &Cluster, name: &str, documents: impl Iterator<Item = RawDocumentBuf>) -> Result<Orders> {
    let (collection, mut documents) = (cluster.shard(name, doc! {"_id": "hashed"}).await?, documents.peekable());
    while documents.peek().is_some() {
        collection.insert_many(documents.by_ref().take(1000)).ordered(false).await?;
    }
    cluster.settle().await.map(|()| collection)
}

pub async fn top_ten(cluster: &Cluster, scale: Scale) -> Result<Measurement> {
    let (collection, mut ids) = (cluster.collection(ORDERS), Vec::from_iter(0..scale.documents));
    ids.sort_by_key(|id| (Reverse(orders::amount(*id)), *id));
    let top = async || {
        let found: Vec<_> =
            collection.find(doc! {}).sort(doc! {"amount": -1, "_id": 1}).limit(10).await?.try_collect().await?;
        ensure!(
            found.iter().map(|order| orders::check(order)).collect::<Result<Vec<_>>>()? == ids[..10],
            "the top ten are wrong"
        );
        Ok(scale.documents)
    };
    repeat(cluster, 1, scale.duration, top).await
}

/// The pattern has to read nearly all of each note.
pub async fn regex(cluster: &Cluster, scale: Scale) -> Result<Measurement> {
    let collection = cluster.collection(ORDERS);
    let count = async || {
        let count = collection
            .count_documents(doc! {"note": {"$regex": r"lift it a \w+, then (push|pull)", "$options": "i"}})
            .await?;
        ensure!(count == scale.documents as u64, "{count} notes matched");
        Ok(scale.documents)
    };
    repeat(cluster, 1, scale.duration, count).await
}

/// Both sides are sharded, by different keys. It counts the orders that it joins.
pub async fn lookup(cluster: &Cluster, scale: Scale) -> Result<Measurement> {
    let customers = (0..=scale.documents / ORDERS_PER_CUSTOMER).map(|id| rawdoc! {"_id": id, "tier": id % 7});
    let (customers, collection) = (fill(cluster, "customers", customers).await?, cluster.collection(ORDERS));
    let joined: Vec<_> = (0..scale.documents).filter(|id| orders::region(*id) < JOINED_REGIONS).collect();
    let stages = [
        doc! {"$match": {"region": {"$lt": JOINED_REGIONS}}},
        doc! {"$lookup": {"from": "customers", "localField": "customer", "foreignField": "_id", "as": "buyer"}},
        doc! {"$group": {"_id": null, "tiers": {"$sum": {"$first": "$buyer.tier"}}}},
    ];
    let expected = [doc! {"_id": null, "tiers": joined.iter().map(|id| orders::customer(*id) % 7).sum::<i64>()}];
    let join = async || expect(&collection, &stages, &expected).await.map(|()| joined.len() as i64);
    let measurement = repeat(cluster, 1, scale.duration, join).await?;
    customers.drop().await?;
    Ok(measurement)
}

/// It counts the items that it unwinds.
pub async fn unwind(cluster: &Cluster, scale: Scale) -> Result<Measurement> {
    let (items, basket_ids) =
        (|basket| basket * ITEMS_PER_BASKET..(basket + 1) * ITEMS_PER_BASKET, 0..scale.documents / ITEMS_PER_BASKET);
    let item = |id| rawdoc! {"region": orders::region(id), "amount": orders::amount(id)};
    let basket = |id| rawdoc! {"_id": id, "items": items(id).map(item).collect::<bson::RawArrayBuf>()};
    let collection = fill(cluster, "baskets", basket_ids.clone().map(basket)).await?;
    let stages = [
        doc! {"$unwind": "$items"},
        doc! {"$group": {"_id": "$items.region", "total": {"$sum": "$items.amount"}}},
        doc! {"$sort": {"_id": 1}},
    ];
    let units = basket_ids.end * ITEMS_PER_BASKET;
    let expected = orders::totals_by_region(units);
    let unwind = async || expect(&collection, &stages, &expected).await.map(|()| units);
    let measurement = repeat(cluster, 1, scale.duration, unwind).await?;
    collection.drop().await?;
    Ok(measurement)
}

/// It runs once, on as many wide documents as make [`SORTED_BYTES`].
pub async fn spilling_sort(cluster: &Cluster) -> Result<Measurement> {
    let (documents, padding) = (SORTED_BYTES / WIDE_ORDER_BYTES as i64, "x".repeat(WIDE_ORDER_BYTES - ORDER_BYTES));
    let widened = |mut order: RawDocumentBuf| {
        order.append(cstr!("padding"), &*padding);
        order
    };
    let collection = fill(cluster, "wide", (0..documents).map(orders::order).map(widened)).await?;
    let sort = async |()| {
        let mut cursor = collection.find(doc! {}).sort(doc! {"sku": 1}).allow_disk_use(true).await?;
        let (mut count, mut last) = (0, i64::MIN);
        while cursor.advance().await? {
            let sku = cursor.current().get_i64("sku")?;
            ensure!(sku >= last, "the orders are out of order");
            (count, last) = (count + 1, sku);
        }
        ensure!(count == documents, "the sort gave {count} orders");
        Ok(count)
    };
    let measurement = for_each(cluster, 1, std::iter::once(()), sort).await?;
    collection.drop().await?;
    Ok(measurement)
}

/// It runs once.
pub async fn index_build(cluster: &Cluster, scale: Scale) -> Result<Measurement> {
    let (collection, key) = (cluster.collection(ORDERS), doc! {"amount": 1, "region": 1});
    let build = async |()| {
        Ok(collection.create_index(IndexModel::builder().keys(key.clone()).build()).await.map(|_| scale.documents)?)
    };
    let measurement = for_each(cluster, 1, std::iter::once(()), build).await?;
    let indexed =
        collection.count_documents(doc! {"amount": {"$gte": 0}}).hint(mongodb::options::Hint::Keys(key)).await?;
    ensure!(indexed == scale.documents as u64, "the index has {indexed} orders");
    collection.drop_index("amount_1_region_1").await?;
    Ok(measurement)
}
