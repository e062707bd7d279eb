//! The encodings that one field of a key can have in a document that passes one test.

use std::cmp::Ordering;

use bson::raw::{RawBsonRef, RawDocument};
use bson::spec::ElementType;
use shardine_wire::items;

use crate::filter::{Comparison, Regex, Test};
use crate::key::{NAN_TAG, encode_key, first_tag, invert, tag_above};
use crate::range::{ABOVE_KEYS, KeyRange, RangeSet};
use crate::value::{TypeClass, is_nan};
use crate::{Collation, KeyKind};

/// One field of a key.
#[derive(Clone, Copy)]
pub(crate) struct Axis<'a> {
    pub kind: KeyKind,
    pub collation: &'a Collation,
    /// The filter has the same collation.
    pub compares_alike: bool,
    pub is_multikey: bool,
}

/// One end of a range of values, as an ascending key, and whether keys that start with it are within the range.
struct End(Vec<u8>, bool);

impl End {
    /// Filters leave NaN out of every range of numbers.
    fn below(class: TypeClass) -> End {
        End(vec![if class == TypeClass::Number { NAN_TAG } else { first_tag(class) - 1 }], false)
    }

    fn above(class: TypeClass) -> End {
        End(vec![tag_above(class)], false)
    }
}

impl Axis<'_> {
    /// `None` is any.
    pub fn passing(self, test: &Test) -> Option<RangeSet> {
        match test {
            Test::Compare(_, value) | Test::Ordered(_, value) if !self.can_place(value.as_raw_bson_ref()) => None,
            Test::In(values, _) if !values.iter().all(|value| self.can_place(value.as_raw_bson_ref())) => None,
            Test::Compare(Comparison::Equal, value) => Some(self.equal(value.as_raw_bson_ref()).collect()),
            Test::In(values, regexes) if regexes.is_empty() || self.kind != KeyKind::Hashed => {
                let values = values.iter().flat_map(|value| self.equal(value.as_raw_bson_ref()));
                Some(values.chain(regexes.iter().flat_map(|regex| self.matching(regex))).collect())
            }
            _ if self.kind == KeyKind::Hashed => None,
            Test::Regex(regex) => Some(self.matching(regex).into_iter().collect()),
            Test::Compare(comparison, value) => match value.as_raw_bson_ref() {
                // These can match an array as a whole, which says nothing of its items.
                RawBsonRef::Array(_) | RawBsonRef::MinKey | RawBsonRef::MaxKey if self.is_multikey => None,
                value => Some(self.compared(*comparison, value)),
            },
            Test::Ordered(comparison, value) if !self.is_multikey => {
                let range = self.beyond(*comparison, value.as_raw_bson_ref(), TypeClass::MinKey, TypeClass::MaxKey);
                // A missing field is less than null, and has its key.
                Some(
                    [range]
                        .into_iter()
                        .chain(comparison.accepts(Ordering::Less).then(|| self.point(RawBsonRef::Null)))
                        .collect(),
                )
            }
            Test::Type(types) => types.iter().map(|number| self.of_type(*number)).collect(),
            _ => None,
        }
    }

    /// The same for a wildcard, whose keys are a path and then a value. It has none for a missing field, and for a
    /// document those of the fields within.
    pub fn passing_at(self, path: &str, test: &Test) -> Option<RangeSet> {
        let empty = RawDocument::from_bytes(&[5, 0, 0, 0, 0]).ok()?;
        let documents = self.between(self.at(empty.into(), false), End::above(TypeClass::Document));
        let absent = [documents, self.point(RawBsonRef::Null)].into_iter().collect();
        let path = Collation::SIMPLE.key_of(RawBsonRef::String(path));
        if let Some(values) = self.passing(test).filter(|values| !values.overlaps(&absent)) {
            return Some(super::extend(&[KeyRange::prefix(&path)], &values).into_iter().collect());
        }
        // All that is at the path or within it, where one document may have many keys.
        let followed_by = |byte: u8| [&path[..path.len() - 1], &[byte + 1]].concat();
        let within = KeyRange { start: followed_by(b'.'), end: followed_by(b'.' + 1) };
        let own = KeyRange { end: [&path[..], &[ABOVE_KEYS - 1]].concat(), start: path };
        let needs_field = !test.matches_missing() && !matches!(test, Test::Ordered(..));
        (self.is_multikey && needs_field).then(|| [own, within].into_iter().collect())
    }

    /// Under another collation, the keys that equal a string are scattered.
    pub fn can_place(self, value: RawBsonRef) -> bool {
        self.compares_alike || !Collation::applies_to(value)
    }

    /// The values whose order may depend on a collation.
    pub fn collated(self) -> RangeSet {
        self.between(End::below(TypeClass::String), End::above(TypeClass::Array)).into()
    }

    pub fn point(self, value: RawBsonRef) -> KeyRange {
        let mut start = Vec::with_capacity(16);
        self.kind.encode_collated(value, self.collation, &mut start);
        let end = [&start[..], &[ABOVE_KEYS]].concat();
        KeyRange { start, end }
    }

    /// An array equals an item that is such an array, or the whole field, which is then indexed by its first item.
    fn equal(self, value: RawBsonRef) -> impl Iterator<Item = KeyRange> {
        let first_item = value.as_array().map(|array| items(array).next().unwrap_or(RawBsonRef::Undefined));
        std::iter::once(value).chain(first_item).map(move |value| self.point(value))
    }

    fn at(self, value: RawBsonRef, inclusive: bool) -> End {
        End(self.collation.key_of(value), inclusive)
    }

    fn between(self, mut low: End, mut high: End) -> KeyRange {
        if self.kind == KeyKind::Descending {
            std::mem::swap(&mut low, &mut high);
            invert(&mut low.0);
            invert(&mut high.0);
        }
        low.0.extend((!low.1).then_some(ABOVE_KEYS));
        high.0.extend(high.1.then_some(ABOVE_KEYS));
        KeyRange { start: low.0, end: high.0 }
    }

    fn whole_class(self, class: TypeClass) -> KeyRange {
        self.between(End(vec![first_tag(class) - 1], false), End::above(class))
    }

    fn of_type(self, number: u8) -> Option<KeyRange> {
        use ElementType::*;
        Some(self.whole_class(match ElementType::from(number)? {
            Double | Int32 | Int64 | Decimal128 => TypeClass::Number,
            String | Symbol => TypeClass::String,
            EmbeddedDocument => TypeClass::Document,
            Binary => TypeClass::Binary,
            ObjectId => TypeClass::ObjectId,
            Boolean => TypeClass::Boolean,
            DateTime => TypeClass::Date,
            Timestamp => TypeClass::Timestamp,
            _ => return None,
        }))
    }

    fn compared(self, comparison: Comparison, value: RawBsonRef) -> RangeSet {
        if is_nan(value) {
            return comparison.accepts(Ordering::Equal).then(|| self.point(value)).into_iter().collect();
        }
        match TypeClass::of(value) {
            TypeClass::MinKey | TypeClass::MaxKey => {
                self.beyond(comparison, value, TypeClass::MinKey, TypeClass::MaxKey)
            }
            class => self.beyond(comparison, value, class, class),
        }
        .into()
    }

    fn beyond(self, comparison: Comparison, value: RawBsonRef, lowest: TypeClass, highest: TypeClass) -> KeyRange {
        let edge = self.at(value, comparison.accepts(Ordering::Equal));
        match comparison.accepts(Ordering::Less) {
            true => self.between(End::below(lowest), edge),
            false => self.between(edge, End::above(highest)),
        }
    }

    /// The strings that start with the pattern's prefix, and stored regular expressions, one of which may equal it.
    fn matching(self, regex: &Regex) -> [KeyRange; 2] {
        let (prefix, mut low) =
            (if self.collation.is_simple() { regex.literal_prefix() } else { String::new() }, Vec::new());
        encode_key(RawBsonRef::String(&prefix), &mut low);
        let mut high = low[..low.len() - 1].to_vec();
        *high.last_mut().expect("a key starts with its tag") += 1;
        [self.between(End(low, true), End(high, false)), self.whole_class(TypeClass::Regex)]
    }
}
