//! Keeps a capped collection within its limits. It is never sharded, so its records are in the order of their inserts.

use std::sync::Arc;

use shardine_catalog::CollectionId;
use shardine_protocol::Handle;
use shardine_protocol::write::Trim;
use shardine_query::KeyRange;
use shardine_replica::Origin;
use shardine_wire::Result;

use crate::shard::{STEP_DOCUMENTS, Shard};
use crate::store::{Collection, Existing, Store, layout};

/// Deletes up to a step's worth of the oldest documents, but never the last. Returns whether more are to go.
pub fn evict(store: &mut Store, collection: &Collection) -> Result<bool> {
    let Some(cap) = collection.spec.options.cap else { return Ok(false) };
    let (mut oldest, all) = (collection.oldest.lock(), KeyRange::all());
    for _ in 0..STEP_DOCUMENTS {
        let size = store.chunks.size_of(collection.spec.id, &all).unwrap_or_default();
        if size.documents <= 1 || size.bytes <= cap.bytes && cap.documents.is_none_or(|most| size.documents <= most) {
            return Ok(false);
        }
        let rest = KeyRange { start: oldest.clone(), end: all.end.clone() };
        let Some((key, value)) = collection.records.scan(&store.writer, &rest).next().transpose()? else {
            return Ok(false);
        };
        let position = layout::suffix(&key);
        collection.check_writable(position)?;
        store.put(collection, Some(Existing { position, value: &value }), None, Origin::Client)?;
        *oldest = layout::successor(position);
    }
    Ok(true)
}

impl Shard {
    /// Finishes what [`evict`] has left. If it cannot, the next insert does.
    pub(super) async fn trim(&self, id: CollectionId) -> Result<()> {
        loop {
            self.tenure.wait_for_room().await?;
            if !self.commit(|store| evict(store, &*store.collections.get(id)?)).await? {
                return Ok(());
            }
        }
    }
}

impl Handle<Trim> for Shard {
    async fn handle(self: &Arc<Self>, Trim { collection }: Trim) -> Result<()> {
        self.trim(collection).await
    }
}
