//! The keys that a filter's matches can have. A shard scans them; the router sends the query to their owners.
//!
//! The invariant: **every matching document has a key within the bounds**. Too wide costs time, since the filter is
//! always applied again; too narrow loses documents.
//!
//! A filter becomes a list of [`Region`]s, one for each way through its `$or`s, and each region becomes key ranges.

mod order;
mod values;

use std::collections::HashSet;
use std::rc::Rc;

use bson::raw::{RawBson, RawBsonRef};
use serde::{Deserialize, Serialize};

use crate::Collation;
use crate::filter::{Clause, Comparison, Filter, Node, Test};
use crate::geo::Grid;
use crate::key_field::{KeyField, KeyKind};
use crate::path::{as_index, split_first};
use crate::pattern::KeyPattern;
use crate::range::{KeyRange, RangeSet};
pub use order::Order;
pub(crate) use values::Axis;

/// What a text index's pattern calls the field that holds a term.
pub(crate) const TERMS_FIELD: &str = "_fts";

/// Products of `$in` lists and of `$or`s stop here and give wider bounds instead. A single list is never cut short.
const PRODUCT_MAX: usize = 4096;

/// A product also repeats its leading values, which may be long.
const PRODUCT_BYTES_MAX: usize = 4 * 1024 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub ranges: RangeSet,
    /// How many leading fields are held to a single value.
    pub fixed_fields: usize,
    /// How many leading fields are held to a list of values. If all are, each range is the prefix of a whole key.
    pub point_fields: usize,
    /// How many leading fields are constrained at all.
    pub bounded_fields: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Forward,
    Backward,
}

impl KeyPattern {
    /// The shard keys that a match can have.
    pub fn bounds(&self, filter: &Filter) -> Bounds {
        Planner::new(self.fields(), filter.whole(), &SIMPLE).bounds()
    }
}

impl Bounds {
    pub(crate) fn leading(ranges: RangeSet, fields: usize) -> Bounds {
        Bounds { ranges, fixed_fields: fields, point_fields: fields, bounded_fields: fields }
    }
}

/// For each field, the encodings that it may have, or `None` for any. A match has a key that satisfies all at once.
type Region = Vec<Option<Rc<RangeSet>>>;

/// The `$elemMatch` that a condition is in.
#[derive(Clone, Copy, Default)]
struct Scope<'a> {
    /// The array's path with a dot after it, or nothing at the top of the filter.
    prefix: &'a str,
    /// The field whose array's item the conditions test directly. That item is a key, so they can be intersected.
    item_of: Option<usize>,
}

pub(crate) static SIMPLE: Collation = Collation::SIMPLE;

#[derive(Clone, Copy)]
pub(crate) struct Planner<'a> {
    pub fields: &'a [KeyField],
    pub clause: Clause<'a>,
    /// Of the keys.
    pub collation: &'a Collation,
    /// Bit `i` says that field `i` has had several values in some document.
    pub multikey: u32,
    pub special: Special<'a>,
}

/// What the fields that do not simply hold their values hold.
#[derive(Clone, Copy)]
pub(crate) enum Special<'a> {
    Nothing,
    Places(Grid),
    /// The terms of the filter's `$text`.
    Terms(&'a [String]),
    /// The field at this place is a wildcard, which stands for the path that it has been given.
    Wildcard(usize),
}

impl<'a> Planner<'a> {
    pub fn new(fields: &'a [KeyField], clause: Clause<'a>, collation: &'a Collation) -> Planner<'a> {
        Planner { fields, clause, collation, multikey: 0, special: Special::Nothing }
    }

    pub fn bounds(&self) -> Bounds {
        let Some(first) = self.fields.first() else { return Bounds::leading(RangeSet::all(), 0) };
        if let Some((path, value)) = self.clause.filter.root.as_equality()
            && matches!(self.special, Special::Nothing)
        {
            if path != first.path || !self.is_predictable(0) || !self.axis(0).can_place(value) {
                return Bounds::leading(RangeSet::all(), 0);
            } else if value.as_array().is_none() {
                return Bounds::leading(self.axis(0).point(value).into(), 1);
            }
        }
        self.bounds_of(&self.all_regions())
    }

    /// Whether every match has a key in which some field's possible values pass the test.
    pub fn always(&self, test: impl Fn(usize, &RangeSet) -> bool) -> bool {
        let passes =
            |(field, values): (usize, &Option<Rc<RangeSet>>)| values.as_ref().is_some_and(|values| test(field, values));
        self.all_regions().iter().all(|region| region.iter().enumerate().any(passes))
    }

    /// The encodings of the first `count` fields, if the filter lists what each may be.
    pub fn prefixes(&self, count: usize) -> Option<Vec<Vec<u8>>> {
        let bounds = Planner { fields: &self.fields[..count], ..*self }.bounds();
        let prefixes = bounds.ranges.ranges().iter().map(|range| range.as_prefix().map(Vec::from));
        (bounds.point_fields == count).then(|| prefixes.collect())?
    }

    pub fn axis(&self, field: usize) -> Axis<'a> {
        Axis {
            kind: self.fields[field].kind,
            collation: self.collation,
            compares_alike: *self.collation == self.clause.filter.collation,
            is_multikey: self.is_multikey(field),
        }
    }

