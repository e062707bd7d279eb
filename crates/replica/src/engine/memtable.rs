//! The latest writes, in memory, with every version of each key.
//!
//! Misses of the processor's cache are most of its cost. So it is a B-tree with its keys in its nodes, where `lsm-tree`
//! has a skip list, and its values stay in their encoded batches, which lie end to end and are shared with the log.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound::{Excluded, Included};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use parking_lot::RwLock;
use shardine_wire::ClusterTime;

use super::merge::Row;
use crate::proposal::{Effect, decode_effects, encode_effect, encoded_bytes_max};
use crate::{Pacer, Slice};

/// Enough for a record's key and for most index entries.
const INLINE_WORDS: usize = 5;
const INLINE_BYTES: usize = 8 * INLINE_WORDS - 1;

/// What an effect takes beside its key and value.
const EFFECT_OVERHEAD_BYTES: usize = 112;

const BLOCK_BYTES: usize = 1 << 20;
const CACHE_LINE_BYTES: usize = 64;

/// A scan copies this much under one hold of the lock: little at first, as it may be abandoned early.
const FIRST_REFILL_KEYS: usize = 16;
const MAX_REFILL_KEYS: usize = 128;
const MAX_REFILL_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Memtable(RwLock<Contents>);

#[derive(Default)]
struct Contents {
    latest: BTreeMap<Key, Version>,
    replaced: Vec<Version>,
    batches: Vec<Bytes>,
    open_batch: BytesMut,
    bytes: usize,
}

/// Orders as the bytes that it was made from.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// The first bytes, then zeros, and last their number.
    head: [u64; INLINE_WORDS],
    /// Boxed twice, to take one word.
    tail: Option<Box<Box<[u8]>>>,
}

impl Key {
    #[inline]
    fn new(key: &[u8]) -> Key {
        let (head, tail) = key.split_at(key.len().min(INLINE_BYTES));
        let mut words = [[0; 8]; INLINE_WORDS];
        words.as_flattened_mut()[..head.len()].copy_from_slice(head);
        words.as_flattened_mut()[INLINE_BYTES] = head.len() as u8;
        Key { head: words.map(u64::from_be_bytes), tail: (!tail.is_empty()).then(|| Box::new(tail.into())) }
    }

    #[inline]
    fn to_slice(&self) -> Slice {
        let words = self.head.map(u64::to_be_bytes);
        let head = &words.as_flattened()[..words.as_flattened()[INLINE_BYTES].into()];
        self.tail.as_ref().map_or_else(|| head.into(), |tail| [head, tail].concat().into())
    }
}

#[derive(Clone, Copy)]
struct Version {
    /// The commit time of its batch.
    time: ClusterTime,
    /// Where its value is: the batch, and the bytes within that.
    batch: u32,
    start: u32,
    /// [`NONE`] for a deletion.
    bytes: u32,
    /// The place in `replaced` of the version before it, or [`NONE`].
    earlier: u32,
}

const NONE: u32 = u32::MAX;

fn version_at(replaced: &[Version], mut version: Version, time: ClusterTime) -> Option<Version> {
    while version.time > time {
        version = *replaced.get(version.earlier as usize)?;
    }
    Some(version)
}

impl Contents {
    /// The value of `effect` ends at `end` in the batch with this number.
    fn index(&mut self, (key, value): Effect, batch: usize, end: usize, time: ClusterTime) {
        let (start, bytes) = value.map_or((0, NONE), |value| ((end - value.len()) as u32, value.len() as u32));
        let version = Version { time, batch: batch as u32, start, bytes, earlier: NONE };
        match self.latest.entry(Key::new(key)) {
            Entry::Vacant(place) => _ = place.insert(version),
            Entry::Occupied(mut place) => {
                let earlier = self.replaced.len() as u32;
                self.replaced.push(place.insert(Version { earlier, ..version }));
            }
        }
        self.bytes += EFFECT_OVERHEAD_BYTES + key.len() + value.map_or(0, <[u8]>::len);
    }

    #[inline]
    fn value(&self, Version { batch, start, bytes, .. }: Version) -> Option<&[u8]> {
        let batch = || self.batches.get(batch as usize).map_or(&self.open_batch[..], |finished| finished);
        (bytes != NONE).then(|| &batch()[start as usize..][..bytes as usize])
    }
}

impl Memtable {
    /// Adds to the batch being built.
    pub fn insert(&self, effect: Effect, time: ClusterTime) {
        let contents = &mut *self.0.write();
        let open = &mut contents.open_batch;
        if open.capacity() - open.len() < encoded_bytes_max(effect) {
            open.reserve(BLOCK_BYTES.max(encoded_bytes_max(effect)).max(open.len()));
        }
        encode_effect(effect, open);
        contents.index(effect, contents.batches.len(), contents.open_batch.len(), time);
    }

