//! Chooses among plans. There are no statistics: rivals are tried side by side.

use std::cmp::Reverse;
use std::sync::Arc;

use shardine_catalog::{Index, IndexId};
use shardine_protocol::read::Hint;
use shardine_query::{Clause, KeyKind};
use shardine_replica::View;
use shardine_wire::{Result, bail, error};

use super::build::{Candidate, STRANDS_MAX};
use super::{Plan, Planner};
use crate::store::{IndexTable, layout};

/// The first rival to run out within this many keys wins.
const TRIAL_KEYS: usize = 1000;
/// If none does, this many documents of each show what share of them match.
const SAMPLE_DOCUMENTS: usize = 64;
/// About how many records a scan reads in the time of one fetch.
const FETCH_COST: usize = 4;
/// A guess at how much sooner a plan ends if it can stop at the limit.
const EARLY_END_GAIN: usize = 32;
/// How many of a filter's `$or`s are tried.
const DISJUNCTIONS_MAX: usize = 3;

/// Indexes, and `None` for the records.
trait Tables<'a>: Iterator<Item = Option<&'a Arc<IndexTable>>> + Clone {}

impl<'a, T: Iterator<Item = Option<&'a Arc<IndexTable>>> + Clone> Tables<'a> for T {}

impl<'a> Planner<'a> {
    pub fn choose(&self, view: &impl View) -> Result<Plan> {
        self.ranked(view).map(|mut plans| plans.swap_remove(0))
    }

    /// The winner, and then its rivals.
    pub fn ranked(&self, view: &impl View) -> Result<Vec<Plan>> {
        self.bind()?;
        let mut plans = match self.criteria.hint() {
            Some(_) if self.criteria.has_text => bail!(BadValue, "$text takes no hint and no $natural order"),
            Some(Hint::Natural(_)) if self.criteria.filter.near().is_some() => {
                bail!(BadValue, "$near takes no $natural order")
            }
            Some(Hint::Natural(direction)) => vec![Plan { direction: *direction, ..self.by_records() }],
            Some(Hint::Index(id, _)) => self.hinted(view, *id)?,
            _ => match self.rivals(
                view,
                self.tables().filter(|table| table.is_none_or(|stored| self.criteria.allows(stored.index.id))),
            ) {
                none if none.is_empty() => self.rivals(view, self.tables()),
                allowed => allowed,
            },
        };
        if plans.is_empty() {
            bail!(291, "no index can serve the query: $text, $near and a hinted index each need one that fits");
        }
        self.rank(view, &mut plans)?;
        Ok(plans)
    }

