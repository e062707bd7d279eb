//! Makes the plan that follows from some choices of index.

use std::sync::Arc;

use shardine_protocol::read::{Hint, Resume, Route, ScanChoice};
use shardine_query::{Access, Clause, Direction, KeyRange, Order, RangeSet, Sort};
use shardine_wire::{Result, error};

use super::{Plan, Planner, Strand, Walk};
use crate::store::{IndexTable, layout};

/// Each strand of a merge holds a scan open, and each branch of an `$or` is planned by itself.
pub(super) const STRANDS_MAX: usize = 200;

/// One way to find the matches of one clause.
#[derive(Clone)]
pub(super) struct Candidate<'a> {
    pub index: Option<&'a Arc<IndexTable>>,
    pub access: Access<'a>,
    choice: ScanChoice,
    /// Its entries are in the order of their keys.
    is_ordered: bool,
}

impl Candidate<'_> {
    /// Whether it reads less than the whole collection.
    pub fn narrows(&self) -> bool {
        self.access.bounds.bounded_fields > 0 || self.index.is_some_and(|stored| stored.index.indexer.is_selective())
    }

    pub fn order(&self, sort: &Sort, is_alone: bool) -> Option<Order> {
        self.access.order(sort, is_alone).filter(|_| self.is_ordered)
    }
}

impl<'a> Planner<'a> {
    /// The ways that an index offers, or the one that the records do. `multikey` is that of a plan being resumed.
    pub(super) fn candidates(
        &self,
        clause: Clause<'a>,
        index: Option<&'a Arc<IndexTable>>,
        multikey: Option<u32>,
    ) -> impl Iterator<Item = Candidate<'a>> + use<'a> {
        let hint = self.criteria.hint();
        let is_ordered = multikey.is_some() || index.is_none_or(|stored| !stored.shape.has_long_keys);
        let multikey = multikey.or(index.map(|stored| stored.shape.multikey)).unwrap_or(0);
        let accesses = match index {
            Some(stored) => stored.index.indexer.accesses(clause, multikey, hint.is_some()),
            None => vec![self.collection.spec.key.access(clause)],
        };
        accesses.into_iter().zip(0..).map(move |(access, number)| Candidate {
            index,
            access: if let Some(Hint::Index(_, Some(span))) = hint {
                access.spanning(KeyRange::clone(span))
            } else {
                access
            },
            choice: ScanChoice { index: index.map(|stored| stored.index.id), multikey, access: number },
            is_ordered,
        })
    }

    /// A scan of the records in their order, whatever order was asked for.
    pub fn by_records(&self) -> Plan {
        let records = self.candidates(self.criteria.filter.whole(), None, None);
        self.in_turn(None, records.collect())
    }

    /// The plan that made `resume`, perhaps on another shard.
    pub fn resume(&self, resume: &Resume) -> Result<Plan> {
        self.bind()?;
        let (filter, Route { disjunction, scans }) = (&self.criteria.filter, &resume.route);
        let branches = disjunction.and_then(|number| filter.disjunctions().nth(number as usize));
        let clauses: Vec<_> = branches.map_or_else(|| vec![filter.whole()], Iterator::collect);
        let again = |(clause, choice): (Clause<'a>, &ScanChoice)| {
            let stored = |id| self.collection.usable_indexes().find(|stored| stored.index.id == id).ok_or(());
            self.candidates(clause, choice.index.map(stored).transpose().ok()?, Some(choice.multikey))
                .nth(choice.access as usize)
        };
        let candidates = clauses.into_iter().zip(scans).map(again).collect::<Option<_>>();
        let candidates = candidates.ok_or_else(|| error!(QueryPlanKilled, "the query's index was dropped"))?;
        let plan = if resume.is_sorted_in_memory {
            self.in_turn(*disjunction, candidates)
        } else {
            self.assemble(*disjunction, candidates)
        };
        Ok(Plan { direction: resume.direction, ..plan })
    }

    /// A plan with a candidate for each clause, which yields the order that was asked for if it can.
    pub(super) fn assemble(&self, disjunction: Option<u32>, candidates: Vec<Candidate>) -> Plan {
        let ordered = match (&self.criteria.sort, self.criteria.filter.near(), &candidates[..]) {
            (Some(sort), _, [only]) => match only.order(sort, true) {
                Some(Order { direction, skipped }) if skipped == only.access.bounds.fixed_fields => {
                    Some((Walk::InTurn, direction, None))
                }
                order => order
                    .and_then(|order| Some((Walk::Merged, order.direction, Some(self.divided(only, order.skipped)?)))),
            },
            (Some(sort), ..) => {
                self.mergeable(&candidates, sort).map(|(direction, strands)| (Walk::Merged, direction, Some(strands)))
            }
            (None, Some(near), [only]) => {
                let strands = only.access.place_for(near).and_then(|before| self.divided(only, before));
                strands.map(|strands| (Walk::Nearest, Direction::Forward, Some(strands)))
            }
            _ => None,
        };
        let mut plan = self.in_turn(disjunction, candidates);
        if let Some((walk, direction, strands)) = ordered {
            plan = Plan { walk, direction, is_sorted: true, strands: strands.unwrap_or(plan.strands), ..plan };
            plan.may_repeat &= walk != Walk::Nearest;
            plan.strands.iter_mut().for_each(|strand| strand.is_keyed = true);
        }
        plan
    }

