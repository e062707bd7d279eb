//! A selection, compiled.

use std::sync::Arc;

use shardine_catalog::IndexId;
use shardine_protocol::read::{Hint, Selection};
use shardine_query::{Context, Filter, RangeSet, Sort};
use shardine_replica::View;
use shardine_wire::Result;

use super::plan::{Plan, Planner};
use crate::store::Collection;

pub struct Criteria {
    pub filter: Filter,
    /// Without one, `$near` orders by distance.
    pub sort: Option<Sort>,
    pub(super) has_text: bool,
    selection: Selection,
}

impl Criteria {
    pub fn compile(selection: Selection) -> Result<Arc<Criteria>> {
        let filter = Filter::parse(&selection.filter, &selection.context)?;
        let sort = selection.sort.as_deref().filter(|sort| filter.near().is_none() || **sort != *Sort::nearest_first());
        let sort = sort.map(|sort| Sort::parse(sort, &selection.context)).transpose()?;
        Ok(Arc::new(Criteria { has_text: filter.has_text(), filter, sort, selection }))
    }

    pub fn context(&self) -> &Context {
        &self.selection.context
    }

    pub(super) fn hint(&self) -> Option<&Hint> {
        self.selection.hint.as_ref().filter(|hint| !matches!(hint, Hint::Among(_)))
    }

    pub(super) fn allows(&self, index: IndexId) -> bool {
        !matches!(&self.selection.hint, Some(Hint::Among(allowed)) if !allowed.contains(&index))
    }

    pub(super) fn has_order(&self) -> bool {
        self.sort.is_some() || self.filter.near().is_some()
    }

    pub fn planner<'a>(&'a self, collection: &'a Collection, scope: &'a RangeSet, is_limited: bool) -> Planner<'a> {
        Planner { collection, scope, criteria: self, is_limited }
    }

    /// The plan for an operation that is about to run.
    pub fn plan(&self, view: &impl View, collection: &Collection, scope: &RangeSet, is_limited: bool) -> Result<Plan> {
        self.planner(collection, scope, is_limited).choose(view).inspect(|plan| plan.count_use(collection))
    }
}
