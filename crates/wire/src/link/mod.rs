//! Typed calls between nodes, many at once over one connection.
//!
//! A call and its answer are each an OP_MSG whose body is `{v, t, m}`: the protocol's version, the sender's cluster
//! time, and a postcard-encoded request or `Result`. Documents cross inside `m` as untouched bytes.

mod caller;
mod client;
mod outbox;
mod server;

use bson::raw::{RawBinaryRef, RawDocumentBuf, cstr};
use bson::spec::BinarySubtype;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use caller::Caller;
pub use client::Link;
pub use server::{accept, serve};

use crate::message::{Frame, FrameCodec, MAX_MESSAGE_BYTES};
use crate::{Clock, Doc, Result, bail, document_with_capacity, fields};

/// Raised whenever a request or a reply changes its encoding.
const PROTOCOL_VERSION: i32 = 1;

/// Room for a client's largest message beside the key ranges that it was routed by.
const CODEC: FrameCodec = FrameCodec { bytes_max: 4 * MAX_MESSAGE_BYTES };

/// What a body has beside its payload.
const ENVELOPE_BYTES: usize = 31;

/// Large enough that one read takes in all the small messages that are waiting.
const READ_BUFFER_BYTES: usize = 64 * 1024;

/// The payload of a call that asks only for a sign of life, which the link itself answers. No request has this tag.
/// Sent in response to one of the sender's own calls, it says instead that the caller has given that call up.
const PING: &[u8] = &[0];

/// As a reply's own id, says that the node is stopping and has begun none of the calls that it has not answered.
const FAREWELL: i32 = -1;

pub trait Request: Serialize + DeserializeOwned + Send + Sync {
    /// Tells the receiver which request follows.
    const TAG: u8;
    type Reply: Serialize + DeserializeOwned;
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    crate::encode_into(value, &mut bytes);
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    Ok(postcard::from_bytes(bytes)?)
}

fn seal(clock: &Clock, payload: &[u8]) -> RawDocumentBuf {
    let mut body = document_with_capacity(ENVELOPE_BYTES + payload.len());
    body.append(cstr!("v"), PROTOCOL_VERSION);
    body.append(cstr!("t"), bson::Timestamp::from(clock.now()));
    body.append(cstr!("m"), RawBinaryRef { subtype: BinarySubtype::Generic, bytes: payload });
    body
}

fn unseal(clock: &Clock, frame: &Frame) -> Result<bytes::Bytes> {
    use bson::RawBsonRef::{Binary, Int32, Timestamp};
    let body: Doc = frame.parse()?.body;
    let mut values = fields(&body).map(|(_, value)| value);
    match (values.next(), values.next(), values.next()) {
        (Some(Int32(PROTOCOL_VERSION)), Some(Timestamp(time)), Some(Binary(payload))) => {
            clock.observe(time.into());
            Ok(body.slice(payload.bytes))
        }
        _ => bail!(ProtocolError, "the peer is not a Shardine node of this version; clients connect to a router"),
    }
}
