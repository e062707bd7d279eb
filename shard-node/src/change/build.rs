//! Changes that go over all of a collection's documents: building indexes, and copying it under a new shard key.

use std::sync::Arc;

use shardine_catalog::{CollectionId, shard_key_of};
use shardine_protocol::Handle;
use shardine_protocol::control::{BuildIndexes, ChangeKey, Size};
use shardine_query::KeyRange;
use shardine_replica::Origin;
use shardine_wire::Result;

use super::Turn;
use crate::shard::{STEP_BYTES, STEP_DOCUMENTS, Shard};
use crate::store::{Collection, Existing, Placed, Store, layout};

impl Handle<BuildIndexes> for Shard {
    async fn handle(self: &Arc<Self>, BuildIndexes { change, collection: id, indexes }: BuildIndexes) -> Result<()> {
        let turn = self.prepare(id, change).await?;
        // From here on writes keep the new indexes, so each document needs one visit.
        let (added, _) = self.write(|store| {
            let mut collection = Collection::clone(&*store.collections.get(id)?);
            let existing = collection.indexes.len();
            store.add_indexes(&mut collection, &indexes)?;
            let added = collection.indexes[existing..].to_vec();
            store.save(collection);
            Result::<_>::Ok(added)
        });
        let added: Arc<[_]> = added?.into();
        self.visit_owned(&turn, id, move |store, collection, stored| store.backfill(collection, &added, stored)).await
    }
}

impl Handle<ChangeKey> for Shard {
    async fn handle(self: &Arc<Self>, ChangeKey { change, from, to }: ChangeKey) -> Result<u64> {
        let (turn, _new_turn) = (self.prepare(from, change).await?, self.prepare(to.id, change).await?);
        let id = to.id;
        {
            // A multi-document write could not go on under the new key from where it stopped under the old.
            let _alone = self.collections.get(from)?.multi_writes.clone().write_owned().await;
            self.commit(|store| {
                store.edit(from, |old| old.fenced = Some(KeyRange::all()))?;
                super::recipient::expect(store, &to, &KeyRange::all())
            })
            .await?;
        }
        self.visit_owned(&turn, from, move |store, _, Placed { position, document }| {
            let new = store.collections.get(id)?;
            let position = layout::rekeyed(position, shard_key_of(&new.spec.key, document)?);
            store.put(&new, None, Some(Placed { position: &position, document }), Origin::Resharding)
        })
        .await?;
        let size = self.commit(|store| Ok(store.chunks.size_of(id, &KeyRange::all()))).await?;
        Ok(size.map_or(0, |Size { documents, .. }| documents as u64))
    }
}

impl Shard {
    /// Visits each owned document as it is at that moment, while other writes go on between the steps.
    async fn visit_owned(
        self: &Arc<Self>,
        turn: &Turn,
        id: CollectionId,
        visit: impl Fn(&mut Store, &Collection, Placed) -> Result<()> + Clone + Send + 'static,
    ) -> Result<()> {
        for mut range in self.collections.get(id)?.owned.ranges().iter().cloned() {
            while !range.is_empty() {
                turn.check()?;
                let visit = visit.clone();
                let step = self.write_in_background(move |store| {
                    let collection = store.collections.get(id)?;
                    visit_some(store, &collection, range, |store, Existing { position, value }| {
                        visit(store, &collection, Placed { position, document: layout::document_in(value)? })
                    })
                });
                range = step.await?;
            }
        }
        self.barrier().await
    }
}

/// Visits one step's worth of the records in `range`, and returns the rest of it.
pub(super) fn visit_some(
    store: &mut Store,
    collection: &Collection,
    mut range: KeyRange,
    mut visit: impl FnMut(&mut Store, Existing) -> Result<()>,
) -> Result<KeyRange> {
    let (mut records, mut bytes) = (Vec::new(), 0);
    let mut scan = collection.records.scan(&store.writer, &range);
    range.start = loop {
        let Some((key, value)) = scan.next().transpose()? else { break range.end.clone() };
        if records.len() == STEP_DOCUMENTS || bytes >= STEP_BYTES {
            break layout::suffix(&key).to_vec();
        }
        bytes += value.len();
        records.push((key, value));
    };
    drop(scan);
    for (key, value) in &records {
        visit(store, Existing { position: layout::suffix(key), value })?;
    }
    Ok(range)
}
