//! Chooses how to find a selection's documents: by the records in shard key order, or through one index.

use std::sync::Arc;

use shardine_catalog::IndexId;
use shardine_protocol::read::{Hint, Resume};
use shardine_query::{Bounds, Direction, Filter, KeyRange, RangeSet, Sort};
use shardine_replica::{Scan, Slice, View};
use shardine_wire::{Code, Result, error};

use crate::store::layout::{self, Table};
use crate::store::{Collection, IndexTable};

/// Rival plans are run side by side for up to this many keys, and the first to run out wins. There are no statistics.
const TRIAL_KEYS: usize = 1000;

pub struct Plan {
    pub records: Table,
    /// `None` scans the records.
    pub index: Option<Arc<IndexTable>>,
    /// The stored keys to scan.
    pub ranges: RangeSet,
    /// The multikey fields that `ranges` allow for.
    pub multikey: u32,
    pub direction: Direction,
    /// The scan yields the order that was asked for.
    pub is_sorted: bool,
    pub bounded_fields: usize,
    point_fields: usize,
}

pub struct Planner<'a> {
    pub collection: &'a Collection,
    /// The shard keys to look in.
    pub scope: &'a RangeSet,
    pub filter: &'a Filter,
    pub sort: Option<&'a Sort>,
    /// Only the first few documents are wanted, so a scan in the sort's order can stop early.
    pub is_limited: bool,
}

impl Planner<'_> {
    pub fn choose(&self, view: &impl View, hint: Option<Hint>) -> Result<Plan> {
        match hint {
            Some(Hint::Natural(direction)) => {
                return Ok(Plan { direction, is_sorted: self.sort.is_none(), ..self.by_records() });
            }
            Some(Hint::Index(id)) => return self.by_id(id, None),
            None => {}
        }
        let mut plans = Vec::new();
        for index in self.collection.usable_indexes() {
            let plan = self.by_index(index, index.multikey);
            if plan.is_lookup() && plan.ranges.ranges().len() <= 1 {
                return Ok(plan);
            }
            plans.extend((plan.bounded_fields > 0 || self.sort.is_some() && plan.is_sorted).then_some(plan));
        }
        plans.push(self.by_records());
        if plans.iter().any(|plan| plan.bounded_fields > 0) {
            plans.retain(|plan| plan.bounded_fields > 0 || self.is_limited && self.sort.is_some() && plan.is_sorted);
        }
        // The records win a tie, since they need no second lookup.
        let promise = |plan: &Plan| {
            (
                self.is_limited && plan.is_sorted,
                plan.point_fields,
                plan.bounded_fields,
                plan.is_sorted,
                plan.index.is_none(),
            )
        };
        plans.sort_by_key(|plan| std::cmp::Reverse(promise(plan)));
        let winner = if plans.len() > 1 && plans.iter().any(|plan| plan.bounded_fields > 0) {
            shortest(view, &plans)
        } else {
            0
        };
        Ok(plans.swap_remove(winner))
    }

    /// The plan that made `resume`, perhaps on another shard.
    pub fn resume(&self, resume: &Resume) -> Result<Plan> {
        let plan = match resume.index {
            Some(id) => self.by_id(id, Some(resume.multikey))?,
            None => self.by_records(),
        };
        Ok(Plan { direction: resume.direction, is_sorted: !resume.is_sorted_in_memory, ..plan })
    }

    fn by_id(&self, id: IndexId, multikey: Option<u32>) -> Result<Plan> {
        if self.collection.spec.index(id).is_some_and(|index| self.collection.is_clustered(index)) {
            return Ok(self.by_records());
        }
        let index = self.collection.usable_indexes().find(|stored| stored.index.id == id);
        // A router knows of a new index a moment before its shards do, so a hint is worth sending again.
        let code = if multikey.is_some() { Code::QueryPlanKilled } else { Code::StaleConfig };
        let index = index.ok_or_else(|| shardine_wire::Error::new(code, "the query's index was dropped"))?;
        Ok(self.by_index(index, multikey.unwrap_or(index.multikey)))
    }

    pub fn by_records(&self) -> Plan {
        let key = &self.collection.spec.key;
        let bounds = key.bounds(self.filter, 0);
        let direction = self.sort.map_or(Some(Direction::Forward), |sort| key.scan_direction(sort, &bounds));
        self.plan(None, bounds.ranges.intersect(self.scope), 0, direction, &bounds)
    }

    fn by_index(&self, stored: &Arc<IndexTable>, multikey: u32) -> Plan {
        let pattern = &stored.index.pattern;
        let mut bounds = pattern.bounds(self.filter, multikey);
        let is_ordered = multikey == 0 && !stored.has_long_keys;
        let direction = match self.sort {
            Some(sort) => pattern.scan_direction(sort, &bounds).filter(|_| is_ordered),
            None => Some(Direction::Forward),
        };
        let mut ranges = std::mem::take(&mut bounds.ranges);
        if ranges.ranges().iter().any(|range| layout::is_long(&range.start) || layout::is_long(&range.end)) {
            let are_whole_keys = bounds.point_fields == pattern.fields().len();
            let stored_range = |range: &KeyRange| match range.as_prefix().filter(|_| are_whole_keys) {
                Some(key) => KeyRange::prefix(&layout::stored_index_key(key)),
                None => layout::stored_index_range(range.clone()),
            };
            ranges = ranges.ranges().iter().map(stored_range).collect();
        }
        self.plan(Some(stored.clone()), ranges, multikey, direction, &bounds)
    }

    fn plan(
        &self,
        index: Option<Arc<IndexTable>>,
        ranges: RangeSet,
        multikey: u32,
        direction: Option<Direction>,
        bounds: &Bounds,
    ) -> Plan {
        Plan {
            records: self.collection.records,
            index,
            ranges,
            multikey,
            direction: direction.unwrap_or(Direction::Forward),
            is_sorted: direction.is_some(),
            bounded_fields: bounds.bounded_fields,
            point_fields: bounds.point_fields,
        }
    }
}

