//! Read concerns, read preferences and write concerns, as clients write them.

use std::time::Duration;

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::group::{AwaitCopies, Mode, ReadPreference, Tags};
use shardine_wire::{ClusterTime, Error, Result, bail, error, fields, items};

use super::arguments::as_integer;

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
    pub fn take_concern(&mut self, concern: &RawDocument) -> Result<()> {
        for (name, value) in fields(concern) {
            match (name.as_str(), value) {
                ("level", RawBsonRef::String("local" | "available" | "majority")) => {}
                ("level", RawBsonRef::String("linearizable")) => self.is_linearizable = true,
                ("afterClusterTime", RawBsonRef::Timestamp(time)) => self.after = time.into(),
                ("level", RawBsonRef::String("snapshot")) | ("atClusterTime", _) => {
                    return Err(Error::unsupported("snapshot reads"));
                }
                _ => bail!(FailedToParse, "the read concern's '{name}' is not valid"),
            }
        }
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
    pub fn parse(concern: &RawDocument) -> Result<WriteConcern> {
        let (mut copies, mut time_limit, mut unknown) = (1, None, None);
        for (name, value) in fields(concern) {
            match (name.as_str(), value.as_str(), as_integer(value)) {
                ("w", Some("majority"), _) | ("j" | "fsync", ..) => {}
                ("w", Some(mode), _) => {
                    unknown = Some(error!(UnknownReplWriteConcern, "there is no write concern {mode:?}"))
                }
                ("w", _, Some(number @ 0..=COPIES_MAX)) => copies = number as u64,
                ("wtimeout", _, millis) => {
                    time_limit = millis.filter(|millis| *millis > 0).map(|millis| Duration::from_millis(millis as u64))
                }
                _ => bail!(FailedToParse, "the write concern's '{name}' is not valid"),
            }
        }
        let numbered =
            if copies > 1 { WriteConcern::Copies(AwaitCopies { copies, time_limit }) } else { WriteConcern::Nothing };
        Ok(unknown.map_or(numbered, WriteConcern::Unknown))
    }
}
