//! Operators on dates, in any time zone. The calendar reaches from the year -9999 to 9999.

use bson::DateTime;
use jiff::civil::{self, Weekday};
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, Timestamp, ZonedDateTime};

use super::date_format;
use super::prelude::*;
use crate::expression::call::Signature;

pub(super) const OPERATORS: &[Operator] = &[
    operator("$year", PART, |call| part(call, |date| date.year().into())),
    operator("$month", PART, |call| part(call, |date| date.month().into())),
    operator("$dayOfMonth", PART, |call| part(call, |date| date.day().into())),
    operator("$dayOfYear", PART, |call| part(call, |date| date.day_of_year().into())),
    operator("$dayOfWeek", PART, |call| part(call, |date| date.weekday().to_sunday_one_offset().into())),
    operator("$week", PART, |call| part(call, week)),
    operator("$hour", PART, |call| part(call, |date| date.hour().into())),
    operator("$minute", PART, |call| part(call, |date| date.minute().into())),
    operator("$second", PART, |call| part(call, |date| date.second().into())),
    operator("$millisecond", PART, |call| part(call, |date| date.millisecond().into())),
    operator("$isoDayOfWeek", PART, |call| part(call, |date| date.weekday().to_monday_one_offset().into())),
    operator("$isoWeek", PART, |call| part(call, |date| date.date().iso_week_date().week().into())),
    operator("$isoWeekYear", PART, |call| part(call, |date| date.date().iso_week_date().year().into()).map(to_int64)),
    operator("$dateToString", TO_STRING, to_string),
    operator("$dateToParts", TO_PARTS, to_parts),
    operator("$dateTrunc", TRUNCATE, truncate),
    operator("$dateAdd", ADD, |call| add(call, 1)),
    operator("$dateSubtract", ADD, |call| add(call, -1)),
    operator("$dateDiff", DIFFERENCE, difference),
];

// In every signature the date comes first and the time zone second.
const ZONE: (&str, i32) = ("timezone", OPTIONAL);
const WEEK_START: (&str, i32) = ("startOfWeek", OPTIONAL);
const PART: Signature = Custom(parse_part);
const TO_STRING: Signature =
    Named(parameters(18629, 18534, &[("date", 18628), ZONE, ("format", OPTIONAL), ("onNull", OPTIONAL)]));
const TO_PARTS: Signature = Named(parameters(40524, 40520, &[("date", 40522), ZONE, ("iso8601", OPTIONAL)]));
const TRUNCATE: Signature = Named(parameters(
    5439007,
    5439008,
    &[("date", 5439009), ZONE, ("unit", 5439010), ("binSize", OPTIONAL), WEEK_START],
));
const ADD: Signature =
    Named(parameters(5166400, 5166401, &[("startDate", 5166402), ZONE, ("unit", 5166402), ("amount", 5166402)]));
const DIFFERENCE: Signature = Named(parameters(
    5166301,
    5166302,
    &[("startDate", 5166303), ZONE, ("unit", 5166305), ("endDate", 5166304), WEEK_START],
));

/// Where the bins of `$dateTrunc` are counted from.
const ORIGIN: civil::Date = civil::date(2000, 1, 1);

#[derive(Clone, Copy)]
enum Unit {
    Millis(i64),
    Days(i64),
    Months(i64),
}

const WEEK: i64 = 7;

/// The date that a value stands for, if it has one.
pub(super) fn instant_of(value: RawBsonRef) -> Option<DateTime> {
    match value {
        RawBsonRef::DateTime(date) => Some(date),
        RawBsonRef::Timestamp(timestamp) => Some(DateTime::from_millis(i64::from(timestamp.time) * 1000)),
        RawBsonRef::ObjectId(id) => Some(id.timestamp()),
        _ => None,
    }
}

fn beyond_calendar(_: jiff::Error) -> Error {
    Error::unsupported("calendar operations on dates beyond the years -9999 to 9999")
}

pub(super) fn in_zone(date: DateTime, zone: TimeZone) -> Result<ZonedDateTime> {
    Ok(Timestamp::from_millisecond(date.timestamp_millis()).map_err(beyond_calendar)?.to_zoned_datetime(zone))
}

fn local(call: &Call, value: RawBsonRef, zone: TimeZone, code: i32) -> Result<ZonedDateTime> {
    in_zone(instant_of(value).ok_or_else(|| call.wrong_type(code, "a date", value))?, zone)
}

