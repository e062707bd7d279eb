//! Deletes the documents that TTL indexes say have expired.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use bson::oid::ObjectId;
use bson::raw::{CStr, RawBson, RawDocumentBuf};
use bson::{DateTime, rawdoc};
use shardine_catalog::{CollectionId, Index};
use shardine_protocol::read::{Hint, Selection};
use shardine_query::{Context, lookup};
use shardine_replica::{Origin, View};
use shardine_wire::Result;

use crate::read::{Criteria, Match, Selector, Source, Visitor};
use crate::shard::{Deadline, STEP_BYTES, STEP_DOCUMENTS, Shard};
use crate::store::{Existing, Store, layout};

/// MongoDB's interval. A new leader does not wait for it.
const PASS_INTERVAL: Duration = Duration::from_secs(60);
/// How many documents one index deletes before the others have their turn.
const TURN_DOCUMENTS: usize = 50_000;

struct Positions(Vec<Vec<u8>>);

impl Visitor for Positions {
    fn visit(&mut self, found: &Match) -> Result<ControlFlow<()>> {
        self.0.push(found.position.to_vec());
        Ok(if self.0.len() < TURN_DOCUMENTS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }
}

impl Shard {
    pub async fn expire_documents_forever(self: &Arc<Self>) {
        loop {
            let mut has_more = false;
            for collection in self.collections.all() {
                for index in collection
                    .spec
                    .indexes
                    .iter()
                    .filter(|index| index.expire_after_seconds.is_some() && index.pattern.is_plain())
                {
                    match self.expire_some(collection.spec.id, index).await {
                        Ok(is_done) => has_more |= !is_done,
                        Err(error) => {
                            tracing::warn!(namespace = ?collection.spec.namespace.as_str(), %error, "cannot expire documents")
                        }
                    }
                }
            }
            if !has_more {
                tokio::time::sleep(PASS_INTERVAL).await;
            }
        }
    }

    /// Returns whether it found all that had expired. A range that is changing hands is left to its next owner.
    async fn expire_some(self: &Arc<Self>, id: CollectionId, index: &Index) -> Result<bool> {
        let (collection, snapshot) = self.current(id)?;
        let scope = collection.owned.subtract(&collection.fenced.iter().cloned().collect());
        let criteria = expired_by(index)?;
        let plan = criteria.planner(&collection, &scope, false).choose(&snapshot)?;
        let selector = Selector::new(criteria.clone(), plan, scope, None).covering(|| Some(Vec::new()));
        let search = selector.run(self, &collection, snapshot, Deadline::after(None), Positions(Vec::new()));
        let (_, Positions(mut positions), is_done) = search.await?;
        while !positions.is_empty() {
            let (criteria, index) = (criteria.clone(), index.clone());
            let step =
                move |store: &mut Store| delete_some(store, id, &index, &criteria, &mut positions).map(|()| positions);
            positions = self.write_in_background(step).await?;
            // One step at a time, so that clients' writes never queue behind many.
            self.barrier().await?;
        }
        Ok(is_done)
    }
}

/// An array expires with its earliest date. In a clustered collection, an ObjectId counts as its time.
fn expired_by(index: &Index) -> Result<Arc<Criteria>> {
    let lifetime = index.expire_after_seconds.unwrap_or_default().saturating_mul(1000);
    let cutoff = DateTime::now().timestamp_millis().saturating_sub(lifetime);
    let path = <&CStr>::try_from(index.pattern.fields()[0].path.as_str())?;
    let mut filter = RawDocumentBuf::from_iter([(path, rawdoc! { "$lt": DateTime::from_millis(cutoff) })]);
    if index.is_primary() {
        let id = ObjectId::from_parts((cutoff / 1000).max(0) as u32, [0; 5], [0; 3]);
        filter = rawdoc! { "$or": [filter, { "_id": { "$lt": id } }] };
    }
    // Only the documents in a partial index expire, and a hidden one still counts.
    if let Some(partial) = lookup(&index.definition, "partialFilterExpression") {
        filter = rawdoc! { "$and": [filter, RawBson::from(partial)] };
    }
    let (hint, context) =
        (Some(Hint::Index(index.id, None)), Context::with_collation(index.indexer.collation().clone()));
    Criteria::compile(Selection { filter: filter.into(), sort: None, hint, context })
}

fn delete_some(
    store: &mut Store,
    id: CollectionId,
    index: &Index,
    criteria: &Criteria,
    positions: &mut Vec<Vec<u8>>,
) -> Result<()> {
    let (collection, mut bytes) = (store.collections.get(id)?, 0);
    if collection.spec.index(index.id) != Some(index) {
        positions.clear();
    }
    for _ in 0..STEP_DOCUMENTS {
        let Some(position) = positions.pop_if(|_| bytes < STEP_BYTES) else { break };
        if collection.check_writable(&position).is_ok()
            && let Some(value) = store.writer.get(&collection.records.key(&position))?
            && criteria.filter.matches(layout::document_in(&value)?)?
        {
            bytes += value.len();
            store.put(&collection, Some(Existing { position: &position, value: &value }), None, Origin::Client)?;
        }
    }
    Ok(())
}
