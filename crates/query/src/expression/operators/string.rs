//! Operators on strings. As in MongoDB, only ASCII letters have a case.

use std::borrow::Cow;
use std::ops::Range;

use super::conversion::text::{double_text, to_text};
use super::prelude::*;
use crate::expression::calendar::{Zone, instant_of};

pub(super) const OPERATORS: &[Operator] =
    &[
        operator("$concat", Variadic, concatenate),
        operator("$toLower", Exactly(1), |call| Value::text(&coerce(call, &call.value(0)?)?.to_ascii_lowercase())),
        operator("$toUpper", Exactly(1), |call| Value::text(&coerce(call, &call.value(0)?)?.to_ascii_uppercase())),
        operator("$strcasecmp", Exactly(2), |call| {
            let upper = |index| Ok::<_, Error>(coerce(call, &call.value(index)?)?.to_ascii_uppercase());
            Ok((upper(0)?.cmp(&upper(1)?) as i32).into())
        }),
        operator("$strLenBytes", Exactly(1), |call| {
            Ok((call.string(call.value(0)?.or_null(), 34473)?.len() as i32).into())
        }),
        operator("$strLenCP", Exactly(1), |call| {
            Ok((call.string(call.value(0)?.or_null(), 34471)?.chars().count() as i32).into())
        }),
        operator("$substr", Exactly(3), substring_of_bytes),
        operator("$substrBytes", Exactly(3), substring_of_bytes),
        operator("$substrCP", Exactly(3), substring_of_characters),
        operator("$indexOfBytes", Between(2, 4), index_of_bytes),
        operator("$indexOfCP", Between(2, 4), index_of_characters),
        operator("$trim", TRIM, |call| trim(call, |text, unwanted| text.trim_matches(unwanted))),
        operator("$ltrim", TRIM, |call| trim(call, |text, unwanted| text.trim_start_matches(unwanted))),
        operator("$rtrim", TRIM, |call| trim(call, |text, unwanted| text.trim_end_matches(unwanted))),
    ];

const TRIM: Signature = Named(parameters(50696, 50694, &[("input", 50695), ("chars", OPTIONAL)]));

const WHITESPACE: &str = "\0 \t\n\u{b}\u{c}\r\u{a0}\u{1680}\u{2000}\u{2001}\u{2002}\u{2003}\u{2004}\u{2005}\u{2006}\
    \u{2007}\u{2008}\u{2009}\u{200a}";

/// The older operators take numbers and dates as text, and null as the empty string.
fn coerce<'v>(call: &Call, value: &'v Value) -> Result<Cow<'v, str>> {
    use RawBsonRef::*;
    match value.present() {
        None => Ok("".into()),
        Some(String(text) | Symbol(text) | JavaScriptCode(text)) => Ok(text.into()),
        Some(Double(number)) => Ok(six_digits(number).into()),
        Some(value @ (Int32(_) | Int64(_) | Decimal128(_) | DateTime(_))) => Ok(to_text(value)?.into()),
        Some(value @ Timestamp(timestamp)) if let Some(date) = instant_of(value) => {
            Ok(format!("{}:{}", Zone::UTC.local(date).clock.strftime("%b %e %H:%M:%S"), timestamp.increment).into())
        }
        Some(value) => Err(call.wrong_type(16007, "a string", value)),
    }
}

/// As C's `%g` prints.
fn six_digits(number: f64) -> String {
    let digits = format!("{number:.5e}");
    if let Some((digits, exponent)) = digits.split_once('e').filter(|_| number.is_subnormal()) {
        return format!("{}e{exponent}", digits.trim_end_matches('0').trim_end_matches('.'));
    }
    let rounded = digits.parse().unwrap_or(number);
    double_text(rounded, 6).to_ascii_lowercase().replace("infinity", "inf")
}

fn concatenate<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let mut joined = String::new();
    for value in call.values() {
        let value = value?;
        joined.push_str(call.string(or_return_null!(value), 16702)?);
        check_text_size(joined.len())?;
    }
    Value::text(&joined)
}

fn substring_of_bytes<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let text = call.value(0)?;
    let text = coerce(call, &text)?;
    let offset = |index, code| call.coerce_to_int64(call.value(index)?.or_null(), code);
    let (start, length) = (offset(1, 16034)?, offset(2, 16035)?);
    let start = usize::try_from(start).map_err(|_| call.error(50752, "cannot start below zero"))?.min(text.len());
    let end = usize::try_from(length).map_or(text.len(), |length| start.saturating_add(length).min(text.len()));
    let code = if text.is_char_boundary(start) { 28657 } else { 28656 };
    Value::text(text.get(start..end).ok_or_else(|| call.error(code, "would cut a character in two"))?)
}

fn substring_of_characters<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let text = call.value(0)?;
    let text = coerce(call, &text)?;
    let start = call.int32(call.value(1)?.or_null(), 34450, 34451)?;
    let length = call.position(call.value(2)?.or_null(), [34452, 34453, 34454])?;
    let start = start.try_into().map_err(|_| call.error(34455, "cannot start below zero"))?;
    Value::text(&text.chars().skip(start).take(length).collect::<String>())
}

/// The whole match must lie before the end.
fn index_of_bytes<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    index_of(call, [40091, 40092], |text, wanted, range| {
        let end = range.end.min(text.len());
        if wanted.is_empty() {
            return Some(range.start).filter(|start| *start <= end);
        }
        let start = text.ceil_char_boundary(range.start);
        text.get(start..text.floor_char_boundary(end))?.find(wanted).map(|offset| start + offset)
    })
}

/// The match need only start before the end.
fn index_of_characters<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    index_of(call, [40093, 40094], |text, wanted, range| {
        if text.is_empty() && wanted.is_empty() {
            return (range.start == 0).then_some(0);
        }
        let rest = &text[text.char_indices().nth(range.start)?.0..];
        Some(range.start + rest[..rest.find(wanted)?].chars().count()).filter(|found| *found < range.end)
    })
}

fn index_of(
    call: &Call,
    codes: [i32; 2],
    find: fn(&str, &str, Range<usize>) -> Option<usize>,
) -> Result<Value<'static>> {
    let (text, wanted) = (call.value(0)?, call.value(1)?);
    let (text, wanted) = (call.string(or_return_null!(text), codes[0])?, call.string(wanted.or_null(), codes[1])?);
    Ok(find(text, wanted, call.search_range([40096, 40096, 40097])?).map_or(-1, |found| found as i32).into())
}

fn trim(call: &Call, cut: for<'t> fn(&'t str, &dyn Fn(char) -> bool) -> &'t str) -> Result<Value<'static>> {
    let (text, unwanted) = (call.value(0)?, call.value_or(1, WHITESPACE)?);
    let text = call.string(or_return_null!(text), 50699)?;
    let unwanted = call.string(or_return_null!(unwanted), 50700)?;
    Value::text(cut(text, &|letter| unwanted.contains(letter)))
}
