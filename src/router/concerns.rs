//! Read concerns, read preferences and write concerns, as clients write them.

use std::time::Duration;

use bson::raw::{RawBsonRef, RawDocument};
use shardine_query::{is_nan, is_number};
use shardine_wire::group::{AwaitCopies, Mode, ReadPreference, Tags};
use shardine_wire::{ClusterTime, Doc, Error, Result, bail, error, fields, items};

use super::arguments::{Arguments, as_integer};

/// MongoDB's limits.
const MAX_STALENESS_SECONDS_MIN: i64 = 90;
const COPIES_MAX: i64 = 50;

/// Which members may answer a read.
#[derive(Clone, Default)]
pub struct Consistency {
    pub preference: ReadPreference,
    pub is_linearizable: bool,
    /// The read sees all that was committed up to this time.
    pub after: ClusterTime,
    /// A shard that is down is left out.
    pub allows_partial: bool,
}

impl Consistency {
    /// No member ever shows what is not committed, which serves every level up to `majority`.
    pub fn take_concern(&mut self, concern: &Doc, command: &str) -> Result<()> {
        let mut arguments = Arguments::new("readConcern", concern);
        let level = arguments.text("level")?.unwrap_or("local");
        let (after, at) = (take_time(&mut arguments, "afterClusterTime")?, take_time(&mut arguments, "atClusterTime")?);
        take_provenance(&mut arguments)?;
        arguments.finish()?;
        let is_read = matches!(command, "find" | "aggregate" | "count" | "distinct" | "explain" | "filemd5");
        match level {
            "local" | "available" | "majority" | "linearizable" if at.is_some() => {
                bail!(InvalidOptions, "atClusterTime needs the read concern 'snapshot'")
            }
            "available" | "linearizable" if after.is_some() => {
                bail!(InvalidOptions, "the read concern '{level}' takes no afterClusterTime")
            }
            "local" => {}
            "available" | "majority" | "linearizable" | "snapshot" if !is_read => {
                bail!(InvalidOptions, "{command} takes no read concern but 'local'")
            }
            "snapshot" if command == "count" => bail!(InvalidOptions, "count cannot read from a snapshot"),
            "snapshot" => return Err(Error::unsupported("snapshot reads")),
            "available" | "majority" | "linearizable" => {}
            _ => bail!(BadValue, "{level:?} is not a level of read concern"),
        }
        (self.is_linearizable, self.after) = (level == "linearizable", after.unwrap_or_default());
        Ok(())
    }

    pub fn take_preference(&mut self, given: &RawDocument) -> Result<()> {
        let ReadPreference { mode, tag_sets, max_staleness } = &mut self.preference;
        for (name, value) in fields(given) {
            let invalid = || error!(BadValue, "the read preference's '{name}' is not valid");
            match name.as_str() {
                "mode" => *mode = value.as_str().and_then(mode_named).ok_or_else(invalid)?,
                "tags" => {
                    *tag_sets =
                        value.as_array().and_then(|sets| items(sets).map(tag_set).collect()).ok_or_else(invalid)?
                }
                "maxStalenessSeconds" => match as_integer(value).ok_or_else(invalid)? {
                    0 => {}
                    seconds @ MAX_STALENESS_SECONDS_MIN.. => *max_staleness = Some(Duration::from_secs(seconds as u64)),
                    ..0 => bail!(BadValue, "maxStalenessSeconds must not be negative"),
                    _ => bail!(
                        MaxStalenessOutOfRange,
                        "maxStalenessSeconds must be at least {MAX_STALENESS_SECONDS_MIN}"
                    ),
                },
                // As in MongoDB, which no longer acts on `hedge` either.
                _ => {}
            }
        }
        if *mode == Mode::Primary && (max_staleness.is_some() || tag_sets.iter().any(|tags| !tags.is_empty())) {
            bail!(BadValue, "the read preference 'primary' takes no tags and no maxStalenessSeconds");
        }
        Ok(())
    }
}

fn take_time(arguments: &mut Arguments, name: &str) -> Result<Option<ClusterTime>> {
    let time = |value: RawBsonRef| match value.as_timestamp().map(ClusterTime::from) {
        Some(ClusterTime(0)) => bail!(InvalidOptions, "{name} cannot be the empty timestamp"),
        time => time.ok_or_else(|| error!(TypeMismatch, "{name} must be a timestamp")),
    };
    arguments.take(name).map(time).transpose()
}

/// Says where a concern came from, which changes nothing.
fn take_provenance(arguments: &mut Arguments) -> Result<()> {
    match arguments.text("provenance")? {
        None | Some("clientSupplied" | "implicitDefault" | "customDefault" | "getLastErrorDefaults") => Ok(()),
        Some(other) => bail!(BadValue, "{other:?} is not the provenance of a concern"),
    }
}

fn mode_named(name: &str) -> Option<Mode> {
    Some(match name {
        "primary" => Mode::Primary,
        "primaryPreferred" => Mode::PrimaryPreferred,
        "secondary" => Mode::Secondary,
        "secondaryPreferred" => Mode::SecondaryPreferred,
        "nearest" => Mode::Nearest,
        _ => return None,
    })
}

fn tag_set(tags: RawBsonRef) -> Option<Tags> {
    fields(tags.as_document()?)
        .map(|(name, value)| Some((name.as_str().to_owned(), value.as_str()?.to_owned())))
        .collect()
}

/// What a write concern asks beyond a majority, on which every write is synced whatever was asked.
#[derive(Clone, Default)]
pub enum WriteConcern {
    #[default]
    Nothing,
    Copies(AwaitCopies),
    /// The write is done all the same, and this goes beside its result.
    Unknown(Error),
}

impl WriteConcern {
    pub fn parse(concern: &Doc) -> Result<WriteConcern> {
        let mut arguments = Arguments::new("writeConcern", concern);
        let (copies, millis) = (arguments.take("w"), arguments.take("wtimeout").and_then(as_integer).unwrap_or(0));
        arguments.flag("j").and(arguments.flag("fsync")).and(take_provenance(&mut arguments))?;
        arguments.finish()?;
        if millis > i32::MAX.into() {
            bail!(FailedToParse, "wtimeout must be at most {}", i32::MAX);
        }
        let time_limit = (millis > 0).then(|| Duration::from_millis(millis as u64));
        let is_tag_set = |tags: &RawDocument| !tags.is_empty() && fields(tags).all(|(_, count)| is_number(count));
        Ok(match copies.map(|copies| (copies, as_integer(copies).filter(|_| !is_nan(copies)))) {
            None | Some((RawBsonRef::String("majority"), _) | (_, Some(0 | 1))) => WriteConcern::Nothing,
            Some((_, Some(copies @ 2..=COPIES_MAX))) => {
                WriteConcern::Copies(AwaitCopies { copies: copies as u64, time_limit })
            }
            Some((mode @ (RawBsonRef::String(_) | RawBsonRef::Null), _)) => {
                let mode = mode.as_str().unwrap_or_default();
                WriteConcern::Unknown(error!(UnknownReplWriteConcern, "there is no write concern {mode:?}"))
            }
            Some((RawBsonRef::Document(tags), _)) if is_tag_set(tags) => {
                WriteConcern::Unknown(Error::unsupported("a write concern by tags"))
            }
            _ => bail!(FailedToParse, "'w' must be a name, a document of tags, or a number from 0 to {COPIES_MAX}"),
        })
    }
}
