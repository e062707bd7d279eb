//! Creating, listing and dropping collections.

use bson::raw::cstr;
use bson::rawdoc;
use shardine_catalog::{Collection, Index, check_database_name, is_internal_database};
use shardine_protocol::admin::{CreateCollection, DropCollection, DropDatabase};
use shardine_query::{Context, Pipeline};
use shardine_wire::{Doc, bail};

use super::Reply;
use super::aggregate::take_cursor;
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::read::{Cursor, CursorOptions};
use crate::router::views::{config, uuid};

pub async fn create(mut call: Call<'_>) -> Reply {
    let namespace = call.namespace()?;
    if let Some(given) = call.arguments.document("idIndex")? {
        let primary = Index::primary();
        if Index::parse(&given, primary.id, false)?.pattern != primary.pattern {
            bail!(BadValue, "idIndex must be on {{ _id: 1 }}");
        }
    }
    call.arguments.finish_refusing(&[
        "capped",
        "size",
        "max",
        "validator",
        "validationLevel",
        "validationAction",
        "viewOn",
        "pipeline",
        "collation",
        "timeseries",
        "clusteredIndex",
        "expireAfterSeconds",
        "changeStreamPreAndPostImages",
        "storageEngine",
        "indexOptionDefaults",
        "encryptedFields",
    ])?;
    call.router.routing.change(&CreateCollection { namespace }).await?;
    Ok(rawdoc! {})
}

pub async fn drop(mut call: Call<'_>) -> Reply {
    let namespace = call.namespace()?;
    call.arguments.finish()?;
    refuse_in_config(&call)?;
    call.router.routing.change(&DropCollection { namespace }).await?;
    Ok(rawdoc! {})
}

pub async fn drop_database(mut call: Call<'_>) -> Reply {
    let name = call.common.database;
    check_database_name(name)?;
    call.arguments.finish()?;
    if is_internal_database(name) {
        bail!(IllegalOperation, "the database {name} cannot be dropped");
    }
    call.router.routing.change(&DropDatabase { name: name.to_owned() }).await?;
    Ok(rawdoc! { "dropped": name })
}

fn refuse_in_config(call: &Call) -> shardine_wire::Result<()> {
    if call.common.database == "config" {
        bail!(IllegalOperation, "the config database is a view of the catalog, and its collections cannot be dropped");
    }
    Ok(())
}

/// A list is sent whole unless the client asks for batches.
pub fn list_options(arguments: &mut Arguments) -> shardine_wire::Result<CursorOptions> {
    Ok(take_cursor(arguments)?.unwrap_or(CursorOptions::with_batch_size(Some(u64::MAX))))
}

pub async fn list_collections(mut call: Call<'_>) -> Reply {
    let database = call.common.database;
    check_database_name(database)?;
    let (filter, is_brief) = (call.arguments.document("filter")?.unwrap_or_default(), call.arguments.flag("nameOnly")?);
    let options = list_options(&mut call.arguments)?;
    call.arguments.allow(&["authorizedCollections"]);
    call.arguments.finish_refusing(&["rawData"])?;

    let describe = |name: &str, stored: Option<&Collection>| {
        let mut info = rawdoc! { "readOnly": stored.is_none() };
        stored.inspect(|collection| info.append(cstr!("uuid"), bson::RawBson::from(uuid(collection.spec.uuid))));
        let id_index = Index::primary().definition;
        Doc::from(rawdoc! { "name": name, "type": "collection", "options": {}, "info": info, "idIndex": &id_index })
    };
    let collections = match database {
        "config" => config::COLLECTIONS.iter().map(|name| describe(name, None)).collect(),
        _ => {
            let catalog = call.router.routing.fresh_with_shards().await?;
            catalog.collections_in(database).map(|one| describe(one.spec.namespace.collection(), Some(one))).collect()
        }
    };
    let mut stages = vec![rawdoc! { "$match": &filter }.into()];
    stages.extend(is_brief.then(|| rawdoc! { "$project": { "name": 1, "type": 1 } }.into()));
    let cursor = Cursor::over(collections, Pipeline::new(&stages, &Context::default())?)?;
    call.router.cursors.open(&format!("{database}.$cmd.listCollections"), cursor, options, &call.common).await
}
