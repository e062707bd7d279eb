//! A plan as the tree of stages that MongoDB's tools read.

use std::sync::Arc;

use bson::raw::{RawDocumentBuf, cstr};
use bson::rawdoc;
use shardine_protocol::Handle;
use shardine_protocol::read::{Explain, Output};
use shardine_query::Direction;
use shardine_wire::{Doc, Result};

use super::{Criteria, Reading, Source};
use crate::shard::Shard;

impl Handle<Explain> for Shard {
    async fn handle(self: &Arc<Self>, Explain { scope, work }: Explain) -> Result<Doc> {
        let Reading { collection, ranges, snapshot } = self.read(&scope)?;
        let criteria = Criteria::compile(work.selection.clone())?;
        let plan = criteria.plan(&snapshot, &collection, &ranges, work.limit.is_some())?;
        let direction = if plan.direction == Direction::Forward { "forward" } else { "backward" };

        let is_keyed = plan.bounded_fields > 0 || criteria.sort.is_some() && plan.is_sorted;
        let clustered = collection.spec.indexes.iter().find(|index| is_keyed && collection.is_clustered(index));
        let index = plan.index.as_ref().map(|stored| &stored.index).or(clustered);
        let mut stage = match index {
            Some(index) => rawdoc! { "stage": "FETCH", "inputStage": {
                "stage": "IXSCAN",
                "keyPattern": index.pattern.to_document(),
                "indexName": index.name.as_str(),
                "isMultiKey": plan.multikey != 0,
                "isUnique": index.unique,
                "isClustered": plan.index.is_none(),
                "direction": direction,
                "boundedFields": plan.bounded_fields as i32,
                "ranges": plan.ranges.ranges().len() as i32,
            } },
            None if is_keyed => rawdoc! { "stage": "CLUSTERED_IXSCAN", "direction": direction },
            None => rawdoc! { "stage": "COLLSCAN", "direction": direction },
        };
        if !criteria.filter.is_empty() {
            stage.append(cstr!("filter"), &*work.selection.filter);
        }
        let above = |mut outer: RawDocumentBuf, inner: RawDocumentBuf| {
            outer.append(cstr!("inputStage"), inner);
            outer
        };
        if let Some(sort) = work.selection.sort.as_ref().filter(|_| !plan.is_sorted) {
            stage = above(rawdoc! { "stage": "SORT", "sortPattern": sort }, stage);
        }
        if let Some(limit) = work.limit {
            stage = above(rawdoc! { "stage": "LIMIT", "limitAmount": limit as i64 }, stage);
        }
        if matches!(work.output, Output::Count) {
            stage = above(rawdoc! { "stage": "COUNT" }, stage);
        }
        Ok(stage.into())
    }
}
