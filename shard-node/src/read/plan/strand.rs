//! Ranges of one table, scanned in order.

use std::sync::Arc;

use shardine_query::{Direction, KeyRange, RangeSet};
use shardine_replica::{Scan, Slice, View};

use crate::store::IndexTable;
use crate::store::layout::{self, Table};

#[derive(Clone)]
pub struct Strand {
    /// `None` scans the records.
    pub index: Option<Arc<IndexTable>>,
    pub table: Table,
    /// The stored keys to scan.
    pub ranges: RangeSet,
    /// What they all begin with, for a walk that orders them by the rest.
    pub prefix: Vec<u8>,
    /// Each range is one whole key.
    pub has_whole_keys: bool,
    /// The keys narrow the scan or give its order, as opposed to a scan of the collection.
    pub is_keyed: bool,
    pub bounded_fields: usize,
    pub point_fields: usize,
}

impl Strand {
    fn is_unique(&self) -> bool {
        self.index.as_ref().is_some_and(|stored| stored.index.unique)
    }

    /// Whether it reads at most one key of a unique index.
    pub fn is_lookup(&self) -> bool {
        self.is_unique() && self.has_whole_keys && self.ranges.ranges().len() <= 1
    }

    pub fn position_in<'a>(&self, key: &'a [u8]) -> &'a [u8] {
        if self.index.is_some() { layout::split_entry(layout::suffix(key)).1 } else { layout::suffix(key) }
    }

    /// The records or the index entries past `after`. A unique index's entries take the form of any other's.
    pub fn scan<'a>(&'a self, view: &'a impl View, direction: Direction, after: Option<Vec<u8>>) -> Scan<'a> {
        let (forward, table, is_unique) = (direction == Direction::Forward, self.table, self.is_unique());
        // A unique key may have positions on both sides of `after`, so it is read again.
        let edge = after.as_deref().map(|after| match (is_unique, forward) {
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
        let scan_range = move |range: &KeyRange| -> Scan<'a> {
            let (start, end) = (&range.start, &range.end);
            if let Some(key) = range.as_prefix().filter(|_| is_unique && self.has_whole_keys).map(|key| table.key(key))
            {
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
        Box::new(stored.flat_map(move |stored| {
            let Ok((key, positions)) = stored else { return vec![stored] };
            let is_past =
                |entry: &[u8]| after.as_deref().is_none_or(|after| if forward { entry > after } else { entry < after });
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
}
