//! Works out what a write does to an index, and whether a unique index allows it, before anything is written.

use std::cmp::Ordering;

use bson::rawdoc;
use shardine_query::{IndexKeys, KeyRange, Shape, display};
use shardine_replica::{Slice, View, Writer};
use shardine_wire::{Error, Result, error};

use super::layout::{self, Table};
use super::{Collection, IndexTable, Placed};

#[derive(Clone, Copy, PartialEq)]
pub enum Uniqueness {
    Enforced,
    /// For documents that an index is being built over, which `prepareUnique` lets have duplicates.
    Built,
    /// For documents that were accepted elsewhere, and must not be lost on the way here.
    Ignored,
}

#[derive(Default)]
pub struct Entries {
    pub effects: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// The entries of unique indexes that the document did not have before.
    pub claimed: Vec<Slice>,
    /// What the planner must know about the keys before they are in the index.
    pub new_shapes: Vec<(Table, Shape)>,
}

#[derive(Default)]
pub struct Scratch {
    old: IndexKeys,
    new: IndexKeys,
}

pub struct Edit<'a> {
    pub view: &'a Writer,
    pub collection: &'a Collection,
    pub index: &'a IndexTable,
    pub old: Option<Placed<'a>>,
    pub new: Option<Placed<'a>>,
    pub uniqueness: Uniqueness,
}

impl Edit<'_> {
    pub fn add_to(&self, entries: &mut Entries, scratch: &mut Scratch) -> Result<()> {
        let index = &self.index.index;
        // A document that cannot be indexed has no entries: it is an orphan, or a build has yet to fail on it.
        let old = self.old.filter(|old| index.keys(old.document, &mut scratch.old).is_ok());
        if let Some(new) = self.new {
            index.keys(new.document, &mut scratch.new)?;
            let has_long_keys = scratch.new.iter().any(layout::is_long);
            scratch.new.shape.has_long_keys = has_long_keys;
            let shape = self.index.shape.with(scratch.new.shape);
            entries.new_shapes.extend((shape != self.index.shape).then_some((self.index.table, shape)));
        }
        let mut old_keys = old.iter().flat_map(|_| scratch.old.iter()).peekable();
        let mut new_keys = self.new.iter().flat_map(|_| scratch.new.iter()).peekable();
        loop {
            let (key, order) = match (old_keys.peek(), new_keys.peek()) {
                (Some(&old), Some(&new)) => (old.min(new), old.cmp(new)),
                (Some(&old), None) => (old, Ordering::Less),
                (None, Some(&new)) => (new, Ordering::Greater),
                (None, None) => return Ok(()),
            };
            let from = old_keys.next_if(|_| order.is_le()).and(old).map(|old| old.position);
            let to = new_keys.next_if(|_| order.is_ge()).and(self.new);
            if from == to.map(|to| to.position) {
                continue;
            }
            if index.unique {
                self.move_unique(key, from, to, entries)?;
            } else {
                if let (None, Some(to), true) = (from, to, index.prepares_unique) {
                    self.check_first(key, to, entries)?;
                }
                let entry = |position| self.index.table.entry_key(&layout::stored_index_key(key), position);
                entries.effects.extend(from.map(|from| (entry(from), None)));
                entries.effects.extend(to.map(|to| (entry(to.position), Some(Vec::new()))));
            }
        }
    }

    fn move_unique(&self, key: &[u8], from: Option<&[u8]>, to: Option<Placed>, entries: &mut Entries) -> Result<()> {
        let entry = self.index.table.key(&layout::stored_index_key(key));
        let value = self.view.get(&entry)?.unwrap_or_default();
        let is_own = |position: &&[u8]| Some(*position) == from || to.is_some_and(|to| to.position == *position);
        let mut positions: Vec<&[u8]> = layout::positions_in(&value).filter(|position| !is_own(position)).collect();
        if let Some(to) = to {
            if self.uniqueness != Uniqueness::Ignored && !layout::positions_in(&value).any(|other| is_own(&other)) {
                if positions.iter().any(|other| self.collection.owned.contains(other)) {
                    return Err(self.duplicate(key, to));
                }
                entries.claimed.push(Slice::new(&entry));
            }
            positions.insert(positions.partition_point(|other| *other < to.position), to.position);
        }
        entries.effects.push((entry, (!positions.is_empty()).then(|| layout::positions_value(&positions))));
        Ok(())
    }

    /// For an index that is laid out for duplicates, but takes no more of them.
    fn check_first(&self, key: &[u8], new: Placed, entries: &mut Entries) -> Result<()> {
        if self.uniqueness == Uniqueness::Enforced {
            let stored = layout::stored_index_key(key);
            for entry in self.index.table.scan(self.view, &KeyRange::prefix(&stored)) {
                if self.collection.owned.contains(layout::split_entry(layout::suffix(&entry?.0)).1) {
                    return Err(self.duplicate(key, new));
                }
            }
            entries.claimed.push(self.index.table.key(&stored).into());
        }
        Ok(())
    }

    fn duplicate(&self, key: &[u8], new: Placed) -> Error {
        let (namespace, index) = (&self.collection.spec.namespace, &self.index.index);
        let values = index.indexer.key_values(new.document, |own| own == key);
        let shown = display((&values).into());
        error!(
            DuplicateKey,
            "E11000 duplicate key error collection: {namespace} index: {} dup key: {shown}", index.name
        )
        .with_details(rawdoc! { "keyPattern": index.key().to_owned(), "keyValue": values })
    }
}
