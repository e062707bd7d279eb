//! Matches a compiled filter against a document.

use std::cmp::Ordering;

use bson::raw::{RawArray, RawBsonRef, RawDocument};
use shardine_wire::{Result, items};

use super::{Comparison, Node, Test};
use crate::Collation;
use crate::element::{array_as_document, elements, with_payload};
use crate::path::{Reached, as_index, follow, split_first};
use crate::value::{TypeClass, as_i64, is_nan, truncate};

#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Document(&'a RawDocument),
    /// An item under `$elemMatch`, which is tested whole even if it is an array.
    Item(RawBsonRef<'a>),
}

impl Node {
    pub(super) fn matches(&self, subject: Subject, collation: &Collation) -> Result<bool> {
        match (self, subject) {
            (Node::Path(path, test), Subject::Document(document)) => {
                test.matches_path(document, path, &mut None, collation)
            }
            (Node::Path(_, test), Subject::Item(item)) => test.matches_value(item, &mut None, collation),
            (Node::And(nodes), _) => Ok(!any(nodes, |node| Ok(!node.matches(subject, collation)?))?),
            (Node::Or(nodes), _) => any(nodes, |node| node.matches(subject, collation)),
            (Node::Not(node), _) => Ok(!node.matches(subject, collation)?),
            (Node::Expression(expression, _), Subject::Document(document)) => expression.is_true(document),
            (Node::Schema(schema), Subject::Document(document)) => schema.accepts_document(document),
            (Node::Text(search), Subject::Document(document)) => search.matches(document),
            (Node::Near(near), Subject::Document(document)) => Ok(near.nearest(document)?.is_some()),
            (Node::HasAll(path, tests), Subject::Document(document)) => has_all(document, path, tests, collation),
            (Node::Sample(rate), _) => Ok(rand::random::<f64>() < *rate),
            (_, Subject::Item(_)) => unreachable!("only operators on a path test an item"),
        }
    }
}

