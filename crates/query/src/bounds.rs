//! The keys that a filter's matches can have. A shard scans them; the router sends the query to their owners.
//!
//! The invariant: **every matching document has a key within the bounds**. Too wide costs time, since the filter is
//! always applied again; too narrow loses documents.
//!
//! A filter becomes a list of [`Region`]s, one for each way through its `$or`s, and each region becomes key ranges.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::rc::Rc;

use bson::raw::RawBsonRef;
use serde::{Deserialize, Serialize};
use shardine_wire::items;

use crate::filter::{Comparison, Filter, Node, Regex, Test};
use crate::key::{NAN_TAG, encode_key, first_tag, invert, tag_above};
use crate::key_field::{KeyField, KeyKind};
use crate::path::{as_index, split_first};
use crate::pattern::KeyPattern;
use crate::range::{ABOVE_KEYS, KeyRange, RangeSet};
use crate::sort::Sort;
use crate::value::{TypeClass, is_nan};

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
    /// Bit `i` of `multikey` says that field `i` has met an array in some document.
    pub fn bounds(&self, filter: &Filter, multikey: u32) -> Bounds {
        let planner = Planner { fields: self.fields(), multikey };
        let Some(first) = self.fields().first() else { return Bounds::leading(RangeSet::all(), 0) };
        if !filter.collation.is_simple() {
            return Bounds::leading(RangeSet::all(), 0);
        }
        if let Some((path, value)) = filter.root.as_equality() {
            if path != first.path || !planner.is_predictable(0) {
                return Bounds::leading(RangeSet::all(), 0);
            } else if value.as_array().is_none() {
                return Bounds::leading(point(first.kind, value).into(), 1);
            }
        }
        planner.bounds(&planner.regions(&filter.root, Scope::default()))
    }

    /// The direction in which an index without arrays yields `sort`'s order within `bounds`, if there is one.
    pub fn scan_direction(&self, sort: &Sort, bounds: &Bounds) -> Option<Direction> {
        if !sort.collation.is_simple() {
            return None;
        }
        let (fixed, varying) = self.fields().split_at(bounds.fixed_fields);
        // Different values can share a hash, so a fixed hash does not put its values in order.
        let is_constant = |path| fixed.iter().any(|field| field.path == path && field.kind != KeyKind::Hashed);
        let mut varying = varying.iter();
        let mut direction = None;
        for wanted in sort.fields().iter().filter(|wanted| !is_constant(&*wanted.path)) {
            let field = varying.next().filter(|field| field.path == wanted.path && field.kind != KeyKind::Hashed)?;
            let needed = if field.kind == wanted.kind { Direction::Forward } else { Direction::Backward };
            if *direction.get_or_insert(needed) != needed {
                return None;
            }
        }
        Some(direction.unwrap_or(Direction::Forward))
    }
}

