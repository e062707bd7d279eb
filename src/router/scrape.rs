//! One page of metrics. The cluster's state goes into a new recorder each time, so what is gone leaves no series.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, gauge, with_local_recorder};
use shardine_catalog::{Catalog, Collection, ShardId};
use shardine_protocol::admin::{Activity, ReadActivity};
use shardine_wire::Code;

use super::Router;
use super::routing::Patience;
use super::views::census::Census;
use super::views::members::{self, Member};
use crate::http::new_recorder;
use crate::node_metrics::record_status;

/// Well within Prometheus's own timeout, so that a node that is down costs its series and not the whole page.
const NODE_PATIENCE: Duration = Duration::from_secs(2);

pub async fn render(router: &Router) -> String {
    let activity = tokio::time::timeout(NODE_PATIENCE, router.routing.ask_config(&ReadActivity));
    let (census, activity, members) = tokio::join!(take_census(router), activity, members::all(router));
    let activity = activity.ok().and_then(Result::ok);
    activity.iter().for_each(|activity| router.metrics.time_migrations(activity));
    let recorder = new_recorder();
    with_local_recorder(&recorder, || {
        record_router(router);
        record_members(&members);
        record_chunks(&census.as_ref().map_or_else(|| router.routing.cached(), |census| census.catalog.clone()));
        census.iter().for_each(record_sizes);
        activity.iter().for_each(record_activity);
        let is_complete = activity.is_some() && census.as_ref().is_some_and(|census| census.failures.is_empty());
        describe_gauge!("shardine_scrape_complete", "1 if the config node and every shard with data answered.");
        gauge!("shardine_scrape_complete").set(u8::from(is_complete));
    });
    router.metrics.render() + &recorder.handle().render()
}

async fn take_census(router: &Router) -> Option<Census> {
    router.routing.try_refresh().await;
    let take = async {
        let mut patience = Patience::default();
        loop {
            let census = Census::attempt(router, router.routing.cached(), |_| true, false).await;
            match census.failures.iter().find(|error| error.code() == Code::StaleConfig) {
                Some(error) => patience.wait(&router.routing, error.clone()).await.ok()?,
                None => return Some(census),
            }
        }
    };
    tokio::time::timeout(NODE_PATIENCE, take).await.ok().flatten()
}

/// The exporter takes a backslash for the start of an escape that is already made, so we make that one.
fn label(text: &str) -> String {
    text.replace('\\', "\\\\")
}

