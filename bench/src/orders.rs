//! The documents. Each follows from its id, so any answer can be checked without keeping the data.

use std::ops::Range;

use anyhow::{Result, ensure};
use bson::{Document, RawDocument, RawDocumentBuf, doc, rawdoc};
use futures_util::TryStreamExt;

use crate::cluster::Orders;

pub const ORDER_BYTES: usize = 300;
pub const ORDERS_PER_CUSTOMER: i64 = 20;
const REGIONS: i64 = 50;
pub const AMOUNTS: i64 = 1000;

/// Brings an order to its size.
const NOTE: &str = "Please leave the parcel with the neighbours at number twelve if nobody answers the door, and ring \
    twice, since the bell is quiet. The gate sticks in wet weather: lift it a little, then push hard. Thank you.";

pub fn order(id: i64) -> RawDocumentBuf {
    rawdoc! {
        "_id": id,
        "customer": customer(id),
        // Scattered, as the values of a secondary index usually are.
        "sku": id.wrapping_mul(0x2545_f491_4f6c_dd1d) >> 32,
        "region": region(id),
        "amount": amount(id),
        "edits": 0_i64,
        "note": &NOTE[..ORDER_BYTES - 107],
    }
}

pub fn customer(id: i64) -> i64 {
    id / ORDERS_PER_CUSTOMER
}

pub fn region(id: i64) -> i64 {
    id % REGIONS
}

pub fn amount(id: i64) -> i64 {
    id * 7919 % AMOUNTS
}

/// What grouping the first `count` orders by region gives.
pub fn totals_by_region(count: i64) -> Vec<Document> {
    let mut totals = [0; REGIONS as usize];
    (0..count).for_each(|id| totals[region(id) as usize] += amount(id));
    (0..REGIONS).zip(totals).map(|(id, total)| doc! {"_id": id, "total": total}).collect()
}

/// Names the shard key, so it goes to one shard.
fn filter(id: i64) -> Document {
    doc! {"_id": id, "customer": customer(id)}
}

/// Returns the id of an order that is exactly as it was inserted.
pub fn check(found: &RawDocument) -> Result<i64> {
    let id = found.get_i64("_id")?;
    ensure!(found.as_bytes() == order(id).as_bytes(), "order {id} came back changed");
    Ok(id)
}

pub async fn read_one(orders: &Orders, ids: Range<i64>) -> Result<i64> {
    let id = rand::random_range(ids);
    let found = orders.find_one(filter(id)).await?;
    ensure!(found.as_deref().map(check).transpose()? == Some(id), "order {id} was not found");
    Ok(1)
}

pub async fn edit_one(orders: &Orders, ids: Range<i64>) -> Result<i64> {
    let id = rand::random_range(ids);
    let updated = orders.update_one(filter(id), doc! {"$inc": {"edits": 1_i64}}).await?;
    ensure!((updated.matched_count, updated.modified_count) == (1, 1), "updating order {id} gave {updated:?}");
    Ok(1)
}

/// What a whole collection adds up to, which shows a write that was lost or applied twice.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub orders: i64,
    pub edits: i64,
}

impl Totals {
    pub async fn of(orders: &Orders) -> Result<Totals> {
        let group = doc! {"$group": {"_id": null, "orders": {"$sum": 1_i64}, "edits": {"$sum": "$edits"}}};
        let Some(sums) = orders.aggregate([group]).await?.try_next().await? else { return Ok(Totals::default()) };
        Ok(Totals { orders: sums.get_i64("orders")?, edits: sums.get_i64("edits")? })
    }

    pub async fn check(self, orders: &Orders) -> Result<()> {
        let found = Totals::of(orders).await?;
        ensure!(found == self, "the collection has {found:?}, and should have {self:?}");
        Ok(())
    }
}

#[test]
fn order_has_its_stated_size() {
    assert_eq!(order(123_456).as_bytes().len(), ORDER_BYTES);
}
