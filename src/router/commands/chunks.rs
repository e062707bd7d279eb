//! Sharding a collection, and splitting, merging and moving its chunks by hand.

use std::sync::Arc;
use std::time::Instant;

use bson::rawdoc;
use shardine_catalog::{Bound, Collection, Span, parse_shard_key};
use shardine_protocol::admin::{
    ClearJumbo, Merge, Move, ShardCollection, Split, SplitAt, Target, WhichChunk, WhichToMerge, WhichToMove,
};
use shardine_query::{Filter, KeyPattern};
use shardine_wire::{Result, bail, error};

use super::{Reply, number};
use crate::router::arguments::{Arguments, is_simple_collation};
use crate::router::call::Call;
use crate::router::views::uuid;

pub async fn shard_collection(mut call: Call<'_>) -> Reply {
    let (namespace, arguments) = (call.full_namespace()?, &mut call.arguments);
    let (key, unique) = (parse_shard_key(&arguments.required("key", Arguments::document)?)?, arguments.flag("unique")?);
    let initial_chunks = arguments.count("numInitialChunks")?.filter(|count| *count > 0);
    if arguments.document("collation")?.is_some_and(|collation| !is_simple_collation(&collation)) {
        bail!(BadValue, "the collation of a shard key must be {{ locale: \"simple\" }}");
    }
    arguments.finish_refusing(&["presplitHashedZones", "timeseries"])?;
    call.router.routing.change(&ShardCollection { namespace: namespace.clone(), key, unique, initial_chunks }).await?;
    let id = call.router.routing.fresh().await?.existing(&namespace)?.spec.uuid;
    Ok(rawdoc! { "collectionsharded": namespace.as_str(), "collectionUUID": uuid(id) })
}

pub async fn sharded(call: &Call<'_>) -> Result<Arc<Collection>> {
    call.router.routing.fresh().await?.sharded(&call.full_namespace()?).cloned()
}

fn take_bound(arguments: &mut Arguments, name: &str, key: &KeyPattern) -> Result<Option<Bound>> {
    arguments.document(name)?.map(|bound| Bound::new(key, &bound)).transpose()
}

fn take_bounds(arguments: &mut Arguments, key: &KeyPattern) -> Result<Option<Span>> {
    match arguments.documents("bounds")?.as_deref() {
        None => Ok(None),
        Some([min, max]) => Span::new(Bound::new(key, min)?, Bound::new(key, max)?).map(Some),
        Some(_) => bail!(InvalidOptions, "bounds must be two documents: a min and a max"),
    }
}

/// The chunk that `find` or `bounds` names.
fn take_chunk(arguments: &mut Arguments, key: &KeyPattern) -> Result<Option<WhichChunk>> {
    match (arguments.document("find")?, take_bounds(arguments, key)?) {
        (Some(_), Some(_)) => bail!(InvalidOptions, "{} takes find or bounds, not both", arguments.context),
        (Some(filter), None) => match key.exact_key(&Filter::parse(&filter, &Default::default())?) {
            Some(key) => Ok(Some(WhichChunk::Holding(key.into()))),
            None => bail!(656450, "'find' must give a value for each field of the shard key"),
        },
        (None, span) => Ok(span.map(WhichChunk::Exactly)),
    }
}

fn require_chunk(arguments: &mut Arguments, key: &KeyPattern) -> Result<WhichChunk> {
    take_chunk(arguments, key)?.ok_or_else(|| error!(InvalidOptions, "{} needs find or bounds", arguments.context))
}

pub async fn split(mut call: Call<'_>) -> Reply {
    let collection = sharded(&call).await?;
    let (arguments, key) = (&mut call.arguments, &collection.spec.key);
    let at = match (take_bound(arguments, "middle", key)?, take_chunk(arguments, key)?) {
        (Some(point), None) => SplitAt::Point(point),
        (None, Some(chunk)) => SplitAt::Median(chunk),
        _ => bail!(InvalidOptions, "split needs one of middle, find and bounds"),
    };
    arguments.finish()?;
    call.router.routing.change(&Split { target: Target::of(&collection), at }).await?;
    Ok(rawdoc! {})
}

pub async fn merge(mut call: Call<'_>) -> Reply {
    let collection = sharded(&call).await?;
    let span = take_bounds(&mut call.arguments, &collection.spec.key)?;
    let which = WhichToMerge::Span(span.ok_or_else(|| error!(IDLFailedToParse, "mergeChunks needs bounds"))?);
    call.arguments.finish()?;
    call.router.routing.change(&Merge { target: Target::of(&collection), which }).await?;
    Ok(rawdoc! {})
}

pub async fn merge_all_on_shard(mut call: Call<'_>) -> Reply {
    let collection = sharded(&call).await?;
    let which = WhichToMerge::AllOnShard(call.arguments.required("shard", Arguments::text)?.to_owned());
    call.arguments.finish_refusing(&["maxNumberOfChunksToMerge", "maxTimeProcessingChunksMS"])?;
    call.router.routing.change(&Merge { target: Target::of(&collection), which }).await?;
    Ok(rawdoc! {})
}

pub async fn clear_jumbo_flag(mut call: Call<'_>) -> Reply {
    let collection = sharded(&call).await?;
    let which = require_chunk(&mut call.arguments, &collection.spec.key)?;
    call.arguments.finish()?;
    call.router.routing.change(&ClearJumbo { target: Target::of(&collection), which }).await?;
    Ok(rawdoc! {})
}

pub async fn move_chunk(mut call: Call<'_>) -> Reply {
    let collection = sharded(&call).await?;
    let which = WhichToMove::Chunk(require_chunk(&mut call.arguments, &collection.spec.key)?);
    run_move(call, &collection, which, "to").await
}

pub async fn move_range(mut call: Call<'_>) -> Reply {
    let collection = sharded(&call).await?;
    let (arguments, key) = (&mut call.arguments, &collection.spec.key);
    let which = WhichToMove::Range { min: take_bound(arguments, "min", key)?, max: take_bound(arguments, "max", key)? };
    run_move(call, &collection, which, "toShard").await
}

pub async fn move_collection(call: Call<'_>) -> Reply {
    let namespace = call.full_namespace()?;
    let collection = call.router.routing.fresh().await?.existing(&namespace)?.clone();
    if collection.spec.is_sharded() {
        bail!(NamespaceNotFound, "{namespace} is sharded: move its chunks instead");
    }
    run_move(call, &collection, WhichToMove::Chunk(WhichChunk::Holding(Default::default())), "toShard").await
}

async fn run_move(mut call: Call<'_>, collection: &Collection, which: WhichToMove, recipient_field: &str) -> Reply {
    let to = call.arguments.required(recipient_field, Arguments::text)?.to_owned();
    // What a move leaves behind is never seen, and a jumbo chunk moves like any other, so these ask for nothing more.
    call.arguments.allow(&["_waitForDelete", "waitForDelete", "_secondaryThrottle", "secondaryThrottle", "forceJumbo"]);
    call.arguments.finish()?;
    let started = Instant::now();
    call.router.routing.change(&Move { target: Target::of(collection), which, to }).await?;
    Ok(rawdoc! { "millis": number(started.elapsed().as_millis()) })
}
