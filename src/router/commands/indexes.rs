//! Creating, listing and dropping indexes.

use bson::raw::{RawBsonRef, cstr};
use bson::rawdoc;
use shardine_catalog::Index;
use shardine_protocol::admin::{CreateIndexes, DropIndexes, WhichIndexes};
use shardine_query::{Context, KeyPattern, Pipeline};
use shardine_wire::{bail, error, items};

use super::collections::list_options;
use super::{Command, Reply, commands};
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::read::Cursor;
use crate::router::views::config;

pub fn all() -> impl Iterator<Item = (&'static str, Command)> {
    commands! { false, true:
        "createIndexes" => create_indexes,
        "dropIndexes" | "deleteIndexes" => drop_indexes,
        "listIndexes" => list_indexes,
    }
}

pub async fn list_indexes(mut call: Call<'_>) -> Reply {
    let (namespace, options) = (call.namespace()?, list_options(&mut call.arguments)?);
    call.arguments.finish_refusing(&["includeBuildUUIDs", "includeIndexBuildInfo", "rawData"])?;
    let definitions = match namespace.database() {
        "config" if config::COLLECTIONS.contains(&namespace.collection()) => vec![Index::primary().definition],
        _ => {
            let catalog = call.router.routing.fresh_with_shards().await?;
            catalog.existing(&namespace)?.spec.indexes.iter().map(|index| index.definition.clone()).collect()
        }
    };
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
        "createdCollectionAutomatically": counts.created_collection,
    };
    if counts.before == counts.after {
        reply.append(cstr!("note"), "all indexes already exist");
    }
    Ok(reply)
}

pub async fn drop_indexes(mut call: Call<'_>) -> Reply {
    let namespace = call.namespace()?;
    let mistyped = || error!(TypeMismatch, "'index' must be a name, an array of names or a key");
    let which = match call.arguments.required("index", Arguments::any)? {
        RawBsonRef::String("*") => WhichIndexes::All,
        RawBsonRef::String(name) => WhichIndexes::Named(vec![name.to_owned()]),
        RawBsonRef::Document(key) => WhichIndexes::WithKey(KeyPattern::parse(key)?),
        RawBsonRef::Array(names) => WhichIndexes::Named(
            items(names).map(|name| name.as_str().map(str::to_owned)).collect::<Option<_>>().ok_or_else(mistyped)?,
        ),
        _ => return Err(mistyped()),
    };
    call.arguments.finish_refusing(&["rawData"])?;
    let counts = call.router.routing.change(&DropIndexes { namespace, which }).await?;
    Ok(rawdoc! { "nIndexesWas": counts.before as i32 })
}
