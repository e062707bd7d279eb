//! Arithmetic on dates in units of time.

use bson::DateTime;
use shardine_wire::{Code, Error, Result, bail, error};

use super::{DAY_MILLIS, Local, Zone, clock_millis, date_at, day_number, days_in_month, weekday_of};

/// Bins are counted from the start of this year.
const ORIGIN_YEAR: i64 = 2000;

/// MongoDB's limit on a bin of days or longer units.
const CALENDAR_BIN_MAX: i64 = 100_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    Millis(i64),
    Days(i64),
    Months(i64),
}

impl Unit {
    pub const WEEK: Unit = Unit::Days(7);

    pub fn parse(name: &str) -> Result<Unit> {
        Ok(match name {
            "millisecond" => Unit::Millis(1),
            "second" => Unit::Millis(1000),
            "minute" => Unit::Millis(60_000),
            "hour" => Unit::Millis(3_600_000),
            "day" => Unit::Days(1),
            "week" => Unit::WEEK,
            "month" => Unit::Months(1),
            "quarter" => Unit::Months(3),
            "year" => Unit::Months(12),
            other => bail!(FailedToParse, "there is no unit of time '{other}'"),
        })
    }

    /// The length in UTC. That of a month is a twelfth of a common year.
    pub fn millis(self) -> i64 {
        match self {
            Unit::Millis(millis) => millis,
            Unit::Days(days) => days * DAY_MILLIS,
            Unit::Months(months) => months * 365 * DAY_MILLIS / 12,
        }
    }

    /// Days and months keep the time on the clock, whatever the zone's offset does meanwhile.
    pub fn add(self, date: DateTime, count: i64, zone: &Zone) -> Result<DateTime> {
        self.check_count(count)?;
        let moved = match self {
            Unit::Millis(millis) => {
                date_at(i128::from(date.timestamp_millis()) + i128::from(count) * i128::from(millis))
            }
            Unit::Days(days) => move_days(date, zone, |_| count * days),
            Unit::Months(months) => move_days(date, zone, |local| {
                let month = local.month_number() + count * months + 1;
                day_number(0, month, days_in_month(0, month).min(local.clock.day().into())) - local.day_number()
            }),
        };
        let code = if self == Unit::Millis(1) { 159 } else { 5166406 };
        moved.ok_or_else(|| Error::new(Code(code), "the result is beyond the range of dates"))
    }

    /// Refuses more units than lie between the first date and the last.
    fn check_count(self, count: i64) -> Result<()> {
        if count.unsigned_abs().saturating_sub(1) > u64::MAX / self.millis() as u64 {
            bail!(5976500, "{count} of these units are more than the range of dates");
        }
        Ok(())
    }

    /// Counts the boundaries of the unit that lie between two dates. Weeks start on `week_start`, where Sunday is zero.
    pub fn between(self, start: DateTime, end: DateTime, zone: &Zone, week_start: i64) -> Result<i64> {
        let (start, end) = (zone.local(start), zone.local(end));
        let mut count = self.since_origin(&end, week_start) - self.since_origin(&start, week_start);
        if let Unit::Millis(millis) = self {
            count -= i128::from(i64::from(end.offset_seconds - start.offset_seconds) * 1000 / millis);
        }
        count.try_into().map_err(|_| error!(5166308, "the difference overflows an int64"))
    }

    /// The start of the bin of `size` units that holds a date.
    pub fn truncate(self, date: DateTime, size: i64, zone: &Zone, week_start: i64) -> Result<DateTime> {
        let origin = self.origin_day(week_start);
        let midnight = |day| zone.instant(clock_millis(day, [0; 4]), None);
        if let Unit::Millis(millis) = self {
            let bin = size.checked_mul(millis).ok_or_else(|| error!(5439002, "the bin overflows an int64"))?;
            let elapsed = midnight(origin).and_then(|at| date.timestamp_millis().checked_sub(at.timestamp_millis()));
            let excess = elapsed.ok_or_else(|| error!(5439000, "the date is too early to truncate"))?.rem_euclid(bin);
            let start = date.timestamp_millis().checked_sub(excess).map(DateTime::from_millis);
            return start.ok_or_else(|| error!(5439001, "the bin starts before the first date"));
        }
        if size > CALENDAR_BIN_MAX {
            bail!(5439006, "a bin may have at most {CALENDAR_BIN_MAX} of these units");
        }
        let units = (self.since_origin(&zone.local(date), week_start) as i64).div_euclid(size) * size;
        self.check_count(units)?;
        let day = match self {
            Unit::Months(months) => day_number(ORIGIN_YEAR, 1 + units * months, 1),
            _ => origin + units * (self.millis() / DAY_MILLIS),
        };
        midnight(day).ok_or_else(|| error!(5166406, "the bin starts before the first date"))
    }

    fn origin_day(self, week_start: i64) -> i64 {
        let first = day_number(ORIGIN_YEAR, 1, 1);
        first + if self == Unit::WEEK { (week_start - weekday_of(first)).rem_euclid(7) } else { 0 }
    }

    /// The whole units on the clock since the origin.
    fn since_origin(self, date: &Local, week_start: i64) -> i128 {
        match self {
            Unit::Months(months) => (date.month_number() - ORIGIN_YEAR * 12).div_euclid(months).into(),
            _ => (date.millis - clock_millis(self.origin_day(week_start), [0; 4])).div_euclid(self.millis().into()),
        }
    }
}

fn move_days(date: DateTime, zone: &Zone, days: impl FnOnce(&Local) -> i64) -> Option<DateTime> {
    let local = zone.local(date);
    zone.instant(local.millis + clock_millis(days(&local), [0; 4]), Some(local.offset_seconds))
}