impl Bounds {
    fn leading(ranges: RangeSet, fields: usize) -> Bounds {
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

struct Planner<'a> {
    fields: &'a [KeyField],
    multikey: u32,
}

impl Planner<'_> {
    fn is_multikey(&self, field: usize) -> bool {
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
            Node::And(nodes) => {
                nodes.iter().fold(self.anywhere(), |regions, node| self.both(regions, self.regions(node, scope), scope))
            }
            Node::Or(nodes) => nodes.iter().flat_map(|node| self.regions(node, scope)).collect(),
            Node::Not(negated) => match &**negated {
                Node::Path(path, Test::Exists) => {
                    self.constrain(path, scope, |field| Some(point(self.fields[field].kind, RawBsonRef::Null).into()))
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
            Node::Path(path, test) => {
                self.constrain(path, scope, |field| passing(test, self.fields[field].kind, self.is_multikey(field)))
            }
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

    fn bounds(&self, regions: &[Region]) -> Bounds {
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

/// The encodings that a field which passes `test` can have, or `None` for any.
fn passing(test: &Test, kind: KeyKind, multikey: bool) -> Option<RangeSet> {
    match test {
        Test::Compare(Comparison::Equal, value) => Some(equal(kind, value.as_raw_bson_ref()).collect()),
        Test::In(values, regexes) if regexes.is_empty() || kind != KeyKind::Hashed => {
            let values = values.iter().flat_map(|value| equal(kind, value.as_raw_bson_ref()));
            Some(values.chain(regexes.iter().flat_map(|regex| matching(kind, regex))).collect())
        }
        _ if kind == KeyKind::Hashed => None,
        Test::Regex(regex) => Some(matching(kind, regex).into_iter().collect()),
        Test::Compare(comparison, value) => match value.as_raw_bson_ref() {
            // These can match an array as a whole, which says nothing of its items.
            RawBsonRef::Array(_) | RawBsonRef::MinKey | RawBsonRef::MaxKey if multikey => None,
            value => Some(compared(kind, *comparison, value)),
        },
        _ => None,
    }
}

fn point(kind: KeyKind, value: RawBsonRef) -> KeyRange {
    let mut start = Vec::with_capacity(16);
    kind.encode(value, &mut start);
    let end = [&start[..], &[ABOVE_KEYS]].concat();
    KeyRange { start, end }
}

/// An array equals an item that is such an array, or the whole field, which is then indexed by its first item.
fn equal(kind: KeyKind, value: RawBsonRef) -> impl Iterator<Item = KeyRange> {
    let first_item = value.as_array().map(|array| items(array).next().unwrap_or(RawBsonRef::Undefined));
    std::iter::once(value).chain(first_item).map(move |value| point(kind, value))
}

/// One end of a range of values, as an ascending key, and whether keys that start with it are within the range.
struct End(Vec<u8>, bool);

impl End {
    fn at(value: RawBsonRef, inclusive: bool) -> End {
        let mut key = Vec::new();
        encode_key(value, &mut key);
        End(key, inclusive)
    }

    /// Filters leave NaN out of every range of numbers.
    fn below(class: TypeClass) -> End {
        End(vec![if class == TypeClass::Number { NAN_TAG } else { first_tag(class) - 1 }], false)
    }

    fn above(class: TypeClass) -> End {
        End(vec![tag_above(class)], false)
    }
}

fn between(kind: KeyKind, mut low: End, mut high: End) -> KeyRange {
    if kind == KeyKind::Descending {
        std::mem::swap(&mut low, &mut high);
        invert(&mut low.0);
        invert(&mut high.0);
    }
    low.0.extend((!low.1).then_some(ABOVE_KEYS));
    high.0.extend(high.1.then_some(ABOVE_KEYS));
    KeyRange { start: low.0, end: high.0 }
}

fn compared(kind: KeyKind, comparison: Comparison, value: RawBsonRef) -> RangeSet {
    let inclusive = comparison.accepts(Ordering::Equal);
    if is_nan(value) {
        return inclusive.then(|| point(kind, value)).into_iter().collect();
    }
    let (lowest, highest) = match TypeClass::of(value) {
        TypeClass::MinKey | TypeClass::MaxKey => (TypeClass::MinKey, TypeClass::MaxKey),
        class => (class, class),
    };
    match comparison.accepts(Ordering::Less) {
        true => between(kind, End::below(lowest), End::at(value, inclusive)).into(),
        false => between(kind, End::at(value, inclusive), End::above(highest)).into(),
    }
}

/// The strings that start with the pattern's prefix, and stored regular expressions, one of which may equal it.
fn matching(kind: KeyKind, regex: &Regex) -> [KeyRange; 2] {
    let low = End::at(RawBsonRef::String(&regex.literal_prefix()), true);
    let mut high = End(low.0[..low.0.len() - 1].to_vec(), false);
    *high.0.last_mut().expect("a key starts with its tag") += 1;
    [between(kind, low, high), between(kind, End::below(TypeClass::Regex), End::above(TypeClass::Regex))]
}
