//! Creating and dropping indexes. An index exists on all of a collection's shards or on none.

use std::sync::Arc;

use bson::raw::{RawDocument, RawDocumentBuf};
use futures_util::future::try_join_all;
use shardine_catalog::{Collection, CollectionSpec, Index, IndexChange, IndexId};
use shardine_protocol::Handle;
use shardine_protocol::admin::{CreateIndexes, DropIndexes, IndexCounts, WhichIndexes};
use shardine_protocol::control::BuildIndexes;
use shardine_query::{KeyKind, display};
use shardine_wire::link::Caller;
use shardine_wire::{Code, Doc, Error, Result, bail, error};

use crate::change::participants;
use crate::locks::{Claim, Held};
use crate::node::Node;

/// MongoDB's limit.
const INDEXES_MAX: usize = 64;

impl Handle<CreateIndexes> for Node {
    async fn handle(self: &Arc<Self>, request: CreateIndexes) -> Result<IndexCounts> {
        let namespace = &request.namespace;
        let missing = |spec: &CollectionSpec| {
            let parse =
                |given: &Doc| Index::parse(given, self.new_index_id(), request.ignore_unknown_options, &spec.collation);
            missing_from(spec, &request.specifications.iter().map(parse).collect::<Result<Vec<_>>>()?)
        };
        // A mistake creates no collection, and indexes that exist need not wait for a migration.
        let existing = self.catalog().collections.get(namespace).map(|collection| collection.spec.clone());
        let is_new = existing.is_none();
        let spec = existing.unwrap_or_else(|| self.new_spec(namespace));
        if missing(&spec)?.is_empty() && !is_new {
            let count = counted(&spec);
            return Ok(IndexCounts { before: count, after: count, created_collection: false });
        }

        let held = self.locks.claim(namespace, Claim::Collection).await;
        let created_collection = self.ensure_collection(&held).await?;
        let collection = self.catalog().existing(namespace)?.clone();
        let indexes = missing(&collection.spec)?;
        let before = counted(&collection.spec);
        let counts = IndexCounts { before, after: before + indexes.len() as u32, created_collection };
        if !indexes.is_empty() {
            let all = [&collection.spec.indexes[..], &indexes].concat();
            self.set_indexes(&held, &collection, all, indexes).await?;
        }
        Ok(counts)
    }
}

impl Node {
    fn new_index_id(&self) -> IndexId {
        IndexId(self.clock.tick().0)
    }

    /// Gives the collection `all` as its indexes, once its shards have built those of them that are `new`.
    async fn set_indexes(
        self: &Arc<Self>,
        held: &Held,
        collection: &Collection,
        all: Vec<Index>,
        new: Vec<Index>,
    ) -> Result<()> {
        let (id, caller) = (collection.spec.id, Caller::current());
        self.change(held, participants(collection.chunks.shards(), id, None), |change| async move {
            let build = BuildIndexes { change, collection: id, indexes: new };
            let builders = collection.chunks.shards().filter(|_| !build.indexes.is_empty());
            caller.while_waiting(try_join_all(builders.map(|shard| self.call(shard, &build)))).await?;
            self.edit_collection(&held.namespace, |collection, _| {
                collection.spec.indexes = all;
                Ok(())
            })
            .await
        })
        .await
    }

    /// Does what the `index` option of `collMod` says, and returns the fields of the reply.
    pub async fn modify_index(
        self: &Arc<Self>,
        held: &Held,
        option: &RawDocument,
        is_dry_run: bool,
    ) -> Result<RawDocumentBuf> {
        let (change, collection) = (IndexChange::parse(option)?, self.catalog().existing(&held.namespace)?.clone());
        let CollectionSpec { key, indexes, .. } = &collection.spec;
        let (chosen, others): (Vec<_>, Vec<_>) = indexes.iter().cloned().partition(|index| change.is_for(index));
        let old = only_one(&chosen)?;
        let (mut new, reply) = change.apply(old)?;
        let serves_key = |index: &Index| !index.hidden && index.serves_shard_key(key, collection.unique_key);
        if !new.fits_shard_key(key)
            || collection.spec.is_sharded() && serves_key(old) && !serves_key(&new) && !others.iter().any(serves_key)
        {
            bail!(InvalidOptions, "with that change, the index {} would not suit the shard key", new.name);
        }
        if let Some(other) = others.iter().find(|other| other.is_like(&new)) {
            bail!(IndexOptionsConflict, "that change would make the index the same as {}", other.name);
        }
        // Entries of another kind are built beside the old ones, which serve queries meanwhile.
        let is_rebuilt = new.unique != old.unique
            || new.is_served_by_records(key) != old.is_served_by_records(key)
            || new.prepares_unique != old.prepares_unique && !new.pattern.is_plain();
        if is_rebuilt {
            new.id = self.new_index_id();
        }
        let all = indexes.iter().map(|index| if index == old && !is_dry_run { &new } else { index }.clone()).collect();
        match self.set_indexes(held, &collection, all, Vec::from_iter(is_rebuilt.then_some(new))).await {
            Err(cause) if cause.code() == Code::DuplicateKey => {
                Err(Error::new(Code(359), format!("the index cannot be made unique: {}", cause.message())))
            }
            outcome => outcome.map(|()| if is_dry_run { RawDocumentBuf::new() } else { reply }),
        }
    }
}

