//! The first stages of a pipeline that report on collections.

use bson::raw::{CStr, RawArrayBuf, RawDocumentBuf, cstr};
use bson::{DateTime, rawdoc};
use shardine_catalog::Namespace;
use shardine_wire::{Doc, Result, bail};

use super::census::{Census, Part, Totals};
use crate::router::Router;
use crate::router::arguments::Arguments;
use crate::router::reply::number;

pub fn take_scale(arguments: &mut Arguments) -> Result<i64> {
    match arguments.integer("scale")?.unwrap_or(1) {
        scale @ 1.. => Ok(scale.min(i32::MAX.into())),
        _ => bail!(BadValue, "the scale must be at least 1"),
    }
}

pub fn storage_statistics(totals: &Totals, scale: i64) -> Result<RawDocumentBuf> {
    let mut index_sizes = RawDocumentBuf::new();
    for (name, bytes) in &totals.index_bytes {
        index_sizes.append(<&CStr>::try_from(name.as_str())?, number(bytes / scale));
    }
    let size = totals.size;
    let mut statistics = rawdoc! {
        "size": number(size.bytes / scale),
        "count": number(size.documents),
        "avgObjSize": number(size.bytes / size.documents.max(1)),
        "numOrphanDocs": 0,
        "storageSize": number(size.bytes / scale),
        "capped": totals.cap.is_some(),
        "nindexes": number(totals.index_bytes.len()),
        "totalIndexSize": number(totals.all_index_bytes() / scale),
        "indexSizes": index_sizes,
        "totalSize": number(totals.total_bytes() / scale),
        "scaleFactor": number(scale),
    };
    if let Some(cap) = totals.cap {
        statistics.append(cstr!("max"), number(cap.documents.unwrap_or(0)));
        statistics.append(cstr!("maxSize"), number(cap.bytes / scale));
    }
    Ok(statistics)
}

/// `$collStats`: one document for each shard.
pub async fn collection_stage(router: &Router, namespace: &Namespace, mut options: Arguments<'_>) -> Result<Vec<Doc>> {
    let latency = options.nested("latencyStats", |latency| latency.strict_flag("histograms"))?;
    let storage = options.document("storageStats")?;
    let scale = storage.map(|storage| take_scale(&mut Arguments::new("storageStats", &storage))).transpose()?;
    let mut take_empty = |name| match options.document(name)? {
        Some(given) if !given.is_empty() => bail!(31170, "'{name}' of $collStats takes no options"),
        given => Ok(given.is_some()),
    };
    let (counts, shows_scans) = (take_empty("count")?, take_empty("queryExecStats")?);
    options.finish()?;
    let census = Census::take(router, |collection| collection.spec.namespace == *namespace).await?;
    if scale.is_some() || counts || shows_scans {
        census.catalog.existing(namespace)?;
    }
    if latency.is_some() || shows_scans {
        return Err(shardine_wire::Error::unsupported("latencyStats and queryExecStats of $collStats"));
    }
    let (cluster, mut shards) = (&census.catalog.cluster, census.shards_with(|_| true));
    if shards.is_empty() {
        let primary = cluster.databases.get(namespace.database()).map(|database| database.primary);
        let primary = primary.or(cluster.shards.keys().next().copied());
        shards.extend(primary.and_then(|id| Some((id, cluster.shards.get(&id)?))));
    }
    let mut documents = Vec::new();
    for (id, shard) in shards {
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
