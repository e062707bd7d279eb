//! What each batch changed, stored as one value under the batch's commit time.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shardine_wire::{ClusterTime, Encoder, Raw, Result, decode_each, error};

use crate::folder::check_version;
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
pub(crate) struct Recorder(Encoder);

impl Recorder {
    pub fn record(&mut self, change: Change<'_>) {
        if self.0.size() == 0 {
            self.0.append::<StoredHeader>((HISTORY_VERSION, None));
        }
        self.0.append::<StoredChange>((change.operation, change.origin, Raw(change.key), change.replaced.map(Raw)));
    }

    /// The value to store, unless nothing was recorded.
    pub fn take(&mut self) -> Option<Vec<u8>> {
        self.0.take()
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
    pub(crate) fn decode(key: &[u8], value: Slice) -> Result<HistoryEntry> {
        let time = keys::history_time(key).ok_or_else(|| error!(InternalError, "a history key is malformed"))?;
        check_version("a history entry", postcard::from_bytes(&value)?, HISTORY_VERSION)?;
        let header_bytes = value.len() - postcard::take_from_bytes::<StoredHeader>(&value)?.1.len();
        Ok(HistoryEntry { time, value, header_bytes })
    }

    /// In the order in which they were recorded.
    pub fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        decode_each::<StoredChange>(&self.value[self.header_bytes..]).map(|(operation, origin, key, replaced)| Change {
            operation,
            origin,
            key: key.0,
            replaced: replaced.map(|replaced| replaced.0),
        })
    }
}
