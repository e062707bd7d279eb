//! Index filters, which limit the indexes that the queries of one shape may use, and the plan cache's other commands.

use bson::raw::{RawArrayBuf, RawBsonRef, RawDocument, RawDocumentBuf, cstr};
use bson::rawdoc;
use shardine_catalog::Steering;
use shardine_protocol::read::Steer;
use shardine_query::{Context, Filter, array_as_document, query_shape};
use shardine_wire::{Result, bail, error, field, items};

use super::steering::{as_hint, filter_of, part_of};
use crate::router::call::Call;
use crate::router::commands::{Command, Reply, commands};

const SHAPE_PARTS: [&str; 4] = ["query", "sort", "projection", "collation"];

pub fn all() -> impl Iterator<Item = (&'static str, Command)> {
    commands! { false, false:
        "planCacheClear" => clear_plans,
        "planCacheClearFilters" => clear,
        "planCacheListFilters" => list,
        "planCacheSetFilter" => set,
    }
}

/// Of a read, or of one of the commands here. A pipeline counts as the filter of its first stage.
pub(super) fn shape_of(command: &RawDocument, collection: [u8; 16]) -> RawDocumentBuf {
    let first_stage = field(command, "pipeline").and_then(|stages| items(stages.as_array()?).next()?.as_document());
    let filter = first_stage.map_or_else(|| filter_of(command), |stage| part_of(stage, "$match"));
    let mut shape = rawdoc! { "of": format!("{collection:?}"), "query": query_shape::of_filter(filter, false) };
    SHAPE_PARTS[1..].iter().for_each(|name| shape.append(cstr!("part"), part_of(command, name)));
    shape
}

/// The UUID of the call's collection, if there is one, and the hash and the listing of each of its filters.
async fn filters_of(call: &Call<'_>) -> Result<(Option<[u8; 16]>, Vec<(String, Steering)>)> {
    let (namespace, catalog) = (call.namespace()?, call.router.routing.fresh_with_shards().await?);
    catalog.refuse_view(&namespace)?;
    let uuid = catalog.collections.get(&namespace).map(|collection| collection.spec.uuid);
    let own = catalog.cluster.steering.iter().filter(|(_, steering)| uuid.is_some() && steering.collection == uuid);
    Ok((uuid, own.map(|(hash, steering)| (hash.clone(), steering.clone())).collect()))
}

/// Returns whether the command gives a shape.
fn check_shape(command: &RawDocument) -> Result<bool> {
    let part = |name: &str| match field(command, name) {
        Some(RawBsonRef::Array(array)) => Ok(Some(array_as_document(array))),
        Some(RawBsonRef::Document(document)) => Ok(Some(document)),
        Some(_) => Err(error!(BadValue, "the '{name}' of a query shape must be a document")),
        None => Ok(None),
    };
    match [part("query")?, part("sort")?, part("projection")?, part("collation")?] {
        [None, None, None, None] => Ok(false),
        [None, ..] => bail!(BadValue, "a query shape needs its 'query'"),
        [.., Some(collation)] if collation.is_empty() => bail!(BadValue, "a collation cannot be empty"),
        [Some(query), .., collation] => Filter::parse(query, &Context::new(collation, None)?).map(|_| true),
    }
}

/// Every query is planned afresh, so the cache is always as clear as this would leave it.
async fn clear_plans(call: Call<'_>) -> Reply {
    if filters_of(&call).await?.0.is_some() {
        check_shape(call.body)?;
    }
    Ok(RawDocumentBuf::new())
}

async fn clear(call: Call<'_>) -> Reply {
    if let (Some(uuid), filters) = filters_of(&call).await? {
        let only = check_shape(call.body)?.then(|| query_shape::hash(&shape_of(call.body, uuid)));
        let cleared = filters.into_iter().filter(|(hash, _)| only.as_ref().is_none_or(|only| only == hash));
        call.router.routing.change(&Steer(cleared.map(|(hash, _)| (hash, None)).collect())).await?;
    }
    Ok(RawDocumentBuf::new())
}

async fn list(call: Call<'_>) -> Reply {
    let (_, filters) = filters_of(&call).await?;
    Ok(rawdoc! { "filters": filters.iter().map(|(_, filter)| &*filter.settings).collect::<RawArrayBuf>() })
}

async fn set(call: Call<'_>) -> Reply {
    let uuid = filters_of(&call).await?.0.ok_or_else(|| error!(BadValue, "an index filter needs a collection"))?;
    let indexes = field(call.body, "indexes").and_then(RawBsonRef::as_array);
    let indexes = indexes.filter(|indexes| !indexes.is_empty() && items(indexes).all(|index| as_hint(index).is_some()));
    let (Some(indexes), true) = (indexes, check_shape(call.body)?) else {
        bail!(BadValue, "an index filter takes a 'query', and 'indexes' with at least one name or key");
    };
    let [query, sort, projection, collation] = SHAPE_PARTS.map(|name| part_of(call.body, name).to_owned());
    let mut listed = rawdoc! { "query": query, "sort": sort, "projection": projection };
    if !collation.is_empty() {
        listed.append(cstr!("collation"), collation);
    }
    listed.append(cstr!("indexes"), indexes);
    let filter = Steering { collection: Some(uuid), query: None, settings: listed.into() };
    call.router.routing.change(&Steer(vec![(query_shape::hash(&shape_of(call.body, uuid)), Some(filter))])).await?;
    Ok(RawDocumentBuf::new())
}
