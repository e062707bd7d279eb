//! The catalog in the shape of MongoDB's `config` collections.

use std::hash::BuildHasher;

use bson::oid::ObjectId;
use bson::raw::{RawArrayBuf, RawDocumentBuf, cstr};
use bson::{DateTime, Timestamp, rawdoc};
use shardine_catalog::{Catalog, Cluster, Collection, Database, Settings, Shard};
use shardine_protocol::admin::{Event, ReadActivity, ReadEvents, RouterInfo};
use shardine_wire::{Doc, Result};

use super::{COMPATIBLE_VERSION, uuid};
use crate::router::Router;

pub const COLLECTIONS: [&str; 10] =
    ["actionlog", "changelog", "chunks", "collections", "databases", "mongos", "settings", "shards", "tags", "version"];

pub async fn documents(router: &Router, collection: &str) -> Result<Vec<Doc>> {
    let catalog = router.routing.fresh().await?;
    let (cluster, sharded) = (&catalog.cluster, catalog.collections.values().filter(|one| one.spec.is_sharded()));
    let documents = match collection {
        "actionlog" | "changelog" => {
            let events = router.routing.ask_config(&ReadEvents).await?;
            events
                .iter()
                .filter(|one| (one.what == Event::BALANCER_ROUND) == (collection == "actionlog"))
                .map(event)
                .collect()
        }
        "chunks" => sharded.flat_map(|collection| chunks(cluster, collection)).collect(),
        "collections" => sharded.map(|one| self::collection(one)).collect(),
        "databases" => cluster.databases.iter().map(|(name, one)| database(cluster, name, one)).collect(),
        "mongos" => router.routing.ask_config(&ReadActivity).await?.routers.iter().map(mongos).collect(),
        "settings" => settings(&cluster.settings),
        "shards" => cluster.shards.values().map(shard).collect(),
        "tags" => tags(&catalog),
        "version" => vec![rawdoc! { "_id": 1, "clusterId": ObjectId::from_bytes(cluster.id) }],
        _ => Vec::new(),
    };
    Ok(documents.into_iter().map(Doc::from).collect())
}

/// An id that is the same each time, on every router.
fn derived_id(of: impl std::hash::Hash + Copy) -> ObjectId {
    let half = |seed| u128::from(foldhash::quality::FixedState::with_seed(seed).hash_one(of));
    ObjectId::from_bytes(std::array::from_fn(|place| (half(0) << 64 | half(1)).to_be_bytes()[place]))
}

fn shard(shard: &Shard) -> RawDocumentBuf {
    let mut document =
        rawdoc! { "_id": shard.name.as_str(), "host": shard.host(), "topologyTime": Timestamp::from(shard.added) };
    if !shard.zones.is_empty() {
        document.append(cstr!("tags"), shard.zones.iter().map(String::as_str).collect::<RawArrayBuf>());
    }
    if shard.draining {
        document.append(cstr!("draining"), true);
    }
    document
}

fn database(cluster: &Cluster, name: &str, database: &Database) -> RawDocumentBuf {
    let version = rawdoc! { "uuid": uuid(database.uuid), "timestamp": Timestamp::from(database.created), "lastMod": 1 };
    rawdoc! { "_id": name, "primary": cluster.shard_name(database.primary), "version": version }
}

pub fn collection(collection: &Collection) -> RawDocumentBuf {
    let (spec, policy) = (&collection.spec, collection.policy);
    let mut document = rawdoc! {
        "_id": spec.namespace.as_str(),
        "lastmodEpoch": derived_id(spec.id),
        "lastmod": spec.id.0.date(),
        "timestamp": Timestamp::from(spec.id.0),
        "uuid": uuid(spec.uuid),
        "key": spec.key.to_document(),
        "unique": collection.unique_key,
        "noBalance": policy.no_balance,
    };
    policy.auto_merge.inspect(|is_on| document.append(cstr!("enableAutoMerge"), *is_on));
    policy.chunk_bytes.inspect(|bytes| document.append(cstr!("maxChunkSizeBytes"), *bytes as i64));
    document
}

fn chunks<'a>(cluster: &'a Cluster, collection: &'a Collection) -> impl Iterator<Item = RawDocumentBuf> + 'a {
    collection.chunks.chunks().iter().enumerate().map(|(position, chunk)| {
        let (shard, since) = (cluster.shard_name(chunk.shard), Timestamp::from(chunk.on_shard_since));
        let mut document = rawdoc! {
            "_id": derived_id((collection.spec.id, &chunk.min.key)),
            "uuid": uuid(collection.spec.uuid),
            "min": &chunk.min.document,
            "max": &collection.chunks.max_of(position).document,
            "shard": shard,
            "lastmod": Timestamp { time: chunk.version.major, increment: chunk.version.minor },
            "onCurrentShardSince": since,
            "history": [{ "validAfter": since, "shard": shard }],
        };
        if chunk.jumbo {
            document.append(cstr!("jumbo"), true);
        }
        document
    })
}

fn tags(catalog: &Catalog) -> Vec<RawDocumentBuf> {
    let mut documents = Vec::new();
    for (namespace, zones) in &catalog.cluster.zones {
        for (span, zone) in zones.ranges() {
            let (id, min, max) = (derived_id((namespace, &span.min.key)), &span.min.document, &span.max.document);
            documents
                .push(rawdoc! { "_id": id, "ns": namespace.as_str(), "min": min, "max": max, "tag": zone.as_str() });
        }
    }
    documents
}

pub fn settings(settings: &Settings) -> Vec<RawDocumentBuf> {
    let mut balancer = rawdoc! { "_id": "balancer" };
    if let Some(is_stopped) = settings.balancer_stopped {
        balancer.append(cstr!("mode"), if is_stopped { "off" } else { "full" });
        balancer.append(cstr!("stopped"), is_stopped);
    }
    if let Some(window) = settings.active_window {
        let clock = |minute: u16| format!("{:02}:{:02}", minute / 60, minute % 60);
        balancer.append(cstr!("activeWindow"), rawdoc! { "start": clock(window.start), "stop": clock(window.stop) });
    }
    let documents = [
        settings.auto_merge.map(|is_on| rawdoc! { "_id": "automerge", "enabled": is_on }),
        settings.auto_split.map(|is_on| rawdoc! { "_id": "autosplit", "enabled": is_on }),
        (settings.balancer_stopped.is_some() || settings.active_window.is_some()).then_some(balancer),
        settings.chunk_bytes.map(|bytes| rawdoc! { "_id": "chunksize", "value": (bytes >> 20) as i32 }),
    ];
    documents.into_iter().flatten().collect()
}

fn mongos((router, ping_millis): &(RouterInfo, i64)) -> RawDocumentBuf {
    rawdoc! {
        "_id": router.address.as_str(),
        "advisoryHostFQDNs": [],
        "created": DateTime::from_millis(router.started_millis),
        "mongoVersion": COMPATIBLE_VERSION,
        "ping": DateTime::from_millis(*ping_millis),
        "up": (ping_millis - router.started_millis) / 1000,
        "waiting": true,
    }
}

fn event(event: &Event) -> RawDocumentBuf {
    rawdoc! {
        "_id": format!("{:016x}", event.time.0),
        "server": "config",
        "shard": "config",
        "clientAddr": "",
        "time": DateTime::from_millis(event.millis),
        "what": event.what.as_str(),
        "ns": event.namespace.as_str(),
        "details": &event.details,
    }
}
