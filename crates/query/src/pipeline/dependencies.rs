//! Which top-level fields a stage reads and changes, judged from how it is written. Every answer errs on the safe side.

use std::collections::BTreeSet;

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Doc, field, fields, items};

use super::parse::{FIND_PROJECTION, PARTIAL_GROUP, PATH_VALUES, parts};
use crate::path::split_first;
use crate::{is_number, is_truthy};

pub(super) type Names<'a> = BTreeSet<&'a str>;

/// Whether the operator or the stage can give two results for one input.
pub(super) fn is_random(name: &str) -> bool {
    matches!(name, "$rand" | "$sample" | "$sampleRate" | "$createUUID" | "$createObjectId" | "$currentDate")
}

pub(super) fn root(path: &str) -> &str {
    split_first(path).0
}

fn roots(document: &RawDocument) -> impl Iterator<Item = &str> {
    fields(document).map(|(path, _)| root(path.as_str()))
}

/// Adds what a condition of a filter reads. `None` if that may be anything, or if it is random.
pub(super) fn condition_reads<'a>(name: &'a str, value: RawBsonRef<'a>, names: &mut Names<'a>) -> Option<()> {
    match name {
        "$and" | "$or" | "$nor" => items(value.as_array()?).try_for_each(|clause| filter_reads(clause, names)),
        "$expr" => expression_reads(value, names),
        "$comment" | "$alwaysTrue" | "$alwaysFalse" => Some(()),
        path if path.starts_with('$') => None,
        path => {
            names.insert(root(path));
            Some(())
        }
    }
}

fn filter_reads<'a>(filter: RawBsonRef<'a>, names: &mut Names<'a>) -> Option<()> {
    fields(filter.as_document()?).try_for_each(|(name, value)| condition_reads(name.as_str(), value, names))
}

/// Takes every string that looks like a path for one.
fn expression_reads<'a>(value: RawBsonRef<'a>, names: &mut Names<'a>) -> Option<()> {
    match value {
        RawBsonRef::String(text) => match text.strip_prefix("$$").map(split_first) {
            Some(("ROOT" | "CURRENT", path)) => names.extend([root(path?)]),
            Some(_) => {}
            None => names.extend(text.strip_prefix('$').map(root)),
        },
        RawBsonRef::Array(array) => items(array).try_for_each(|item| expression_reads(item, names))?,
        RawBsonRef::Document(document) => {
            for (name, value) in fields(document) {
                match (name.as_str(), value) {
                    ("$getField" | "$meta", _) => return None,
                    (name, _) if is_random(name) => return None,
                    ("sortBy", RawBsonRef::Document(order)) => names.extend(roots(order)),
                    _ => {}
                }
                expression_reads(value, names)?;
            }
        }
        _ => {}
    }
    Some(())
}

fn flag(value: RawBsonRef) -> Option<bool> {
    (is_number(value) || value.as_bool().is_some()).then(|| is_truthy(value))
}

fn is_exclusion(projection: &RawDocument) -> bool {
    fn excludes(value: RawBsonRef) -> bool {
        let within = |nested| fields(nested).any(|(name, value)| !name.as_str().starts_with('$') && excludes(value));
        flag(value) == Some(false) || value.as_document().is_some_and(within)
    }
    let mut others = fields(projection).filter(|(name, value)| *name != "_id" || flag(*value).is_none()).peekable();
    if others.peek().is_none() {
        fields(projection).any(|(_, value)| excludes(value))
    } else {
        others.any(|(_, value)| excludes(value))
    }
}

/// The fields that an inclusion names, and `_id` unless it is left out.
fn included(projection: &RawDocument) -> impl Iterator<Item = &str> {
    let drops_id = field(projection, "_id").and_then(flag) == Some(false);
    roots(projection).chain(["_id"]).filter(move |name| *name != "_id" || !drops_id)
}

