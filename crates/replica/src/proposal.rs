//! What a Raft entry carries: the effects of one or more consecutive batches.

use std::fmt;

use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use shardine_wire::{ClusterTime, Raw, decode_each, encode_into};

/// A key with its new value, or with `None` to delete it. A batch is a sequence of these, in the order that they were made.
pub(crate) type Effect<'a> = (&'a [u8], Option<&'a [u8]>);

/// The value's bytes come last.
#[inline]
pub(crate) fn encode_effect((key, value): Effect, batch: &mut BytesMut) {
    encode_into(&(Raw(key), value.map(Raw)), batch);
}

pub(crate) fn encoded_bytes_max((key, value): Effect) -> usize {
    const LENGTHS_BYTES_MAX: usize = 16;
    LENGTHS_BYTES_MAX + key.len() + value.map_or(0, <[u8]>::len)
}

pub(crate) fn decode_effects(batch: &[u8]) -> impl Iterator<Item = Effect<'_>> {
    decode_each::<(Raw, Option<Raw>)>(batch).map(|(key, value)| (key.0, value.map(|value| value.0)))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Proposal {
    /// The `time` of the proposal whose effects this one saw. Apply skips this one unless that one was applied last.
    pub predecessor: ClusterTime,
    /// The commit time of the last batch.
    pub time: ClusterTime,
    /// The leader's clock when it proposed the last batch, which may have ticked since `time`.
    pub clock: ClusterTime,
    /// Whether any effect discards a prefix.
    pub discards: bool,
    pub batches: Vec<Bytes>,
}

impl Proposal {
    pub fn effects(&self) -> impl Iterator<Item = Effect<'_>> {
        self.batches.iter().flat_map(|batch| decode_effects(batch))
    }

    pub fn bytes(&self) -> usize {
        self.batches.iter().map(Bytes::len).sum()
    }

    /// Takes in the proposal that follows this one.
    pub fn absorb(&mut self, next: Proposal) {
        (self.time, self.clock) = (next.time, next.clock);
        self.discards |= next.discards;
        self.batches.extend(next.batches);
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} batches at {}", self.batches.len(), self.time.0)
    }
}

/// Leaves out the data, which has no place in a diagnostic log.
impl fmt::Debug for Proposal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
