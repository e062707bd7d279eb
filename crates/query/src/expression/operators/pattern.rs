//! Operators that search a string for a regular expression, or for either that or a string.

use std::ops::Range;
use std::sync::Arc;

use super::prelude::*;
use crate::filter::regex::Regex;

pub(super) const OPERATORS: &[Operator] = &[
    operator("$regexMatch", SEARCH, is_match).prepared(prepare_search),
    operator("$regexFind", SEARCH, |call| {
        find(call, 1)?
            .narrow(|all| Ok(all.as_array().and_then(|all| items(all).next()).map_or(Value::NULL, Value::from)))
    })
    .prepared(prepare_search),
    operator("$regexFindAll", SEARCH, |call| find(call, usize::MAX)).prepared(prepare_search),
    operator("$split", Exactly(2), split).prepared(prepare_needle),
    operator("$replaceOne", REPLACE, |call| replace(call, 1)).prepared(prepare_needle),
    operator("$replaceAll", REPLACE, |call| replace(call, usize::MAX)).prepared(prepare_needle),
];

// In every signature the text comes first and what to look for second.
const SEARCH: Signature = Named(parameters(51103, 31024, &[("input", 31022), ("regex", 31023), ("options", OPTIONAL)]));
const REPLACE: Signature =
    Named(parameters(51751, 51750, &[("input", 51749), ("find", 51748), ("replacement", 51747)]));

/// Where a match is, and where each of its groups is if it took part.
type Visit<'a> = dyn FnMut(Range<usize>, &mut dyn Iterator<Item = Option<Range<usize>>>) -> Result<()> + 'a;

fn prepare_search(call: &Call) -> Result<Option<Node>> {
    let is_constant = call.arguments[1..].iter().all(|node| matches!(node, Node::Constant(_) | Node::Absent));
    Ok(if is_constant { searched(call)?.map(Node::Regex) } else { None })
}

fn prepare_needle(call: &Call) -> Result<Option<Node>> {
    let regex = call.constant(1).and_then(RawBsonRef::as_regex);
    Ok(regex.map(|regex| compile(call, regex.pattern.as_str(), regex.options.as_str())).transpose()?.map(Node::Regex))
}

fn compile(call: &Call, pattern: &str, options: &str) -> Result<Arc<Regex>> {
    if let Some(Node::Regex(prepared)) = call.arguments.last() {
        return Ok(prepared.clone());
    }
    Regex::new(pattern, options).map(Arc::new).map_err(|error| match error.code() {
        Code(51091) => Error::new(Code(51111), error.message()),
        _ => error,
    })
}

/// `None` for a null pattern, which matches nothing.
fn searched(call: &Call) -> Result<Option<Arc<Regex>>> {
    let (regex, options) = (call.value(1)?, call.value(2)?);
    let (pattern, own_options) = match regex.present() {
        Some(RawBsonRef::RegularExpression(regex)) => (Some(regex.pattern.as_str()), regex.options.as_str()),
        other => (other.map(|pattern| call.string(pattern, 51105)).transpose()?, ""),
    };
    let options = match options.present().map(|options| call.string(options, 51106)).transpose()? {
        Some(_) if !own_options.is_empty() => return Err(call.error(51107, "has options in two places")),
        options => options.unwrap_or(own_options),
    };
    for (text, code) in [(pattern.unwrap_or_default(), 51109), (options, 51110)] {
        if text.contains('\0') {
            return Err(call.error(code, "cannot take a NUL in a pattern or its options"));
        }
    }
    pattern.map(|pattern| compile(call, pattern, options)).transpose()
}

fn operands<'v>(call: &Call, input: &'v Value) -> Result<Option<(&'v str, Arc<Regex>)>> {
    let regex = searched(call)?;
    Ok(input.present().map(|input| call.string(input, 51104)).transpose()?.zip(regex))
}

fn is_match<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    operands(call, &call.value(0)?)?.map_or(Ok(false), |(text, regex)| regex.matches(text.into())).map(Value::from)
}

