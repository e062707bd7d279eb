//! Merges the scans of several layers. Where they share a key, the newest layer decides.

use std::cmp::Ordering;

use shardine_wire::Result;

use crate::Slice;

/// A key with its value, or with `None` if it was deleted.
pub(super) type Row = (Slice, Option<Slice>);

/// Has each key once, in the order of the merge.
pub(super) type Rows = Box<dyn Iterator<Item = Result<Row>> + Send>;

pub(super) struct Merge {
    /// The newest layer's first.
    unstarted: Vec<Rows>,
    /// In the order of their heads, with the next one last. Layers are few, so this beats a heap.
    sources: Vec<Source>,
    descending: bool,
}

struct Source {
    head: Row,
    rest: Rows,
    age: usize,
}

impl Merge {
    pub fn new(newest_first: Vec<Rows>, descending: bool) -> Merge {
        Merge { sources: Vec::with_capacity(newest_first.len()), unstarted: newest_first, descending }
    }

    fn start(&mut self) -> Result<()> {
        for (age, mut rest) in std::mem::take(&mut self.unstarted).into_iter().enumerate() {
            if let Some(head) = rest.next().transpose()? {
                self.sources.push(Source { head, rest, age });
                self.place_last();
            }
        }
        Ok(())
    }

    #[inline]
    fn place_last(&mut self) {
        for place in (1..self.sources.len()).rev() {
            let (moving, other) = (&self.sources[place], &self.sources[place - 1]);
            let order = moving.head.0[..].cmp(&other.head.0[..]);
            if if self.descending { order.reverse() } else { order }.then(moving.age.cmp(&other.age)) == Ordering::Less
            {
                return;
            }
            self.sources.swap(place, place - 1);
        }
    }

    #[inline]
    fn pop(&mut self) -> Result<Option<Row>> {
        let Some(first) = self.sources.last_mut() else { return Ok(None) };
        let Some(next) = first.rest.next().transpose()? else { return Ok(self.sources.pop().map(|ended| ended.head)) };
        let row = std::mem::replace(&mut first.head, next);
        self.place_last();
        Ok(Some(row))
    }

    #[inline]
    fn next_value(&mut self) -> Result<Option<(Slice, Slice)>> {
        if !self.unstarted.is_empty() {
            self.start()?;
        }
        while let Some((key, value)) = self.pop()? {
            while self.sources.last().is_some_and(|older| older.head.0 == key) {
                self.pop()?;
            }
            if let Some(value) = value {
                return Ok(Some((key, value)));
            }
        }
        Ok(None)
    }
}

impl Iterator for Merge {
    type Item = Result<(Slice, Slice)>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        // Without the layer that failed, the others would show values that it had replaced.
        self.next_value().inspect_err(|_| self.sources.clear()).transpose()
    }
}
