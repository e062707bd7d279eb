//! What a Raft entry carries: the effects of one or more consecutive batches.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use shardine_wire::ClusterTime;

use crate::Slice;

/// What an effect takes in memory beside its key and value: a node of the memtable and a slot in the entry.
const EFFECT_OVERHEAD_BYTES: usize = 112;

/// The same for an entry: its first tree node and its place in the log.
const PROPOSAL_OVERHEAD_BYTES: usize = 768;

/// The new value of each key, or `None` to delete it. Sorted keys make neighbouring memtable inserts share their path.
#[derive(Clone, Default)]
pub(crate) struct Effects {
    values: BTreeMap<Slice, Option<Slice>>,
    /// Counts replaced effects too, as an upper bound is enough.
    bytes: usize,
}

impl Effects {
    pub fn set(&mut self, key: Slice, value: Option<Slice>) {
        self.bytes += EFFECT_OVERHEAD_BYTES + key.len() + value.as_ref().map_or(0, |value| value.len());
        self.values.insert(key, value);
    }

    pub fn values(&self) -> &BTreeMap<Slice, Option<Slice>> {
        &self.values
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Proposal {
    /// The `time` of the proposal whose effects this one saw. Apply skips this one unless that one was applied last.
    pub predecessor: ClusterTime,
    /// The commit time of the last batch.
    pub time: ClusterTime,
    /// The leader's clock when it proposed the last batch, which may have ticked since `time`.
    pub clock: ClusterTime,
    pub effects: Effects,
}

impl Proposal {
    /// Roughly the memory it takes until it is flushed, and more than it takes in the log.
    pub fn bytes(&self) -> usize {
        PROPOSAL_OVERHEAD_BYTES + self.effects.bytes
    }

    /// Takes in the proposal that follows this one.
    pub fn absorb(&mut self, next: Proposal) {
        (self.time, self.clock) = (next.time, next.clock);
        self.effects.bytes += next.effects.bytes;
        self.effects.values.extend(next.effects.values);
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} effects at {}", self.effects.values.len(), self.time.0)
    }
}

/// Leaves out the data, which has no place in a diagnostic log.
impl fmt::Debug for Proposal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Serializes in one copy, where a plain slice would go byte by byte.
#[derive(Deserialize)]
pub(crate) struct Raw<'a>(pub &'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl Serialize for Effects {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.values.iter().map(|(key, value)| (Raw(key), value.as_deref().map(Raw))))
    }
}

impl<'de> Deserialize<'de> for Effects {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Effects, D::Error> {
        let mut effects = Effects::default();
        for (key, value) in Vec::<(Raw, Option<Raw>)>::deserialize(deserializer)? {
            effects.set(key.0.into(), value.map(|value| value.0.into()));
        }
        Ok(effects)
    }
}