/// As in MongoDB, a clustered index is not counted.
fn counted(spec: &CollectionSpec) -> u32 {
    spec.indexes.len() as u32 - u32::from(spec.options.clustering.is_some())
}

fn only_one(chosen: &[Index]) -> Result<&Index> {
    match chosen {
        [index] => Ok(index),
        [] => Err(error!(IndexNotFound, "can't find index with that name or key")),
        _ => Err(error!(181, "several indexes have that key: choose one by its name")),
    }
}

/// Those of `wanted` that the collection does not have, if it can have them all.
pub fn missing_from(spec: &CollectionSpec, wanted: &[Index]) -> Result<Vec<Index>> {
    let mut all = spec.indexes.clone();
    for index in wanted {
        let shown = |index: &Index| display((&*index.definition).into()).to_string();
        if index.pattern == Index::primary().pattern {
            continue;
        }
        match all.iter().find(|other| other.name == index.name) {
            Some(other) if other.is_same_as(index) => continue,
            Some(other) if other.is_like(index) => {
                bail!(IndexOptionsConflict, "{} differs in its options from {}", shown(index), shown(other))
            }
            Some(other) => bail!(IndexKeySpecsConflict, "{} has the name of the index {}", shown(index), shown(other)),
            None => {}
        }
        if let Some(other) = all.iter().find(|other| other.is_like(index)) {
            bail!(IndexOptionsConflict, "Index already exists with a different name: {}", other.name);
        }
        let is_text = |index: &Index| index.pattern.fields().iter().any(|field| field.kind == KeyKind::Text);
        if is_text(index) && all.iter().any(is_text) {
            bail!(CannotCreateIndex, "a collection may have only one text index");
        }
        if !index.fits_shard_key(&spec.key) {
            let key = spec.key.to_document();
            bail!(
                CannotCreateIndex,
                "the unique index {} must be uncollated and begin with the shard key {}",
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
        let (before, dropped) = (counted(&collection.spec), collection.spec.indexes.len() - kept.len());
        let counts = IndexCounts { before, after: before - dropped as u32, created_collection: false };
        self.set_indexes(&held, &collection, kept, Vec::new()).await?;
        Ok(counts)
    }
}

fn kept_after(collection: &Collection, which: &WhichIndexes) -> Result<Vec<Index>> {
    let CollectionSpec { key, indexes, .. } = &collection.spec;
    let is_chosen = |index: &Index| match which {
        WhichIndexes::All => !index.is_primary(),
        WhichIndexes::Named(names) => names.contains(&index.name),
        WhichIndexes::WithKey(key) => index.has_key(key),
    };
    let (dropped, mut kept): (Vec<_>, Vec<_>) = indexes.iter().cloned().partition(is_chosen);
    if dropped.iter().any(Index::is_primary) {
        bail!(InvalidOptions, "the _id index cannot be dropped");
    }
    // As through mongos, dropping an index that is not there succeeds.
    if matches!(which, WhichIndexes::WithKey(_)) && !dropped.is_empty() {
        only_one(&dropped)?;
    }
    let serves_key = |index: &&Index| index.serves_shard_key(key, collection.unique_key);
    if let Some(last) = dropped
        .iter()
        .find(serves_key)
        .filter(|_| collection.spec.is_sharded() && !kept.iter().any(|index| serves_key(&index)))
    {
        if matches!(which, WhichIndexes::All) {
            kept.push(last.clone());
        } else if key.fields().iter().all(|field| field.kind != KeyKind::Hashed) {
            bail!(CannotDropShardKeyIndex, "{} is the last index on the shard key, and cannot be dropped", last.name);
        }
    }
    Ok(kept)
}
