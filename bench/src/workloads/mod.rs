//! The workloads, in the order in which they run: reads come before the writes that would change their answers.

mod analysis;
mod migration;
mod reads;
mod writes;

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

use crate::cluster::Cluster;
use crate::measure::Measurement;
pub use writes::fill;

/// The collection that the load fills, for every later workload but the migration.
const ORDERS: &str = "orders";

/// They share the driver's pool, which has 10 connections unless the URI sets `maxPoolSize`.
const MANY_CLIENTS: usize = 32;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Workload {
    Load,
    #[value(name = "point-read-1")]
    PointReadAlone,
    #[value(name = "point-read-32")]
    PointRead,
    TargetedRead,
    FilteredScan,
    Group,
    TopTen,
    Export,
    Regex,
    Lookup,
    Unwind,
    SpillingSort,
    IndexBuild,
    #[value(name = "update-one-1")]
    UpdateOneAlone,
    #[value(name = "update-one-32")]
    UpdateOne,
    #[value(name = "insert-one-1")]
    InsertOneAlone,
    #[value(name = "insert-one-32")]
    InsertOne,
    OrderedInsert,
    Migration,
}

#[derive(Clone, Copy)]
pub struct Scale {
    pub documents: i64,
    pub duration: Duration,
}

pub struct Outcome {
    pub measurement: Measurement,
    /// Further figures, with their labels.
    pub details: Vec<(&'static str, f64)>,
}

impl Workload {
    pub fn title(self) -> &'static str {
        match self {
            Workload::Load => "Unordered `insertMany`, documents",
            Workload::PointReadAlone => "Point read, 1 client",
            Workload::PointRead => "Point read, 32 clients",
            Workload::TargetedRead => "Targeted read of 20 documents, 32 clients",
            Workload::FilteredScan => "Filtered scan, documents",
            Workload::Group => "`$group`, documents",
            Workload::TopTen => "Sorted top 10, documents",
            Workload::Export => "Full export, documents",
            Workload::Regex => "Regular expression, documents",
            Workload::Lookup => "`$lookup`, documents",
            Workload::Unwind => "`$unwind`, items",
            Workload::SpillingSort => "Spilling sort, documents",
            Workload::IndexBuild => "Index build, documents",
            Workload::UpdateOneAlone => "`updateOne`, 1 client",
            Workload::UpdateOne => "`updateOne`, 32 clients",
            Workload::InsertOneAlone => "`insertOne`, 1 client",
            Workload::InsertOne => "`insertOne`, 32 clients",
            Workload::OrderedInsert => "Ordered `insertMany`, documents",
            Workload::Migration => "Migration, documents",
        }
    }

    pub async fn run(self, cluster: &Cluster, scale: Scale) -> Result<Outcome> {
        let measurement = match self {
            Workload::Load => writes::load(cluster, scale).await,
            Workload::PointReadAlone => reads::point(cluster, scale, 1).await,
            Workload::PointRead => reads::point(cluster, scale, MANY_CLIENTS).await,
            Workload::TargetedRead => reads::targeted(cluster, scale).await,
            Workload::FilteredScan => reads::filtered_scan(cluster, scale).await,
            Workload::Group => reads::group(cluster, scale).await,
            Workload::Export => reads::export(cluster, scale).await,
            Workload::TopTen => analysis::top_ten(cluster, scale).await,
            Workload::Regex => analysis::regex(cluster, scale).await,
            Workload::Lookup => analysis::lookup(cluster, scale).await,
            Workload::Unwind => analysis::unwind(cluster, scale).await,
            Workload::SpillingSort => analysis::spilling_sort(cluster).await,
            Workload::IndexBuild => analysis::index_build(cluster, scale).await,
            Workload::UpdateOneAlone => writes::update_one(cluster, scale, 1).await,
            Workload::UpdateOne => writes::update_one(cluster, scale, MANY_CLIENTS).await,
            Workload::InsertOneAlone => writes::insert_one(cluster, scale, 1).await,
            Workload::InsertOne => writes::insert_one(cluster, scale, MANY_CLIENTS).await,
            Workload::OrderedInsert => writes::ordered_insert(cluster, scale).await,
            Workload::Migration => return migration::run(cluster, scale).await,
        }?;
        Ok(Outcome { measurement, details: Vec::new() })
    }
}