    fn passing(&self, field: usize, test: &Test) -> Option<RangeSet> {
        match (self.fields[field].kind, self.special, test) {
            (KeyKind::Flat | KeyKind::Sphere, Special::Places(grid), Test::Geo(region)) => grid.keys_in(region),
            (KeyKind::Flat | KeyKind::Sphere | KeyKind::Text, ..) => None,
            (_, Special::Wildcard(place), _) if place == field => {
                self.axis(field).passing_at(&self.fields[field].path, test)
            }
            _ => self.axis(field).passing(test),
        }
    }

    fn all_regions(&self) -> Vec<Region> {
        self.regions_of_all(self.clause.conditions(), Scope::default())
    }

    fn regions_of_all<'n>(&self, nodes: impl Iterator<Item = &'n Node>, scope: Scope) -> Vec<Region> {
        nodes.fold(self.anywhere(), |regions, node| self.both(regions, self.regions(node, scope), scope))
    }

    pub fn is_multikey(&self, field: usize) -> bool {
        self.multikey >> field & 1 == 1
    }

    /// Filters and indexes read a number in a path through arrays differently, so such a field gets no bounds.
    fn is_predictable(&self, field: usize) -> bool {
        !self.is_multikey(field) || self.fields[field].path.split('.').skip(1).all(|part| as_index(part).is_none())
    }

    fn anywhere(&self) -> Vec<Region> {
        vec![vec![None; self.fields.len()]]
    }

    fn regions(&self, node: &Node, scope: Scope) -> Vec<Region> {
        match node {
            Node::And(nodes) => self.regions_of_all(nodes.iter(), scope),
            Node::Or(nodes) => nodes.iter().flat_map(|node| self.regions(node, scope)).collect(),
            Node::Not(negated) => match &**negated {
                Node::Path(path, Test::Exists) => self.constrain(path, scope, |field| {
                    self.passing(field, &Test::Compare(Comparison::Equal, RawBson::Null))
                }),
                Node::Path(path, test) if test.matches_missing() && !path.contains('.') && scope.prefix.is_empty() => {
                    self.constrain(path, scope, |field| self.passing(field, &Test::Exists))
                }
                _ => self.anywhere(),
            },
            Node::Path(path, Test::ItemFields(node)) if scope.item_of.is_none() => {
                self.regions(node, Scope { prefix: &format!("{}{path}.", scope.prefix), item_of: None })
            }
            Node::Path(path, Test::ItemValue(node)) if scope.item_of.is_none() => match self.field_at(path, scope) {
                Some(field) => self.regions(node, Scope { item_of: Some(field), ..scope }),
                None => self.anywhere(),
            },
            Node::Path(path, test) => self.constrain(path, scope, |field| self.passing(field, test)),
            Node::Near(near) => self.constrain(near.path().unwrap_or_default(), scope, |field| match self.special {
                Special::Places(grid) if !self.fields[field].kind.is_ordered() => grid.keys_near(near),
                _ => None,
            }),
            Node::Text(_) if let Special::Terms(terms) = self.special => self.constrain(TERMS_FIELD, scope, |field| {
                Some(terms.iter().map(|term| self.axis(field).point(RawBsonRef::String(term))).collect())
            }),
            Node::Expression(_, implied) => self.regions(implied, scope),
            _ => self.anywhere(),
        }
    }

    fn field_at(&self, path: &str, scope: Scope) -> Option<usize> {
        let named = || self.fields.iter().position(|field| field.path.strip_prefix(scope.prefix) == Some(path));
        scope.item_of.or_else(named).filter(|field| self.is_predictable(*field))
    }

    fn constrain(&self, path: &str, scope: Scope, values: impl Fn(usize) -> Option<RangeSet>) -> Vec<Region> {
        let mut regions = self.anywhere();
        if let Some(field) = self.field_at(path, scope) {
            match values(field) {
                Some(values) if values.is_empty() => regions.clear(),
                values => regions[0][field] = values.map(Rc::new),
            }
        }
        regions
    }

    fn both(&self, mut left: Vec<Region>, mut right: Vec<Region>, scope: Scope) -> Vec<Region> {
        if left.len() > right.len() {
            std::mem::swap(&mut left, &mut right);
        }
        if left.len() > 1 && left.len() * right.len() > PRODUCT_MAX {
            return if left.iter().all(|region| region[0].is_some()) { left } else { right };
        }
        left.iter().flat_map(|left| right.iter().filter_map(|right| self.overlap(left, right, scope))).collect()
    }

    /// A match has a key in each region, but those may come from different items of an array. So the fields that may
    /// share an array take their constraints from one region only; any other field is the same in both keys.
    fn overlap(&self, left: &Region, right: &Region, scope: Scope) -> Option<Region> {
        let array_of = |field: usize| {
            let path = self.fields[field].path.strip_prefix(scope.prefix)?;
            (self.is_multikey(field) && scope.item_of.is_none()).then(|| split_first(path).0)
        };
        // The earlier a region's first constraint, the better, and a list of values beats a range.
        let cost = |region: &Region, array| {
            let mut sharing = (0..region.len()).filter(|field| array_of(*field) == Some(array));
            sharing.find_map(|field| Some((field, !is_points(region[field].as_ref()?)))).unwrap_or((usize::MAX, true))
        };
        let merged = (0..self.fields.len()).map(|field| match (array_of(field), &left[field], &right[field]) {
            (Some(array), a, b) => Some(if cost(left, array) <= cost(right, array) { a } else { b }.clone()),
            (None, Some(a), Some(b)) => Some(a.intersect(b)).filter(|both| !both.is_empty()).map(Rc::new).map(Some),
            (None, a, b) => Some(a.clone().or_else(|| b.clone())),
        });
        merged.collect()
    }

    fn bounds_of(&self, regions: &[Region]) -> Bounds {
        let mut bounds = Bounds::leading(RangeSet::default(), self.fields.len());
        let (mut ranges, mut leading_seen) = (Vec::new(), HashSet::new());
        for region in regions {
            let Some(leading) = &region[0] else { return Bounds::leading(RangeSet::all(), 0) };
            let mut depth = usable_fields(region, regions.len());
            // Many branches beside one long list would repeat it, so they all fall back to that list, once.
            if leading.ranges().len().min(regions.len()) > 1 && leading.ranges().len() * regions.len() > PRODUCT_MAX {
                depth = 1;
            }
            let used = || region[..depth].iter().flatten();
            let same = used().zip(&regions[0]).take_while(|(values, first)| {
                values.ranges().len() == 1 && is_points(values) && first.as_ref() == Some(values)
            });
            bounds.fixed_fields = bounds.fixed_fields.min(same.count());
            bounds.point_fields = bounds.point_fields.min(used().take_while(|values| is_points(values)).count());
            bounds.bounded_fields = bounds.bounded_fields.min(depth);
            if depth > 1 || leading_seen.insert(Rc::as_ptr(leading)) {
                ranges.extend(used().skip(1).fold(leading.ranges().to_vec(), |prefixes, next| extend(&prefixes, next)));
            }
        }
        Bounds { ranges: ranges.into_iter().collect(), ..bounds }
    }
}

