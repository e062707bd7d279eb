//! The calendar over the whole range of BSON's dates. `jiff` knows only the years -9999 to 9999, but the Gregorian
//! calendar repeats every 400 years, weekdays included, so a date is moved by whole cycles to where `jiff` can read it.

pub(super) mod format;
pub(super) mod parse;
mod scanner;
mod unit;

use bson::DateTime;
use bson::raw::RawBsonRef;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp, civil};
use shardine_wire::{Result, error};

pub(super) use self::scanner::weekday_named;
pub(crate) use self::unit::Unit;

pub(crate) const DAY_MILLIS: i64 = 86_400_000;
const CYCLE_YEARS: i64 = 400;
const CYCLE_DAYS: i64 = 146_097;
const CYCLE_MILLIS: i128 = CYCLE_DAYS as i128 * DAY_MILLIS as i128;
const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// No zone has changed its rules further than this many cycles from the epoch.
const RULE_CYCLES: i128 = 10;

/// The date that a value stands for, if it has one.
pub(super) fn instant_of(value: RawBsonRef) -> Option<DateTime> {
    match value {
        RawBsonRef::DateTime(date) => Some(date),
        RawBsonRef::Timestamp(timestamp) => Some(DateTime::from_millis(i64::from(timestamp.time) * 1000)),
        RawBsonRef::ObjectId(id) => {
            let [a, b, c, d, ..] = id.bytes();
            Some(DateTime::from_millis(i64::from(i32::from_be_bytes([a, b, c, d])) * 1000))
        }
        _ => None,
    }
}

/// Milliseconds since the epoch, unless they are too many for a date.
pub(super) fn date_at(millis: i128) -> Option<DateTime> {
    millis.try_into().ok().map(DateTime::from_millis)
}

/// The days from the epoch to a date. Months count from one, and a month or a day out of range carries over.
pub(super) fn day_number(year: i64, month: i64, day: i64) -> i64 {
    let (years, month) = (year - 1970 + (month - 1).div_euclid(12), (month - 1).rem_euclid(12) + 1);
    let first = civil::date((1970 + years.rem_euclid(CYCLE_YEARS)) as i16, month as i8, 1);
    years.div_euclid(CYCLE_YEARS) * CYCLE_DAYS + first.duration_since(EPOCH.date()).as_hours() / 24 + day - 1
}

/// Likewise for an ISO week date. The first week is the one with the fourth of January.
pub(super) fn iso_day_number(year: i64, week: i64, weekday: i64) -> i64 {
    let fourth = day_number(year, 1, 4);
    fourth - (weekday_of(fourth) + 6) % 7 + (week - 1) * 7 + weekday - 1
}

/// Sunday is zero.
fn weekday_of(day_number: i64) -> i64 {
    (day_number + 4).rem_euclid(7)
}

fn days_in_month(year: i64, month: i64) -> i64 {
    day_number(year, month + 1, 1) - day_number(year, month, 1)
}

/// What a clock reads so many milliseconds after it read the epoch.
pub(super) fn clock_millis(day_number: i64, [hour, minute, second, millis]: [i64; 4]) -> i128 {
    let seconds =
        ((i128::from(day_number) * 24 + i128::from(hour)) * 60 + i128::from(minute)) * 60 + i128::from(second);
    seconds * 1000 + i128::from(millis)
}

#[derive(Clone)]
pub(crate) enum Zone {
    /// Seconds east of Greenwich, which MongoDB lets exceed a day.
    Fixed(i32),
    Named(TimeZone),
}

impl Zone {
    pub const UTC: Zone = Zone::Fixed(0);

    /// An Olson name, or an offset as `+hh`, `+hhmm` or `+hh:mm`.
    pub fn parse(name: &str) -> Result<Zone> {
        let named = || TimeZone::get(name).ok().filter(|zone| zone.iana_name() == Some(name)).map(Zone::Named);
        let found = if name == "UTC" { Some(Zone::UTC) } else { fixed_offset(name).map(Zone::Fixed).or_else(named) };
        found.ok_or_else(|| error!(40485, "there is no time zone '{name}'"))
    }

