//! Dates from text, by a format or in any of the usual forms.

use bson::DateTime;
use shardine_wire::{Error, Result, bail, error};

use super::format::{Piece, pieces};
use super::scanner::{Scanner, weekday_named};
use super::{Zone, clock_millis, day_number, days_in_month, iso_day_number, weekday_of};

const SEPARATORS: &str = " \t\n\r\x0b\x0c\0,.\u{a0}\u{202f}";

/// With these, MongoDB reads such text as "2020-06-05 +1 day".
const RELATIVE_WORDS: &str = "ago noon midnight today tomorrow yesterday next last sec second min minute hour day \
    weekday week fortnight month year";

#[derive(Clone, Copy, Default)]
struct Parts {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    /// An ISO year, week and day of the week.
    iso: [Option<i64>; 3],
    /// The date moves on to the first such day.
    weekday: Option<i64>,
    time: Option<[i64; 4]>,
    offset_seconds: Option<i32>,
}

/// Each reads one form of a part, or of several. Where more than one fits, the one that reads most wins.
const FORMS: &[fn(&mut Scanner, &mut Parts) -> Option<()>] = &[
    year_first,
    year_last,
    packed_date,
    week_date,
    named_month,
    time,
    epoch_seconds,
    |text, parts| set(&mut parts.weekday, weekday_named(text.word())?),
    |text, parts| set(&mut parts.offset_seconds, text.zone()?),
    |text, parts| set(&mut parts.year, text.number(4, 4)?),
];

/// `zone` applies to a text that names none.
pub fn in_any_form(text: &str, zone: &Zone) -> Result<DateTime> {
    let (mut rest, mut parts) = (Scanner(text), Parts::default());
    while !rest.skip(SEPARATORS).0.is_empty() {
        let readings = FORMS.iter().filter_map(|form| {
            let (mut rest, mut parts) = (rest, parts);
            form(&mut rest, &mut parts).map(|()| (rest, parts))
        });
        (rest, parts) = readings.min_by_key(|(rest, _)| rest.0.len()).ok_or_else(|| unreadable(text, &parts))?;
    }
    parts.resolve(text, zone)
}

fn unreadable(text: &str, parts: &Parts) -> Error {
    let is_relative = |word: &str| RELATIVE_WORDS.split(' ').any(|known| known == word.trim_end_matches('s'));
    if parts.day.is_some() && text.split(|letter: char| !letter.is_ascii_alphabetic()).any(is_relative) {
        return Error::unsupported("reading a date with a relative part");
    }
    not_a_date(text)
}

fn not_a_date(text: &str) -> Error {
    error!(ConversionFailure, "{} is not a whole and valid date", crate::display(text.into()))
}

/// The format must have been [checked](super::format::check).
pub fn by_format(text: &str, format: &str, zone: &Zone) -> Result<DateTime> {
    let (mut rest, mut parts) = (Scanner(text), Parts::default());
    let read = pieces(format).try_for_each(|piece| match piece {
        Piece::Literal(letter) => rest.one_of(letter.encode_utf8(&mut [0; 4])).map(drop),
        Piece::Specifier(letter) => specified(letter, &mut rest, &mut parts),
    });
    if read.is_none() || !rest.0.is_empty() { Err(not_a_date(text)) } else { parts.resolve(text, zone) }
}

fn specified(letter: char, text: &mut Scanner, parts: &mut Parts) -> Option<()> {
    match letter {
        'Y' => parts.year = Some(text.number(1, 4)?),
        'm' => parts.month = Some(text.number(1, 2)?),
        'b' | 'B' => parts.month = Some(text.month_name()?),
        'd' => parts.day = Some(text.number(1, 2)?),
        'j' => {
            // MongoDB counts these days from zero.
            let day = day_number(parts.year?, 1, text.number(1, 3).filter(|day| *day <= 365)? + 1);
            let date = Zone::UTC.local(super::date_at(clock_millis(day, [0; 4]))?);
            (parts.year, parts.month) = (Some(date.year()), Some(date.clock.month().into()));
            parts.day = Some(date.clock.day().into());
        }
        'G' => parts.iso[0] = Some(text.number(1, 4)?),
        'V' => parts.iso[1] = Some(text.up_to(53).filter(|week| *week > 0)?),
        'u' => parts.iso[2] = Some(text.number(1, 1).filter(|day| (1..=7).contains(day))?),
        'H' => parts.time.get_or_insert_default()[0] = text.number(1, 2)?,
        'M' => parts.time.get_or_insert_default()[1] = text.number(2, 2)?,
        'S' => parts.time.get_or_insert_default()[2] = text.number(2, 2)?,
        'L' => parts.time.get_or_insert_default()[3] = text.fraction(3)?,
        'z' => parts.offset_seconds = Some(text.zone()?),
        _ => parts.offset_seconds = Some((text.sign()? * text.number(1, 4)? * 60) as i32),
    }
    Some(())
}

