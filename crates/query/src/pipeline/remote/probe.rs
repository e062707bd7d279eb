//! Many searches for a value at one path, made as one query whose answer is then shared out.

use bson::raw::{RawArrayBuf, RawBsonRef, RawDocument};
use bson::rawdoc;
use foldhash::HashMap;
use shardine_wire::{Doc, Result, fields, items};

use crate::expression::Value;
use crate::path::{Reached, follow};
use crate::pipeline::parse::stage;
use crate::{Context, Filter};

pub struct Probe<'a> {
    path: &'a str,
    context: &'a Context,
    /// By its key, each value's place in `values`.
    places: HashMap<Vec<u8>, usize>,
    /// Each value, and the places in `found` of the documents that have it.
    values: Vec<(Value<'static>, Vec<usize>)>,
    found: Vec<Doc>,
    key: Vec<u8>,
}

impl<'a> Probe<'a> {
    pub fn new(path: &'a str, context: &'a Context) -> Probe<'a> {
        let (places, values, found, key) = Default::default();
        Probe { path, context, places, values, found, key }
    }

    /// Adds a value to search for, and returns its place.
    pub(super) fn seek(&mut self, value: RawBsonRef) -> usize {
        let value = if value == RawBsonRef::Undefined { RawBsonRef::Null } else { value };
        self.place_of(value).unwrap_or_else(|| {
            self.places.insert(self.key.clone(), self.values.len());
            self.values.push((Value::copy_of(value), Vec::new()));
            self.values.len() - 1
        })
    }

    fn place_of(&mut self, value: RawBsonRef) -> Option<usize> {
        self.key.clear();
        self.context.collation.encode_key(value, &mut self.key);
        self.places.get(&self.key).copied()
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The `$match` that finds every value.
    pub fn stage(&self) -> Result<Doc> {
        let values = self.values.iter().map(|(value, _)| value.or_null());
        // `$in` would take these for a pattern and for operators.
        let is_special = |value: &RawBsonRef| {
            let first = value.as_document().and_then(|document| fields(document).next());
            value.as_regex().is_some() || first.is_some_and(|(name, _)| name.as_str().starts_with('$'))
        };
        let (special, plain): (Vec<_>, Vec<_>) = values.partition(is_special);
        let listed = stage(self.path, &*rawdoc! {"$in": RawArrayBuf::from_iter(plain)})?;
        if special.is_empty() {
            return stage("$match", &listed);
        }
        let clauses = special.into_iter().map(|value| self.equality(value)).chain([Ok(listed)]);
        stage("$match", &*rawdoc! {"$or": RawArrayBuf::from_iter(&clauses.collect::<Result<Vec<_>>>()?)})
    }

    fn equality(&self, value: RawBsonRef) -> Result<Doc> {
        stage(self.path, &*rawdoc! {"$eq": value})
    }

    /// Takes a document that the query found.
    pub fn add(&mut self, document: Doc) -> Result<()> {
        let mut places = Vec::new();
        match follow(&document, self.path) {
            Reached::Missing => places.extend(self.place_of(RawBsonRef::Null)),
            Reached::Value(value) => places.extend(self.place_of(value)),
            Reached::Array(array, None) => {
                places.extend(items(array).chain([array.into()]).filter_map(|value| self.place_of(value)));
            }
            // Only a filter knows where a path leads through arrays, but it can lead only to a value in there.
            Reached::Array(array, Some(_)) => {
                let mut candidates = Vec::from_iter(self.place_of(RawBsonRef::Null));
                self.places_within(array.into(), &mut candidates);
                candidates.sort_unstable();
                candidates.dedup();
                for place in candidates {
                    if self.matches(place, &document)? {
                        places.push(place);
                    }
                }
            }
        }
        for place in places {
            let holders = &mut self.values[place].1;
            holders.extend((holders.last() != Some(&self.found.len())).then_some(self.found.len()));
        }
        self.found.push(document);
        Ok(())
    }

    fn places_within(&mut self, value: RawBsonRef, places: &mut Vec<usize>) {
        places.extend(self.place_of(value));
        let nested = value.as_document().or(value.as_array().map(crate::array_as_document));
        nested.into_iter().flat_map(fields).for_each(|(_, value)| self.places_within(value, places));
    }

    fn matches(&self, place: usize, document: &RawDocument) -> Result<bool> {
        Filter::parse(&self.equality(self.values[place].0.or_null())?, self.context)?.matches(document)
    }

    /// The documents that have any of the values at these places, each once, in the order in which they were found.
    pub fn found(&self, places: &[usize]) -> impl Iterator<Item = &Doc> {
        let mut holders: Vec<usize> = places.iter().flat_map(|place| &self.values[*place].1).copied().collect();
        if places.len() > 1 {
            holders.sort_unstable();
            holders.dedup();
        }
        holders.into_iter().map(|holder| &self.found[holder])
    }
}
