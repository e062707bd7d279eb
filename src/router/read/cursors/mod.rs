//! The cursors that clients hold open.

mod batch;

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bson::raw::{RawDocumentBuf, cstr};
use bson::rawdoc;
use dashmap::DashMap;
use parking_lot::Mutex;
use shardine_wire::{Doc, Result, bail, error};

use super::Cursor;
use crate::router::activity::{abbreviated, date_of, session_document};
use crate::router::call::{Common, SESSION_LIFETIME, SessionId, time_left, within};
use batch::Batch;

// MongoDB's defaults.
const IDLE_MILLIS: i64 = 10 * 60 * 1000;
const DATA_WAIT: Duration = Duration::from_secs(1);

/// Each cursor may hold a batch from every shard, so a client that leaks them must be stopped somewhere.
const OPEN_MAX: i64 = 50_000;

/// How often a `getMore` that awaits data looks for some.
const DATA_POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct CursorOptions {
    pub first_batch: u32,
    pub is_single_batch: bool,
    pub has_timeout: bool,
    pub is_tailable: bool,
    /// A `getMore` that finds nothing waits a while.
    pub awaits_data: bool,
}

impl CursorOptions {
    pub fn with_batch_size(size: Option<u64>) -> CursorOptions {
        // MongoDB's first batch, which tutorials and tests count on.
        let first_batch = size.map_or(101, |size| size.min(u32::MAX.into()) as u32);
        CursorOptions { first_batch, is_single_batch: false, has_timeout: true, is_tailable: false, awaits_data: false }
    }
}

pub struct Cursors {
    slots: DashMap<i64, Slot>,
    pub idle_millis: AtomicI64,
    pub open_max: AtomicI64,
}

impl Default for Cursors {
    fn default() -> Cursors {
        Cursors { slots: DashMap::new(), idle_millis: IDLE_MILLIS.into(), open_max: OPEN_MAX.into() }
    }
}