impl Parts {
    fn resolve(self, text: &str, zone: &Zone) -> Result<DateTime> {
        let zone = match self.offset_seconds {
            Some(_) if !zone.is_utc() => bail!(ConversionFailure, "a date that names its zone cannot be given another"),
            Some(seconds) => &Zone::Fixed(seconds),
            None => zone,
        };
        self.clock_millis().and_then(|millis| zone.instant(millis, None)).ok_or_else(|| not_a_date(text))
    }

    fn clock_millis(self) -> Option<i128> {
        let day = match (self.year, self.month, self.day, self.iso) {
            (Some(year), Some(month @ 1..=12), Some(day), [None, None, None]) => {
                (1..=days_in_month(year, month)).contains(&day).then(|| day_number(year, month, day))?
            }
            (None, None, None, [Some(year), week, day]) => iso_day_number(year, week.unwrap_or(1), day.unwrap_or(1)),
            _ => return None,
        };
        let time @ [..24, ..60, ..60, _] = self.time.unwrap_or_default() else { return None };
        Some(clock_millis(day + self.weekday.map_or(0, |weekday| (weekday - weekday_of(day)).rem_euclid(7)), time))
    }

    fn set_date(&mut self, year: Option<i64>, month: i64, day: i64) -> Option<()> {
        year.map_or(Some(()), |year| set(&mut self.year, year))?;
        set(&mut self.month, month).and(set(&mut self.day, day))
    }
}

/// Fails for a part that is given twice.
fn set<T>(part: &mut Option<T>, value: T) -> Option<()> {
    part.replace(value).is_none().then_some(())
}

/// Two digits mean a year from 1970 to 2069. An hour is not taken for one.
fn year(text: &mut Scanner) -> Option<i64> {
    let short = |year| year + if year < 70 { 2000 } else { 1900 };
    let year = text.attempt(|text| text.number(3, 4)).or_else(|| text.number(1, 2).map(short))?;
    text.one_of(":").is_none().then_some(year)
}

fn day(text: &mut Scanner) -> Option<i64> {
    let day = text.up_to(31)?;
    text.attempt(|text| matches!(text.word(), "st" | "nd" | "rd" | "th").then_some(()));
    text.at_end_of_number().map(|()| day)
}

/// `2020-06-05`, `2020/6/5`, `2020-Jun-05`, `2020-06`, `20-06-05` and `+12020-06-05`.
fn year_first(text: &mut Scanner, parts: &mut Parts) -> Option<()> {
    let is_short = text.clone().number(3, 4).is_none() && !text.0.starts_with(['+', '-']);
    let year = if let Some(sign) = text.sign() { sign * text.number(4, 9)? } else { year(text)? };
    let separator = text.one_of(if is_short { "-" } else { "-/" })?;
    let month = text.attempt(|text| text.up_to(12)).or_else(|| text.month_name().filter(|_| !is_short))?;
    match text.attempt(|text| text.one_of(separator.encode_utf8(&mut [0; 4])).and_then(|_| day(text))) {
        Some(day) => parts.set_date(Some(year), month, day),
        None if separator == '-' && !is_short => parts.set_date(Some(year), month, 1),
        None => None,
    }
}

