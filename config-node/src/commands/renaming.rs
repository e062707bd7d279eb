//! Renames a collection, in one write of the catalog that also drops the collection that it replaces.
//!
//! No document moves. The collection gets a new id, so that shards refuse a router that knows only the old name.

use std::sync::Arc;

use bson::rawdoc;
use shardine_catalog::{Collection, CollectionId, CollectionSpec};
use shardine_protocol::Handle;
use shardine_protocol::collections::{RenameCollection, Replaces};
use shardine_wire::{Result, bail};

use crate::change::participants;
use crate::node::Node;

impl Handle<RenameCollection> for Node {
    async fn handle(self: &Arc<Self>, request: RenameCollection) -> Result<()> {
        let RenameCollection { from, to, uuids: [old_uuid, uuid], replaces } = &request;
        let held = self.locks.claim_both(to, from).await;
        let catalog = self.catalog();
        let target = catalog.collections.get(to);
        if target.is_some_and(|target| target.spec.uuid == *uuid) {
            return Ok(());
        }
        let source = catalog.existing(from)?;
        if source.spec.uuid != *old_uuid {
            bail!(NamespaceNotFound, "{from} was dropped or renamed meanwhile");
        }
        if catalog.views.contains_key(to) || target.is_some() && *replaces == Replaces::Nothing {
            bail!(NamespaceExists, "{to} already exists");
        }
        if matches!(replaces, Replaces::Uuid(expected) if target.is_none_or(|target| target.spec.uuid != *expected)) {
            bail!(CollectionUUIDMismatch, "{to} is not the collection that dropTarget names");
        }
        if from.is_temporary()
            && !is_like(&source.spec, &target.map_or_else(|| self.new_spec(to), |one| one.spec.clone()))
        {
            bail!(CommandFailed, "the options or the indexes of {to} changed while its replacement was being written");
        }
        to.check_creatable()?;
        self.ensure_database(to.database(), None).await?;

        let id = CollectionId(self.clock.tick());
        let mut involved = participants(source.chunks.shards(), id, None);
        involved.iter_mut().for_each(|participant| participant.former = Some(source.spec.id));
        involved.extend(target.into_iter().flat_map(|old| participants(old.chunks.shards(), old.spec.id, None)));
        let commit = self.edit(|catalog| {
            let mut renamed = Collection::clone(catalog.existing(from)?);
            (renamed.spec.id, renamed.spec.uuid, renamed.spec.namespace) = (id, *uuid, to.clone());
            if from.is_temporary() {
                renamed.policy = target.map(|target| target.policy).unwrap_or_default();
            } else {
                let zones = &mut Arc::make_mut(&mut catalog.cluster).zones;
                zones.remove(to);
                let moved = zones.remove(from);
                zones.extend(moved.map(|moved| (to.clone(), moved)));
            }
            catalog.collections.remove(from);
            catalog.collections.insert(to.clone(), Arc::new(renamed));
            Ok(())
        });
        self.change(&held, involved, |_| commit).await?;
        self.log("renameCollection.end", from, rawdoc! { "source": from.as_str(), "destination": to.as_str() });
        Ok(())
    }
}

fn is_like(a: &CollectionSpec, b: &CollectionSpec) -> bool {
    (&a.key, &a.collation, &a.options, &a.indexes) == (&b.key, &b.collation, &b.options, &b.indexes)
}
