//! The chunks that a shard owns or is receiving, each with its exact size. Writes keep the sizes; nothing rescans.

use std::collections::BTreeMap;
use std::ops::Bound;

use foldhash::HashMap;
use shardine_catalog::CollectionId;
use shardine_protocol::control::Size;
use shardine_query::{KeyRange, RangeSet};
use shardine_replica::{Scan, View, Writer};
use shardine_wire::link::{decode, encode};
use shardine_wire::{ClusterTime, Result};
use tokio::sync::watch;

use super::{Collection, layout};

#[derive(Default)]
pub struct Chunks {
    collections: HashMap<CollectionId, Counted>,
    /// The first keys of the chunks that have changed or gone since the last batch.
    unsaved: Vec<(CollectionId, Vec<u8>)>,
    last_change: watch::Sender<ClusterTime>,
}

#[derive(Default)]
struct Counted {
    by_start: BTreeMap<Vec<u8>, Chunk>,
    /// Kept while a scan measures the parts of a split, to correct it by the writes that it did not see.
    journal: Option<Vec<(ClusterTime, Vec<u8>, Size)>>,
}

struct Chunk {
    range: KeyRange,
    size: Size,
    is_saved: bool,
}

impl Chunks {
    pub(super) fn load(writer: &Writer) -> Result<Chunks> {
        Chunks::decode(layout::scan_kind(writer, layout::CHUNKS))
    }

    pub fn load_one(view: &impl View, id: CollectionId) -> Result<Chunks> {
        let all = KeyRange::all();
        Chunks::decode(view.scan(&layout::chunk_key(id, &all.start), &layout::chunk_key(id, &all.end)))
    }

    fn decode(stored: Scan) -> Result<Chunks> {
        let mut chunks = Chunks::default();
        for stored in stored {
            let (id, range, size): (CollectionId, KeyRange, Size) = decode(&stored?.1)?;
            let by_start = &mut chunks.collections.entry(id).or_default().by_start;
            by_start.insert(range.start.clone(), Chunk { range, size, is_saved: true });
        }
        Ok(chunks)
    }

    pub(super) fn save(&mut self, writer: &mut Writer) {
        if self.unsaved.is_empty() {
            return;
        }
        for (id, start) in self.unsaved.drain(..) {
            let key = layout::chunk_key(id, &start);
            match self.collections.get_mut(&id).and_then(|counted| counted.by_start.get_mut(&start)) {
                Some(chunk) => {
                    chunk.is_saved = true;
                    writer.put(key, encode(&(id, &chunk.range, chunk.size)));
                }
                None => writer.delete(key),
            }
        }
        self.last_change.send_replace(writer.time());
    }

    pub fn watch(&self) -> watch::Receiver<ClusterTime> {
        self.last_change.subscribe()
    }

    /// Adds to the size of the chunk that holds `position`. An orphan is in none.
    pub(super) fn count(&mut self, id: CollectionId, position: &[u8], change: Size, time: ClusterTime) {
        let Some(counted) = self.collections.get_mut(&id) else { return };
        let below = counted.by_start.range_mut::<[u8], _>((Bound::Unbounded, Bound::Included(position))).next_back();
        let Some((start, chunk)) = below.filter(|(_, chunk)| *position < *chunk.range.end) else { return };
        chunk.size = chunk.size + change;
        if std::mem::take(&mut chunk.is_saved) {
            self.unsaved.push((id, start.clone()));
        }
        if let Some(journal) = &mut counted.journal {
            journal.push((time, position.to_vec(), change));
        }
    }

    /// The chunks that start within `range`, in order.
    pub fn starting_in(&self, id: CollectionId, range: &KeyRange) -> impl Iterator<Item = (&KeyRange, Size)> {
        let bounds = (Bound::Included(&*range.start), Bound::Excluded(&*range.end));
        let chunks = self.collections.get(&id).map(|counted| counted.by_start.range::<[u8], _>(bounds));
        chunks.unwrap_or_default().map(|(_, chunk)| (&chunk.range, chunk.size))
    }

    /// The size of `range`, if it is made of whole chunks.
    pub fn size_of(&self, id: CollectionId, range: &KeyRange) -> Option<Size> {
        let (mut reached, mut total) = (&range.start, Size::default());
        for (chunk, size) in self.starting_in(id, range) {
            if chunk.start != *reached {
                return None;
            }
            (reached, total) = (&chunk.end, total + size);
        }
        (*reached == range.end).then_some(total)
    }

    pub fn size_of_all(&self, id: CollectionId, ranges: &RangeSet) -> Option<Size> {
        ranges.ranges().iter().map(|range| self.size_of(id, range)).sum()
    }

    pub fn owned(&self, collection: &Collection) -> RangeSet {
        let all = KeyRange::all();
        let ranges = self.starting_in(collection.spec.id, &all).map(|(range, _)| range);
        ranges.filter(|range| Some(*range) != collection.incoming.as_ref()).cloned().collect()
    }

    /// Puts `chunks` in place of those that start within `span`, and returns what those covered.
    pub fn replace(&mut self, id: CollectionId, span: &KeyRange, chunks: Vec<(KeyRange, Size)>) -> RangeSet {
        let replaced: Vec<KeyRange> = self.starting_in(id, span).map(|(range, _)| range.clone()).collect();
        let by_start = &mut self.collections.entry(id).or_default().by_start;
        for range in &replaced {
            by_start.remove(&range.start);
            self.unsaved.push((id, range.start.clone()));
        }
        for (range, size) in chunks {
            self.unsaved.push((id, range.start.clone()));
            by_start.insert(range.start.clone(), Chunk { range, size, is_saved: false });
        }
        replaced.into_iter().collect()
    }

    pub(super) fn remove_collection(&mut self, id: CollectionId) {
        self.replace(id, &KeyRange::all(), Vec::new());
        self.collections.remove(&id);
    }

    pub fn start_journal(&mut self, id: CollectionId) {
        self.collections.entry(id).or_default().journal = Some(Vec::new());
    }

    /// Ends the journal, and returns each change of size that was made after `time`, with its position.
    pub fn end_journal(&mut self, id: CollectionId, time: ClusterTime) -> Vec<(Vec<u8>, Size)> {
        let journal = self.collections.get_mut(&id).and_then(|counted| counted.journal.take());
        let later = journal.into_iter().flatten().filter(|(made, ..)| *made > time);
        later.map(|(_, position, change)| (position, change)).collect()
    }
}
