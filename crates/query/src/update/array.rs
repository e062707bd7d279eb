//! The update operators that add items to an array or take them from it.

use std::cmp::Ordering;
use std::collections::HashSet;

use bson::raw::{RawArray, RawArrayBuf, RawBsonRef, RawDocument, RawDocumentBuf, cstr};
use shardine_wire::{Result, bail, error, field, fields, items};

use super::operation::Outcome;
use crate::element::{array_as_document, lookup};
use crate::filter::{Filter, is_path_operator};
use crate::value::{as_i64, type_name};
use crate::writer::Writer;
use crate::{Collation, Context};

#[derive(Debug)]
pub(super) enum ArrayOperation {
    Push(Push),
    AddToSet(RawArrayBuf),
    PopFirst,
    PopLast,
    /// Removes the items that have these keys.
    PullEqual(HashSet<Vec<u8>>),
    /// Removes the documents that match.
    PullDocuments(Filter),
    /// Removes the items that match when each is the field with the empty name.
    PullValues(Filter),
}

#[derive(Debug, Default)]
pub(super) struct Push {
    each: RawArrayBuf,
    position: Option<i64>,
    /// Paths, where the empty one is the item itself, and whether each ascends.
    sort: Vec<(String, bool)>,
    slice: Option<i64>,
}

fn unnamed(value: RawBsonRef) -> RawDocumentBuf {
    [(cstr!(""), value)].into_iter().collect()
}

impl ArrayOperation {
    pub fn push(operand: RawBsonRef) -> Result<ArrayOperation> {
        let mut push = Push::default();
        let Some(clauses) = operand.as_document().filter(|clauses| field(clauses, "$each").is_some()) else {
            push.each.push(operand);
            return Ok(ArrayOperation::Push(push));
        };
        for (name, clause) in fields(clauses) {
            let integer = || as_i64(clause).ok_or_else(|| error!(BadValue, "{name} in $push takes an integer"));
            match (name.as_str(), clause) {
                ("$each", RawBsonRef::Array(each)) => push.each = each.to_owned(),
                ("$each", _) => bail!(BadValue, "$each in $push takes an array, not type {}", type_name(clause)),
                ("$position", _) => push.position = Some(integer()?),
                ("$slice", _) => push.slice = Some(integer()?),
                ("$sort", _) => push.sort = parse_sort(clause)?,
                _ => bail!(BadValue, "unknown clause in $push: {name}"),
            }
        }
        Ok(ArrayOperation::Push(push))
    }

    pub fn add_to_set(operand: RawBsonRef) -> Result<ArrayOperation> {
        let mut clauses = operand.as_document().into_iter().flat_map(fields);
        Ok(ArrayOperation::AddToSet(match clauses.next().filter(|(name, _)| *name == "$each") {
            None => [operand].into_iter().collect(),
            Some((_, RawBsonRef::Array(each))) if clauses.next().is_none() => each.to_owned(),
            Some((_, RawBsonRef::Array(_))) => bail!(BadValue, "$addToSet takes no clause but $each"),
            Some((_, each)) => bail!(TypeMismatch, "$each in $addToSet takes an array, not type {}", type_name(each)),
        }))
    }

    pub fn pop(operand: RawBsonRef) -> Result<ArrayOperation> {
        match as_i64(operand) {
            Some(-1) => Ok(ArrayOperation::PopFirst),
            Some(1) => Ok(ArrayOperation::PopLast),
            _ => bail!(FailedToParse, "$pop takes 1 or -1"),
        }
    }

    pub fn pull(operand: RawBsonRef, context: &Context) -> Result<ArrayOperation> {
        // MongoDB reads a condition that starts with `$not` as a whole filter, and so refuses it.
        let tests_value = |name: &str| is_path_operator(name) && name != "$not";
        let has_operators = |document| fields(document).next().is_some_and(|(name, _)| tests_value(name.as_str()));
        match operand {
            RawBsonRef::Document(condition) if !has_operators(condition) => {
                pull_filter(condition, context).map(ArrayOperation::PullDocuments)
            }
            RawBsonRef::Document(_) | RawBsonRef::RegularExpression(_) => {
                pull_filter(&unnamed(operand), context).map(ArrayOperation::PullValues)
            }
            _ => Ok(ArrayOperation::PullEqual([context.collation.key_of(operand)].into())),
        }
    }

    pub fn pull_all(operand: RawBsonRef, collation: &Collation) -> Result<ArrayOperation> {
        let values = operand.as_array().ok_or_else(|| error!(BadValue, "$pullAll takes an array"))?;
        Ok(ArrayOperation::PullEqual(items(values).map(|value| collation.key_of(value)).collect()))
    }

