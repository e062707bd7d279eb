//! The first stages of a pipeline that report on collections.

use bson::raw::{CStr, RawArrayBuf, RawDocumentBuf, cstr};
use bson::{DateTime, rawdoc};
use shardine_catalog::{Collection, Namespace};
use shardine_wire::{Doc, Result, bail};

use super::census::{Census, Part, Totals};
use crate::router::Router;
use crate::router::arguments::Arguments;
use crate::router::reply::number;

pub fn take_scale(arguments: &mut Arguments) -> Result<i64> {
    match arguments.integer("scale")?.unwrap_or(1) {
        scale @ 1.. => Ok(scale),
        _ => bail!(BadValue, "the scale must be at least 1"),
    }
}

pub fn storage_statistics(totals: &Totals, scale: i64) -> Result<RawDocumentBuf> {
    let mut index_sizes = RawDocumentBuf::new();
    for (name, bytes) in &totals.index_bytes {
        index_sizes.append(<&CStr>::try_from(name.as_str())?, number(bytes / scale));
    }
    let size = totals.size;
    Ok(rawdoc! {
        "size": number(size.bytes / scale),
        "count": number(size.documents),
        "avgObjSize": number(size.bytes / size.documents.max(1)),
        "numOrphanDocs": 0,
        "storageSize": number(size.bytes / scale),
        "capped": false,
        "nindexes": number(totals.index_bytes.len()),
        "totalIndexSize": number(totals.all_index_bytes() / scale),
        "indexSizes": index_sizes,
        "totalSize": number(totals.total_bytes() / scale),
        "scaleFactor": number(scale),
    })
}

/// `$collStats`: one document for each shard.
pub async fn collection_stage(router: &Router, namespace: &Namespace, mut options: Arguments<'_>) -> Result<Vec<Doc>> {
    let scale_of = |storage: Doc| {
        let mut storage = Arguments::new("storageStats", &storage);
        take_scale(&mut storage).and_then(|scale| storage.finish().map(|()| scale))
    };
    let (scale, counts) =
        (options.document("storageStats")?.map(scale_of).transpose()?, options.document("count")?.is_some());
    if let Some((name, _)) = options.take_any(|name| matches!(name, "latencyStats" | "queryExecStats")) {
        return Err(shardine_wire::Error::unsupported(format_args!("the option '{name}' of $collStats")));
    }
    options.finish()?;
    let census = Census::take(router, |collection| collection.spec.namespace == *namespace).await?;
    census.catalog.existing(namespace)?;
    let mut documents = Vec::new();
    for (id, shard) in census.shards_with(|_| true) {
        let (totals, name, host) = (census.totals(Some(id), |_| true), shard.name.as_str(), &*shard.address());
        let mut document =
            rawdoc! { "ns": namespace.as_str(), "shard": name, "host": host, "localTime": DateTime::now() };
        if let Some(scale) = scale {
            document.append(cstr!("storageStats"), storage_statistics(&totals, scale)?);
        }
        if counts {
            document.append(cstr!("count"), number(totals.size.documents));
        }
        documents.push(document.into());
    }
    Ok(documents)
}

/// `$shardedDataDistribution`: one document for each sharded collection.
pub async fn distribution_stage(router: &Router, mut options: Arguments<'_>) -> Result<Vec<Doc>> {
    options.finish()?;
    let Census { catalog, mut parts, .. } = Census::take(router, |collection| collection.spec.is_sharded()).await?;
    parts.sort_by(|a, b| a.collection.spec.namespace.cmp(&b.collection.spec.namespace));
    let on_shard = |part: &Part| {
        rawdoc! {
            "shardName": catalog.cluster.shard_name(part.shard),
            "numOrphanedDocs": 0,
            "numOwnedDocuments": number(part.measurement.size.documents),
            "ownedSizeBytes": number(part.measurement.size.bytes),
            "orphanedSizeBytes": 0,
        }
    };
    let describe = |parts: &[Part]| {
        let shards: RawArrayBuf = parts.iter().map(on_shard).collect();
        rawdoc! { "ns": parts[0].collection.spec.namespace.as_str(), "shards": shards }.into()
    };
    Ok(parts.chunk_by(|a, b| a.collection.spec.id == b.collection.spec.id).map(describe).collect())
}

/// `$listClusterCatalog`: one document for each collection of the database, or on `admin` of the cluster.
pub async fn cluster_catalog_stage(router: &Router, database: &str, mut options: Arguments<'_>) -> Result<Vec<Doc>> {
    let lists_shards = options.flag("shards")?;
    options.finish_refusing(&["tracked", "balancingConfiguration"])?;
    let catalog = router.routing.fresh_with_shards().await?;
    let describe = |collection: &Collection| {
        let (spec, namespace) = (&collection.spec, &collection.spec.namespace);
        let mut document = rawdoc! { "ns": namespace.as_str(), "db": namespace.database(), "type": "collection", "sharded": spec.is_sharded() };
        if spec.is_sharded() {
            document.append(cstr!("shardKey"), spec.key.to_document());
        }
        if lists_shards {
            let names = collection.chunks.shards().map(|shard| catalog.cluster.shard_name(shard));
            document.append(cstr!("shards"), names.collect::<RawArrayBuf>());
        }
        document.into()
    };
    let listed =
        catalog.collections.values().filter(|one| database == "admin" || one.spec.namespace.database() == database);
    Ok(listed.map(|collection| describe(collection)).collect())
}
