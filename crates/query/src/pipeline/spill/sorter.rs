//! Sorts documents by keys that are bytes.

use bson::raw::RawDocument;
use shardine_wire::Result;

use super::runs::Visit;
use super::spool::{read_entry, write_entry};
use super::{Allowance, Runs};
use crate::Context;

/// Beyond this, the entries get all their room at once: growing copies them, and pages that stay unused cost nothing.
const GROWN_BYTES_MAX: usize = 4 << 20;

/// A stable sort. With a limit it holds at most twice that many documents, and copies none that is already beaten.
pub struct Sorter {
    entries: Vec<u8>,
    places: Vec<Place>,
    limit: usize,
    /// The last key that was kept when the entries were cut to the limit.
    cutoff: Option<Vec<u8>>,
    allowance: Allowance,
    runs: Runs,
}

/// Where an entry is. Most comparisons are settled by the start of its key, without a look at the entry.
#[derive(Clone, Copy)]
struct Place {
    prefix: [u64; 2],
    offset: usize,
}

impl Sorter {
    pub fn new(limit: Option<usize>, context: &Context) -> Sorter {
        let (entries, places, cutoff, runs) = Default::default();
        Sorter { entries, places, limit: limit.unwrap_or(usize::MAX), cutoff, allowance: Allowance::of(context), runs }
    }

    pub fn push(&mut self, key: &[u8], document: &RawDocument) -> Result<()> {
        if self.cutoff.as_deref().is_some_and(|cutoff| key >= cutoff) {
            return Ok(());
        }
        let mut start = [0; 16];
        let length = key.len().min(start.len());
        start[..length].copy_from_slice(&key[..length]);
        let start = u128::from_be_bytes(start);
        self.places.push(Place { prefix: [(start >> 64) as u64, start as u64], offset: self.entries.len() });
        if self.entries.capacity() > GROWN_BYTES_MAX {
            self.entries.reserve(self.allowance.bytes.saturating_sub(self.entries.len()));
        }
        write_entry(key, document, &mut self.entries);
        if self.places.len() > self.limit && (self.places.len() / 2 >= self.limit || self.is_full()) {
            self.cut();
        }
        if self.is_full() {
            self.allowance.check_disk("sorting")?;
            self.spill(false)?;
        }
        Ok(())
    }

    /// Visits the documents in order, each with its key, and leaves the sorter empty.
    pub fn finish(&mut self, visit: &mut Visit) -> Result<()> {
        if self.runs.is_empty() {
            self.sort();
            return visit_all(&std::mem::take(&mut self.entries), &std::mem::take(&mut self.places), visit);
        }
        let mut wanted = 0..self.limit;
        self.take_runs()?.merge(&mut |key, document| wanted.next().map_or(Ok(()), |_| visit(key, document)))
    }

    /// Like [`Sorter::finish`] for a sort with no limit, but merges only as it is read.
    pub fn take_runs(&mut self) -> Result<Runs> {
        self.spill(true)?;
        (self.entries, self.places) = Default::default();
        Ok(std::mem::take(&mut self.runs))
    }

    fn is_full(&self) -> bool {
        self.entries.len() + size_of_val(&self.places[..]) > self.allowance.bytes
    }

    fn sort(&mut self) {
        let entry = |place: &Place| (read_entry(&self.entries[place.offset..]).0, place.offset);
        self.places.sort_unstable_by(|a, b| a.prefix.cmp(&b.prefix).then_with(|| entry(a).cmp(&entry(b))));
        self.places.truncate(self.limit);
    }

    fn cut(&mut self) {
        self.sort();
        let (mut kept, mut cutoff) = (Vec::new(), &[][..]);
        for place in &mut self.places {
            let (key, document) = read_entry(&self.entries[place.offset..]);
            (place.offset, cutoff) = (kept.len(), key);
            write_entry(key, document, &mut kept);
        }
        self.cutoff = Some(cutoff.to_vec());
        self.entries = kept;
    }

    fn spill(&mut self, is_last: bool) -> Result<()> {
        self.sort();
        self.runs.add(is_last, |run| visit_all(&self.entries, &self.places, run))?;
        self.entries.clear();
        self.places.clear();
        Ok(())
    }
}

fn visit_all(entries: &[u8], places: &[Place], visit: &mut Visit) -> Result<()> {
    places.iter().map(|place| read_entry(&entries[place.offset..])).try_for_each(|(key, document)| visit(key, document))
}
