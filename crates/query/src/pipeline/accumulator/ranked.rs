//! The first or last few values in some order, for `$topN`, `$minN`, `$firstN` and their kin.

use std::collections::BTreeMap;

use bson::raw::{RawArray, RawBinaryRef, RawBsonRef};
use bson::spec::BinarySubtype;
use shardine_wire::{Result, items};

use super::malformed_partial;
use crate::expression::Value;
use crate::expression::builder::Builder;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Front,
    Back,
}

/// A key, and the number of its arrival, which breaks ties.
type Rank = (Vec<u8>, u64);

pub(in crate::pipeline) struct Ranked {
    end: End,
    count_max: usize,
    entries: BTreeMap<Rank, Value<'static>>,
    arrivals: u64,
    bytes: usize,
}

impl Ranked {
    pub(super) fn new(end: End, count_max: usize) -> Ranked {
        Ranked { end, count_max, entries: BTreeMap::new(), arrivals: 0, bytes: size_of::<Ranked>() }
    }

    /// Of values with equal keys the earlier stays. Empty keys mean that only the order of arrival counts.
    pub(super) fn add(&mut self, key: Vec<u8>, value: RawBsonRef) {
        if self.entries.len() == self.count_max {
            let displaced = match self.end {
                End::Front => self.entries.last_entry().filter(|worst| key < worst.key().0),
                End::Back => self.entries.first_entry().filter(|worst| key > worst.key().0 || key.is_empty()),
            };
            let Some(((key, _), value)) = displaced.map(|worst| worst.remove_entry()) else { return };
            self.bytes -= entry_bytes(&key, &value);
        }
        let value = Value::copy_of(value);
        self.bytes += entry_bytes(&key, &value);
        self.arrivals += 1;
        self.entries.insert((key, self.arrivals), value);
    }

    pub(super) fn values(&self) -> impl Iterator<Item = RawBsonRef<'_>> {
        self.entries.values().map(Value::or_null)
    }

    /// Keys and values in turn.
    pub(super) fn partial(&self) -> Result<Value<'static>> {
        Builder::array_of(self.entries.iter().flat_map(|((bytes, _), value)| {
            [RawBsonRef::Binary(RawBinaryRef { subtype: BinarySubtype::Generic, bytes }), value.or_null()]
        }))
    }

    pub(super) fn merge(&mut self, partial: &RawArray) -> Result<()> {
        let mut items = items(partial);
        while let Some(key) = items.next() {
            let (key, value) = key.as_binary().zip(items.next()).ok_or_else(malformed_partial)?;
            self.add(key.bytes.to_vec(), value);
        }
        Ok(())
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.bytes
    }
}

fn entry_bytes(key: &[u8], value: &Value) -> usize {
    size_of::<(Rank, Value)>() + key.len() + value.heap_bytes()
}
