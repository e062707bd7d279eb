//! The sizes of databases and collections.

use bson::raw::{CStr, RawArrayBuf, RawDocumentBuf, cstr};
use bson::rawdoc;
use shardine_catalog::{Collection, check_database_name};
use shardine_query::Filter;

use super::{Reply, number};
use crate::router::call::Call;
use crate::router::views::census::{Census, Totals};
use crate::router::views::listing::views_in;
use crate::router::views::statistics::{storage_statistics, take_scale};

pub async fn list_databases(mut call: Call<'_>) -> Reply {
    let filter = Filter::parse(&call.arguments.document("filter")?.unwrap_or_default(), &Default::default())?;
    let is_brief = call.arguments.flag("nameOnly")?;
    filter.check_self_contained()?;
    call.arguments.strict_flag("authorizedDatabases")?;
    call.arguments.finish()?;
    let census = Census::take(call.router, |_| !is_brief).await?;
    let mut names: Vec<&str> = census
        .catalog
        .collections
        .keys()
        .chain(census.catalog.views.keys())
        .map(|namespace| namespace.database())
        .collect();
    names.extend(["admin", "config"]);
    names.sort_unstable();
    names.dedup();

    let (mut databases, mut total_bytes) = (RawArrayBuf::new(), 0);
    for name in names {
        let is_in_database = |collection: &Collection| collection.spec.namespace.database() == name;
        let (mut entry, bytes) = (rawdoc! { "name": name }, census.totals(None, is_in_database).total_bytes());
        if !is_brief {
            let mut shards = RawDocumentBuf::new();
            for (id, shard) in census.shards_with(is_in_database) {
                shards.append(
                    <&CStr>::try_from(shard.name.as_str())?,
                    census.totals(Some(id), is_in_database).total_bytes(),
                );
            }
            entry.append(cstr!("sizeOnDisk"), bytes);
            entry.append(cstr!("empty"), bytes == 0);
            entry.append(cstr!("shards"), shards);
        }
        if filter.matches(&entry)? {
            total_bytes += bytes;
            databases.push(entry);
        }
    }
    Ok(match is_brief {
        true => rawdoc! { "databases": databases },
        false => rawdoc! { "databases": databases, "totalSize": total_bytes, "totalSizeMb": total_bytes >> 20 },
    })
}

pub async fn database_statistics(mut call: Call<'_>) -> Reply {
    let (name, scale) = (call.common.database, take_scale(&mut call.arguments)?);
    check_database_name(name)?;
    call.arguments.finish_refusing(&["freeStorage"])?;
    let census = Census::take(call.router, |collection| collection.spec.namespace.database() == name).await?;
    let scaled = |bytes: i64| bytes as f64 / scale as f64;
    let describe = |totals: Totals| {
        rawdoc! {
            "db": name,
            "collections": number(totals.collections),
            "views": number(views_in(&census.catalog, name).count()),
            "objects": number(totals.size.documents),
            "avgObjSize": totals.size.bytes as f64 / totals.size.documents.max(1) as f64,
            "dataSize": scaled(totals.size.bytes),
            "storageSize": scaled(totals.size.bytes),
            "indexes": number(totals.index_bytes.len()),
            "indexSize": scaled(totals.all_index_bytes()),
            "totalSize": scaled(totals.total_bytes()),
            "scaleFactor": number(scale),
        }
    };
    let (mut reply, mut raw) = (describe(census.totals(None, |_| true)), RawDocumentBuf::new());
    for (id, shard) in census.shards_with(|_| true) {
        raw.append(<&CStr>::try_from(shard.host().as_str())?, describe(census.totals(Some(id), |_| true)));
    }
    reply.append(cstr!("raw"), raw);
    Ok(reply)
}

pub async fn collection_statistics(mut call: Call<'_>) -> Reply {
    let (namespace, scale) = (call.namespace()?, take_scale(&mut call.arguments)?);
    call.arguments.finish()?;
    let census = Census::take(call.router, |collection| collection.spec.namespace == namespace).await?;
    let (mut reply, mut shards) = (storage_statistics(&census.totals(None, |_| true), scale)?, RawDocumentBuf::new());
    for (id, shard) in census.shards_with(|_| true) {
        shards.append(
            <&CStr>::try_from(shard.name.as_str())?,
            storage_statistics(&census.totals(Some(id), |_| true), scale)?,
        );
    }
    let collection = census.catalog.collections.get(&namespace);
    reply.append(cstr!("ns"), namespace.as_str());
    reply.append(cstr!("sharded"), collection.is_some_and(|collection| collection.spec.is_sharded()));
    reply.append(cstr!("nchunks"), number(collection.map_or(0, |collection| collection.chunks.chunks().len())));
    reply.append(cstr!("shards"), shards);
    Ok(reply)
}