#[inline]
pub(super) fn any<T>(candidates: impl IntoIterator<Item = T>, mut test: impl FnMut(T) -> Result<bool>) -> Result<bool> {
    for candidate in candidates {
        if test(candidate)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Sorts an array once, rather than read it through for each value.
fn has_all(document: &RawDocument, path: &str, equalities: &[Test], collation: &Collation) -> Result<bool> {
    let mut sorted = Vec::new();
    if let Reached::Array(array, None) = follow(document, path) {
        sorted.extend(items(array));
        sorted.sort_by(|a, b| collation.compare(*a, *b));
    }
    let is_an_item = |test: &Test| matches!(test, Test::Compare(_, value) if sorted.binary_search_by(|item| collation.compare(*item, value.as_raw_bson_ref())).is_ok());
    Ok(!any(equalities, |test| Ok(!is_an_item(test) && !test.matches_path(document, path, &mut None, collation)?))?)
}

/// Whether any item passes. If so, `position` is the index of the first that does.
#[inline]
fn any_item(array: &RawArray, position: &mut Option<usize>, test: impl Fn(RawBsonRef) -> Result<bool>) -> Result<bool> {
    any(items(array).enumerate(), |(index, item)| {
        let matched = test(item)?;
        if matched {
            *position = Some(index);
        }
        Ok(matched)
    })
}

impl Test {
    /// On a match within an array, `position` is the index in the outermost one.
    #[inline]
    pub(super) fn matches_path(
        &self,
        document: &RawDocument,
        path: &str,
        position: &mut Option<usize>,
        collation: &Collation,
    ) -> Result<bool> {
        match follow(document, path) {
            Reached::Value(value) => self.matches_value(value, position, collation),
            Reached::Missing => Ok(self.matches_missing()),
            Reached::Array(array, None) => self.matches_array(array, position, collation),
            Reached::Array(array, Some(rest)) => self.matches_through(array, rest, position, collation),
        }
    }

    /// An array at the end of a path stands for each of its items, and for itself.
    fn matches_array(&self, array: &RawArray, position: &mut Option<usize>, collation: &Collation) -> Result<bool> {
        let whole_only = matches!(self, Test::Size(_) | Test::Geo(_) | Test::ItemFields(_) | Test::ItemValue(_));
        Ok(!whole_only && any_item(array, position, |item| self.matches_value(item, &mut None, collation))?
            || self.matches_value(RawBsonRef::Array(array), position, collation)?)
    }

    /// A path goes on into each item that is a document, and into the item that its next part is the index of. Other
    /// items yield nothing, not even a missing value: `{"a.b": null}` does not match `{a: [1]}`.
    fn matches_through(
        &self,
        array: &RawArray,
        path: &str,
        position: &mut Option<usize>,
        collation: &Collation,
    ) -> Result<bool> {
        let (first, rest) = split_first(path);
        let picked = as_index(first);
        any(items(array).enumerate(), |(index, item)| {
            if let RawBsonRef::Document(nested) = item
                && self.matches_path(nested, path, &mut None, collation)?
            {
                *position = Some(index);
                return Ok(true);
            }
            match (item, rest) {
                _ if picked != Some(index) => Ok(false),
                (_, None) => self.matches_value(item, position, collation),
                (RawBsonRef::Document(nested), Some(rest)) => self.matches_path(nested, rest, position, collation),
                (RawBsonRef::Array(nested), Some(rest)) => self.matches_through(nested, rest, position, collation),
                _ => Ok(false),
            }
        })
    }

    pub(crate) fn matches_missing(&self) -> bool {
        matches!(self, Test::Compare(..) | Test::In(..))
            && self.matches_value(RawBsonRef::Null, &mut None, &Collation::default()).is_ok_and(|matched| matched)
    }

    #[inline]
    fn matches_value(&self, value: RawBsonRef, position: &mut Option<usize>, collation: &Collation) -> Result<bool> {
        Ok(match (self, value) {
            (Test::Compare(comparison, operand), _) => {
                compares(value, *comparison, operand.as_raw_bson_ref(), collation)
            }
            (Test::Ordered(comparison, operand), _) => {
                comparison.accepts(collation.compare(value, operand.as_raw_bson_ref()))
            }
            (Test::In(values, regexes), _) => {
                values.binary_search_by(|candidate| collation.compare(candidate.as_raw_bson_ref(), value)).is_ok()
                    || any(regexes, |regex| regex.matches(value))?
            }
            (Test::Regex(regex), _) => regex.matches(value)?,
            (Test::Exists, _) => true,
            (Test::Geo(region), _) => region.matches(value),
            (Test::Type(types), _) => types.contains(&(value.element_type() as u8)),
            (Test::Mod { divisor, remainder }, _) => {
                truncate(value).is_some_and(|(dividend, _)| dividend.wrapping_rem(*divisor) == *remainder)
            }
            (Test::Bits { positions, all, set }, _) => has_bits(value, positions, *all, *set),
            (Test::Size(size), RawBsonRef::Array(array)) => elements(array_as_document(array)).count() == *size,
            (Test::ItemFields(node), RawBsonRef::Array(array)) => any_item(array, position, |item| match item {
                RawBsonRef::Document(nested) => node.matches(Subject::Document(nested), collation),
                RawBsonRef::Array(nested) => node.matches(Subject::Document(array_as_document(nested)), collation),
                _ => Ok(false),
            })?,
            (Test::ItemValue(node), RawBsonRef::Array(array)) => {
                any_item(array, position, |item| node.matches(Subject::Item(item), collation))?
            }
            (Test::Size(_) | Test::ItemFields(_) | Test::ItemValue(_), _) => false,
        })
    }
}

/// A comparison holds only within a type class, except with MinKey and MaxKey. NaN equals NaN and has no order.
#[inline]
pub(super) fn compares(value: RawBsonRef, comparison: Comparison, operand: RawBsonRef, collation: &Collation) -> bool {
    if TypeClass::of(value) != TypeClass::of(operand) {
        return match operand {
            RawBsonRef::MinKey => comparison.accepts(Ordering::Greater),
            RawBsonRef::MaxKey => comparison.accepts(Ordering::Less),
            _ => false,
        };
    }
    comparison.accepts(collation.compare(value, operand)) && is_nan(value) == is_nan(operand)
}

/// An integer's sign extends without end, and a binary is followed by zeros.
fn has_bits(value: RawBsonRef, positions: &[u32], all: bool, set: bool) -> bool {
    let check = |bit: &dyn Fn(u32) -> bool| {
        let mut agreeing = positions.iter().map(|position| bit(*position) == set);
        if all { agreeing.all(|agrees| agrees) } else { agreeing.any(|agrees| agrees) }
    };
    match value {
        // After the length and the subtype. The old subtype's second length counts as data.
        RawBsonRef::Binary(_) => with_payload(value, |payload| {
            check(&|at| payload.get(5 + at as usize / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1))
        }),
        _ => as_i64(value).is_some_and(|integer| check(&|at| integer >> at.min(63) & 1 == 1)),
    }
}