    pub fn is_utc(&self) -> bool {
        matches!(self, Zone::Fixed(0))
    }

    pub(super) fn local(&self, date: DateTime) -> Local {
        let millis = i128::from(date.timestamp_millis());
        let offset_seconds = match self {
            Zone::Fixed(seconds) => *seconds,
            Zone::Named(zone) => {
                let instant = Timestamp::from_millisecond(within_rules(millis)).expect("ten cycles are in range");
                zone.to_offset(instant).seconds()
            }
        };
        let millis = millis + i128::from(offset_seconds) * 1000;
        let clock = EPOCH + SignedDuration::from_millis(millis.rem_euclid(CYCLE_MILLIS) as i64);
        Local { millis, offset_seconds, clock, skipped_years: millis.div_euclid(CYCLE_MILLIS) as i64 * CYCLE_YEARS }
    }

    /// When clocks here read `millis`. A time that is skipped is read by the offset before, and one that occurs twice by
    /// the offset after, unless the earlier one is `preferred`.
    pub(super) fn instant(&self, millis: i128, preferred: Option<i32>) -> Option<DateTime> {
        let offset_seconds = match self {
            Zone::Fixed(seconds) => *seconds,
            Zone::Named(zone) => {
                match zone.to_ambiguous_timestamp(EPOCH + SignedDuration::from_millis(within_rules(millis))).offset() {
                    AmbiguousOffset::Fold { before, .. } if Some(before.seconds()) == preferred => before.seconds(),
                    AmbiguousOffset::Unambiguous { offset, .. }
                    | AmbiguousOffset::Gap { before: offset, .. }
                    | AmbiguousOffset::Fold { after: offset, .. } => offset.seconds(),
                }
            }
        };
        date_at(millis - i128::from(offset_seconds) * 1000)
    }
}

fn within_rules(millis: i128) -> i64 {
    let cycles = millis.div_euclid(CYCLE_MILLIS).clamp(-RULE_CYCLES, RULE_CYCLES);
    (cycles * CYCLE_MILLIS + millis.rem_euclid(CYCLE_MILLIS)) as i64
}

fn fixed_offset(text: &str) -> Option<i32> {
    let pair = |tens: u8, ones: u8| Some((char::from(tens).to_digit(10)? * 10 + char::from(ones).to_digit(10)?) as i32);
    let (sign, minutes) = match *text.as_bytes() {
        [sign, a, b] => (sign, pair(a, b)? * 60),
        [sign, a, b, c, d] | [sign, a, b, b':', c, d] => (sign, pair(a, b)? * 60 + pair(c, d)?),
        _ => return None,
    };
    match sign {
        b'+' => Some(minutes * 60),
        b'-' => Some(minutes * -60),
        _ => None,
    }
}

/// A date as the clocks of one zone show it.
pub(super) struct Local {
    /// Since those clocks read the epoch.
    millis: i128,
    offset_seconds: i32,
    /// Right in everything but the year.
    pub clock: civil::DateTime,
    skipped_years: i64,
}

impl Local {
    pub fn year(&self) -> i64 {
        i64::from(self.clock.year()) + self.skipped_years
    }

    pub fn iso_year(&self) -> i64 {
        i64::from(self.clock.iso_week_date().year()) + self.skipped_years
    }

    /// Weeks start on Sunday, and the days before a year's first Sunday are in week zero.
    pub fn week(&self) -> i32 {
        (i32::from(self.clock.day_of_year()) + 6 - i32::from(self.clock.weekday().to_sunday_zero_offset())) / 7
    }

    fn day_number(&self) -> i64 {
        self.millis.div_euclid(DAY_MILLIS.into()) as i64
    }

    /// Since January of the year zero.
    fn month_number(&self) -> i64 {
        self.year() * 12 + i64::from(self.clock.month()) - 1
    }
}
