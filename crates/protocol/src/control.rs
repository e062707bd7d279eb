//! What the config node asks of shards, and what a recipient asks of a donor.
//!
//! A catalog change may first have shards prepare: build an index, copy a range, hold writes. Whether the change then
//! commits, fails or dies with the config node, it ends with a [`Settle`] that tells each shard what the catalog says.

use std::iter::Sum;
use std::ops::{Add, Sub};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use shardine_catalog::{CollectionId, CollectionSpec, Index, Shard, ShardId};
use shardine_query::KeyRange;
use shardine_wire::{ClusterTime, Raw};

use crate::write::{Retry, Written};

/// Numbers the changes to a collection in the order that they run. A shard refuses to prepare for one that is settled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChangeId(pub ClusterTime);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub documents: i64,
    pub bytes: i64,
}

impl Size {
    pub fn of(document_bytes: usize) -> Size {
        Size { documents: 1, bytes: document_bytes as i64 }
    }
}

impl Add for Size {
    type Output = Size;

    fn add(self, other: Size) -> Size {
        Size { documents: self.documents + other.documents, bytes: self.bytes + other.bytes }
    }
}

impl Sub for Size {
    type Output = Size;

    fn sub(self, other: Size) -> Size {
        Size { documents: self.documents - other.documents, bytes: self.bytes - other.bytes }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Size>>(sizes: I) -> Size {
        sizes.fold(Size::default(), Size::add)
    }
}

/// Asks a node which shard it is, if any.
#[derive(Debug, Serialize, Deserialize)]
pub struct Identify;

/// Makes an unused node a shard of this cluster for good. Repeating it does nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Join {
    pub cluster: [u8; 12],
    pub shard: ShardId,
    pub name: String,
}

/// Replaces what the shard believes of a collection, and undoes any preparation that this does not confirm.
#[derive(Debug, Serialize, Deserialize)]
pub struct Settle {
    pub change: ChangeId,
    /// The cluster and the shard. A node at the wrong address must not give up its data on another's orders.
    pub addressee: ([u8; 12], ShardId),
    pub collection: CollectionId,
    /// `None` if the shard owns nothing of it.
    pub share: Option<Share>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Share {
    pub spec: CollectionSpec,
    pub version: u32,
    /// The keys whose chunks may have changed, and the shard's chunks among them.
    pub span: Option<KeyRange>,
    pub chunks: Vec<KeyRange>,
    /// After a rename, the id under which the shard has the documents so far.
    pub former: Option<CollectionId>,
}

/// Builds indexes while writes go on. Queries use them once a [`Settle`] lists them.
#[derive(Debug, Serialize, Deserialize)]
pub struct BuildIndexes {
    pub change: ChangeId,
    pub collection: CollectionId,
    pub indexes: Vec<Index>,
}

/// Holds writes to a collection that is all on this shard, and copies it in the order of a new key. The reply is the
/// number of documents.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChangeKey {
    pub change: ChangeId,
    pub from: CollectionId,
    pub to: CollectionSpec,
}

/// Asks for bounds that cut `range` into up to `pieces` parts of like size, never through one key value.
#[derive(Debug, Serialize, Deserialize)]
pub struct FindSplitPoints {
    pub collection: CollectionId,
    pub range: KeyRange,
    pub pieces: u64,
}

/// Asks for the size of each chunk, once one differs from what the asker saw at `since`.
#[derive(Debug, Serialize, Deserialize)]
pub struct WatchSizes {
    pub since: Option<ClusterTime>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Sizes {
    pub time: ClusterTime,
    pub chunks: Vec<(CollectionId, KeyRange, Size)>,
}

/// Has the recipient fetch a range from the donor. The reply is the size of what it now holds of the range.
#[derive(Debug, Serialize, Deserialize)]
pub struct Receive {
    pub change: ChangeId,
    pub spec: CollectionSpec,
    pub range: KeyRange,
    pub donor: Shard,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// Copy the range, then follow its changes until few are left.
    Copy,
    /// The donor is fenced: take the last changes and the retry records.
    Finish,
}

/// Has the donor refuse writes to `range`, across restarts, until the change is settled.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fence {
    pub change: ChangeId,
    pub collection: CollectionId,
    pub range: KeyRange,
}

/// Asks for the first documents of `range`, and keeps the donor's history until the change is settled.
#[derive(Debug, Serialize, Deserialize)]
pub struct CopyRange {
    pub change: ChangeId,
    pub collection: CollectionId,
    pub range: KeyRange,
}

/// Asks for the present state of documents in `range` that changed after `after`.
#[derive(Debug, Serialize, Deserialize)]
pub struct FollowRange {
    pub collection: CollectionId,
    pub range: KeyRange,
    pub after: ClusterTime,
}

/// A position, which is a shard key and a record id, with its document; `None` where that was deleted.
pub type Record<'a> = (Raw<'a>, Option<Raw<'a>>);

#[derive(Debug, Serialize, Deserialize)]
pub struct Records {
    /// A sequence of [`Record`]s.
    pub records: Bytes,
    pub count: usize,
    /// The position of the last.
    pub last: Bytes,
    /// Where to follow from.
    pub time: ClusterTime,
    /// False if the reply was cut short by its size.
    pub complete: bool,
    /// The donor has served a client since the batch before, so the copy is to give way.
    pub has_clients: bool,
}

/// Asks for some of the retry records of writes to `range`, in the order of their sessions. None means no more.
#[derive(Debug, Serialize, Deserialize)]
pub struct CopyRetries {
    pub collection: CollectionId,
    pub range: KeyRange,
    /// Leaves out sessions that have written nothing later than this.
    pub since: ClusterTime,
    pub after_session: Option<[u8; 16]>,
}

/// Applied statements of a session's latest retryable write.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionRecord {
    pub retry: Retry,
    /// The `uuid` of the collection written.
    pub collection: [u8; 16],
    pub statements: Vec<AppliedStatement>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AppliedStatement {
    pub number: u32,
    /// The shard key that a retry will be routed by.
    pub shard_key: Bytes,
    /// `None` for an insert.
    pub written: Option<Box<Written>>,
}
