//! What every part of Shardine shares: documents, errors, cluster time, the message codec and links between nodes.

mod clock;
mod document;
mod error;
pub mod link;
pub mod message;

pub use clock::{Clock, ClusterTime};
pub use document::{
    Doc, DocList, DocListBuilder, MAX_DOCUMENT_BYTES, MAX_STORED_DEPTH, field, fields, items, validate,
};
pub use error::{Code, Error, Result};