/// An Olson name, or an offset as `+hh`, `+hhmm` or `+hh:mm`.
fn zone(call: &Call, value: RawBsonRef) -> Result<TimeZone> {
    let name = call.string(value, 40517)?;
    let found = match name {
        "UTC" | "Z" => Some(TimeZone::UTC),
        _ => fixed_offset(name).map(TimeZone::fixed).or_else(|| TimeZone::get(name).ok()),
    };
    found.ok_or_else(|| call.error(40485, format_args!("knows no time zone '{name}'")))
}

fn fixed_offset(text: &str) -> Option<Offset> {
    let pair = |tens: u8, ones: u8| Some((char::from(tens).to_digit(10)? * 10 + char::from(ones).to_digit(10)?) as i32);
    let (sign, minutes) = match *text.as_bytes() {
        [sign, a, b] => (sign, pair(a, b)? * 60),
        [sign, a, b, c, d] | [sign, a, b, b':', c, d] => (sign, pair(a, b)? * 60 + pair(c, d)?),
        _ => return None,
    };
    match sign {
        b'+' => Offset::from_seconds(minutes * 60).ok(),
        b'-' => Offset::from_seconds(minutes * -60).ok(),
        _ => None,
    }
}

fn unit(call: &Call, value: RawBsonRef) -> Result<Unit> {
    Ok(match call.string(value, 5439013)? {
        "millisecond" => Unit::Millis(1),
        "second" => Unit::Millis(1000),
        "minute" => Unit::Millis(60_000),
        "hour" => Unit::Millis(3_600_000),
        "day" => Unit::Days(1),
        "week" => Unit::Days(WEEK),
        "month" => Unit::Months(1),
        "quarter" => Unit::Months(3),
        "year" => Unit::Months(12),
        other => return Err(call.error(FAILED_TO_PARSE, format_args!("knows no unit '{other}'"))),
    })
}

/// The day on which the first bin of `unit` starts, or `None` if that depends on a `startOfWeek` that is null.
fn origin(call: &Call, unit: Unit) -> Result<Option<civil::Date>> {
    const DAYS: [&str; 7] = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];
    let Unit::Days(WEEK) = unit else { return Ok(Some(ORIGIN)) };
    let name = call.value_or(4, DAYS[0])?;
    let Some(name) = name.present() else { return Ok(None) };
    let name = call.string(name, 5439015)?;
    let day = DAYS.iter().position(|day| day.eq_ignore_ascii_case(name) || day[..3].eq_ignore_ascii_case(name));
    let day = day.ok_or_else(|| call.error(5439016, format_args!("knows no day '{name}'")))?;
    Ok(ORIGIN.nth_weekday_of_month(1, Weekday::Sunday.wrapping_add(day as i64)).ok())
}

fn parse_part(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let is_options = |document| fields(document).next().is_none_or(|(name, _)| !name.as_str().starts_with('$'));
    if argument.as_document().is_some_and(is_options) {
        return parser.parse_named(name, &parameters(40535, 40535, &[("date", 40539), ZONE]), argument);
    }
    let nodes = parser.parse_list(argument)?;
    if nodes.len() != 1 {
        bail!(40536, "{name} takes one argument, not {}", nodes.len());
    }
    Ok(nodes)
}

fn part(call: &Call, read: fn(&ZonedDateTime) -> i32) -> Result<Value<'static>> {
    let (date, name) = (call.value(0)?, call.value_or(1, "UTC")?);
    let date = or_return_null!(date);
    Ok(read(&local(call, date, zone(call, or_return_null!(name))?, 16006)?).into())
}

fn to_int64(part: Value<'static>) -> Value<'static> {
    part.get().and_then(as_i64).map_or(Value::NULL, Value::from)
}

/// Weeks start on Sunday, and the days before a year's first Sunday are in week zero.
pub(super) fn week(date: &ZonedDateTime) -> i32 {
    (i32::from(date.day_of_year()) + 6 - i32::from(date.weekday().to_sunday_zero_offset())) / 7
}

fn to_string<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (date, name) = (call.value(0)?, call.value_or(1, "UTC")?);
    let zone = zone(call, or_return_null!(name))?;
    let format = call.value_or(2, if zone == TimeZone::UTC { date_format::ISO_UTC } else { date_format::ISO_LOCAL })?;
    let format = format.present().map(|format| call.string(format, 18533)).transpose()?;
    let Some(date) = date.present() else { return call.value_or(3, RawBsonRef::Null) };
    let Some(format) = format else { return Ok(Value::NULL) };
    Value::text(&date_format::format(&local(call, date, zone, 16006)?, format)?)
}

