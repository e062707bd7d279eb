//! Operators that take dates apart and put them together, in any time zone.

use bson::DateTime;

use super::prelude::*;
use crate::expression::calendar::{self, Local, Zone, format, instant_of, parse};

pub(super) const OPERATORS: &[Operator] = &[
    operator("$year", PART, |call| part(call, |date| date.year() as i32)),
    operator("$month", PART, |call| part(call, |date| i32::from(date.clock.month()))),
    operator("$dayOfMonth", PART, |call| part(call, |date| i32::from(date.clock.day()))),
    operator("$dayOfYear", PART, |call| part(call, |date| i32::from(date.clock.day_of_year()))),
    operator("$dayOfWeek", PART, |call| part(call, |date| i32::from(date.clock.weekday().to_sunday_one_offset()))),
    operator("$week", PART, |call| part(call, Local::week)),
    operator("$hour", PART, |call| part(call, |date| i32::from(date.clock.hour()))),
    operator("$minute", PART, |call| part(call, |date| i32::from(date.clock.minute()))),
    operator("$second", PART, |call| part(call, |date| i32::from(date.clock.second()))),
    operator("$millisecond", PART, |call| part(call, |date| i32::from(date.clock.millisecond()))),
    operator("$isoDayOfWeek", PART, |call| part(call, |date| i32::from(date.clock.weekday().to_monday_one_offset()))),
    operator("$isoWeek", PART, |call| part(call, |date| i32::from(date.clock.iso_week_date().week()))),
    operator("$isoWeekYear", PART, |call| part(call, Local::iso_year)),
    operator("$dateToString", TO_STRING, to_string).prepared(check_zone),
    operator("$dateFromString", FROM_STRING, from_string).prepared(check_zone),
    operator("$dateToParts", TO_PARTS, to_parts).prepared(check_zone),
    operator("$dateFromParts", Custom(parse_from_parts), from_parts).prepared(check_zone),
    operator("$currentDate", Custom(|_, name, argument| Parser::parse_nothing(name, argument, 10065, 9428201)), |_| {
        Ok(DateTime::now().into())
    }),
    operator("$tsSecond", Exactly(1), |call| timestamp_part(call, 5687301, |timestamp| timestamp.time)),
    operator("$tsIncrement", Exactly(1), |call| timestamp_part(call, 5687302, |timestamp| timestamp.increment)),
];

// In every signature the time zone comes second.
pub(super) const ZONE: (&str, i32) = ("timezone", OPTIONAL);
const FORMAT: (&str, i32) = ("format", OPTIONAL);
const ON_NULL: (&str, i32) = ("onNull", OPTIONAL);
const PART: Signature = Custom(parse_part);
const TO_STRING: Signature = Named(parameters(18629, 18534, &[("date", 18628), ZONE, FORMAT, ON_NULL]));
const FROM_STRING: Signature =
    Named(parameters(40540, 40541, &[("dateString", 40542), ZONE, FORMAT, ON_NULL, ("onError", OPTIONAL)]));
const TO_PARTS: Signature = Named(parameters(40524, 40520, &[("date", 40522), ZONE, ("iso8601", OPTIONAL)]));

/// The zone of a call. If that is null, the operator returns null.
macro_rules! zone_or_return_null {
    ($call:expr) => {
        match $crate::expression::operators::date::zone($call)? {
            Some(zone) => zone,
            None => return Ok(Value::NULL),
        }
    };
}
pub(super) use zone_or_return_null;

pub(super) fn zone(call: &Call) -> Result<Option<Zone>> {
    if !call.is_given(1) {
        return Ok(Some(Zone::UTC));
    }
    call.value(1)?.present().map(|name| Zone::parse(call.string(name, 40517)?)).transpose()
}

pub(super) fn check_zone(call: &Call) -> Result<Option<Node>> {
    call.constant(1).map_or(Ok(None), |_| zone(call).map(|_| None))
}

pub(super) fn date(call: &Call, value: RawBsonRef, code: i32) -> Result<DateTime> {
    instant_of(value).ok_or_else(|| call.wrong_type(code, "a date", value))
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

fn part<T: Into<Value<'static>>>(call: &Call, read: fn(&Local) -> T) -> Result<Value<'static>> {
    let value = call.value(0)?;
    let (value, zone) = (or_return_null!(value), zone_or_return_null!(call));
    Ok(read(&zone.local(date(call, value, 16006)?)).into())
}

fn timestamp_part(call: &Call, code: i32, read: fn(bson::Timestamp) -> u32) -> Result<Value<'static>> {
    let value = call.value(0)?;
    let value = or_return_null!(value);
    Ok(i64::from(read(value.as_timestamp().ok_or_else(|| call.wrong_type(code, "a timestamp", value))?)).into())
}

/// `None` if it is null or was not given.
fn checked_format<'v>(call: &Call, value: &'v Value, code: i32, specifiers: &str) -> Result<Option<&'v str>> {
    let format = value.present().map(|format| call.string(format, code)).transpose()?;
    format.map_or(Ok(()), |format| format::check(format, specifiers)).map(|()| format)
}

