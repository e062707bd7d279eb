//! Walks a geospatial index outward from a point.
//!
//! One queue holds tiles, by the least distance within them, and documents, by their own. So when a document comes
//! first, no unopened tile has a nearer one. An entry's key is made of its distance, its `_id` and its position, and to go on past
//! one is to walk again, leaving shut the tiles that are nearer throughout.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use bson::raw::{RawBsonRef, RawDocument};
use shardine_query::{KeyRange, RangeSet, Tile, Tiles, encode_key, lookup};
use shardine_replica::{Slice, View};
use shardine_wire::Result;

use super::{Entries, Entry, Plan, Strand};
use crate::store::layout;

/// A tile with more entries than this is divided before any of its documents is read.
const TILE_ENTRIES_MAX: usize = 32;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Queued {
    Tile(usize, Tile),
    /// The key and the value of its entry.
    Document(Vec<u8>, Slice),
}

struct Search<'a, V> {
    plan: &'a Plan,
    view: &'a V,
    scope: &'a RangeSet,
    tiles: Tiles<'a>,
    /// By the bits of a distance, which order as it does.
    queue: BinaryHeap<Reverse<(u64, Queued)>>,
    /// The place of the last document given out, which begins with its distance.
    last: Vec<u8>,
}

/// What orders documents by distance, and those at one distance in the same way however they are sharded.
pub fn write_distance_key(distance: f64, document: &RawDocument, out: &mut Vec<u8>) {
    out.extend(distance.to_bits().to_be_bytes());
    encode_key(lookup(document, "_id").unwrap_or(RawBsonRef::Null), out);
}

impl Plan {
    pub fn nearest<'a>(
        &'a self,
        view: &'a impl View,
        scope: &'a RangeSet,
        tiles: Tiles<'a>,
        after: Option<&[u8]>,
    ) -> Entries<'a> {
        let last = after.unwrap_or_default().to_vec();
        let mut search = Search { plan: self, view, scope, tiles, queue: BinaryHeap::new(), last };
        (0..self.strands.len()).for_each(|strand| search.add_tile(strand, Tile::default()));
        Box::new(std::iter::from_fn(move || search.next().transpose()))
    }
}

impl<V: View> Search<'_, V> {
    fn next(&mut self) -> Result<Option<Entry>> {
        while let Some(Reverse((_, queued))) = self.queue.pop() {
            match queued {
                Queued::Tile(strand, tile) => self.open(strand, tile)?,
                // A document with several keys is queued for each.
                Queued::Document(key, _) if *layout::suffix(&key) <= *self.last => {}
                Queued::Document(key, value) => {
                    self.last = layout::suffix(&key).to_vec();
                    return Ok(Some(Entry { strand: 0, key: key.into(), value }));
                }
            }
        }
        Ok(None)
    }

    fn add_tile(&mut self, strand: usize, tile: Tile) {
        let distances = self
            .tiles
            .distances(tile)
            .filter(|(_, greatest)| greatest.to_bits().to_be_bytes().first_chunk::<8>() >= self.last.first_chunk());
        self.queue.extend(distances.map(|(least, _)| Reverse((least.to_bits(), Queued::Tile(strand, tile)))));
    }

    fn open(&mut self, strand: usize, tile: Tile) -> Result<()> {
        let mut positions = self.positions(strand, self.tiles.keys_within(tile), TILE_ENTRIES_MAX + 1)?;
        if positions.len() > TILE_ENTRIES_MAX {
            self.tiles.children(tile).into_iter().for_each(|child| self.add_tile(strand, child));
            positions = self.positions(strand, self.tiles.own_keys(tile), usize::MAX)?;
        }
        for position in positions.into_iter().filter(|position| self.scope.contains(position)) {
            let record = self.plan.fetch(self.view, &position)?;
            let (document, mut rank) = (layout::document_in(&record)?, Vec::new());
            if let Some((distance, _)) = self.tiles.near.nearest(document)? {
                write_distance_key(distance, document, &mut rank);
                let key = self.plan.records.entry_key(&rank, &position);
                self.queue.push(Reverse((distance.to_bits(), Queued::Document(key, record))));
            }
        }
        Ok(())
    }

    fn positions(&self, strand: usize, keys: KeyRange, count_max: usize) -> Result<Vec<Vec<u8>>> {
        let whole = &self.plan.strands[strand];
        let range =
            KeyRange { start: [&whole.prefix[..], &keys.start].concat(), end: [&whole.prefix[..], &keys.end].concat() };
        let part = Strand {
            ranges: range.into(),
            index: whole.index.clone(),
            prefix: Vec::new(),
            has_whole_keys: false,
            ..*whole
        };
        let entries = part.scan(self.view, self.plan.direction, None).take(count_max);
        entries.map(|entry| Ok(part.position_in(&entry?.0).to_vec())).collect()
    }
}
