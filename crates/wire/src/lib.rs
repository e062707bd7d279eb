//! What every part of Shardine shares: documents, errors, cluster time, the message codec and links between nodes.

mod clock;
mod compression;
mod document;
mod error;
pub mod group;
pub mod link;
pub mod message;
mod sequence;

pub use clock::{Clock, ClusterTime};
pub use compression::Compressor;
pub use document::{
    Doc, DocList, DocListBuilder, MAX_DOCUMENT_BYTES, MAX_STORED_DEPTH, document_with_capacity, field, fields, items,
    number, validate,
};
pub use error::{Code, Error, Result};
pub use sequence::{Encoder, Raw, decode_each, encode_into};