    pub(super) fn in_turn(&self, disjunction: Option<u32>, candidates: Vec<Candidate>) -> Plan {
        let (mut strands, mut scans, mut may_repeat) = (Vec::<Strand>::with_capacity(1), Vec::with_capacity(1), false);
        for mut candidate in candidates {
            let ranges = std::mem::take(&mut candidate.access.bounds.ranges);
            let strand = self.strand(&candidate, ranges);
            let has_one_key = strand.has_whole_keys && strand.ranges.ranges().len() <= 1;
            let is_multikey =
                candidate.access.may_repeat() || candidate.index.is_some_and(|stored| stored.shape.multikey != 0);
            may_repeat |= !scans.is_empty() || is_multikey && !has_one_key;
            scans.push(candidate.choice);
            match strands.iter_mut().find(|earlier| earlier.table == strand.table) {
                Some(earlier) => {
                    earlier.ranges = earlier.ranges.union(&strand.ranges);
                    earlier.has_whole_keys &= strand.has_whole_keys;
                }
                None => strands.push(strand),
            }
        }
        let shard_key = self.criteria.context().keeps_metadata.then(|| self.collection.spec.key.clone());
        let (records, is_sorted) = (self.collection.records, !self.criteria.has_order());
        Plan {
            records,
            strands,
            walk: Walk::InTurn,
            direction: Direction::Forward,
            is_sorted,
            may_repeat,
            shard_key,
            route: Route { disjunction, scans },
        }
    }

    /// The strands of branches whose indexes all end alike, in the order of the sort.
    fn mergeable(&self, candidates: &[Candidate], sort: &Sort) -> Option<(Direction, Vec<Strand>)> {
        let (mut shared, mut strands) = (None, Vec::new());
        for candidate in candidates {
            let Order { direction, skipped } = candidate.index.and(candidate.order(sort, false))?;
            let ending = (direction, candidate.access.rest(skipped)?);
            strands.extend(self.divided(candidate, skipped)?);
            if *shared.get_or_insert(ending) != ending || strands.len() > STRANDS_MAX {
                return None;
            }
        }
        Some((shared?.0, strands))
    }

    /// A strand for each value of the first `fields` fields.
    fn divided(&self, candidate: &Candidate, fields: usize) -> Option<Vec<Strand>> {
        let is_usable = |prefixes: &Vec<Vec<u8>>| {
            prefixes.len() <= STRANDS_MAX && !prefixes.iter().any(|prefix| layout::is_long(prefix))
        };
        let within = |prefix: Vec<u8>| {
            let ranges = candidate.access.bounds.ranges.intersect(&KeyRange::prefix(&prefix).into());
            Strand { prefix, ..self.strand(candidate, ranges) }
        };
        let prefixes =
            candidate.access.prefixes(fields).filter(|prefixes| candidate.is_ordered && is_usable(prefixes))?;
        Some(prefixes.into_iter().map(within).collect())
    }

    fn strand(&self, candidate: &Candidate, mut ranges: RangeSet) -> Strand {
        let (bounds, index) = (&candidate.access.bounds, candidate.index);
        let has_whole_keys = index.is_some_and(|stored| bounds.point_fields == stored.index.pattern.fields().len());
        if index.is_none() {
            ranges = ranges.intersect(self.scope);
        } else if ranges.ranges().iter().any(|range| layout::is_long(&range.start) || layout::is_long(&range.end)) {
            let stored_range = |range: &KeyRange| match range.as_prefix().filter(|_| has_whole_keys) {
                Some(key) => KeyRange::prefix(&layout::stored_index_key(key)),
                None => layout::stored_index_range(range.clone()),
            };
            ranges = ranges.ranges().iter().map(stored_range).collect();
        }
        Strand {
            index: index.cloned(),
            table: index.map_or(self.collection.records, |stored| stored.table),
            ranges,
            prefix: Vec::new(),
            has_whole_keys,
            is_keyed: index.is_some() || bounds.bounded_fields > 0,
            bounded_fields: bounds.bounded_fields,
            point_fields: bounds.point_fields,
        }
    }
}
