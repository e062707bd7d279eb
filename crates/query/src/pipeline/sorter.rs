//! Sorts documents in memory by keys that are bytes.

use bson::raw::RawDocument;
use shardine_wire::{Doc, Result};

use super::{STAGE_BYTES_MAX, check_memory};

type Entry = (Vec<u8>, Doc);

/// A stable sort. With a limit it holds at most twice that many documents, and copies none that is already beaten.
#[derive(Default)]
pub struct Sorter {
    entries: Vec<Entry>,
    limit: Option<usize>,
    /// The last key that was kept when the entries were cut to the limit.
    cutoff: Option<Vec<u8>>,
    bytes: usize,
}

impl Sorter {
    pub fn new(limit: Option<usize>) -> Sorter {
        Sorter { limit, ..Sorter::default() }
    }

    pub fn push(&mut self, key: &[u8], document: &RawDocument) -> Result<()> {
        if self.cutoff.as_deref().is_some_and(|cutoff| key >= cutoff) {
            return Ok(());
        }
        let entry = (key.to_vec(), Doc::from(document));
        self.bytes += entry_bytes(&entry);
        self.entries.push(entry);
        if let Some(limit) = self.limit
            && self.entries.len() > limit
            && (self.entries.len() / 2 >= limit || self.bytes > STAGE_BYTES_MAX)
        {
            self.sort_and_cut();
            self.cutoff = Some(self.entries.last().map_or(Vec::new(), |(key, _)| key.clone()));
            self.bytes = self.entries.iter().map(entry_bytes).sum();
        }
        check_memory("sorting", self.bytes)
    }

    pub fn finish(mut self) -> Vec<(Vec<u8>, Doc)> {
        self.sort_and_cut();
        self.entries
    }

    fn sort_and_cut(&mut self) {
        self.entries.sort_by(|(a, _), (b, _)| a.cmp(b));
        self.entries.truncate(self.limit.unwrap_or(usize::MAX));
    }
}

fn entry_bytes((key, document): &Entry) -> usize {
    size_of::<Entry>() + key.len() + document.size()
}
