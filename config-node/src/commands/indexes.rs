//! Creating and dropping indexes. An index exists on all of a collection's shards or on none.

use std::sync::Arc;

use futures_util::future::try_join_all;
use shardine_catalog::{Collection, CollectionSpec, Index, IndexId};
use shardine_protocol::Handle;
use shardine_protocol::admin::{CreateIndexes, DropIndexes, IndexCounts, WhichIndexes};
use shardine_protocol::control::BuildIndexes;
use shardine_query::{KeyKind, display};
use shardine_wire::{Result, bail};

use crate::change::participants;
use crate::locks::Claim;
use crate::node::Node;

/// MongoDB's limit.
const INDEXES_MAX: usize = 64;

impl Handle<CreateIndexes> for Node {
    async fn handle(self: &Arc<Self>, request: CreateIndexes) -> Result<IndexCounts> {
        let namespace = &request.namespace;
        let parse = |given: &shardine_wire::Doc| {
            Index::parse(given, IndexId(self.clock.tick().0), request.ignore_unknown_options)
        };
        let wanted = request.specifications.iter().map(parse).collect::<Result<Vec<_>>>()?;
        // A mistake creates no collection, and indexes that exist need not wait for a migration.
        let existing = self.catalog().collections.get(namespace).map(|collection| collection.spec.clone());
        let is_new = existing.is_none();
        let spec = existing.unwrap_or_else(|| self.new_spec(namespace));
        if missing_from(&spec, &wanted)?.is_empty() && !is_new {
            let count = spec.indexes.len() as u32;
            return Ok(IndexCounts { before: count, after: count, created_collection: false });
        }

        let held = self.locks.claim(namespace, Claim::Collection).await;
        let created_collection = self.ensure_collection(&held).await?;
        let collection = self.catalog().existing(namespace)?.clone();
        let (id, indexes) = (collection.spec.id, missing_from(&collection.spec, &wanted)?);
        let before = collection.spec.indexes.len() as u32;
        let counts = IndexCounts { before, after: before + indexes.len() as u32, created_collection };
        if !indexes.is_empty() {
            self.change(&held, participants(collection.chunks.shards(), id, None), |change| async move {
                let build = BuildIndexes { change, collection: id, indexes };
                try_join_all(collection.chunks.shards().map(|shard| self.call(shard, &build))).await?;
                self.edit_collection(namespace, |collection, _| {
                    collection.spec.indexes.extend(build.indexes);
                    Ok(())
                })
                .await
            })
            .await?;
        }
        Ok(counts)
    }
}

/// Those of `wanted` that the collection does not have, if it can have them all.
pub fn missing_from(spec: &CollectionSpec, wanted: &[Index]) -> Result<Vec<Index>> {
    let mut all = spec.indexes.clone();
    for index in wanted {
        let shown = |index: &Index| display((&*index.definition).into()).to_string();
        if index.pattern == Index::primary().pattern {
            if index.unique {
                bail!(InvalidIndexSpecificationOption, "the _id index takes no 'unique' option");
            }
            continue;
        }
        let is_alike = |other: &Index| other.pattern == index.pattern && other.unique == index.unique;
        match all.iter().find(|other| other.name == index.name) {
            Some(other) if is_alike(other) => continue,
            Some(other) => bail!(IndexKeySpecsConflict, "{} has the name of the index {}", shown(index), shown(other)),
            None => {}
        }
        if let Some(other) = all.iter().find(|other| is_alike(other)) {
            bail!(IndexOptionsConflict, "Index already exists with a different name: {}", other.name);
        }
        if !index.fits_shard_key(&spec.key) {
            let key = spec.key.to_document();
            bail!(
                CannotCreateIndex,
                "the unique index {} must begin with the shard key {}",
                index.name,
                display((&key).into())
            );
        }
        if all.len() == INDEXES_MAX {
            bail!(CannotCreateIndex, "a collection may have at most {INDEXES_MAX} indexes");
        }
        all.push(index.clone());
    }
    Ok(all.split_off(spec.indexes.len()))
}

impl Handle<DropIndexes> for Node {
    async fn handle(self: &Arc<Self>, DropIndexes { namespace, which }: DropIndexes) -> Result<IndexCounts> {
        let held = self.locks.claim(&namespace, Claim::Collection).await;
        let collection = self.catalog().existing(&namespace)?.clone();
        let kept = kept_after(&collection, &which)?;
        let counts = IndexCounts {
            before: collection.spec.indexes.len() as u32,
            after: kept.len() as u32,
            created_collection: false,
        };
        let commit = self.edit_collection(&namespace, |collection, _| {
            collection.spec.indexes = kept;
            Ok(())
        });
        self.change(&held, participants(collection.chunks.shards(), collection.spec.id, None), |_| commit).await?;
        Ok(counts)
    }
}

fn kept_after(collection: &Collection, which: &WhichIndexes) -> Result<Vec<Index>> {
    let CollectionSpec { key, indexes, .. } = &collection.spec;
    let is_chosen = |index: &Index| match which {
        WhichIndexes::All => !index.is_primary(),
        WhichIndexes::Named(names) => names.contains(&index.name),
        WhichIndexes::WithKey(pattern) => index.pattern == *pattern,
    };
    let (dropped, mut kept): (Vec<_>, Vec<_>) = indexes.iter().cloned().partition(is_chosen);
    if dropped.iter().any(Index::is_primary) {
        bail!(InvalidOptions, "the _id index cannot be dropped");
    }
    if matches!(which, WhichIndexes::WithKey(_)) && dropped.len() > 1 {
        bail!(181, "several indexes have that key: drop one by its name");
    }
    let serves_key = |index: &&Index| index.serves_shard_key(key, collection.unique_key);
    if let Some(last) = dropped.iter().find(serves_key).filter(|_| !kept.iter().any(|index| serves_key(&index))) {
        if matches!(which, WhichIndexes::All) {
            kept.push(last.clone());
        } else if key.fields().iter().all(|field| field.kind != KeyKind::Hashed) {
            bail!(CannotDropShardKeyIndex, "{} is the last index on the shard key, and cannot be dropped", last.name);
        }
    }
    Ok(kept)
}
