//! One command being run: its arguments, and those that any command may carry.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bson::raw::{RawBsonRef, RawDocument};
use shardine_catalog::Namespace;
use shardine_protocol::write::Retry;
use shardine_query::{as_i64, is_number, type_name};
use shardine_wire::{ClusterTime, Doc, Error, Result, bail, error, field};

use super::Router;
use super::activity::Client;
use super::arguments::Arguments;
use super::concerns::{Consistency, WriteConcern};

/// A client's cluster time is not signed, so one that is further ahead of our own than this does not move the clock.
const CLOCK_DRIFT_MAX: Duration = Duration::from_secs(60 * 60);

/// MongoDB's limits, which drivers learn from `hello`.
pub const MAX_WRITE_BATCH: usize = 100_000;
pub const SESSION_TIMEOUT_MINUTES: i32 = 30;
pub const SESSION_LIFETIME: Duration = Duration::from_mins(SESSION_TIMEOUT_MINUTES as u64);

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
    /// The whole command, for a cursor to say where it came from.
    pub body: Option<&'a Doc>,
    pub database: &'a str,
    pub session: Option<SessionId>,
    pub transaction: Option<i64>,
    pub deadline: Option<Instant>,
    /// The `maxTimeMS` of a `getMore`, which is how long to wait for new documents.
    pub data_wait: Option<Duration>,
    pub is_api_strict: bool,
    pub consistency: Consistency,
    pub write_concern: Option<WriteConcern>,
}

impl<'a> Common<'a> {
    pub fn take_from(arguments: &mut Arguments<'a>, router: &Router) -> Result<Common<'a>> {
        arguments.check_count()?;
        let mut common = Common::default();
        let (mut has_version, mut has_api_options) = (false, false);
        while let Some((name, value)) = arguments.take_any(is_common) {
            match (name, value) {
                ("$db", RawBsonRef::String(database)) => common.database = database,
                ("lsid", RawBsonRef::Document(session)) => common.session = Some(session_id(session)?),
                ("$clusterTime", RawBsonRef::Document(gossip)) => observe_time(gossip, router),
                // Only currentOp and the log show a comment.
                (_, RawBsonRef::Null) | ("comment", _) => {}
                ("txnNumber", RawBsonRef::Int64(number @ 0..)) => common.transaction = Some(number),
                ("txnNumber", RawBsonRef::Int64(_)) => bail!(InvalidOptions, "a txnNumber cannot be negative"),
                ("maxTimeMS", _) if is_number(value) => common.take_time_limit(value, arguments.context)?,
                ("readConcern", RawBsonRef::Document(concern)) => {
                    common.consistency.take_concern(&arguments.part(concern), arguments.context)?
                }
                ("$readPreference", RawBsonRef::Document(preference)) => {
                    common.consistency.take_preference(preference)?
                }
                ("writeConcern", RawBsonRef::Document(concern)) => {
                    common.write_concern = Some(WriteConcern::parse(&arguments.part(concern))?)
                }
                ("autocommit" | "startTransaction", RawBsonRef::Boolean(_)) => {
                    return Err(Error::unsupported("transactions"));
                }
                ("apiVersion", RawBsonRef::String("1")) => has_version = true,
                ("apiVersion", RawBsonRef::String(_)) => bail!(APIVersionError, "the only apiVersion is \"1\""),
                ("apiStrict", RawBsonRef::Boolean(is_on)) => (common.is_api_strict, has_api_options) = (is_on, true),
                // Nothing in version 1 of the API is deprecated.
                ("apiDeprecationErrors", RawBsonRef::Boolean(_)) => has_api_options = true,
                // It asks for the buckets of a time series, and other collections have only the one form.
                ("rawData", RawBsonRef::Boolean(_)) => {}
                _ => bail!(TypeMismatch, "the field '{name}' cannot have this value of type {}", type_name(value)),
            }
        }
        if common.transaction.is_some() && common.session.is_none() {
            bail!(InvalidOptions, "a txnNumber needs a session");
        }
        if has_api_options && !has_version {
            bail!(4886600, "apiStrict and apiDeprecationErrors need an apiVersion");
        }
        Ok(common)
    }

    fn take_time_limit(&mut self, millis: RawBsonRef, command: &str) -> Result<()> {
        let millis = as_i64(millis).ok_or_else(|| error!(FailedToParse, "maxTimeMS must be a whole number"))?;
        if !(0..=i32::MAX.into()).contains(&millis) {
            bail!(BadValue, "maxTimeMS must be from 0 to {}", i32::MAX);
        }
        let limit = Duration::from_millis(millis as u64);
        match command {
            "getMore" => self.data_wait = Some(limit),
            _ => self.deadline = (millis > 0).then(|| Instant::now() + limit),
        }
        Ok(())
    }

    pub fn retry(&self) -> Option<Retry> {
        self.session.zip(self.transaction).map(|(session, transaction)| Retry { session, transaction })
    }
}

fn is_common(name: &str) -> bool {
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
            | "rawData"
    )
}

fn observe_time(gossip: &RawDocument, router: &Router) {
    if let Some(time) = field(gossip, "clusterTime").and_then(RawBsonRef::as_timestamp).map(ClusterTime::from)
        && time > router.clock.now()
        && time.earlier_by(CLOCK_DRIFT_MAX) < ClusterTime::wall()
    {
        router.clock.observe(time);
    }
}

fn session_id(session: &RawDocument) -> Result<SessionId> {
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

    /// An array of documents, from the body or from a section of its own.
    pub fn documents(&mut self, name: &str) -> Result<Vec<Doc>> {
        match self.sequences.iter().position(|(section, _)| section == name) {
            Some(place) => Ok(self.sequences.swap_remove(place).1),
            None => self.arguments.required(name, Arguments::documents),
        }
    }

    /// A write's documents or statements, which are the last of its sections to be taken.
    pub fn batch(&mut self, name: &str) -> Result<Vec<Doc>> {
        let batch = self.documents(name)?;
        if let Some((section, _)) = self.sequences.first() {
            bail!(IDLUnknownField, "{} takes no document sequence '{section}'", self.arguments.context);
        }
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
