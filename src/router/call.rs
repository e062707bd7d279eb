//! One command being run: its arguments, and those that any command may carry.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bson::raw::{RawBsonRef, RawDocument};
use shardine_catalog::Namespace;
use shardine_protocol::write::Retry;
use shardine_query::{is_truthy, type_name};
use shardine_wire::{ClusterTime, Doc, Error, Result, bail, error, field};

use super::Router;
use super::arguments::{Arguments, as_integer};
use super::concerns::{Consistency, WriteConcern};
use super::connection::Client;

/// A client's cluster time is not signed, so one that is further ahead of our own than this does not move the clock.
const CLOCK_DRIFT_MAX: Duration = Duration::from_secs(60 * 60);

/// MongoDB's limits, which drivers learn from `hello`.
pub const MAX_WRITE_BATCH: usize = 100_000;
pub const SESSION_TIMEOUT_MINUTES: i32 = 30;

pub type SessionId = [u8; 16];

pub struct Call<'a> {
    pub router: &'a Arc<Router>,
    pub client: &'a Client,
    pub body: &'a Doc,
    /// The value of the command's first field, which usually names a collection.
    pub subject: RawBsonRef<'a>,
    pub arguments: Arguments<'a>,
    pub sequences: Vec<(String, Vec<Doc>)>,
    pub common: Common<'a>,
}

#[derive(Clone, Default)]
pub struct Common<'a> {
    pub database: &'a str,
    pub session: Option<SessionId>,
    pub transaction: Option<i64>,
    pub deadline: Option<Instant>,
    pub is_api_strict: bool,
    pub consistency: Consistency,
    pub write_concern: WriteConcern,
}

impl<'a> Common<'a> {
    pub fn take_from(arguments: &mut Arguments<'a>, router: &Router) -> Result<Common<'a>> {
        arguments.check_count()?;
        let mut common = Common::default();
        let is_common = |name: &str| {
            matches!(
                name,
                "$db"
                    | "lsid"
                    | "$clusterTime"
                    | "txnNumber"
                    | "$readPreference"
                    | "maxTimeMS"
                    | "readConcern"
                    | "writeConcern"
                    | "comment"
                    | "autocommit"
                    | "startTransaction"
                    | "apiVersion"
                    | "apiStrict"
                    | "apiDeprecationErrors"
            )
        };
        while let Some((name, value)) = arguments.take_any(is_common) {
            match (name, value) {
                ("$db", RawBsonRef::String(database)) => common.database = database,
                ("lsid", RawBsonRef::Document(session)) => common.session = Some(session_id(session)?),
                ("$clusterTime", RawBsonRef::Document(gossip)) => {
                    let time = field(gossip, "clusterTime").and_then(RawBsonRef::as_timestamp).map(ClusterTime::from);
                    let is_news = |time: &ClusterTime| *time > router.clock.now();
                    if let Some(time) =
                        time.filter(is_news).filter(|time| time.earlier_by(CLOCK_DRIFT_MAX) < ClusterTime::wall())
                    {
                        router.clock.observe(time);
                    }
                }
                ("txnNumber", RawBsonRef::Int64(number @ 0..)) => common.transaction = Some(number),
                ("maxTimeMS", _) => match as_integer(value) {
                    Some(0) => {}
                    Some(millis @ 1..=0x7FFF_FFFF) => {
                        common.deadline = Some(Instant::now() + Duration::from_millis(millis as u64))
                    }
                    _ => bail!(BadValue, "maxTimeMS must be a number from 0 to {}", i32::MAX),
                },
                ("readConcern", RawBsonRef::Document(concern)) => common.consistency.take_concern(concern)?,
                ("$readPreference", RawBsonRef::Document(preference)) => {
                    common.consistency.take_preference(preference)?
                }
                ("writeConcern", RawBsonRef::Document(concern)) => common.write_concern = WriteConcern::parse(concern)?,
                ("autocommit" | "startTransaction", _) => return Err(Error::unsupported("transactions")),
                ("apiVersion", RawBsonRef::String("1")) => {}
                ("apiVersion", _) => bail!(APIVersionError, "the only apiVersion is \"1\""),
                ("apiStrict", _) => common.is_api_strict = is_truthy(value),
                // Nothing in version 1 of the API is deprecated.
                ("comment" | "apiDeprecationErrors", _) => {}
                _ => bail!(TypeMismatch, "the field '{name}' cannot have this value of type {}", type_name(value)),
            }
        }
        if common.transaction.is_some() && common.session.is_none() {
            bail!(InvalidOptions, "a txnNumber needs a session");
        }
        Ok(common)
    }

    pub fn retry(&self) -> Option<Retry> {
        self.session.zip(self.transaction).map(|(session, transaction)| Retry { session, transaction })
    }
}

pub fn session_id(session: &RawDocument) -> Result<SessionId> {
    let id = field(session, "id").and_then(RawBsonRef::as_binary).and_then(|id| id.bytes.try_into().ok());
    id.ok_or_else(|| error!(IDLFailedToParse, "a session needs a UUID as its id"))
}

impl<'a> Call<'a> {
    /// The value of the first field, read as a required argument.
    pub fn subject<T>(&self, read: fn(&mut Arguments<'a>, &str) -> Result<Option<T>>) -> Result<T> {
        Arguments::new(self.arguments.context, self.body).required(self.arguments.context, read)
    }

    pub fn subject_text(&self) -> Result<&'a str> {
        let mistyped = || {
            error!(
                InvalidNamespace,
                "{} needs a name, not a value of type {}",
                self.arguments.context,
                type_name(self.subject)
            )
        };
        self.subject.as_str().ok_or_else(mistyped)
    }

    /// The collection that the command names, in the database that it was sent to.
    pub fn namespace(&self) -> Result<Namespace> {
        Namespace::new(self.common.database, self.subject_text()?)
    }

    /// The `database.collection` that an administrative command names.
    pub fn full_namespace(&self) -> Result<Namespace> {
        Namespace::parse(self.subject_text()?)
    }

    /// A write's documents or statements, from the body or from a section of their own.
    pub fn batch(&mut self, name: &str) -> Result<Vec<Doc>> {
        let batch = match self.sequences.pop() {
            Some((section, batch)) if section == name && self.sequences.is_empty() => batch,
            Some(_) => bail!(IDLUnknownField, "{} takes one document sequence, '{name}'", self.arguments.context),
            None => self.arguments.required(name, Arguments::documents)?,
        };
        if !(1..=MAX_WRITE_BATCH).contains(&batch.len()) {
            bail!(InvalidLength, "a write batch must have from 1 to {MAX_WRITE_BATCH} operations, not {}", batch.len());
        }
        Ok(batch)
    }
}

pub fn time_left(deadline: Option<Instant>) -> Option<Duration> {
    deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
}

/// Gives up on `work` at the deadline.
pub async fn within<T>(deadline: Option<Instant>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let Some(deadline) = deadline else { return work.await };
    let outcome = tokio::time::timeout_at(deadline.into(), work).await;
    outcome.map_err(|_| error!(MaxTimeMSExpired, "operation exceeded time limit"))?
}
