//! MongoDB's message format: OP_MSG, and the OP_QUERY and OP_REPLY of a client's first handshake.
//!
//! Decoding has two steps. A bad length leaves no way to find the next message, so [`FrameCodec`] fails the
//! connection. Anything wrong inside a frame is an error from [`Frame::parse`], which can still be answered.

use std::io;

use bson::raw::RawDocument;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio_util::codec::Decoder;

use crate::document::take_document;
use crate::{Doc, Error, Result, bail, error};

/// MongoDB's limit, which drivers learn from `hello`.
pub const MAX_MESSAGE_BYTES: usize = 48_000_000;

pub(crate) const HEADER_BYTES: usize = 16;
/// The read buffer grows by this much at a time, so that a length alone cannot make us allocate.
const RESERVE_BYTES_MAX: usize = 4 << 20;

const OP_REPLY: i32 = 1;
const OP_QUERY: i32 = 2004;
const OP_MSG: i32 = 2013;

const CHECKSUM_PRESENT: u32 = 1;
const MORE_TO_COME: u32 = 2;
/// A receiver must understand each of these flags that is set. The others it may ignore.
const REQUIRED_FLAGS: u32 = 0xFFFF;

/// Cuts a stream of bytes into frames.
pub struct FrameCodec {
    pub bytes_max: usize,
}

impl Decoder for FrameCodec {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Frame>> {
        let Some(length) = buffer.first_chunk().map(|length| u32::from_le_bytes(*length) as usize) else {
            return Ok(None);
        };
        if !(HEADER_BYTES..=self.bytes_max).contains(&length) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, format!("a message claims to be {length} bytes")));
        }
        if buffer.len() < length {
            buffer.reserve((length - buffer.len()).min(RESERVE_BYTES_MAX));
            return Ok(None);
        }
        Ok(Some(Frame(buffer.split_to(length).freeze())))
    }
}

/// One whole message, header included.
pub struct Frame(pub(crate) Bytes);

pub struct Message {
    pub body: Doc,
    /// The sections of kind 1: each is an array that belongs in the body under its name.
    pub sequences: Vec<(String, Vec<Doc>)>,
    /// For an OP_QUERY, the namespace that it was sent to.
    pub query_namespace: Option<String>,
}

impl Frame {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn request_id(&self) -> i32 {
        (&self.0[4..]).get_i32_le()
    }

    pub fn response_to(&self) -> i32 {
        (&self.0[8..]).get_i32_le()
    }

    pub(crate) fn opcode(&self) -> i32 {
        (&self.0[12..]).get_i32_le()
    }

    /// False when the sender reads no reply, not even an error.
    pub fn expects_reply(&self) -> bool {
        let flags = (&self.0[HEADER_BYTES..]).try_get_u32_le().unwrap_or(0);
        self.opcode() != OP_MSG || flags & MORE_TO_COME == 0
    }

    /// Checks the layout and the checksum, but not the inside of the documents.
    pub fn parse(&self) -> Result<Message> {
        let payload = self.0.slice(HEADER_BYTES..);
        match self.opcode() {
            OP_MSG => self.parse_sections(payload),
            OP_QUERY => parse_query(payload),
            opcode => bail!(ProtocolError, "opcode {opcode} is not supported"),
        }
    }

    fn parse_sections(&self, mut payload: Bytes) -> Result<Message> {
        let flags = payload.try_get_u32_le().map_err(cut_short)?;
        if flags & REQUIRED_FLAGS & !(CHECKSUM_PRESENT | MORE_TO_COME) != 0 {
            bail!(ProtocolError, "the message has unknown required flags: {flags:#x}");
        }
        if flags & CHECKSUM_PRESENT != 0 {
            let mut checksum = payload.split_off(payload.len().checked_sub(4).ok_or_else(|| cut_short(()))?);
            if checksum.get_u32_le() != crc32c::crc32c(&self.0[..self.0.len() - 4]) {
                bail!(ProtocolError, "the message does not match its checksum");
            }
        }
        let mut body = None;
        let mut sequences = Vec::new();
        while let Ok(kind) = payload.try_get_u8() {
            match kind {
                0 if body.is_some() => bail!(40430, "the message has two bodies"),
                0 => body = Some(take_document(&mut payload)?),
                // No command has more, and the check for a repeated name relies on there being few.
                1 if sequences.len() == 2 => bail!(ProtocolError, "the message has too many document sequences"),
                1 => sequences.push(take_sequence(&mut payload)?),
                _ => bail!(40432, "the message has a section of unknown kind {kind}"),
            }
        }
        let body = body.ok_or_else(|| error!(40587, "the message has no body"))?;
        Ok(Message { body, sequences, query_namespace: None })
    }

    /// Appends a reply in the format that this request calls for.
    pub fn write_reply(&self, out: &mut Vec<u8>, request_id: i32, body: &RawDocument) {
        if self.opcode() != OP_QUERY {
            return write_message(out, request_id, self.request_id(), body);
        }
        const AWAIT_CAPABLE: i32 = 8;
        write_header(out, 20 + body.as_bytes().len(), request_id, self.request_id(), OP_REPLY);
        out.put_i32_le(AWAIT_CAPABLE);
        out.put_bytes(0, 12); // No cursor, and no starting offset.
        out.put_i32_le(1);
        out.put_slice(body.as_bytes());
    }
}

/// Appends an OP_MSG that has only a body.
pub fn write_message(out: &mut Vec<u8>, request_id: i32, response_to: i32, body: &RawDocument) {
    write_header(out, 5 + body.as_bytes().len(), request_id, response_to, OP_MSG);
    out.put_bytes(0, 5); // No flags, and a section of kind 0.
    out.put_slice(body.as_bytes());
}

pub(crate) fn write_header(out: &mut Vec<u8>, payload_bytes: usize, request_id: i32, response_to: i32, opcode: i32) {
    out.reserve(HEADER_BYTES + payload_bytes);
    for number in [(HEADER_BYTES + payload_bytes) as i32, request_id, response_to, opcode] {
        out.put_i32_le(number);
    }
}

fn parse_query(mut payload: Bytes) -> Result<Message> {
    let _flags = payload.try_get_u32_le().map_err(cut_short)?;
    let namespace = take_name(&mut payload)?;
    let _skip_and_limit = payload.try_get_u64_le().map_err(cut_short)?;
    Ok(Message { body: take_document(&mut payload)?, sequences: Vec::new(), query_namespace: Some(namespace) })
}

fn take_sequence(payload: &mut Bytes) -> Result<(String, Vec<Doc>)> {
    let length = payload.try_get_u32_le().map_err(cut_short)? as usize;
    let length = length.checked_sub(4).filter(|length| *length <= payload.len()).ok_or_else(|| cut_short(()))?;
    let mut section = payload.split_to(length);
    let name = take_name(&mut section)?;
    let mut documents = Vec::new();
    while !section.is_empty() {
        documents.push(take_document(&mut section)?);
    }
    Ok((name, documents))
}

fn take_name(bytes: &mut Bytes) -> Result<String> {
    let name = std::ffi::CStr::from_bytes_until_nul(bytes).map_err(cut_short)?;
    let name = name.to_str().map_err(|_| error!(ProtocolError, "a name in the message is not UTF-8"))?.to_owned();
    bytes.advance(name.len() + 1);
    Ok(name)
}

fn cut_short<Cause>(_: Cause) -> Error {
    error!(ProtocolError, "the message is cut short")
}
