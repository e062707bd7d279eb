//! Dotted paths. A path stays a string and is split as it is followed, so that compiling one costs nothing.

use bson::raw::{RawArray, RawBsonRef, RawDocument};
use bson::spec::ElementType;
use shardine_wire::{Result, bail};

use crate::element::{find, lookup};

/// No message nests deeper than this, so a longer path names nothing. It bounds our recursion along a path.
pub(crate) const PATH_PARTS_MAX: usize = 200;

/// The first part of a path, and what follows its dot.
#[inline]
pub(crate) fn split_first(path: &str) -> (&str, Option<&str>) {
    match path.bytes().position(|byte| byte == b'.') {
        Some(dot) => (&path[..dot], Some(&path[dot + 1..])),
        None => (path, None),
    }
}

/// Where a path leads when it is followed through documents only.
#[derive(Clone, Copy)]
pub(crate) enum Reached<'a, 'p> {
    Missing,
    /// The end of the path, at anything but an array.
    Value(RawBsonRef<'a>),
    /// An array, and the rest of the path if it does not end there.
    Array(&'a RawArray, Option<&'p str>),
}

#[inline]
pub(crate) fn follow<'a, 'p>(document: &'a RawDocument, mut path: &'p str) -> Reached<'a, 'p> {
    let mut bytes = document.as_bytes();
    loop {
        let (name, rest) = split_first(path);
        let Some(element) = find(bytes, name) else { return Reached::Missing };
        match rest {
            Some(rest) if element.kind == ElementType::EmbeddedDocument as u8 => {
                (bytes, path) = (element.payload, rest)
            }
            None if let Some(value) = element.common_value() => return Reached::Value(value),
            _ => return reach_other(bytes, name, rest),
        }
    }
}

/// For an array, a rare type, or a path that goes on past a scalar.
fn reach_other<'a, 'p>(document: &'a [u8], name: &str, rest: Option<&'p str>) -> Reached<'a, 'p> {
    match (RawDocument::from_bytes(document).ok().and_then(|document| lookup(document, name)), rest) {
        (Some(RawBsonRef::Array(array)), rest) => Reached::Array(array, rest),
        (Some(value), None) => Reached::Value(value),
        _ => Reached::Missing,
    }
}

/// The array index that a part spells, with no sign or leading zero.
pub(crate) fn as_index(part: &str) -> Option<usize> {
    let canonical = part.bytes().all(|byte| byte.is_ascii_digit()) && (part == "0" || !part.starts_with('0'));
    if canonical { part.parse().ok() } else { None }
}

pub(crate) fn check_length(path: &str) -> Result<()> {
    if path.len() >= PATH_PARTS_MAX && path.split('.').count() > PATH_PARTS_MAX {
        bail!(Overflow, "a field path may have at most {PATH_PARTS_MAX} parts");
    }
    Ok(())
}

/// The `$`-prefixed names that a DBRef stores, which paths may therefore use.
pub(crate) fn is_dbref_name(name: &str) -> bool {
    matches!(name, "$ref" | "$id" | "$db")
}

/// Checks a path as sorts, projections and expressions spell it.
pub fn check_field_path(path: &str) -> Result<()> {
    if path.is_empty() {
        bail!(40352, "a field path cannot be empty");
    }
    if path.ends_with('.') {
        bail!(40353, "the field path '{path}' ends with a dot");
    }
    check_length(path)?;
    if path.contains('\0') {
        bail!(16411, "a field path cannot have a NUL");
    }
    for part in path.split('.') {
        if part.is_empty() {
            bail!(15998, "the field path '{path}' has an empty part");
        }
        if part.starts_with('$') && !is_dbref_name(part) {
            bail!(16410, "a part of the field path '{path}' starts with '$'");
        }
    }
    Ok(())
}
