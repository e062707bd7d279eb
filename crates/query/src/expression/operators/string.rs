//! Operators on strings. As in MongoDB, only ASCII letters have a case.

use std::borrow::Cow;

use super::conversion::to_text;
use super::prelude::*;
use crate::expression::call::Signature;
use crate::value::truncate;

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
        operator("$indexOfBytes", Between(2, 4), |call| index_of(call, [40091, 40092], |_| true)),
        operator("$indexOfCP", Between(2, 4), |call| index_of(call, [40093, 40094], |byte| byte & 0xC0 != 0x80)),
        operator("$split", Exactly(2), split),
        operator("$trim", TRIM, |call| trim(call, |text, unwanted| text.trim_matches(unwanted))),
        operator("$ltrim", TRIM, |call| trim(call, |text, unwanted| text.trim_start_matches(unwanted))),
        operator("$rtrim", TRIM, |call| trim(call, |text, unwanted| text.trim_end_matches(unwanted))),
        operator("$replaceOne", REPLACE, |call| replace(call, 1)),
        operator("$replaceAll", REPLACE, |call| replace(call, usize::MAX)),
    ];

const TRIM: Signature = Named(parameters(50696, 50694, &[("input", 50695), ("chars", OPTIONAL)]));
const REPLACE: Signature =
    Named(parameters(51751, 51750, &[("input", 51749), ("find", 51748), ("replacement", 51747)]));

const WHITESPACE: &str = "\0 \t\n\u{b}\u{c}\r\u{a0}\u{1680}\u{2000}\u{2001}\u{2002}\u{2003}\u{2004}\u{2005}\u{2006}\
    \u{2007}\u{2008}\u{2009}\u{200a}";

/// The older operators take numbers and dates as text, and null as the empty string.
fn coerce<'v>(call: &Call, value: &'v Value) -> Result<Cow<'v, str>> {
    use RawBsonRef::*;
    match value.present() {
        None => Ok("".into()),
        Some(String(text) | Symbol(text) | JavaScriptCode(text)) => Ok(text.into()),
        Some(Double(number)) => Ok(six_digits(number).into()),
        Some(value @ (Int32(_) | Int64(_) | Decimal128(_) | DateTime(_) | Timestamp(_))) => Ok(to_text(value)?.into()),
        Some(value) => Err(call.wrong_type(16007, "a string", value)),
    }
}

/// As C's `%g` prints.
fn six_digits(number: f64) -> String {
    let rounded = format!("{number:.5e}").parse().unwrap_or(number);
    super::conversion::double_text(rounded, 6).to_ascii_lowercase().replace("infinity", "inf")
}

fn concatenate<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let mut joined = String::new();
    for value in call.values() {
        let value = value?;
        joined.push_str(call.string(or_return_null!(value), 16702)?);
        check_size(joined.len())?;
    }
    Value::text(&joined)
}

fn substring_of_bytes<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let text = call.value(0)?;
    let text = coerce(call, &text)?;
    let offset = |index, code| {
        let number = call.number(call.value(index)?.or_null(), code)?;
        truncate(number.into())
            .map(|(whole, _)| whole)
            .ok_or_else(|| call.error(31109, "takes offsets that fit an int64"))
    };
    let (start, length) = (offset(1, 16034)?, offset(2, 16035)?);
    let start = usize::try_from(start).map_err(|_| call.error(50752, "cannot start below zero"))?.min(text.len());
    let end = usize::try_from(length).map_or(text.len(), |length| start.saturating_add(length).min(text.len()));
    let code = if text.is_char_boundary(start) { 28657 } else { 28656 };
    Value::text(text.get(start..end).ok_or_else(|| call.error(code, "would cut a character in two"))?)
}

fn substring_of_characters<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let text = call.value(0)?;
    let text = coerce(call, &text)?;
    let start = call.position(call.value(1)?.or_null(), [34450, 34451, 34455])?;
    let length = call.position(call.value(2)?.or_null(), [34452, 34453, 34454])?;
    Value::text(&text.chars().skip(start).take(length).collect::<String>())
}

/// Positions count the bytes for which `starts_unit` holds.
fn index_of(call: &Call, codes: [i32; 2], starts_unit: fn(u8) -> bool) -> Result<Value<'static>> {
    let (text, wanted) = (call.value(0)?, call.value(1)?);
    let text = call.string(or_return_null!(text), codes[0])?;
    let wanted = call.string(wanted.or_null(), codes[1])?;
    let range = call.search_range([40096, 40096, 40097])?;
    let units = || (0..=text.len()).filter(|offset| text.as_bytes().get(*offset).is_none_or(|byte| starts_unit(*byte)));
    let end = units().nth(range.end).unwrap_or(text.len());
    let Some(start) = units().nth(range.start).filter(|start| *start <= end) else { return Ok((-1).into()) };
    let found = if wanted.is_empty() {
        Some(start)
    } else {
        let start = text.ceil_char_boundary(start);
        text[start..].find(wanted).map(|offset| start + offset).filter(|found| found + wanted.len() <= end)
    };
    Ok(found.map_or(-1, |found| units().take_while(|offset| *offset < found).count() as i32).into())
}

/// A string where MongoDB would also take a regular expression.
fn pattern<'v>(call: &Call, value: RawBsonRef<'v>, code: i32) -> Result<&'v str> {
    if let RawBsonRef::RegularExpression(_) = value {
        return Err(Error::unsupported(format_args!("a regular expression in {}", call.operator.name)));
    }
    call.string(value, code)
}

fn split<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (text, separator) = (call.value(0)?, call.value(1)?);
    let (text, separator) = (or_return_null!(text), or_return_null!(separator));
    match (call.string(text, 40085)?, pattern(call, separator, 40086)?) {
        (_, "") => Err(call.error(40087, "needs a separator that is not empty")),
        (text, separator) => Builder::array_of(text.split(separator).map(RawBsonRef::String)),
    }
}

fn trim(call: &Call, cut: for<'t> fn(&'t str, &dyn Fn(char) -> bool) -> &'t str) -> Result<Value<'static>> {
    let (text, unwanted) = (call.value(0)?, call.value_or(1, WHITESPACE)?);
    let text = call.string(or_return_null!(text), 50699)?;
    let unwanted = call.string(or_return_null!(unwanted), 50700)?;
    Value::text(cut(text, &|letter| unwanted.contains(letter)))
}

fn replace(call: &Call, times: usize) -> Result<Value<'static>> {
    let (text, old, new) = (call.value(0)?, call.value(1)?, call.value(2)?);
    let text = text.present().map(|text| call.string(text, 10503904)).transpose()?;
    let old = old.present().map(|old| pattern(call, old, 10503903)).transpose()?;
    let new = new.present().map(|new| call.string(new, 10503902)).transpose()?;
    let (Some(text), Some(old), Some(new)) = (text, old, new) else { return Ok(Value::NULL) };
    check_size(text.matches(old).take(times).count() * new.len())?;
    Value::text(&text.replacen(old, new, times))
}