fn to_string<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (value, format) = (call.value(0)?, call.value(2)?);
    let (format, zone) = (checked_format(call, &format, 18533, format::WRITTEN)?, zone(call)?);
    let Some(value) = value.present() else { return call.value_or(3, RawBsonRef::Null) };
    let Some(zone) = zone.filter(|_| format.is_some() || !call.is_given(2)) else { return Ok(Value::NULL) };
    let format = format.unwrap_or(if zone.is_utc() { format::ISO_UTC } else { format::ISO_LOCAL });
    Value::text(&format::write(&zone.local(date(call, value, 16006)?), format)?)
}

fn from_string<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (text, format) = (call.value(0)?, call.value(2)?);
    let (format, zone) = (checked_format(call, &format, 40684, format::READ)?, zone(call)?);
    let Some(text) = text.present() else { return call.value_or(3, RawBsonRef::Null) };
    let parsed = call.string(text, Code::ConversionFailure.0).and_then(|text| match (&zone, format) {
        (Some(zone), Some(format)) => parse::by_format(text, format, zone).map(Value::from),
        (Some(zone), None) if !call.is_given(2) => parse::in_any_form(text, zone).map(Value::from),
        _ => Ok(Value::NULL),
    });
    call.or_on_error(parsed, 4)
}

fn to_parts<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (value, is_iso) = (call.value(0)?, call.value_or(2, false)?);
    let (zone, is_iso) = (zone_or_return_null!(call), or_return_null!(is_iso));
    let is_iso = is_iso.as_bool().ok_or_else(|| call.wrong_type(40521, "a boolean", is_iso))?;
    let local = zone.local(date(call, or_return_null!(value), 16006)?);
    let (clock, iso) = (local.clock, local.clock.iso_week_date());
    let (year, day) = if is_iso {
        let weekday = iso.weekday().to_monday_one_offset();
        (("isoWeekYear", local.iso_year() as i32), [("isoWeek", iso.week()), ("isoDayOfWeek", weekday)])
    } else {
        (("year", local.year() as i32), [("month", clock.month()), ("day", clock.day())])
    };
    let time = [("hour", clock.hour()), ("minute", clock.minute()), ("second", clock.second())];
    let small = day.into_iter().chain(time).map(|(name, part)| (name, part.into()));
    let parts = [year].into_iter().chain(small).chain([("millisecond", clock.millisecond().into())]);
    Builder::document_of(parts.map(|(name, part)| (name, part.into())))
}

/// The arguments are whether the date is an ISO week date, the zone, and seven parts from the year down.
fn parse_from_parts(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    const NAMES: &[(&str, i32)] = &[
        ("year", OPTIONAL),
        ("month", OPTIONAL),
        ("day", OPTIONAL),
        ("isoWeekYear", OPTIONAL),
        ("isoWeek", OPTIONAL),
        ("isoDayOfWeek", OPTIONAL),
        ("hour", OPTIONAL),
        ("minute", OPTIONAL),
        ("second", OPTIONAL),
        ("millisecond", OPTIONAL),
        ZONE,
    ];
    let given = parameters(40519, 40518, NAMES).read(name, argument)?;
    let (plain, iso, time, zone) = (&given[..3], &given[3..6], &given[6..10], &given[10..]);
    let (day, other, mixed) = if plain[0].is_some() { (plain, iso, 40489) } else { (iso, plain, 40525) };
    if day[0].is_none() {
        bail!(40516, "{name} needs a year or an isoWeekYear");
    }
    if other.iter().any(Option::is_some) {
        return Err(Error::new(Code(mixed), format!("{name} cannot mix a week date with a calendar date")));
    }
    let is_iso = [Some(iso[0].is_some().into())];
    [&is_iso, zone, day, time].concat().into_iter().map(|given| parser.parse_optional(given)).collect()
}

/// A part that is out of its range carries over into the others.
fn from_parts<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let is_iso = call.value(0)?.is_true();
    let mut parts = [1, 1, 1, 0, 0, 0, 0];
    for index in [3, 4, 5, 6, 0, 1, 2] {
        let value = call.value_or(2 + index, parts[index])?;
        let part = as_i64(or_return_null!(value)).ok_or_else(|| call.error(40515, "takes whole numbers"))?;
        parts[index] = match index {
            0 if !(1..=9999).contains(&part) => {
                return Err(call.error(if is_iso { 31095 } else { 40523 }, "takes a year from 1 to 9999"));
            }
            1..=4 if i16::try_from(part).is_err() => return Err(call.error(31034, "takes parts that fit 16 bits")),
            _ => part,
        };
    }
    let [year, middle, day, time @ ..] = parts;
    let day =
        if is_iso { calendar::iso_day_number(year, middle, day) } else { calendar::day_number(year, middle, day) };
    let date = zone_or_return_null!(call).instant(calendar::clock_millis(day, time), None);
    date.map(Value::from).ok_or_else(|| call.error(159, "overflows a date"))
}
