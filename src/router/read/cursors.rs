//! The cursors that clients hold open, and the batches that they are sent.

use std::io::Write;
use std::time::{Duration, Instant};

use bson::raw::RawDocumentBuf;
use bson::spec::ElementType;
use bytes::BufMut;
use dashmap::DashMap;
use parking_lot::Mutex;
use shardine_wire::{MAX_DOCUMENT_BYTES, Result, bail, error};

use super::Cursor;
use crate::router::call::{Common, SessionId, time_left, within};

/// MongoDB's timeouts: for an idle cursor, and for the session that a cursor without a timeout ends with.
const IDLE_LIFETIME: Duration = Duration::from_secs(10 * 60);
const SESSION_LIFETIME: Duration = Duration::from_secs(30 * 60);

/// A batch of no set size is sent once it has this much and would have to wait for more. The client then reads it
/// while the shards fetch the next.
const EARLY_REPLY_BYTES: usize = 512 << 10;

#[derive(Clone, Copy)]
pub struct CursorOptions {
    pub first_batch: u32,
    pub is_single_batch: bool,
    pub has_timeout: bool,
}

impl CursorOptions {
    pub fn with_batch_size(size: Option<u64>) -> CursorOptions {
        // MongoDB's first batch, which tutorials and tests count on.
        let first_batch = size.map_or(101, |size| size.min(u32::MAX.into()) as u32);
        CursorOptions { first_batch, is_single_batch: false, has_timeout: true }
    }
}

#[derive(Default)]
pub struct Cursors(DashMap<i64, Slot>);

struct Slot {
    namespace: String,
    session: Option<SessionId>,
    has_timeout: bool,
    /// What remains of `maxTimeMS`, which counts only the time spent on batches.
    time_left: Option<Duration>,
    last_used: Instant,
    /// `None` while a `getMore` has it.
    cursor: Mutex<Option<Cursor>>,
}

impl Cursors {
    /// The reply with the first batch. The cursor is kept if there may be more.
    pub async fn open(
        &self,
        namespace: &str,
        mut cursor: Cursor,
        options: CursorOptions,
        common: &Common<'_>,
    ) -> Result<RawDocumentBuf> {
        let batch = Batch::fill("firstBatch", &mut cursor, options.first_batch, common.deadline).await?;
        if options.is_single_batch || cursor.is_exhausted().await? {
            return batch.into_reply(0, namespace);
        }
        let id = rand::random_range(1..i64::MAX);
        let slot = Slot {
            namespace: namespace.to_owned(),
            session: common.session,
            has_timeout: options.has_timeout,
            time_left: time_left(common.deadline),
            last_used: Instant::now(),
            cursor: Mutex::new(Some(cursor)),
        };
        self.0.insert(id, slot);
        batch.into_reply(id, namespace)
    }

    pub async fn get_more(&self, id: i64, namespace: &str, size: u32) -> Result<RawDocumentBuf> {
        let (mut cursor, deadline) = {
            let slot = self.0.get(&id).ok_or_else(|| error!(CursorNotFound, "cursor id {id} not found"))?;
            if slot.namespace != namespace {
                bail!(Unauthorized, "the cursor {id} is on {}, not on {namespace}", slot.namespace);
            }
            let cursor = slot.cursor.lock().take().ok_or_else(|| error!(CursorInUse, "the cursor {id} is in use"))?;
            (cursor, slot.time_left.map(|left| Instant::now() + left))
        };
        let _close_unless_returned = CloseIfTaken(self, id);
        let batch = within(deadline, Batch::fill("nextBatch", &mut cursor, size, deadline)).await?;
        if cursor.is_exhausted().await? {
            return batch.into_reply(0, namespace);
        }
        let mut slot = self.0.get_mut(&id).ok_or_else(|| error!(CursorKilled, "the cursor {id} was killed"))?;
        (slot.cursor, slot.time_left, slot.last_used) = (Mutex::new(Some(cursor)), time_left(deadline), Instant::now());
        drop(slot);
        batch.into_reply(id, namespace)
    }

    /// Returns whether the cursor was open.
    pub fn close(&self, id: i64) -> bool {
        self.0.remove(&id).is_some()
    }

    pub fn close_sessions(&self, has_ended: impl Fn(&SessionId) -> bool) {
        self.0.retain(|_, slot| !slot.session.as_ref().is_some_and(&has_ended));
    }

    pub fn refresh_sessions(&self, sessions: &[SessionId]) {
        for mut slot in self.0.iter_mut().filter(|slot| slot.session.is_some_and(|id| sessions.contains(&id))) {
            slot.last_used = Instant::now();
        }
    }

    pub fn close_idle(&self) {
        self.0.retain(|_, slot| {
            let lifetime = match (slot.has_timeout, slot.session) {
                (true, _) => IDLE_LIFETIME,
                (false, Some(_)) => SESSION_LIFETIME,
                (false, None) => Duration::MAX,
            };
            slot.last_used.elapsed() < lifetime || slot.cursor.get_mut().is_none()
        });
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}

/// Ends a cursor that failed, ran out, or whose `getMore` was given up.
struct CloseIfTaken<'a>(&'a Cursors, i64);

impl Drop for CloseIfTaken<'_> {
    fn drop(&mut self) {
        self.0.0.remove_if_mut(&self.1, |_, slot| slot.cursor.get_mut().is_none());
    }
}

/// The bytes of `{cursor: {firstBatch: [...`, written in place so that each document is copied once.
struct Batch {
    bytes: Vec<u8>,
    /// Where the reply, the cursor and the array begin.
    starts: [usize; 3],
    is_partial: bool,
}

impl Batch {
    async fn fill(name: &str, cursor: &mut Cursor, size: u32, deadline: Option<Instant>) -> Result<Batch> {
        let mut bytes = Vec::with_capacity(1024);
        bytes.put_i32_le(0);
        let starts =
            [0, open(&mut bytes, ElementType::EmbeddedDocument, "cursor"), open(&mut bytes, ElementType::Array, name)];
        for place in 0..size {
            let next = match cursor.try_next()? {
                None if size == u32::MAX && bytes.len() >= EARLY_REPLY_BYTES => break,
                None => cursor.next(size - place, deadline).await?,
                ready => ready,
            };
            let Some(document) = next else { break };
            if document.size() > MAX_DOCUMENT_BYTES {
                bail!(BSONObjectTooLarge, "a document of the result is over the limit of {MAX_DOCUMENT_BYTES} bytes");
            }
            if place > 0 && bytes.len() + document.size() > MAX_DOCUMENT_BYTES {
                cursor.put_back(document);
                break;
            }
            bytes.put_u8(ElementType::EmbeddedDocument as u8);
            write!(bytes, "{place}\0")?;
            bytes.put_slice(document.as_bytes());
        }
        Ok(Batch { bytes, starts, is_partial: cursor.is_partial() })
    }

    fn into_reply(self, id: i64, namespace: &str) -> Result<RawDocumentBuf> {
        let Batch { mut bytes, starts: [reply, cursor, array], is_partial } = self;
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