struct Slot {
    namespace: String,
    session: Option<SessionId>,
    options: CursorOptions,
    /// What remains of `maxTimeMS`, which counts only the time spent on batches.
    time_left: Option<Duration>,
    command: RawDocumentBuf,
    created: Instant,
    last_used: Instant,
    documents: i64,
    batches: i64,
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
        let open_max = self.open_max.load(Relaxed);
        if self.count() as i64 >= open_max {
            bail!(OperationFailed, "the router has {open_max} open cursors: close some, or raise maxOpenCursors");
        }
        let (id, now) = (rand::random_range(1..i64::MAX), Instant::now());
        let slot = Slot {
            namespace: namespace.to_owned(),
            session: common.session,
            options,
            time_left: time_left(common.deadline).filter(|_| !options.awaits_data),
            command: common.body.map(abbreviated).unwrap_or_default(),
            created: now,
            last_used: now,
            documents: batch.count.into(),
            batches: 1,
            cursor: Mutex::new(Some(cursor)),
        };
        self.slots.insert(id, slot);
        batch.into_reply(id, namespace)
    }

    pub async fn get_more(&self, id: i64, namespace: &str, size: u32, common: &Common<'_>) -> Result<RawDocumentBuf> {
        let (mut cursor, deadline, wait) = {
            let slot = self.slots.get(&id).ok_or_else(|| error!(CursorNotFound, "cursor id {id} not found"))?;
            slot.check_fits(namespace, common).map_err(|error| error.context(format_args!("cursor id {id}")))?;
            let cursor = slot.cursor.lock().take().ok_or_else(|| error!(CursorInUse, "the cursor {id} is in use"))?;
            let wait = slot.options.awaits_data.then(|| Instant::now() + common.data_wait.unwrap_or(DATA_WAIT));
            (cursor, slot.time_left.map(|left| Instant::now() + left), wait)
        };
        let _close_unless_returned = CloseIfTaken(self, id);
        let batch = loop {
            let batch = within(deadline, Batch::fill("nextBatch", &mut cursor, size, deadline)).await?;
            if cursor.is_exhausted().await? {
                return batch.into_reply(0, namespace);
            }
            match time_left(wait).filter(|left| batch.count == 0 && !left.is_zero()) {
                Some(left) => tokio::time::sleep(left.min(DATA_POLL)).await,
                None => break batch,
            }
        };
        let mut slot = self.slots.get_mut(&id).ok_or_else(|| error!(CursorKilled, "the cursor {id} was killed"))?;
        (slot.cursor, slot.time_left, slot.last_used) = (Mutex::new(Some(cursor)), time_left(deadline), Instant::now());
        (slot.documents, slot.batches) = (slot.documents + i64::from(batch.count), slot.batches + 1);
        drop(slot);
        batch.into_reply(id, namespace)
    }

    /// Returns whether the cursor was open.
    pub fn close(&self, id: i64) -> bool {
        self.slots.remove(&id).is_some()
    }

    pub fn close_sessions(&self, has_ended: impl Fn(&SessionId) -> bool) {
        self.slots.retain(|_, slot| !slot.session.as_ref().is_some_and(&has_ended));
    }

    pub fn refresh_sessions(&self, is_refreshed: impl Fn(&SessionId) -> bool) {
        for mut slot in self.slots.iter_mut().filter(|slot| slot.session.as_ref().is_some_and(&is_refreshed)) {
            slot.last_used = Instant::now();
        }
    }

    pub fn close_idle(&self) {
        let idle_lifetime = Duration::from_millis(self.idle_millis.load(Relaxed) as u64);
        self.slots.retain(|_, slot| {
            let lifetime = match (slot.options.has_timeout, slot.session) {
                (true, _) => idle_lifetime,
                (false, Some(_)) => SESSION_LIFETIME,
                (false, None) => Duration::MAX,
            };
            slot.last_used.elapsed() < lifetime || slot.cursor.get_mut().is_none()
        });
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    /// As `currentOp` shows a cursor.
    pub fn describe(&self, id: i64) -> Option<RawDocumentBuf> {
        self.slots.get(&id).map(|slot| slot.describe(id))
    }

    pub fn describe_idle(&self, host: &str) -> Vec<Doc> {
        let entry = |id, slot: &Slot| {
            let mut entry = rawdoc! { "type": "idleCursor", "host": host, "ns": slot.namespace.as_str() };
            slot.session.inspect(|session| entry.append(cstr!("lsid"), session_document(*session)));
            entry.append(cstr!("cursor"), slot.describe(id));
            entry.into()
        };
        self.slots.iter().filter(|slot| slot.cursor.lock().is_some()).map(|slot| entry(*slot.key(), &slot)).collect()
    }
}

impl Slot {
    fn check_fits(&self, namespace: &str, common: &Common) -> Result<()> {
        match (self.session, common.session) {
            _ if self.namespace != namespace => bail!(Unauthorized, "it is on {}, not on {namespace}", self.namespace),
            (None, Some(_)) => bail!(50799, "it was opened outside any session"),
            (Some(_), None) => bail!(50800, "it was opened in a session, and this getMore has none"),
            (own, given) if own != given => bail!(50801, "it was opened in another session"),
            _ if common.data_wait.is_some() && !self.options.awaits_data => {
                bail!(BadValue, "a getMore takes maxTimeMS only for a cursor that awaits data")
            }
            _ => Ok(()),
        }
    }

    fn describe(&self, id: i64) -> RawDocumentBuf {
        rawdoc! {
            "cursorId": id,
            "createdDate": date_of(self.created),
            "lastAccessDate": date_of(self.last_used),
            "nDocsReturned": self.documents,
            "nBatchesReturned": self.batches,
            "noCursorTimeout": !self.options.has_timeout,
            "tailable": self.options.is_tailable,
            "awaitData": self.options.awaits_data,
            "originatingCommand": self.command.clone(),
        }
    }
}

/// Ends a cursor that failed, ran out, or whose `getMore` was given up.
struct CloseIfTaken<'a>(&'a Cursors, i64);

impl Drop for CloseIfTaken<'_> {
    fn drop(&mut self) {
        self.0.slots.remove_if_mut(&self.1, |_, slot| slot.cursor.get_mut().is_none());
    }
}
