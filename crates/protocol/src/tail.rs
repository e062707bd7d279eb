//! Following a capped collection, which is on one shard and in the order of its inserts.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use shardine_wire::DocList;

use crate::Scope;

/// Asks for a batch of the documents after the one at this position, or from the first if it is empty.
#[derive(Debug, Serialize, Deserialize)]
pub struct Tail {
    pub scope: Scope,
    pub after: Bytes,
    pub batch_documents: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Tailed {
    pub documents: DocList,
    /// The position of the last of them, or with none the one that was given.
    pub last: Bytes,
}