/// Whether each document that the stage makes has this field as the document that it was made from did, and a filter on
/// it may therefore come first.
pub(super) fn preserves(stage: &RawDocument, name: &str) -> Option<bool> {
    let differs = |path: RawBsonRef| path.as_str().is_some_and(|path| root(path.trim_start_matches('$')) != name);
    Some(match parts(stage).ok()? {
        ("$sort", _) => true,
        ("$addFields" | "$set", RawBsonRef::Document(added)) => roots(added).all(|added| added != name),
        ("$project", RawBsonRef::Document(projection)) => match roots(projection).any(|named| named == name) {
            true => field(projection, name).and_then(flag) == Some(true),
            false => name == "_id" || is_exclusion(projection),
        },
        ("$unset", RawBsonRef::Array(paths)) => items(paths).all(differs),
        ("$unwind", RawBsonRef::Document(options)) => {
            differs(field(options, "path")?) && field(options, "includeArrayIndex").is_none_or(differs)
        }
        ("$unset" | "$unwind", path) => differs(path),
        ("$lookup" | "$graphLookup", RawBsonRef::Document(options)) => differs(field(options, "as")?),
        _ => false,
    })
}

/// The fields that the result of these stages depends on, unless that may be all of them.
pub fn fields_needed(stages: &[Doc]) -> Option<BTreeSet<&str>> {
    let mut names = Names::new();
    stages_read(stages.iter().map(|stage| &**stage), &mut names).map(|()| names)
}

fn stages_read<'a>(stages: impl Iterator<Item = &'a RawDocument>, names: &mut Names<'a>) -> Option<()> {
    for stage in stages {
        match parts(stage).ok()? {
            ("$skip" | "$limit" | "$sample" | "$unset", _) => {}
            ("$match", filter) => filter_reads(filter, names)?,
            ("$sort", RawBsonRef::Document(order)) => names.extend(roots(order)),
            ("$unwind", argument) => {
                let index = argument.as_document().and_then(|options| field(options, "includeArrayIndex")?.as_str());
                names.extend(index.map(root));
                expression_reads(argument, names)?;
            }
            // Setting a path within a field keeps the rest of that field, and any field keeps its place.
            ("$addFields" | "$set", argument) => {
                names.extend(roots(argument.as_document()?));
                expression_reads(argument, names)?;
            }
            ("$lookup" | "$graphLookup", RawBsonRef::Document(options)) => {
                names.extend(["localField", "as"].iter().filter_map(|name| field(options, name)?.as_str()).map(root));
                let mut given = ["let", "startWith"].iter().filter_map(|name| field(options, name));
                given.try_for_each(|value| expression_reads(value, names))?;
            }
            ("$project", RawBsonRef::Document(projection)) if is_exclusion(projection) => {}
            ("$project", argument) => {
                names.extend(included(argument.as_document()?));
                return expression_reads(argument, names);
            }
            (FIND_PROJECTION, argument) => {
                let projection = field(argument.as_document()?, "projection")?.as_document()?;
                let is_plain =
                    fields(projection).all(|(path, value)| flag(value).is_some() && !path.as_str().contains('$'));
                names.extend(included(projection));
                return (is_plain && !is_exclusion(projection)).then_some(());
            }
            (
                "$group" | PARTIAL_GROUP | "$bucketAuto" | "$sortByCount" | "$bucket" | "$replaceRoot" | "$replaceWith",
                argument,
            ) => {
                return expression_reads(argument, names);
            }
            ("$count", _) => return Some(()),
            (PATH_VALUES, path) => {
                names.insert(root(path.as_str()?));
                return Some(());
            }
            ("$facet", RawBsonRef::Document(facets)) => {
                return fields(facets).try_for_each(|(_, stages)| {
                    let stages: Vec<_> = items(stages.as_array()?).filter_map(RawBsonRef::as_document).collect();
                    stages_read(stages.into_iter(), names)
                });
            }
            _ => return None,
        }
    }
    None
}
