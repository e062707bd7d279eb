//! Plans as the trees of stages that MongoDB's tools read.

use std::sync::Arc;

use bson::raw::{RawArrayBuf, RawDocumentBuf, cstr};
use bson::rawdoc;
use shardine_catalog::Index;
use shardine_protocol::Handle;
use shardine_protocol::read::{Explain, Output, Work};
use shardine_query::{Direction, KeyKind, lookup};
use shardine_wire::{Doc, Result};

use super::plan::{Plan, Strand, Walk};
use super::query::fields_read;
use super::{Criteria, Reading, Selector, Source};
use crate::shard::Shard;
use crate::store::Collection;

impl Handle<Explain> for Shard {
    async fn handle(self: &Arc<Self>, Explain { scope, work }: Explain) -> Result<Doc> {
        let Reading { collection, ranges, snapshot } = self.read(&scope)?;
        let criteria = Criteria::compile(work.selection.clone())?;
        let plans = criteria.planner(&collection, &ranges, work.limit.is_some()).ranked(&snapshot)?;
        let mut trees = plans.into_iter().map(|plan| {
            let selector = Selector::new(criteria.clone(), plan, ranges.clone(), None);
            tree(&selector.covering(|| fields_read(&work.output)), &criteria, &collection, &work)
        });
        let winner = trees.next().unwrap_or_default();
        Ok(rawdoc! { "winningPlan": winner, "rejectedPlans": trees.collect::<RawArrayBuf>() }.into())
    }
}

fn tree(selector: &Selector, criteria: &Criteria, collection: &Collection, work: &Work) -> RawDocumentBuf {
    let plan = &selector.plan;
    let mut scans: Vec<_> = plan.strands.iter().map(|strand| scan(plan, strand, collection)).collect();
    let mut stage = match scans.len() {
        0 => rawdoc! { "stage": "EOF" },
        1 => scans.remove(0),
        _ => {
            rawdoc! { "stage": if plan.walk == Walk::Merged { "SORT_MERGE" } else { "OR" }, "inputStages": RawArrayBuf::from_iter(scans) }
        }
    };
    let indexes = || plan.strands.iter().filter_map(|strand| index_of(strand, collection));
    if indexes().next().is_some() && !selector.is_covering() {
        stage = above(rawdoc! { "stage": "FETCH" }, stage);
    }
    if !criteria.filter.is_empty() {
        stage.append(cstr!("filter"), &*work.selection.filter);
    }
    if criteria.has_text {
        stage = above(rawdoc! { "stage": "TEXT_MATCH" }, stage);
    }
    if plan.walk == Walk::Nearest {
        let is_flat = indexes().any(|index| index.pattern.fields()[0].kind == KeyKind::Flat);
        stage = above(rawdoc! { "stage": if is_flat { "GEO_NEAR_2D" } else { "GEO_NEAR_2DSPHERE" } }, stage);
    }
    if !plan.is_sorted {
        let by_distance = || shardine_query::Sort::nearest_first().into();
        stage = above(
            rawdoc! { "stage": "SORT", "sortPattern": &work.selection.sort.clone().unwrap_or_else(by_distance) },
            stage,
        );
    }
    if let Some(limit) = work.limit {
        stage = above(rawdoc! { "stage": "LIMIT", "limitAmount": limit as i64 }, stage);
    }
    match work.output {
        Output::Count => above(rawdoc! { "stage": "COUNT" }, stage),
        _ if selector.is_covering() => above(rawdoc! { "stage": "PROJECTION_COVERED" }, stage),
        _ => stage,
    }
}

fn above(mut outer: RawDocumentBuf, inner: RawDocumentBuf) -> RawDocumentBuf {
    outer.append(cstr!("inputStage"), inner);
    outer
}

/// The index that the strand scans, or that the records serve as.
fn index_of<'a>(strand: &'a Strand, collection: &'a Collection) -> Option<&'a Index> {
    let clustered = || {
        collection.spec.indexes.iter().find(|index| strand.is_keyed && !index.hidden && collection.is_clustered(index))
    };
    strand.index.as_ref().map(|stored| &stored.index).or_else(clustered)
}

fn scan(plan: &Plan, strand: &Strand, collection: &Collection) -> RawDocumentBuf {
    let direction = if plan.direction == Direction::Forward { "forward" } else { "backward" };
    let Some(index) = index_of(strand, collection) else {
        return rawdoc! { "stage": if strand.is_keyed { "CLUSTERED_IXSCAN" } else { "COLLSCAN" }, "direction": direction };
    };
    let mut stage = rawdoc! {
        "stage": "IXSCAN",
        "keyPattern": index.key().to_owned(),
        "indexName": index.name.as_str(),
        "isMultiKey": strand.index.as_ref().is_some_and(|stored| stored.shape.multikey != 0),
        "isUnique": index.unique,
        "isSparse": lookup(&index.definition, "sparse") == Some(true.into()),
        "isPartial": lookup(&index.definition, "partialFilterExpression").is_some(),
        "isClustered": strand.index.is_none(),
        "direction": direction,
        "boundedFields": strand.bounded_fields as i32,
        "ranges": strand.ranges.ranges().len() as i32,
    };
    index.indexer.collation().specification().inspect(|collation| stage.append(cstr!("collation"), &***collation));
    stage
}
