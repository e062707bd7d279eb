//! Creating, listing and dropping indexes.

mod filters;
mod settings;
mod steering;

use bson::raw::{RawBsonRef, cstr};
use bson::{DateTime, rawdoc};
use shardine_catalog::{Index, Namespace};
use shardine_protocol::admin::{CreateIndexes, DropIndexes, WhichIndexes};
use shardine_query::{Context, Pipeline};
use shardine_wire::{Doc, Result, bail, error, items};

use super::collections::list_options;
use super::{Command, Reply, commands};
use crate::router::Router;
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::read::Cursor;
use crate::router::views::census::Census;
use crate::router::views::config;
pub use settings::settings_stage;
pub use steering::steered_hint;

pub fn all() -> impl Iterator<Item = (&'static str, Command)> {
    commands! { false, true:
        "createIndexes" => create_indexes,
        "dropIndexes" | "deleteIndexes" => drop_indexes,
        "listIndexes" => list_indexes,
    }
    .chain(filters::all())
    .chain(settings::all())
}

pub async fn list_indexes(mut call: Call<'_>) -> Reply {
    let (namespace, options) = (call.namespace()?, list_options(&mut call.arguments)?);
    // An index is listed only once it is built, so there is never a build to describe.
    let is_nested = call.arguments.flag("includeIndexBuildInfo")?;
    if call.arguments.flag("includeBuildUUIDs")? && is_nested {
        bail!(InvalidOptions, "listIndexes takes includeBuildUUIDs or includeIndexBuildInfo, not both");
    }
    call.arguments.finish_refusing(&["rawData"])?;
    let mut definitions: Vec<Doc> = match namespace.database() {
        "config" if config::COLLECTIONS.contains(&namespace.collection()) => vec![Index::primary().definition],
        _ if namespace.lists_views() => vec![Index::primary().definition],
        _ => {
            let catalog = call.router.routing.fresh_with_shards().await?;
            catalog.existing(&namespace)?.spec.indexes.iter().map(|index| index.definition.clone()).collect()
        }
    };
    if is_nested {
        definitions.iter_mut().for_each(|definition| *definition = rawdoc! { "spec": &*definition }.into());
    }
    let cursor = Cursor::over(definitions, Pipeline::new(&[], &Context::default())?)?;
    call.router.cursors.open(namespace.as_str(), cursor, options, &call.common).await
}

pub async fn create_indexes(mut call: Call<'_>) -> Reply {
    let (namespace, specifications) = (call.namespace()?, call.arguments.required("indexes", Arguments::documents)?);
    let ignore_unknown_options = call.arguments.flag("ignoreUnknownIndexOptions")?;
    // An index is ready only when every member has built it, which meets any quorum.
    call.arguments.allow(&["commitQuorum"]);
    call.arguments.finish_refusing(&["rawData"])?;
    if specifications.is_empty() {
        bail!(BadValue, "createIndexes needs at least one index");
    }
    let counts =
        call.router.routing.change(&CreateIndexes { namespace, specifications, ignore_unknown_options }).await?;
    let mut reply = rawdoc! {
        "numIndexesBefore": counts.before as i32,
        "numIndexesAfter": counts.after as i32,
    };
    if counts.before == counts.after {
        reply.append(cstr!("note"), "all indexes already exist");
    } else {
        reply.append(cstr!("createdCollectionAutomatically"), counts.created_collection);
    }
    Ok(reply)
}

pub async fn drop_indexes(mut call: Call<'_>) -> Reply {
    let namespace = call.namespace()?;
    let mistyped = || error!(TypeMismatch, "'index' must be a name, an array of names or a key");
    let which = match call.arguments.required("index", Arguments::any)? {
        RawBsonRef::String("*") => WhichIndexes::All,
        RawBsonRef::Array(names) if items(names).eq([RawBsonRef::String("*")]) => WhichIndexes::All,
        RawBsonRef::String(name) => WhichIndexes::Named(vec![name.to_owned()]),
        RawBsonRef::Document(key) => WhichIndexes::WithKey(key.into()),
        RawBsonRef::Array(names) => WhichIndexes::Named(
            items(names).map(|name| name.as_str().map(str::to_owned)).collect::<Option<_>>().ok_or_else(mistyped)?,
        ),
        _ => return Err(mistyped()),
    };
    call.arguments.finish_refusing(&["rawData"])?;
    let counts = call.router.routing.change(&DropIndexes { namespace, which }).await?;
    Ok(rawdoc! { "nIndexesWas": counts.before as i32 })
}

/// `$indexStats`: one document for each index on each shard.
pub async fn statistics_stage(router: &Router, namespace: &Namespace, mut options: Arguments<'_>) -> Result<Vec<Doc>> {
    options.finish().map_err(|_| error!(28803, "$indexStats takes an empty document"))?;
    let census = Census::take(router, |collection| collection.spec.namespace == *namespace).await?;
    census.catalog.refuse_view(namespace)?;
    let mut documents = Vec::new();
    for part in &census.parts {
        let shard = census.catalog.cluster.shard(part.shard)?;
        for (id, count, since) in &part.measurement.index_uses {
            documents.extend(part.collection.spec.index(*id).map(|index| {
                Doc::from(rawdoc! {
                    "name": index.name.as_str(),
                    "key": index.key().to_owned(),
                    "host": shard.address(),
                    "accesses": { "ops": *count as i64, "since": DateTime::from_millis(*since) },
                    "shard": shard.name.as_str(),
                    "spec": &index.definition,
                })
            }));
        }
    }
    Ok(documents)
}
