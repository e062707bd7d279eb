//! Changes the options of a collection or the definition of a view.

use std::sync::Arc;

use shardine_catalog::{Collection, CollectionSpec, Index, View};
use shardine_protocol::Handle;
use shardine_protocol::collections::{CollectionChanges, ConvertToCapped, ModifyCollection};
use shardine_protocol::write::Trim;
use shardine_wire::{Doc, Result, bail, error};

use crate::change::participants;
use crate::locks::{Claim, Held};
use crate::node::Node;

impl Handle<ModifyCollection> for Node {
    async fn handle(self: &Arc<Self>, request: ModifyCollection) -> Result<Doc> {
        let ModifyCollection { namespace, collection: mut changes, view_on, pipeline, is_dry_run } = request;
        let held = self.locks.claim(&namespace, Claim::Collection).await;
        let catalog = self.catalog();
        if let Some(old) = catalog.views.get(&namespace) {
            if changes != CollectionChanges::default() {
                bail!(InvalidOptions, "{namespace} is a view, so only its viewOn and its pipeline can be changed");
            }
            let View { on, pipeline: stages, collation } = View::clone(old);
            let view = View { on: view_on.unwrap_or(on), pipeline: pipeline.unwrap_or(stages), collation };
            return self.save_view(&held, view).await.map(|()| Doc::default());
        }
        let collection = catalog.existing(&namespace)?;
        if view_on.is_some() || pipeline.is_some() {
            bail!(InvalidOptions, "{namespace} is not a view, so it has no viewOn and no pipeline");
        }
        let (index, mut spec) = (changes.index.take(), collection.spec.clone());
        modify_options(&mut spec, changes)?;
        let (mut reply, mut current) = (Doc::default(), collection.clone());
        if let Some(index) = index {
            reply = self.modify_index(&held, &index, is_dry_run).await?.into();
            current = self.catalog().existing(&namespace)?.clone();
            spec.indexes.splice(1.., current.spec.indexes[1..].iter().cloned());
        }
        if !is_dry_run && spec != current.spec {
            self.save_spec(&held, &current, spec).await?;
        }
        Ok(reply)
    }
}

fn modify_options(spec: &mut CollectionSpec, changes: CollectionChanges) -> Result<()> {
    let CollectionSpec { namespace, options, indexes, collation, .. } = spec;
    options.validation.modify(changes.validation);
    options.keeps_images = changes.keeps_images.unwrap_or(options.keeps_images);
    if changes.cap_bytes.is_some() || changes.cap_documents.is_some() {
        let cap = options.cap.as_mut().ok_or_else(|| error!(InvalidOptions, "{namespace} is not capped"))?;
        (cap.bytes, cap.documents) = (changes.cap_bytes.unwrap_or(cap.bytes), changes.cap_documents.or(cap.documents));
    }
    if let Some(seconds) = changes.expire_after_seconds {
        let unclustered = || error!(InvalidOptions, "{namespace} is not clustered, so it has no expireAfterSeconds");
        options.clustering.as_mut().ok_or_else(unclustered)?.expire_after_seconds = seconds;
        indexes[0] = options.primary_index(collation);
    }
    Ok(())
}

impl Handle<ConvertToCapped> for Node {
    async fn handle(self: &Arc<Self>, ConvertToCapped { namespace, cap }: ConvertToCapped) -> Result<()> {
        let held = self.locks.claim(&namespace, Claim::Collection).await;
        let collection = self.catalog().existing(&namespace)?.clone();
        if collection.spec.is_sharded() {
            bail!(IllegalOperation, "{namespace} is sharded, so it cannot be capped");
        }
        let mut spec = collection.spec.clone();
        spec.options.cap = Some(cap);
        spec.indexes.retain(Index::is_primary);
        self.save_spec(&held, &collection, spec).await?;
        self.call(collection.chunks.owner_of(&[]), &Trim { collection: collection.spec.id }).await
    }
}

impl Node {
    async fn save_spec(self: &Arc<Self>, held: &Held, old: &Collection, spec: CollectionSpec) -> Result<()> {
        if spec == old.spec {
            return Ok(());
        }
        let commit = self.edit_collection(&held.namespace, |collection, _| {
            collection.spec = spec;
            Ok(())
        });
        self.change(held, participants(old.chunks.shards(), old.spec.id, None), |_| commit).await
    }
}