    pub fn apply(
        &self,
        old: Option<RawBsonRef>,
        name: &[u8],
        collation: &Collation,
        out: &mut Writer,
    ) -> Result<Outcome> {
        let mut list: Vec<RawBsonRef> = match (old, self) {
            (Some(RawBsonRef::Array(array)), _) => items(array).collect(),
            (None, ArrayOperation::Push(_) | ArrayOperation::AddToSet(_)) => Vec::new(),
            (None, _) => return Ok(Outcome::Keep),
            (Some(old), ArrayOperation::PopFirst | ArrayOperation::PopLast) => {
                bail!(TypeMismatch, "$pop needs an array, not type {}", type_name(old))
            }
            (Some(old), _) => bail!(BadValue, "the operator needs an array, not type {}", type_name(old)),
        };
        match self {
            ArrayOperation::Push(push) => push.apply(&mut list, collation),
            ArrayOperation::AddToSet(each) => add_absent(&mut list, each, collation),
            ArrayOperation::PopFirst => drop(list.drain(..list.len().min(1))),
            ArrayOperation::PopLast => drop(list.pop()),
            ArrayOperation::PullEqual(keys) => list.retain(|item| !keys.contains(&collation.key_of(*item))),
            ArrayOperation::PullDocuments(filter) => {
                list = without(list, |item| item.as_document().map_or(Ok(false), |item| filter.matches(item)))?;
            }
            ArrayOperation::PullValues(filter) => list = without(list, |item| filter.matches(&unnamed(item)))?,
        }
        out.array(name, list);
        Ok(Outcome::Written)
    }
}

fn pull_filter(condition: &RawDocument, context: &Context) -> Result<Filter> {
    let filter = Filter::parse(condition, context)?;
    filter.check_self_contained()?;
    if filter.has_expression() {
        bail!(224, "$pull cannot use $expr");
    }
    Ok(filter)
}

fn without<'a>(list: Vec<RawBsonRef<'a>>, pulled: impl Fn(RawBsonRef) -> Result<bool>) -> Result<Vec<RawBsonRef<'a>>> {
    list.into_iter().filter_map(|item| pulled(item).map(|pulled| (!pulled).then_some(item)).transpose()).collect()
}

fn add_absent<'a>(list: &mut Vec<RawBsonRef<'a>>, each: &'a RawArray, collation: &Collation) {
    let mut absent: HashSet<_> = items(each).map(|value| collation.key_of(value)).collect();
    let mut key = Vec::new();
    for item in &*list {
        key.clear();
        collation.encode_key(*item, &mut key);
        absent.remove(&key);
    }
    list.extend(items(each).filter(|item| absent.remove(&collation.key_of(*item))));
}

fn parse_sort(sort: RawBsonRef) -> Result<Vec<(String, bool)>> {
    let usage = || error!(BadValue, "$sort in $push takes 1, -1, or a document that gives one of them for each path");
    let ascends =
        |order| as_i64(order).filter(|order| matches!(order, 1 | -1)).map(|order| order == 1).ok_or_else(usage);
    match sort {
        RawBsonRef::Document(paths) if !paths.is_empty() => fields(paths)
            .map(|(path, order)| match path.as_str().split('.').any(str::is_empty) {
                true => Err(usage()),
                false => Ok((path.as_str().to_owned(), ascends(order)?)),
            })
            .collect(),
        _ => Ok(vec![(String::new(), ascends(sort)?)]),
    }
}

impl Push {
    fn apply<'a>(&'a self, list: &mut Vec<RawBsonRef<'a>>, collation: &Collation) {
        let at = self.position.map_or(list.len(), |position| from_either_end(position, list.len()));
        list.splice(at..at, items(&self.each));
        if !self.sort.is_empty() {
            list.sort_by(|a, b| self.compare_items(*a, *b, collation));
        }
        match self.slice {
            Some(count @ 0..) => list.truncate(from_either_end(count, list.len())),
            Some(count) => drop(list.drain(..from_either_end(count, list.len()))),
            None => {}
        }
    }

    fn compare_items(&self, a: RawBsonRef, b: RawBsonRef, collation: &Collation) -> Ordering {
        let mut orders = self.sort.iter().map(|(path, ascends)| {
            let order = collation.compare(sort_value(a, path), sort_value(b, path));
            if *ascends { order } else { order.reverse() }
        });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

/// Unlike a query's sort, this one takes an array whole, and enters one only by index.
fn sort_value<'a>(item: RawBsonRef<'a>, path: &str) -> RawBsonRef<'a> {
    if path.is_empty() {
        return item;
    }
    let within =
        |value: RawBsonRef<'a>, part| lookup(value.as_document().or(value.as_array().map(array_as_document))?, part);
    item.as_document().and_then(|_| path.split('.').try_fold(item, within)).unwrap_or(RawBsonRef::Null)
}

/// An offset into `length` items, counted from the end if it is negative.
fn from_either_end(offset: i64, length: usize) -> usize {
    let distance = offset.unsigned_abs().min(length as u64) as usize;
    if offset < 0 { length - distance } else { distance }
}