fn labels(catalog: &Catalog, collection: &Collection, shard: ShardId) -> [(&'static str, String); 2] {
    [("namespace", label(collection.spec.namespace.as_str())), ("shard", label(catalog.cluster.shard_name(shard)))]
}

/// Every shard for a sharded collection, so that one with nothing shows as zero; otherwise only its owner.
fn shards_for(catalog: &Catalog, collection: &Collection) -> Vec<ShardId> {
    if collection.spec.is_sharded() {
        catalog.cluster.shards.keys().copied().collect()
    } else {
        collection.chunks.shards().collect()
    }
}

fn record_router(router: &Router) {
    let traffic = &router.metrics.traffic;
    describe_gauge!("shardine_connections", "Client connections that are open.");
    gauge!("shardine_connections").set(traffic.connections.load(Relaxed) as f64);
    describe_counter!("shardine_connections_accepted_total", "Client connections accepted.");
    counter!("shardine_connections_accepted_total").absolute(traffic.connections_made.load(Relaxed));
    describe_gauge!("shardine_cursors", "Cursors that are open.");
    gauge!("shardine_cursors").set(router.cursors.count() as f64);
}

fn record_members(members: &[Member]) {
    describe_gauge!("shardine_member_up", "1 if a member of a shard or of the config group answers this router.");
    for member in members {
        let labels = [("group", label(&member.group)), ("member", label(&member.address))];
        gauge!("shardine_member_up", &labels).increment(u8::from(member.status.is_some()));
        member.status.iter().for_each(|status| record_status("member", &labels, status));
    }
}

fn record_chunks(catalog: &Catalog) {
    describe_gauge!("shardine_chunks", "Chunks of a sharded collection that a shard owns.");
    describe_gauge!("shardine_jumbo_chunks", "Those that are over the chunk size and hold one key value.");
    for collection in catalog.collections.values().filter(|collection| collection.spec.is_sharded()) {
        let mut counts: BTreeMap<ShardId, (u32, u32)> = BTreeMap::new();
        for chunk in collection.chunks.chunks() {
            let (all, jumbo) = counts.entry(chunk.shard).or_default();
            (*all, *jumbo) = (*all + 1, *jumbo + u32::from(chunk.jumbo));
        }
        for shard in shards_for(catalog, collection) {
            let ((all, jumbo), labels) =
                (counts.get(&shard).copied().unwrap_or_default(), labels(catalog, collection, shard));
            gauge!("shardine_chunks", &labels).set(all);
            gauge!("shardine_jumbo_chunks", &labels).set(jumbo);
        }
    }
}

fn record_sizes(census: &Census) {
    describe_gauge!("shardine_documents", "Documents of a collection that a shard owns.");
    describe_gauge!("shardine_data_bytes", "Their size as BSON.");
    describe_gauge!(
        "shardine_imbalance_ratio",
        "A sharded collection's bytes on its fullest shard over the mean; 1 is even."
    );
    describe_gauge!("shardine_disk_bytes", "The size of a shard's files.");
    let catalog = &census.catalog;
    let sizes: BTreeMap<_, _> =
        census.parts.iter().map(|part| ((part.collection.spec.id, part.shard), part.measurement.size)).collect();
    for collection in catalog.collections.values() {
        let mut bytes = Vec::new();
        for shard in shards_for(catalog, collection) {
            let owns_nothing = collection.chunks.shard_version(shard).is_none();
            let size = sizes.get(&(collection.spec.id, shard)).copied().or(owns_nothing.then(Default::default));
            bytes.push(size.map(|size| size.bytes as f64));
            let (Some(size), labels) = (size, labels(catalog, collection, shard)) else { continue };
            gauge!("shardine_documents", &labels).set(size.documents as f64);
            gauge!("shardine_data_bytes", &labels).set(size.bytes as f64);
        }
        if let Some(bytes) = bytes.into_iter().collect::<Option<Vec<f64>>>().filter(|_| collection.spec.is_sharded()) {
            let (mean, most) =
                (bytes.iter().sum::<f64>() / bytes.len() as f64, bytes.iter().copied().fold(0.0, f64::max));
            let namespace = label(collection.spec.namespace.as_str());
            gauge!("shardine_imbalance_ratio", "namespace" => namespace).set(if mean > 0.0 {
                most / mean
            } else {
                1.0
            });
        }
    }
    for (shard, bytes) in &census.disk_bytes {
        gauge!("shardine_disk_bytes", "shard" => label(catalog.cluster.shard_name(*shard))).set(*bytes as f64);
    }
}

fn record_activity(activity: &Activity) {
    let totals = [
        ("shardine_splits_total", "Chunks added by splitting.", activity.splits),
        ("shardine_merges_total", "Chunks removed by merging.", activity.merges),
        ("shardine_migrations_total", "Migrations that committed.", activity.migrations),
        ("shardine_migration_failures_total", "Migrations that were rolled back.", activity.failed_migrations),
        ("shardine_migrated_bytes_total", "Bytes of documents that migrations moved.", activity.migrated_bytes),
    ];
    for (name, description, total) in totals {
        describe_counter!(name, description);
        counter!(name).absolute(total);
    }
    describe_gauge!("shardine_migrations_in_progress", "Migrations that have begun and not ended.");
    gauge!("shardine_migrations_in_progress").set(activity.moves.len() as f64);
}
