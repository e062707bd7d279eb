//! Dates as text.

use std::fmt::Write;

use bson::DateTime;
use jiff::ZonedDateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use shardine_wire::{Error, Result, bail};

use super::date::{in_zone, week};

pub(super) const ISO_UTC: &str = "%Y-%m-%dT%H:%M:%S.%LZ";
pub(super) const ISO_LOCAL: &str = "%Y-%m-%dT%H:%M:%S.%L";

pub(super) fn to_iso(date: DateTime) -> Result<String> {
    format(&in_zone(date, TimeZone::UTC)?, ISO_UTC)
}

pub(super) fn format(date: &ZonedDateTime, format: &str) -> Result<String> {
    let mut text = String::with_capacity(format.len() * 2);
    let mut letters = format.chars();
    while let Some(letter) = letters.next() {
        if letter != '%' {
            text.push(letter);
            continue;
        }
        let offset_minutes = date.offset().seconds() / 60;
        let written = match letters.next() {
            Some('%') => write!(text, "%"),
            Some('Y') if date.year() < 0 => bail!(18537, "only the years 0 to 9999 can be formatted"),
            Some('Y') => write!(text, "{:04}", date.year()),
            Some('m') => write!(text, "{:02}", date.month()),
            Some('d') => write!(text, "{:02}", date.day()),
            Some('H') => write!(text, "{:02}", date.hour()),
            Some('M') => write!(text, "{:02}", date.minute()),
            Some('S') => write!(text, "{:02}", date.second()),
            Some('L') => write!(text, "{:03}", date.millisecond()),
            Some('j') => write!(text, "{:03}", date.day_of_year()),
            Some('w') => write!(text, "{}", date.weekday().to_sunday_one_offset()),
            Some('u') => write!(text, "{}", date.weekday().to_monday_one_offset()),
            Some('U') => write!(text, "{:02}", week(date)),
            Some('G') => write!(text, "{:04}", date.date().iso_week_date().year()),
            Some('V') => write!(text, "{:02}", date.date().iso_week_date().week()),
            Some('b') => write!(text, "{}", date.strftime("%b")),
            Some('B') => write!(text, "{}", date.strftime("%B")),
            Some('z') => write!(text, "{:+05}", offset_minutes / 60 * 100 + offset_minutes % 60),
            Some('Z') => write!(text, "{offset_minutes}"),
            Some(other) => bail!(18536, "a date format has no %{other}"),
            None => bail!(18535, "a date format cannot end in '%'"),
        };
        written.expect("a string takes any write");
    }
    Ok(text)
}

/// Reads ISO 8601. MongoDB guesses at many other forms, so only text that no form could fit counts as a failure.
pub(super) fn parse(text: &str) -> Result<DateTime> {
    let parsed = Pieces::parse(text).and_then(|pieces| {
        let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
        offset.to_timestamp(pieces.date().to_datetime(pieces.time().unwrap_or_default()))
    });
    match parsed {
        Ok(instant) => Ok(DateTime::from_millis(instant.as_nanosecond().div_euclid(1_000_000) as i64)),
        Err(_) if !text.bytes().any(|byte| byte.is_ascii_digit()) => bail!(ConversionFailure, "'{text}' is not a date"),
        Err(_) => Err(Error::unsupported(format_args!("reading the date '{text}', which is not ISO 8601"))),
    }
}
