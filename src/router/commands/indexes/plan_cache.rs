//! The commands on cached plans. Every query is planned afresh, so the cache is always as clear as they would leave it.
//! Index filters and query settings cannot be set, so there are none to list or to clear.

use bson::raw::RawDocumentBuf;
use bson::rawdoc;
use shardine_query::{Context, Filter};
use shardine_wire::{Error, bail, error};

use crate::router::call::Call;
use crate::router::commands::{Command, Reply, commands};

pub fn all() -> impl Iterator<Item = (&'static str, Command)> {
    let on_collections = commands! { false, false:
        "planCacheClear" => clear,
        "planCacheClearFilters" => clear,
        "planCacheListFilters" => list_filters,
        "planCacheSetFilter" => refuse,
    };
    on_collections.chain(commands! { true, false:
        "removeQuerySettings" => refuse,
        "setQuerySettings" => refuse,
    })
}

async fn clear(mut call: Call<'_>) -> Reply {
    let namespace = call.namespace()?;
    let catalog = call.router.routing.fresh_with_shards().await?;
    catalog.refuse_view(&namespace)?;
    if catalog.collections.contains_key(&namespace) {
        let mut shape = ["query", "sort", "projection", "collation"].into_iter().map(|name| {
            let mistyped = || error!(BadValue, "the '{name}' of a query shape must be a document");
            call.arguments.take(name).map(|part| part.as_document().ok_or_else(mistyped)).transpose()
        });
        let (query, others) = (shape.next().transpose()?.flatten(), shape.collect::<Result<Vec<_>, _>>()?);
        match (query, others[2]) {
            (None, _) if others.iter().any(Option::is_some) => bail!(BadValue, "a query shape needs its 'query'"),
            (_, Some(collation)) if collation.is_empty() => bail!(BadValue, "a collation cannot be empty"),
            (Some(query), collation) => drop(Filter::parse(query, &Context::new(collation, None)?)?),
            (None, _) => {}
        }
    }
    Ok(RawDocumentBuf::new())
}

async fn list_filters(call: Call<'_>) -> Reply {
    let namespace = call.namespace()?;
    call.router.routing.fresh_with_shards().await?.refuse_view(&namespace).map(|()| rawdoc! { "filters": [] })
}

async fn refuse(_: Call<'_>) -> Reply {
    Err(Error::unsupported("index filters and query settings: give the query a hint"))
}