/// The place of the first plan to run out of keys in the trial, or 0 if none does.
fn shortest(view: &impl View, plans: &[Plan]) -> usize {
    let mut scans: Vec<Scan> = plans.iter().map(|plan| plan.scan(view, None)).collect();
    (0..TRIAL_KEYS).find_map(|_| scans.iter_mut().position(|scan| scan.next().is_none())).unwrap_or(0)
}

impl Plan {
    /// Whether each range is one whole key of a unique index, which is fetched rather than scanned for.
    fn is_lookup(&self) -> bool {
        let index = self.index.as_ref().map(|stored| &stored.index);
        index.is_some_and(|index| index.unique && self.point_fields == index.pattern.fields().len())
    }

    /// The records or the index entries past `after`. A unique index's entries take the form of any other's.
    pub fn scan<'a>(&'a self, view: &'a impl View, after: Option<&'a [u8]>) -> Scan<'a> {
        let forward = self.direction == Direction::Forward;
        let table = self.index.as_ref().map_or(self.records, |stored| stored.table);
        let is_unique = self.index.as_ref().is_some_and(|stored| stored.index.unique);
        // A unique key may have positions on both sides of `after`, so it is read again.
        let edge = after.map(|after| match (is_unique, forward) {
            (true, true) => layout::split_entry(after).0.to_vec(),
            (true, false) => layout::successor(layout::split_entry(after).0),
            (false, true) => layout::successor(after),
            (false, false) => after.to_vec(),
        });
        let ranges = self.ranges.ranges();
        let ranges = match &edge {
            Some(edge) if forward => &ranges[ranges.partition_point(|range| range.end <= *edge)..],
            Some(edge) => &ranges[..ranges.partition_point(|range| range.start < *edge)],
            None => ranges,
        };
        let is_lookup = self.is_lookup();
        let scan_range = move |range: &KeyRange| -> Scan<'a> {
            let (start, end) = (&range.start, &range.end);
            if let Some(key) = range.as_prefix().filter(|_| is_lookup).map(|key| table.key(key)) {
                Box::new(view.get(&key).transpose().map(|value| Ok((key.into(), value?))).into_iter())
            } else if forward {
                view.scan(&table.key(edge.as_ref().map_or(start, |edge| start.max(edge))), &table.key(end))
            } else {
                view.scan_back(&table.key(start), &table.key(edge.as_ref().map_or(end, |edge| end.min(edge))))
            }
        };
        let stored: Scan = match ranges {
            [range] => scan_range(range),
            _ if forward => Box::new(ranges.iter().flat_map(scan_range)),
            _ => Box::new(ranges.iter().rev().flat_map(scan_range)),
        };
        if !is_unique {
            return stored;
        }
        let is_past = move |entry: &[u8]| after.is_none_or(|after| if forward { entry > after } else { entry < after });
        Box::new(stored.flat_map(move |stored| {
            let Ok((key, positions)) = stored else { return vec![stored] };
            let entries =
                layout::positions_in(&positions).map(|position| table.entry_key(layout::suffix(&key), position));
            let entries = entries.filter(|entry| is_past(layout::suffix(entry)));
            let mut entries: Vec<_> = entries.map(|entry| Ok((Slice::from(entry), Slice::default()))).collect();
            if !forward {
                entries.reverse();
            }
            entries
        }))
    }

    pub fn fetch(&self, view: &impl View, position: &[u8]) -> Result<Slice> {
        let record = view.get(&self.records.key(position))?;
        record.ok_or_else(|| error!(InternalError, "an index has an entry for a document that is not there"))
    }
}
