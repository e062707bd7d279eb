//! What each batch changed, stored as one value under the batch's commit time.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shardine_wire::{ClusterTime, Result, error};

use crate::folder::check_version;
use crate::proposal::Raw;
use crate::{Slice, keys};

/// How far back history reaches without a pin: long enough for a reader to resume after an outage.
pub const HISTORY_WINDOW: Duration = Duration::from_secs(60 * 60);

const HISTORY_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Insert,
    Update,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Client,
    Migration,
    Resharding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change<'a> {
    pub operation: Operation,
    pub origin: Origin,
    pub key: &'a [u8],
    /// The value that the key had before.
    pub replaced: Option<&'a [u8]>,
}

/// The version, and the id of the transaction that the batch commits, if any.
type StoredHeader<'a> = (u32, Option<Raw<'a>>);
type StoredChange<'a> = (Operation, Origin, Raw<'a>, Option<Raw<'a>>);

/// The history of the batch being built.
#[derive(Default)]
pub(crate) struct Recorder(Vec<u8>);

impl Recorder {
    pub fn record(&mut self, change: Change<'_>) {
        if self.0.is_empty() {
            self.append::<StoredHeader>((HISTORY_VERSION, None));
        }
        self.append::<StoredChange>((change.operation, change.origin, Raw(change.key), change.replaced.map(Raw)));
    }

    fn append<T: Serialize>(&mut self, value: T) {
        postcard::to_io(&value, &mut self.0).expect("a vector takes any write");
    }

    /// The value to store, unless nothing was recorded.
    pub fn finish(&mut self) -> Option<Slice> {
        (!self.0.is_empty()).then(|| std::mem::take(&mut self.0).into())
    }
}

/// The changes of one batch.
#[derive(Clone, Debug)]
pub struct HistoryEntry {
    pub time: ClusterTime,
    value: Slice,
    header_bytes: usize,
}

impl HistoryEntry {
    /// Checks the whole value, so that [`HistoryEntry::changes`] cannot fail.
    pub(crate) fn decode(key: &[u8], value: Slice) -> Result<HistoryEntry> {
        let time = keys::history_time(key).ok_or_else(|| error!(InternalError, "a history key is malformed"))?;
        check_version("a history entry", postcard::from_bytes(&value)?, HISTORY_VERSION)?;
        let (_, mut rest) = postcard::take_from_bytes::<StoredHeader>(&value)?;
        let header_bytes = value.len() - rest.len();
        while !rest.is_empty() {
            (_, rest) = postcard::take_from_bytes::<StoredChange>(rest)?;
        }
        Ok(HistoryEntry { time, value, header_bytes })
    }

    /// In the order in which they were recorded.
    pub fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        let mut rest = &self.value[self.header_bytes..];
        std::iter::from_fn(move || {
            let ((operation, origin, key, replaced), after) = postcard::take_from_bytes::<StoredChange>(rest).ok()?;
            rest = after;
            Some(Change { operation, origin, key: key.0, replaced: replaced.map(|replaced| replaced.0) })
        })
    }
}
