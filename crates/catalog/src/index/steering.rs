//! What an operator has said about the queries of one shape: query settings, or an index filter.

use serde::{Deserialize, Serialize};
use shardine_wire::Doc;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Steering {
    /// For an index filter, the UUID of the collection that it goes away with.
    pub collection: Option<[u8; 16]>,
    /// An example, unless the shape was given by its hash.
    pub query: Option<Doc>,
    /// As they are listed.
    pub settings: Doc,
}