/// `6/5/2020` with the month first, and `5.6.2020` or `5-6-2020` with the day first.
fn year_last(text: &mut Scanner, parts: &mut Parts) -> Option<()> {
    let (first, separator, second) = (day(text)?, text.one_of("/.-")?, day(text)?);
    text.one_of(if separator == '/' { "/" } else { ".-" })?;
    match separator {
        '/' => parts.set_date(Some(year(text)?), first, second),
        '.' if parts.day.is_none() => parts.set_date(Some(year(text)?), second, first),
        _ => parts.set_date(Some(text.number(4, 4)?), second, first),
    }
}

/// `20200605`.
fn packed_date(text: &mut Scanner, parts: &mut Parts) -> Option<()> {
    parts.set_date(Some(text.number(4, 4)?), text.number(2, 2)?, text.number(2, 2)?)
}

/// `2020-W23-5`, `2020W235` and `2020-W23`.
fn week_date(text: &mut Scanner, parts: &mut Parts) -> Option<()> {
    let year = text.number(4, 4)?;
    text.skip("-").one_of("W")?;
    let week = text.number(2, 2).filter(|week| (1..=53).contains(week))?;
    let day = text.attempt(|text| text.skip("-").number(1, 1).filter(|day| *day <= 7));
    (parts.iso[1], parts.iso[2]) = (Some(week), day);
    set(&mut parts.iso[0], year)
}

/// `5 June 2020`, `June 5th, 2020` and `June 2020`. The year may also come later.
fn named_month(text: &mut Scanner, parts: &mut Parts) -> Option<()> {
    const GAP: &str = " \t.,-/";
    let leading_day = text.attempt(day);
    let month = if leading_day.is_some() { text.skip(GAP) } else { &mut *text }.month_name()?;
    match leading_day.or_else(|| text.attempt(|text| day(text.skip(GAP)))) {
        Some(day) => parts.set_date(text.attempt(|text| year(text.skip(GAP))), month, day),
        None => parts.set_date(Some(text.skip(GAP).number(4, 4)?), month, 1),
    }
}

/// `13:02:03.5`, `1:02 pm`, `3pm`, `T13` and `T130203`.
fn time(text: &mut Scanner, parts: &mut Parts) -> Option<()> {
    let is_marked = text.one_of("Tt").is_some();
    let mut time = [text.up_to(24)?, 0, 0, 0];
    let is_packed = text.at_end_of_number().is_none();
    let mut next =
        |greatest| {
            text.attempt(|text| {
                if is_packed { text.number(2, 2) } else { text.one_of(":.").and_then(|_| text.up_to(greatest)) }
            })
        };
    let (minute, second) = (next(59), next(60));
    (time[1], time[2]) = (minute.unwrap_or(0), second.unwrap_or(0));
    if second.is_some() {
        time[3] = text.attempt(|text| text.one_of(".").and_then(|_| text.fraction(usize::MAX))).unwrap_or(0);
    }
    match text.attempt(meridian) {
        Some(hours) => time[0] = Some(time[0]).filter(|hour| (1..=12).contains(hour))? % 12 + hours,
        // Four bare digits are a year, where one is still wanted.
        None if is_packed && !is_marked && second.is_none() && parts.year.is_none() => return None,
        None if !is_marked && minute.is_none() => return None,
        None => {}
    }
    set(&mut parts.time, time)
}

/// The hours that `am` or `p.m.` adds.
fn meridian(text: &mut Scanner) -> Option<i64> {
    let half = text.skip(" \t\u{a0}\u{202f}").one_of("apAP")?;
    text.skip(".").one_of("mM")?;
    text.word().is_empty().then_some(if half.eq_ignore_ascii_case(&'p') { 12 } else { 0 })
}

/// `@1591315200`.
fn epoch_seconds(text: &mut Scanner, parts: &mut Parts) -> Option<()> {
    text.one_of("@")?;
    let sign = text.sign().unwrap_or(1);
    let seconds = text.number(1, 15)?;
    let millis = text.attempt(|text| text.one_of(".").and_then(|_| text.fraction(6))).unwrap_or(0);
    parts.set_date(Some(1970), 1, 1)?;
    set(&mut parts.time, [0, 0, 0, sign * (seconds * 1000 + millis)]).and(set(&mut parts.offset_seconds, 0))
}
