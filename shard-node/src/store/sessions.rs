//! What each session's latest retryable write has applied here, so that a retry is answered rather than run again.
//!
//! A statement's record is stored in the batch of its effects, and a copy goes with its chunk when that moves.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use shardine_protocol::control::{AppliedStatement, CopyRetries, SessionRecord};
use shardine_protocol::write::{Retry, Written};
use shardine_replica::Writer;
use shardine_wire::link::{decode, encode};
use shardine_wire::{ClusterTime, Result, bail};

use super::layout;

/// The `logicalSessionTimeoutMinutes` that routers announce.
const IDLE_LIFETIME: Duration = Duration::from_secs(30 * 60);

/// An export ends with the first session that takes it past this.
const EXPORT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Sessions {
    by_id: HashMap<[u8; 16], Session>,
    unsaved: Vec<SessionRecord>,
}

/// Each by its number, with the UUID of its collection: one `bulkWrite` may write to several.
type Statements = HashMap<u32, ([u8; 16], AppliedStatement)>;

struct Session {
    transaction: i64,
    statements: Statements,
    /// The latest probe for each statement. Only the attempt that sent it may write.
    attempts: HashMap<u32, ClusterTime>,
    /// How many stored segments there are, and the transaction that they are of.
    segments: (u32, i64),
    /// When the latest segment was stored. After a restart that is unknown, and counts as later than any time.
    saved_at: ClusterTime,
    last_used: Instant,
}

impl Sessions {
    pub(super) fn load(writer: &Writer) -> Result<Sessions> {
        let mut sessions = Sessions::default();
        for stored in layout::scan_kind(writer, layout::SESSIONS) {
            let record: SessionRecord = decode(&stored?.1)?;
            let session = sessions.enter(record.retry)?;
            session.segments = (session.segments.0 + 1, record.retry.transaction);
            session.remember(record);
        }
        Ok(sessions)
    }

    pub(super) fn save(&mut self, writer: &mut Writer) {
        for record in self.unsaved.drain(..) {
            let Retry { session: id, transaction } = record.retry;
            let Some(session) = self.by_id.get_mut(&id).filter(|session| session.transaction == transaction) else {
                continue;
            };
            if session.segments.1 != transaction {
                (1..session.segments.0).for_each(|segment| writer.delete(layout::segment_key(&id, segment)));
                session.segments = (0, transaction);
            }
            writer.put(layout::segment_key(&id, session.segments.0), encode(&record));
            (session.segments.0, session.saved_at) = (session.segments.0 + 1, writer.time());
            session.remember(record);
        }
    }

    pub(super) fn expire(&mut self, writer: &mut Writer) {
        for (id, session) in self.by_id.extract_if(|_, session| session.last_used.elapsed() > IDLE_LIFETIME) {
            (0..session.segments.0).for_each(|segment| writer.delete(layout::segment_key(&id, segment)));
        }
    }

    /// The session, moved on to this transaction if it was at an earlier one.
    fn enter(&mut self, retry: Retry) -> Result<&mut Session> {
        let Retry { session, transaction } = retry;
        let last_used = Instant::now();
        let session = self.by_id.entry(session).or_insert_with(|| {
            let (statements, attempts) = Default::default();
            Session {
                transaction,
                statements,
                attempts,
                segments: (0, transaction),
                saved_at: ClusterTime(u64::MAX),
                last_used,
            }
        });
        if transaction < session.transaction {
            bail!(TransactionTooOld, "txnNumber {transaction} is below the session's latest, {}", session.transaction);
        }
        if transaction > session.transaction {
            (session.statements, session.attempts) = Default::default();
        }
        (session.transaction, session.last_used) = (transaction, last_used);
        Ok(session)
    }

    /// The statements that were applied under this name.
    pub fn applied(&mut self, retry: Retry) -> Result<&Statements> {
        Ok(&self.enter(retry)?.statements)
    }

    pub fn recall(&mut self, retry: Retry, number: u32) -> Result<Option<Written>> {
        let applied = self.applied(retry)?.get(&number);
        Ok(applied.map(|(_, applied)| applied.written.as_deref().cloned().unwrap_or_default()))
    }

    pub fn record(&mut self, record: SessionRecord) {
        if !record.statements.is_empty() && self.enter(record.retry).is_ok() {
            self.unsaved.push(record);
        }
    }

    /// Shuts out every earlier attempt at the statement.
    pub fn begin_attempt(&mut self, retry: Retry, number: u32, attempt: ClusterTime) -> Result<()> {
        let latest = self.enter(retry)?.attempts.entry(number).or_default();
        *latest = attempt.max(*latest);
        self.check_attempt(retry, number, attempt)
    }

    pub fn check_attempt(&mut self, retry: Retry, number: u32, attempt: ClusterTime) -> Result<()> {
        if self.enter(retry)?.attempts.get(&number) != Some(&attempt) {
            bail!(WriteConflict, "another attempt at the same write is in progress");
        }
        Ok(())
    }

    /// The next records that a retry could look for in a range of the collection with this `uuid`.
    pub fn export(&self, collection: [u8; 16], request: &CopyRetries) -> Vec<SessionRecord> {
        let CopyRetries { range, since, after_session, .. } = request;
        let is_wanted =
            |(id, session): &(&[u8; 16], &Session)| session.saved_at > *since && Some(**id) > *after_session;
        let mut sessions: Vec<_> = self.by_id.iter().filter(is_wanted).collect();
        sessions.sort_unstable_by_key(|(id, _)| *id);
        // A write from before the collection was sharded has an empty key, and may be looked for anywhere.
        let belongs = |applied: &&AppliedStatement| applied.shard_key.is_empty() || range.contains(&applied.shard_key);
        let records = sessions.into_iter().map(|(id, session)| SessionRecord {
            retry: Retry { session: *id, transaction: session.transaction },
            collection,
            statements: session
                .statements
                .values()
                .filter(|(of, _)| *of == collection)
                .map(|(_, applied)| applied)
                .filter(belongs)
                .cloned()
                .collect(),
        });
        let mut bytes = 0;
        let fits = |record: &SessionRecord| {
            let has_room = bytes < EXPORT_BYTES;
            bytes += encode(record).len();
            has_room
        };
        records.filter(|record| !record.statements.is_empty()).take_while(fits).collect()
    }

    /// Takes in a donor's record, but for what is here already: a chunk may come and go many times.
    pub fn import(&mut self, mut record: SessionRecord) {
        if let Ok(applied) = self.applied(record.retry) {
            record.statements.retain(|statement| !applied.contains_key(&statement.number));
            self.record(record);
        }
    }
}

impl Session {
    fn remember(&mut self, record: SessionRecord) {
        self.statements
            .extend(record.statements.into_iter().map(|applied| (applied.number, (record.collection, applied))));
    }
}