/// How many leading fields of a region go into its ranges: lists of values, and then one field of any kind.
fn usable_fields(region: &Region, regions: usize) -> usize {
    let (mut count, mut key_bytes) = (1usize, 0);
    for (field, values) in region.iter().enumerate() {
        let Some(values) = values else { return field };
        let longest = values.ranges().iter().map(|range| range.start.len().max(range.end.len())).max().unwrap_or(0);
        let multiplies = field > 0 && values.ranges().len() > 1 && count * regions > 1;
        count = count.saturating_mul(values.ranges().len());
        key_bytes += longest;
        let total = count.saturating_mul(regions);
        if multiplies && total > PRODUCT_MAX || field > 0 && total.saturating_mul(key_bytes) > PRODUCT_BYTES_MAX {
            return field;
        }
        if !is_points(values) {
            return field + 1;
        }
    }
    region.len()
}

fn extend(prefixes: &[KeyRange], next: &RangeSet) -> Vec<KeyRange> {
    let within = |prefix: &[u8], range: &KeyRange| KeyRange {
        start: [prefix, &range.start].concat(),
        end: [prefix, &range.end].concat(),
    };
    prefixes.iter().flat_map(|prefix| next.ranges().iter().map(|range| within(&prefix.start, range))).collect()
}

fn is_points(values: &RangeSet) -> bool {
    values.ranges().iter().all(|range| range.as_prefix().is_some())
}
