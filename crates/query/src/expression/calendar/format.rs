//! Dates as text.

use std::fmt::Write;

use bson::DateTime;
use shardine_wire::{Result, bail};

use super::{Local, Zone};

pub const ISO_UTC: &str = "%Y-%m-%dT%H:%M:%S.%LZ";
pub const ISO_LOCAL: &str = "%Y-%m-%dT%H:%M:%S.%L";

/// The letters that may follow `%` in a format that is read, and in one that is written.
pub const READ: &str = "%YmdHMSLjuGVbBzZ";
pub const WRITTEN: &str = "%YmdHMSLjuGVbBzZwU";

pub(super) enum Piece {
    Literal(char),
    Specifier(char),
}

pub(super) fn pieces(format: &str) -> impl Iterator<Item = Piece> {
    let mut letters = format.chars();
    std::iter::from_fn(move || match letters.next()? {
        '%' => letters.next().map(|letter| if letter == '%' { Piece::Literal('%') } else { Piece::Specifier(letter) }),
        letter => Some(Piece::Literal(letter)),
    })
}

pub fn check(format: &str, specifiers: &str) -> Result<()> {
    let mut letters = format.chars();
    while letters.any(|letter| letter == '%') {
        match letters.next() {
            Some(letter) if specifiers.contains(letter) => {}
            Some(other) => bail!(18536, "this date format cannot have %{other}"),
            None => bail!(18535, "a date format cannot end in '%'"),
        }
    }
    Ok(())
}

pub fn to_iso(date: DateTime) -> Result<String> {
    write(&Zone::UTC.local(date), ISO_UTC)
}

/// The format must have been [checked](check).
pub(in crate::expression) fn write(date: &Local, format: &str) -> Result<String> {
    let mut text = String::with_capacity(format.len() * 2);
    let (clock, offset_minutes) = (date.clock, date.offset_seconds / 60);
    let four_digits = |year| match year {
        0..=9999 => Ok(year),
        _ => bail!(18537, "only the years 0 to 9999 can be formatted"),
    };
    for piece in pieces(format) {
        let written = match piece {
            Piece::Literal(letter) => text.write_char(letter),
            Piece::Specifier(letter) => match letter {
                'Y' => write!(text, "{:04}", four_digits(date.year())?),
                'G' => write!(text, "{:04}", four_digits(date.iso_year())?),
                'm' => write!(text, "{:02}", clock.month()),
                'd' => write!(text, "{:02}", clock.day()),
                'H' => write!(text, "{:02}", clock.hour()),
                'M' => write!(text, "{:02}", clock.minute()),
                'S' => write!(text, "{:02}", clock.second()),
                'L' => write!(text, "{:03}", clock.millisecond()),
                'j' => write!(text, "{:03}", clock.day_of_year()),
                'w' => write!(text, "{}", clock.weekday().to_sunday_one_offset()),
                'u' => write!(text, "{}", clock.weekday().to_monday_one_offset()),
                'U' => write!(text, "{:02}", date.week()),
                'V' => write!(text, "{:02}", clock.iso_week_date().week()),
                'b' => write!(text, "{}", clock.strftime("%b")),
                'B' => write!(text, "{}", clock.strftime("%B")),
                'z' => write!(text, "{:+05}", offset_minutes / 60 * 100 + offset_minutes % 60),
                _ => write!(text, "{offset_minutes}"),
            },
        };
        written.expect("a string takes any write");
    }
    Ok(text)
}