fn to_parts<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (date, name, is_iso) = (call.value(0)?, call.value_or(1, "UTC")?, call.value_or(2, false)?);
    let (zone, is_iso) = (zone(call, or_return_null!(name))?, or_return_null!(is_iso));
    let is_iso = is_iso.as_bool().ok_or_else(|| call.wrong_type(40521, "a boolean", is_iso))?;
    let date = local(call, or_return_null!(date), zone, 16006)?;
    let iso = date.date().iso_week_date();
    let day = if is_iso {
        let weekday = iso.weekday().to_monday_one_offset();
        [("isoWeekYear", iso.year()), ("isoWeek", iso.week().into()), ("isoDayOfWeek", weekday.into())]
    } else {
        [("year", date.year()), ("month", date.month().into()), ("day", date.day().into())]
    };
    let time = [("hour", date.hour()), ("minute", date.minute()), ("second", date.second())];
    let time = time.map(|(name, part)| (name, part.into()));
    let mut parts = Builder::value(DOCUMENT);
    for (name, part) in day.into_iter().chain(time).chain([("millisecond", date.millisecond())]) {
        parts.append(name, i32::from(part).into())?;
    }
    parts.into_value()
}

/// How many whole units lie between the start of `origin`, in the date's zone, and the date.
fn units_since(origin: civil::Date, date: &ZonedDateTime, unit: Unit) -> Result<i64> {
    Ok(match unit {
        Unit::Millis(millis) => {
            let start = origin.to_zoned_datetime(date.time_zone().clone()).map_err(beyond_calendar)?;
            (date.timestamp().as_millisecond() - start.timestamp().as_millisecond()).div_euclid(millis)
        }
        Unit::Days(days) => (date.date().duration_since(origin).as_hours() / 24).div_euclid(days),
        Unit::Months(months) => {
            (i64::from(date.year() - origin.year()) * 12 + i64::from(date.month() - origin.month())).div_euclid(months)
        }
    })
}

/// Days and months keep the time on the clock, whatever the zone's offset does meanwhile.
fn advance(date: &ZonedDateTime, unit: Unit, count: i64) -> Result<DateTime> {
    let span = match unit {
        Unit::Millis(millis) => Span::new().try_milliseconds(count.saturating_mul(millis)),
        Unit::Days(days) => Span::new().try_days(count.saturating_mul(days)),
        Unit::Months(months) => Span::new().try_months(count.saturating_mul(months)),
    };
    let moved = span.and_then(|span| date.checked_add(span)).map_err(beyond_calendar)?;
    Ok(DateTime::from_millis(moved.timestamp().as_millisecond()))
}

/// Evaluates the date, the zone, the unit and one more argument. If any is null, so is the result.
fn with_unit(
    call: &Call,
    not_date: i32,
    last: Value,
    compute: impl FnOnce(ZonedDateTime, Unit, RawBsonRef) -> Result<Value<'static>>,
) -> Result<Value<'static>> {
    let (date, name, unit_name) = (call.value(0)?, call.value_or(1, "UTC")?, call.value(2)?);
    let (date, name) = (or_return_null!(date), or_return_null!(name));
    let (unit_name, last) = (or_return_null!(unit_name), or_return_null!(last));
    compute(local(call, date, zone(call, name)?, not_date)?, unit(call, unit_name)?, last)
}

fn truncate<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    with_unit(call, 5166307, call.value_or(3, 1)?, |date, unit, size| {
        let size = as_i64(size).ok_or_else(|| call.error(5439017, "takes a whole binSize"))?;
        if size < 1 {
            return Err(call.error(5439018, "takes a positive binSize"));
        }
        let Some(origin) = origin(call, unit)? else { return Ok(Value::NULL) };
        let units = units_since(origin, &date, unit)?;
        let start = origin.to_zoned_datetime(date.time_zone().clone()).map_err(beyond_calendar)?;
        Ok(advance(&start, unit, units - units.rem_euclid(size))?.into())
    })
}

fn add(call: &Call, sign: i64) -> Result<Value<'static>> {
    with_unit(call, 5166403, call.value(3)?, |date, unit, amount| {
        let amount = as_i64(amount).ok_or_else(|| call.error(5166405, "takes a whole amount"))?;
        Ok(advance(&date, unit, amount.saturating_mul(sign))?.into())
    })
}

/// Counts the boundaries of the unit that lie between the dates.
fn difference<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    with_unit(call, 5166307, call.value(3)?, |start, unit, end| {
        let end = local(call, end, start.time_zone().clone(), 5166307)?;
        let Some(origin) = origin(call, unit)? else { return Ok(Value::NULL) };
        Ok((units_since(origin, &end, unit)? - units_since(origin, &start, unit)?).into())
    })
}