    /// Ends the batch being built, and returns its effects.
    pub fn finish_batch(&self) -> Bytes {
        let contents = &mut *self.0.write();
        let batch = contents.open_batch.split().freeze();
        contents.batches.push(batch.clone());
        batch
    }

    /// Adds a batch that was built elsewhere. No other may be being built.
    pub fn adopt_batch(&self, batch: &Bytes, time: ClusterTime) {
        let contents = &mut *self.0.write();
        contents.batches.push(batch.clone());
        for effect in decode_effects(batch) {
            let end = effect.1.map_or(0, |value| value.as_ptr_range().end.addr() - batch.as_ptr().addr());
            contents.index(effect, contents.batches.len() - 1, end, time);
        }
    }

    /// Takes back the batch being built, and every version that is later than `time`.
    pub fn revert_to(&self, time: ClusterTime) {
        let Contents { latest, replaced, open_batch, .. } = &mut *self.0.write();
        latest.retain(|_, version| version_at(replaced, *version, time).map(|kept| *version = kept).is_some());
        open_batch.clear();
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        self.0.read().bytes
    }

    /// Like dropping it, which takes milliseconds, but without keeping the core that long.
    pub fn free(self) {
        let mut pacer = Pacer::default();
        self.0.into_inner().latest.into_iter().for_each(|_| pacer.step());
    }

    /// `Some(None)` if the key was deleted.
    pub fn get(&self, key: &[u8], time: ClusterTime) -> Option<Option<Slice>> {
        let contents = self.0.read();
        let version = version_at(&contents.replaced, *contents.latest.get(&Key::new(key))?, time)?;
        Some(contents.value(version).map(Slice::new))
    }

    /// `start` must be below `end`.
    pub fn scan(self: Arc<Self>, start: &[u8], end: &[u8], time: ClusterTime, descending: bool) -> MemtableScan {
        let unread = Some((Key::new(start), Key::new(end)));
        MemtableScan { memtable: self, unread, time, descending, refill_keys: FIRST_REFILL_KEYS, rows: Vec::new() }
    }
}

pub(super) struct MemtableScan {
    memtable: Arc<Memtable>,
    unread: Option<(Key, Key)>,
    time: ClusterTime,
    descending: bool,
    refill_keys: usize,
    /// The next one is last.
    rows: Vec<Row>,
}

impl MemtableScan {
    fn refill(&mut self, (start, end): (Key, Key)) {
        let contents = self.memtable.0.read();
        let mut entries = contents.latest.range::<Key, _>((Included(&start), Excluded(&end)));
        let mut next = || if self.descending { entries.next_back() } else { entries.next() };
        let (mut found, mut bytes, mut last) = (Vec::with_capacity(self.refill_keys), 0, None);
        for (key, version) in std::iter::from_fn(&mut next).take(self.refill_keys) {
            if let Some(version) = version_at(&contents.replaced, *version, self.time) {
                let value = contents.value(version);
                found.push((key, value));
                bytes += value.map_or(0, <[u8]>::len);
            }
            last = Some(key);
            if bytes >= MAX_REFILL_BYTES {
                break;
            }
        }
        self.unread = next().zip(last).map(|((following, _), last)| match self.descending {
            true => (start.clone(), last.clone()),
            false => (following.clone(), end.clone()),
        });
        // In a loop this short the processor fetches many values at once, where copying would wait for each in turn.
        let lines = found.iter().flat_map(|(_, value)| value.unwrap_or_default().iter().step_by(CACHE_LINE_BYTES));
        std::hint::black_box(lines.fold(0, |all, byte| all | byte));
        self.rows.extend(found.into_iter().rev().map(|(key, value)| (key.to_slice(), value.map(Slice::new))));
        self.refill_keys = MAX_REFILL_KEYS.min(4 * self.refill_keys);
    }
}

impl Iterator for MemtableScan {
    type Item = Row;

    #[inline]
    fn next(&mut self) -> Option<Row> {
        while self.rows.is_empty() {
            let unread = self.unread.take()?;
            self.refill(unread);
        }
        self.rows.pop()
    }
}

#[test]
fn keys_order_as_their_bytes_around_the_inline_length() {
    let lengths = [0, 1, 8, INLINE_BYTES - 1, INLINE_BYTES, INLINE_BYTES + 1];
    let keys: Vec<Vec<u8>> = lengths
        .iter()
        .flat_map(|length| [&[][..], &[0], &[0, 0], &[0, 1], &[1], &[255]].map(|end| [&vec![0; *length], end].concat()))
        .collect();
    for a in &keys {
        assert_eq!(Key::new(a).to_slice(), &a[..]);
        for b in &keys {
            assert_eq!(Key::new(a).cmp(&Key::new(b)), a.cmp(b), "{a:?} and {b:?}");
        }
    }
}
