//! Makes a collection what the catalog says, whether the change committed or not. Repeating it does nothing.

use std::sync::Arc;

use shardine_catalog::CollectionId;
use shardine_protocol::Handle;
use shardine_protocol::control::{Settle, Share, Size};
use shardine_query::{KeyRange, RangeSet};
use shardine_replica::blocking;
use shardine_wire::{ClusterTime, Result};

use crate::shard::Shard;
use crate::store::{IndexTable, Store, layout};

impl Handle<Settle> for Shard {
    async fn handle(self: &Arc<Self>, Settle { change, addressee, collection: id, share }: Settle) -> Result<()> {
        self.peek(|store| store.check_is(addressee))?;
        let Some(_turn) = self.begin_settling(id, change).await? else { return self.barrier().await };
        let measured = self.measure_new_chunks(id, share.as_ref().map_or(&[], |share| &share.chunks)).await?;
        self.commit(|store| {
            match (share, store.collections.get(id)) {
                (Some(share), _) => adopt(store, share, measured)?,
                (None, Ok(old)) => store.drop_collection(&old),
                (None, Err(_)) => {}
            }
            store.mark_settled(id, change);
            Ok(())
        })
        .await?;
        self.orphans_added.notify_one();
        Ok(())
    }
}

/// The sizes, at one time, of the chunks that the counters cannot give.
#[derive(Default)]
struct Measured {
    time: ClusterTime,
    chunks: Vec<(KeyRange, Size)>,
}

impl Shard {
    async fn measure_new_chunks(&self, id: CollectionId, chunks: &[KeyRange]) -> Result<Measured> {
        let Ok(collection) = self.collections.get(id) else { return Ok(Measured::default()) };
        let (unknown, commit) = self.write(|store| {
            store.chunks.start_journal(id);
            chunks.iter().filter(|range| store.chunks.size_of(id, range).is_none()).cloned().collect::<Vec<_>>()
        });
        if unknown.is_empty() {
            return Ok(Measured::default());
        }
        commit.await?;
        let snapshot = self.tenure.snapshot();
        blocking(move || {
            let measure = |range: KeyRange| {
                let records = collection.records.scan(&snapshot, &range);
                let sizes = records.map(|record| Ok(Size::of(layout::document_in(&record?.1)?.as_bytes().len())));
                Ok((range, sizes.sum::<Result<Size>>()?))
            };
            Ok(Measured { chunks: unknown.into_iter().map(measure).collect::<Result<_>>()?, time: snapshot.time() })
        })
        .await
    }
}

fn adopt(store: &mut Store, share: Share, mut measured: Measured) -> Result<()> {
    let id = share.spec.id;
    share.former.inspect(|former| store.rename_collection(*former, &share.spec));
    let mut collection = store.collection_or_new(&share.spec)?;
    let holding = |chunks: &[(KeyRange, Size)], key: &[u8]| {
        Some(chunks.partition_point(|(range, _)| *range.end <= *key))
            .filter(|place| chunks.get(*place).is_some_and(|(range, _)| range.contains(key)))
    };
    for (position, change) in store.chunks.end_journal(id, measured.time) {
        if let Some(place) = holding(&measured.chunks, &position) {
            measured.chunks[place].1 = measured.chunks[place].1 + change;
        }
    }
    if let Some(span) = &share.span {
        let sized = |range: &KeyRange| {
            let scanned = || holding(&measured.chunks, &range.start).map(|place| measured.chunks[place].1);
            (range.clone(), store.chunks.size_of(id, range).or_else(scanned).unwrap_or_default())
        };
        let chunks = share.chunks.iter().map(sized).collect();
        let held = store.chunks.replace(id, span, chunks);
        let kept: RangeSet = share.chunks.into_iter().collect();
        collection.orphans = collection.orphans.union(&held.subtract(&kept));
        collection.incoming = None;
        collection.owned = Arc::new(store.chunks.owned(&collection));
    }
    for dropped in collection.indexes.extract_if(.., |stored| share.spec.index(stored.index.id).is_none()) {
        store.writer.discard_prefix(&dropped.table.prefix());
    }
    for stored in &mut collection.indexes {
        if let Some(changed) = share.spec.index(stored.index.id).filter(|index| **index != stored.index) {
            *stored = Arc::new(IndexTable { index: changed.clone(), usage: Arc::default(), ..**stored });
        }
    }
    (collection.spec, collection.version, collection.fenced) = (share.spec, share.version, None);
    store.save(collection);
    Ok(())
}
