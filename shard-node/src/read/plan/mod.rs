//! How a selection's documents are found: by the records in shard key order, or through indexes.
//!
//! A plan is some [`Strand`]s and a way to walk them. It is a function of the selection and its [`Route`], so another
//! shard can make the same plan, and go on from the same place in it.

mod build;
mod choose;
mod merge;
mod nearest;
mod strand;

use std::sync::atomic::Ordering::Relaxed;

use shardine_protocol::read::Route;
use shardine_query::{Direction, KeyPattern, RangeSet};
use shardine_replica::{Slice, View};
use shardine_wire::{Result, error};

use super::Criteria;
use crate::store::Collection;
use crate::store::layout::{self, Table};
pub use nearest::write_distance_key;
pub use strand::Strand;

pub struct Plan {
    pub records: Table,
    pub strands: Vec<Strand>,
    pub walk: Walk,
    pub direction: Direction,
    /// The walk yields the order that was asked for.
    pub is_sorted: bool,
    /// A document may have several of the entries that are scanned.
    pub may_repeat: bool,
    pub route: Route,
    /// Only if the query keeps metadata, of which the key may be part.
    pub shard_key: Option<KeyPattern>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Walk {
    /// One strand after another.
    InTurn,
    /// All at once, by what follows their prefixes.
    Merged,
    /// By distance. What follows each strand's prefix is a place.
    Nearest,
}

/// A record or an index entry, and which strand it is from. An entry's value is empty, or is its record.
pub struct Entry {
    pub strand: usize,
    pub key: Slice,
    pub value: Slice,
}

pub type Entries<'a> = Box<dyn Iterator<Item = Result<Entry>> + 'a>;

pub struct Planner<'a> {
    pub collection: &'a Collection,
    /// The shard keys to look in.
    pub scope: &'a RangeSet,
    pub criteria: &'a Criteria,
    /// Only the first few documents are wanted, so a scan in the sort's order can stop early.
    pub is_limited: bool,
}

impl Plan {
    pub fn is_in_position_order(&self) -> bool {
        matches!(&self.strands[..], [only] if only.index.is_none()) && self.direction == Direction::Forward
    }

    /// The entries of the strands in turn or merged, from past a [place](Plan::place_of).
    pub fn entries<'a>(&'a self, view: &'a impl View, after: Option<&'a [u8]>) -> Entries<'a> {
        let scan = move |(number, strand): (usize, &'a Strand), after: Option<Vec<u8>>| {
            let stored = strand.scan(view, self.direction, after);
            stored.map(move |stored| stored.map(|(key, value)| Entry { strand: number, key, value }))
        };
        let strands = self.strands.iter().enumerate();
        match (self.walk, &self.strands[..]) {
            (Walk::Merged, _) => {
                let resumed = |strand: &Strand| after.map(|after| [&strand.prefix, after].concat());
                Box::new(merge::Merge::new(self, strands.map(|strand| scan(strand, resumed(strand.1))).collect()))
            }
            (_, [only]) => Box::new(scan((0, only), after.map(Vec::from))),
            _ => {
                let after = after.and_then(<[u8]>::split_first_chunk);
                let (first, mut after) =
                    after.map_or((0, None), |(first, after)| (u16::from_be_bytes(*first), Some(after)));
                Box::new(strands.skip(first.into()).flat_map(move |strand| scan(strand, after.take().map(Vec::from))))
            }
        }
    }

    /// What orders the entry among those that are walked at once.
    pub fn rank_of<'a>(&self, strand: usize, key: &'a [u8]) -> &'a [u8] {
        &layout::suffix(key)[if self.walk == Walk::Merged { self.strands[strand].prefix.len() } else { 0 }..]
    }

    /// How far the walk has come at this entry. It means the same on every shard.
    pub fn place_of(&self, strand: usize, key: &[u8]) -> Vec<u8> {
        match self.walk {
            Walk::InTurn if self.strands.len() > 1 => [&(strand as u16).to_be_bytes(), layout::suffix(key)].concat(),
            _ => self.rank_of(strand, key).to_vec(),
        }
    }

    pub fn fetch(&self, view: &impl View, position: &[u8]) -> Result<Slice> {
        let record = view.get(&self.records.key(position))?;
        record.ok_or_else(|| error!(InternalError, "an index has an entry for a document that is not there"))
    }

    /// For `$indexStats`.
    pub fn count_use(&self, collection: &Collection) {
        for same in self.strands.chunk_by(|a, b| a.table == b.table).filter(|same| same[0].is_keyed) {
            same[0].index.as_ref().map_or(&collection.key_usage, |stored| &stored.usage).count.fetch_add(1, Relaxed);
        }
    }
}
