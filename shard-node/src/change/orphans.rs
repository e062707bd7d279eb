//! Deletes the documents of ranges that the shard has given away. No reader needs them: a cursor follows its chunk.

use std::sync::Arc;
use std::time::Duration;

use shardine_catalog::CollectionId;
use shardine_query::{KeyRange, RangeSet};
use shardine_replica::Origin;
use shardine_wire::Result;

use super::build::visit_some;
use crate::shard::Shard;
use crate::store::Store;

/// After a failure, such as a full disk.
const RETRY_PAUSE: Duration = Duration::from_secs(10);

impl Shard {
    pub async fn clear_orphans_forever(self: &Arc<Self>) {
        loop {
            for collection in self.collections.all().iter().filter(|collection| !collection.orphans.is_empty()) {
                if let Err(error) = self.clear_orphans(collection.spec.id, KeyRange::all(), Pace::Gentle).await {
                    tracing::warn!(namespace = ?collection.spec.namespace.as_str(), %error, "cannot delete orphans");
                    tokio::time::sleep(RETRY_PAUSE).await;
                    self.orphans_added.notify_one();
                }
            }
            self.orphans_added.notified().await;
        }
    }

    pub(super) async fn clear_orphans(self: &Arc<Self>, id: CollectionId, within: KeyRange, pace: Pace) -> Result<()> {
        let within = Arc::new(RangeSet::from(within));
        loop {
            let within = within.clone();
            if !self.write_in_background(move |store| clear_some(store, id, &within)).await? {
                return Ok(());
            }
            if pace == Pace::Gentle {
                self.barrier().await?;
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    /// One step at a time, so that clients' writes never queue behind many.
    Gentle,
    /// A migration is waiting.
    Full,
}

/// Returns whether there was anything to do. A step keeps no state, so any number of callers can take turns.
fn clear_some(store: &mut Store, id: CollectionId, within: &RangeSet) -> Result<bool> {
    let Ok(collection) = store.collections.get(id) else { return Ok(false) };
    let Some(range) = collection.orphans.intersect(within).ranges().first().cloned() else { return Ok(false) };
    let rest = visit_some(store, &collection, range.clone(), |store, old| {
        store.put(&collection, Some(old), None, Origin::Migration)
    })?;
    let cleared = RangeSet::from(KeyRange { start: range.start, end: rest.start });
    store.edit(id, |collection| collection.orphans = collection.orphans.subtract(&cleared))?;
    Ok(true)
}