/// After an empty match the search goes on a character later, but not from beyond `last_start`.
fn for_each_match(regex: &Regex, text: &str, last_start: usize, times: usize, visit: &mut Visit) -> Result<()> {
    let (regex, mut start) = (regex.compiled(), 0);
    let mut groups = regex.capture_locations();
    for _ in 0..times {
        let found = regex.captures_read_at(&mut groups, text.as_bytes(), start);
        let Some(found) = found.map_err(|cause| error!(51156, "{cause}"))? else { break };
        // `\C` and `\K` can put the ends of a match within a character, or out of order.
        let range = |(from, to): (usize, usize)| text.floor_char_boundary(from.min(to))..text.floor_char_boundary(to);
        let whole = range((found.start().max(start), found.end().max(start)));
        start = if whole.is_empty() { text.ceil_char_boundary(whole.end + 1).max(whole.end + 1) } else { whole.end };
        visit(whole, &mut (1..groups.len()).map(|group| groups.get(group).map(range)))?;
        if start > last_start {
            break;
        }
    }
    Ok(())
}

fn find(call: &Call, times: usize) -> Result<Value<'static>> {
    let (input, mut matches) = (call.value(0)?, Builder::value(ARRAY));
    let Some((text, regex)) = operands(call, &input)? else { return matches.into_value() };
    let (mut counted_bytes, mut characters) = (0, 0);
    for_each_match(&regex, text, text.len().saturating_sub(1), times, &mut |whole, groups| {
        characters += text[counted_bytes..whole.start].chars().count() as i32;
        counted_bytes = whole.start;
        let array = matches.open(DOCUMENT, b"");
        matches.append("match", text[whole].into())?;
        matches.append("idx", characters.into())?;
        let found = matches.open(ARRAY, b"captures");
        for group in groups {
            matches.push(group.map_or(RawBsonRef::Null, |group| text[group].into()))?;
        }
        matches.close(found);
        matches.close(array);
        Ok(())
    })?;
    matches.into_value()
}

fn check_needle(call: &Call, needle: RawBsonRef, code: i32) -> Result<()> {
    match needle {
        RawBsonRef::String(_) | RawBsonRef::RegularExpression(_) => Ok(()),
        _ => Err(call.wrong_type(code, "a string or a regular expression", needle)),
    }
}

fn for_each_occurrence(call: &Call, text: &str, needle: RawBsonRef, times: usize, visit: &mut Visit) -> Result<()> {
    if let RawBsonRef::RegularExpression(regex) = needle {
        let regex = compile(call, regex.pattern.as_str(), regex.options.as_str())?;
        return for_each_match(&regex, text, text.len(), times, visit);
    }
    let mut occurrences = text.match_indices(needle.as_str().unwrap_or_default()).take(times);
    occurrences.try_for_each(|(start, found)| visit(start..start + found.len(), &mut std::iter::empty()))
}

/// The groups of a separator come between the parts.
fn split<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (text, separator) = (call.value(0)?, call.value(1)?);
    let (text, separator) = (or_return_null!(text), or_return_null!(separator));
    let text = call.string(text, 40085)?;
    check_needle(call, separator, 40086)?;
    if separator.as_str() == Some("") {
        return Err(call.error(40087, "needs a separator that is not empty"));
    }
    let (mut parts, mut start) = (Builder::value(ARRAY), 0);
    for_each_occurrence(call, text, separator, usize::MAX, &mut |found, groups| {
        parts.push(text[start..found.start].into())?;
        start = found.end;
        for group in groups {
            parts.push(text[group.unwrap_or_default()].into())?;
        }
        Ok(())
    })?;
    parts.push(text[start..].into())?;
    parts.into_value()
}

fn replace(call: &Call, times: usize) -> Result<Value<'static>> {
    let (text, old, new) = (call.value(0)?, call.value(1)?, call.value(2)?);
    let text = text.present().map(|text| call.string(text, 10503904)).transpose()?;
    old.present().map_or(Ok(()), |old| check_needle(call, old, 10503903))?;
    let new = new.present().map(|new| call.string(new, 10503902)).transpose()?;
    let (Some(text), Some(old), Some(new)) = (text, old.present(), new) else { return Ok(Value::NULL) };
    let (mut replaced, mut start) = (String::with_capacity(text.len()), 0);
    for_each_occurrence(call, text, old, times, &mut |found, _| {
        replaced.extend([&text[start..found.start], new]);
        start = found.end;
        check_text_size(replaced.len())
    })?;
    Value::text(&(replaced + &text[start..]))
}
