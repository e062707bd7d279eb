//! The reply that carries some of a cursor's documents.

use std::io::Write;
use std::time::Instant;

use bson::raw::RawDocumentBuf;
use bson::spec::ElementType;
use bytes::BufMut;
use shardine_wire::{MAX_DOCUMENT_BYTES, Result, bail};

use crate::router::read::Cursor;

/// As in MongoDB, a result may be a little larger than a stored document.
const RESULT_BYTES_MAX: usize = MAX_DOCUMENT_BYTES + (16 << 10);

/// A batch of no set size is sent once it has this much and would have to wait for more. The client then reads it
/// while the shards fetch the next.
const EARLY_REPLY_BYTES: usize = 512 << 10;

/// The bytes of `{cursor: {firstBatch: [...`, written in place so that each document is copied once.
pub struct Batch {
    bytes: Vec<u8>,
    /// Where the reply, the cursor and the array begin.
    starts: [usize; 3],
    is_partial: bool,
    pub count: u32,
}

impl Batch {
    pub async fn fill(name: &str, cursor: &mut Cursor, size: u32, deadline: Option<Instant>) -> Result<Batch> {
        let mut bytes = Vec::with_capacity(1024);
        bytes.put_i32_le(0);
        let starts =
            [0, open(&mut bytes, ElementType::EmbeddedDocument, "cursor"), open(&mut bytes, ElementType::Array, name)];
        let mut place = 0;
        while place < size {
            let next = match cursor.try_next()? {
                None if size == u32::MAX && bytes.len() >= EARLY_REPLY_BYTES => break,
                None => cursor.next(size - place, deadline).await?,
                ready => ready,
            };
            let Some(document) = next else { break };
            if document.size() > RESULT_BYTES_MAX {
                bail!(BSONObjectTooLarge, "a document of the result is over the limit of {RESULT_BYTES_MAX} bytes");
            }
            if place > 0 && bytes.len() + document.size() > MAX_DOCUMENT_BYTES {
                cursor.put_back(document);
                break;
            }
            bytes.put_u8(ElementType::EmbeddedDocument as u8);
            write!(bytes, "{place}\0")?;
            bytes.put_slice(document.as_bytes());
            place += 1;
        }
        Ok(Batch { bytes, starts, is_partial: cursor.is_partial(), count: place })
    }

    pub fn into_reply(self, id: i64, namespace: &str) -> Result<RawDocumentBuf> {
        let Batch { mut bytes, starts: [reply, cursor, array], is_partial, .. } = self;
        close(&mut bytes, array);
        if is_partial {
            write_name(&mut bytes, ElementType::Boolean, "partialResultsReturned");
            bytes.put_u8(1);
        }
        write_name(&mut bytes, ElementType::Int64, "id");
        bytes.put_i64_le(id);
        write_name(&mut bytes, ElementType::String, "ns");
        bytes.put_i32_le(namespace.len() as i32 + 1);
        bytes.put_slice(namespace.as_bytes());
        bytes.put_u8(0);
        close(&mut bytes, cursor);
        close(&mut bytes, reply);
        Ok(RawDocumentBuf::from_bytes(bytes)?)
    }
}

fn write_name(bytes: &mut Vec<u8>, kind: ElementType, name: &str) {
    bytes.put_u8(kind as u8);
    bytes.put_slice(name.as_bytes());
    bytes.put_u8(0);
}

fn open(bytes: &mut Vec<u8>, kind: ElementType, name: &str) -> usize {
    write_name(bytes, kind, name);
    bytes.put_i32_le(0);
    bytes.len() - 4
}

fn close(bytes: &mut Vec<u8>, start: usize) {
    bytes.put_u8(0);
    let length = (bytes.len() - start) as i32;
    bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
}
