//! Ranges of encoded keys, and sets of them: what a chunk covers, what a shard owns and what a query must read.

use serde::{Deserialize, Serialize};

/// Above the first byte of any key, and of whatever is stored after one.
pub(crate) const ABOVE_KEYS: u8 = 0xFF;

/// From `start` up to, but not including, `end`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub start: Vec<u8>,
    pub end: Vec<u8>,
}

impl KeyRange {
    pub fn all() -> KeyRange {
        KeyRange::prefix(&[])
    }

    /// Every key that starts with `prefix`, which is the encoding of zero or more whole fields.
    pub fn prefix(prefix: &[u8]) -> KeyRange {
        KeyRange { start: prefix.to_vec(), end: [prefix, &[ABOVE_KEYS]].concat() }
    }

    /// The prefix that this range was made from, if it is such a range.
    pub fn as_prefix(&self) -> Option<&[u8]> {
        (self.end.split_last() == Some((&ABOVE_KEYS, &self.start))).then_some(&self.start)
    }

    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        *self.start <= *key && *key < *self.end
    }

    pub fn overlaps(&self, other: &KeyRange) -> bool {
        (&self.start).max(&other.start) < (&self.end).min(&other.end)
    }

    pub fn intersect(&self, other: &KeyRange) -> Option<KeyRange> {
        let (start, end) = ((&self.start).max(&other.start), (&self.end).min(&other.end));
        (start < end).then(|| KeyRange { start: start.clone(), end: end.clone() })
    }
}

/// Ranges in order, none empty, with a gap between any two.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RangeSet(Vec<KeyRange>);

impl RangeSet {
    pub fn all() -> RangeSet {
        KeyRange::all().into()
    }

    pub fn is_all(&self) -> bool {
        matches!(&self.0[..], [range] if range.start.is_empty() && *range.end >= [ABOVE_KEYS][..])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ranges(&self) -> &[KeyRange] {
        &self.0
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.ending_after(key).first().is_some_and(|range| *range.start <= *key)
    }

    /// Whether every key of `other` is in this set.
    pub fn covers(&self, other: &RangeSet) -> bool {
        // Each range of ours takes all of theirs that end within it, so neither side is walked further than the other.
        let mut uncovered = other.ranges();
        while let Some(first) = uncovered.first() {
            match self.ending_after(&first.start).first() {
                Some(ours) if ours.start <= first.start && first.end <= ours.end => {
                    uncovered = &uncovered[uncovered.partition_point(|range| range.end <= ours.end)..];
                }
                _ => return false,
            }
        }
        true
    }

    pub fn overlaps(&self, other: &RangeSet) -> bool {
        self.overlapping_pairs(other).next().is_some()
    }

    pub fn intersect(&self, other: &RangeSet) -> RangeSet {
        RangeSet(self.overlapping_pairs(other).filter_map(|(a, b)| a.intersect(b)).collect())
    }

    pub fn union(&self, other: &RangeSet) -> RangeSet {
        self.0.iter().chain(&other.0).cloned().collect()
    }

    pub fn subtract(&self, other: &RangeSet) -> RangeSet {
        let mut remaining = Vec::new();
        for range in &self.0 {
            let mut start = &range.start;
            for hole in other.overlapping(range) {
                if *start < hole.start {
                    remaining.push(KeyRange { start: start.clone(), end: hole.start.clone() });
                }
                start = &hole.end;
            }
            if *start < range.end {
                remaining.push(KeyRange { start: start.clone(), end: range.end.clone() });
            }
        }
        RangeSet(remaining)
    }

    fn ending_after(&self, key: &[u8]) -> &[KeyRange] {
        &self.0[self.0.partition_point(|range| *range.end <= *key)..]
    }

    fn overlapping<'a>(&'a self, range: &'a KeyRange) -> impl Iterator<Item = &'a KeyRange> {
        self.ending_after(&range.start).iter().take_while(|ours| ours.start < range.end)
    }

    /// Walks the smaller set and searches the larger, since a shard may own tens of thousands of ranges.
    fn overlapping_pairs<'a>(&'a self, other: &'a RangeSet) -> impl Iterator<Item = (&'a KeyRange, &'a KeyRange)> {
        let (smaller, larger) = if self.0.len() <= other.0.len() { (self, other) } else { (other, self) };
        smaller.0.iter().flat_map(|range| larger.overlapping(range).map(move |found| (range, found)))
    }
}

impl From<KeyRange> for RangeSet {
    fn from(range: KeyRange) -> RangeSet {
        RangeSet(if range.is_empty() { Vec::new() } else { vec![range] })
    }
}

impl FromIterator<KeyRange> for RangeSet {
    fn from_iter<I: IntoIterator<Item = KeyRange>>(ranges: I) -> RangeSet {
        let mut ranges: Vec<KeyRange> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_by(|a, b| a.start.cmp(&b.start));
        ranges.dedup_by(|later, earlier| {
            let touching = later.start <= earlier.end;
            if touching && later.end > earlier.end {
                std::mem::swap(&mut earlier.end, &mut later.end);
            }
            touching
        });
        RangeSet(ranges)
    }
}