    /// Tells `$text` and `$geoNear` what they need to know of the collection's indexes.
    pub(super) fn bind(&self) -> Result<()> {
        let (filter, indexes) = (&self.criteria.filter, &self.collection.spec.indexes);
        let path_of = |index: &'a Index, kind| {
            index.pattern.fields().iter().find(|field| field.kind == kind).map(|field| &field.path)
        };
        if self.criteria.has_text {
            let index = indexes.iter().find(|index| path_of(index, KeyKind::Text).is_some());
            index.ok_or_else(|| error!(IndexNotFound, "text index required for $text query"))?.indexer.bind(filter);
        }
        if let Some(near) = filter.near().filter(|near| near.path().is_none()) {
            let paths = |kind| {
                indexes
                    .iter()
                    .filter(|index| !index.hidden)
                    .filter_map(|index| path_of(index, kind))
                    .collect::<Vec<_>>()
            };
            match (&paths(KeyKind::Flat)[..], &paths(KeyKind::Sphere)[..]) {
                ([path], _) | ([], [path]) => near.default_to(path),
                _ => bail!(IndexNotFound, "$geoNear needs a 'key', unless there is just one 2d or 2dsphere index"),
            }
        }
        Ok(())
    }

    fn hinted(&self, view: &impl View, id: IndexId) -> Result<Vec<Plan>> {
        let is_clustered = self.collection.spec.index(id).is_some_and(|index| self.collection.is_clustered(index));
        let stored = self.collection.usable_indexes().find(|stored| stored.index.id == id);
        if stored.is_none() && !is_clustered {
            // A router knows of a new index a moment before its shards do, so a hint is worth sending again.
            bail!(StaleConfig, "the shard does not have the hinted index");
        }
        let candidates = self.serving(self.criteria.filter.whole(), stored).into_iter();
        let plans: Vec<_> = candidates.map(|candidate| self.assemble(None, vec![candidate])).collect();
        // A wildcard index may serve each branch of an `$or` by another path.
        Ok(if plans.is_empty() { self.by_disjunctions(view, std::iter::once(stored)) } else { plans })
    }

    /// Leaves out the candidates that cannot do the clause's search, if it has one.
    fn serving(&self, clause: Clause<'a>, index: Option<&'a Arc<IndexTable>>) -> Vec<Candidate<'a>> {
        let is_text =
            |stored: &Arc<IndexTable>| stored.index.pattern.fields().iter().any(|field| field.kind == KeyKind::Text);
        if self.criteria.has_text && clause.has_text() && !index.is_some_and(is_text) {
            return Vec::new();
        }
        let near = self.criteria.filter.near();
        let serves = |candidate: &Candidate| near.is_none_or(|near| candidate.access.place_for(near).is_some());
        self.candidates(clause, index, None).filter(serves).collect()
    }

    /// The visible indexes, and then the records.
    fn tables(&self) -> impl Tables<'a> {
        self.collection.usable_indexes().filter(|stored| !stored.index.hidden).map(Some).chain([None])
    }

    fn rivals(&self, view: &impl View, tables: impl Tables<'a>) -> Vec<Plan> {
        let filter = &self.criteria.filter;
        let (mut narrow, mut wide) = (Vec::new(), Vec::new());
        for candidate in tables.clone().flat_map(|index| self.serving(filter.whole(), index)) {
            let (narrows, is_records) = (candidate.narrows() || filter.near().is_some(), candidate.index.is_none());
            if narrows
                || is_records
                || self.criteria.sort.as_ref().is_some_and(|sort| candidate.order(sort, true).is_some())
            {
                let plan = self.assemble(None, vec![candidate]);
                if matches!(&plan.strands[..], [only] if only.is_lookup()) {
                    return vec![plan];
                }
                if narrows { &mut narrow } else { &mut wide }.push(plan);
            }
        }
        narrow.extend(self.by_disjunctions(view, tables));
        if narrow.is_empty() {
            // The records need no second lookup.
            return Vec::from_iter(
                wide.into_iter().max_by_key(|plan| (plan.is_sorted, plan.route.scans[0].index.is_none())),
            );
        }
        narrow.extend(wide.into_iter().filter(|plan| self.can_end_early(plan)));
        narrow
    }

    fn by_disjunctions(&self, view: &impl View, tables: impl Tables<'a>) -> Vec<Plan> {
        let filter = &self.criteria.filter;
        let numbered = filter.disjunctions().take(DISJUNCTIONS_MAX).zip(0..);
        let tried =
            numbered.filter(|(branches, _)| (2..=STRANDS_MAX).contains(&branches.len()) && filter.near().is_none());
        let plan = |(branches, number)| {
            let best = Iterator::map(branches, |branch| self.best_for(view, branch, tables.clone()));
            Some(self.assemble(Some(number), best.collect::<Option<_>>()?))
        };
        tried.filter_map(plan).collect()
    }

    /// The best scan for one branch of an `$or`, if any narrows it.
    fn best_for(&self, view: &impl View, branch: Clause<'a>, tables: impl Tables<'a>) -> Option<Candidate<'a>> {
        let mut candidates: Vec<_> =
            tables.flat_map(|index| self.serving(branch, index)).filter(Candidate::narrows).collect();
        let promise = |candidate: &Candidate| {
            let is_sorted = self.criteria.sort.as_ref().is_some_and(|sort| candidate.order(sort, false).is_some());
            let bounds = &candidate.access.bounds;
            (is_sorted && bounds.bounded_fields > 0, bounds.point_fields, bounds.bounded_fields)
        };
        let best = candidates.iter().map(promise).max()?;
        candidates.retain(|candidate| promise(candidate) == best);
        let plans: Vec<_> = candidates.iter().map(|candidate| self.in_turn(None, vec![candidate.clone()])).collect();
        Some(candidates.swap_remove(shortest(view, &plans).unwrap_or(0)))
    }

    fn can_end_early(&self, plan: &Plan) -> bool {
        self.is_limited && plan.is_sorted && self.criteria.has_order()
    }

    fn rank(&self, view: &impl View, plans: &mut [Plan]) -> Result<()> {
        if plans.len() == 1 {
            return Ok(());
        }
        plans.sort_by_key(|plan| {
            let fields = plan.strands.iter().map(|strand| (strand.point_fields, strand.bounded_fields)).min();
            Reverse((
                self.can_end_early(plan),
                fields,
                plan.is_sorted,
                plan.strands.iter().all(|strand| strand.index.is_none()),
            ))
        });
        let winner = match shortest(view, plans) {
            Some(shortest) => shortest,
            None => {
                let yields = plans.iter().map(|plan| self.yield_of(view, plan)).collect::<Result<Vec<_>>>()?;
                (0..plans.len()).min_by_key(|place| Reverse(yields[*place])).unwrap_or(0)
            }
        };
        plans[..=winner].rotate_right(1);
        Ok(())
    }

    /// Every plan finds the same matches, so the one that finds most for its effort is the first to end.
    fn yield_of(&self, view: &impl View, plan: &Plan) -> Result<usize> {
        let mut matches = 0;
        for entry in plan.entries(view, None).take(SAMPLE_DOCUMENTS) {
            let entry = entry?;
            let strand = &plan.strands[entry.strand];
            let record =
                if strand.index.is_some() { plan.fetch(view, strand.position_in(&entry.key))? } else { entry.value };
            // The document may be an orphan, whose errors are nobody's.
            if self.criteria.filter.matches(layout::document_in(&record)?).unwrap_or(false) {
                matches += if strand.index.is_some() { 1 } else { FETCH_COST };
            }
        }
        Ok(if self.can_end_early(plan) { matches * EARLY_END_GAIN } else { matches })
    }
}

/// The place of the first plan to run out of keys in the trial, if one does.
fn shortest(view: &impl View, plans: &[Plan]) -> Option<usize> {
    if plans.len() == 1 {
        return Some(0);
    }
    let mut scans: Vec<_> = plans.iter().map(|plan| plan.entries(view, None)).collect();
    (0..TRIAL_KEYS).find_map(|_| scans.iter_mut().position(|scan| scan.next().is_none()))
}
