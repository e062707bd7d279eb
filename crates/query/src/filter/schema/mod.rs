//! `$jsonSchema`: draft 4 of JSON Schema, with BSON's types. A rule for one type of value accepts every other type.

mod parse;

use bson::raw::{RawArray, RawBson, RawBsonRef, RawDocument};
use shardine_wire::{Result, fields, items};

use super::matching::{any, compares};
use super::{Comparison, Regex};
use crate::path::{Reached, follow};
use crate::{Collation, Number, array_as_document, encode_key, lookup, metadata};

#[derive(Debug)]
pub(crate) struct Schema(Vec<Rule>);

#[derive(Debug)]
enum Rule {
    Type(Vec<u8>),
    /// The canonical forms of the values that are allowed.
    Enum(Vec<Vec<u8>>),
    AllOf(Vec<Schema>),
    AnyOf(Vec<Schema>),
    OneOf(Vec<Schema>),
    Not(Schema),
    Limit(Comparison, RawBson),
    MultipleOf(Number),
    Pattern(Regex),
    Size(Counted, Comparison, usize),
    UniqueItems,
    /// A schema for each of the first items, and one for the rest.
    Items(Vec<Schema>, Option<Schema>),
    Required(Vec<String>),
    /// A name with dots is a path.
    Properties(Vec<(String, Schema)>),
    /// For the fields that match patterns, and for those that neither do nor are `named`.
    OtherProperties {
        named: Vec<String>,
        patterns: Vec<(Regex, Schema)>,
        rest: Option<Schema>,
    },
    /// Holds for a document that has this field.
    Dependency(String, Schema),
}

#[derive(Clone, Copy, Debug)]
enum Counted {
    Characters,
    Items,
    Fields,
}

impl Schema {
    pub fn accepts_document(&self, document: &RawDocument) -> Result<bool> {
        match metadata::of(document) {
            Some(_) => self.accepts((&metadata::detached(document)).into()),
            None => self.accepts(document.into()),
        }
    }

    fn accepts(&self, value: RawBsonRef) -> Result<bool> {
        all(&self.0, |rule| rule.accepts(value))
    }
}

fn all<T>(candidates: impl IntoIterator<Item = T>, mut test: impl FnMut(T) -> Result<bool>) -> Result<bool> {
    Ok(!any(candidates, |candidate| Ok(!test(candidate)?))?)
}

impl Rule {
    fn accepts(&self, value: RawBsonRef) -> Result<bool> {
        Ok(match (self, value) {
            (Rule::Type(types), _) => types.contains(&(value.element_type() as u8)),
            (Rule::Enum(allowed), _) => allowed.binary_search(&canonical(value)).is_ok(),
            (Rule::AllOf(schemas), _) => all(schemas, |schema| schema.accepts(value))?,
            (Rule::AnyOf(schemas), _) => any(schemas, |schema| schema.accepts(value))?,
            (Rule::OneOf(schemas), _) => {
                schemas.iter().map(|schema| schema.accepts(value).map(usize::from)).sum::<Result<usize>>()? == 1
            }
            (Rule::Not(schema), _) => !schema.accepts(value)?,
            (Rule::Limit(comparison, limit), _) if crate::is_number(value) => {
                compares(value, *comparison, limit.as_raw_bson_ref(), &Collation::default())
            }
            (Rule::MultipleOf(divisor), _) => Number::of(value).is_none_or(|number| is_multiple(number, *divisor)),
            (Rule::Pattern(regex), RawBsonRef::String(_)) => regex.matches(value)?,
            (Rule::Size(counted, comparison, limit), _) => {
                counted.in_value(value).is_none_or(|size| comparison.accepts(size.cmp(limit)))
            }
            (Rule::UniqueItems, RawBsonRef::Array(array)) => distinct_forms(array).is_some(),
            (Rule::Items(first, rest), RawBsonRef::Array(array)) => all(items(array).enumerate(), |(index, item)| {
                first.get(index).or(rest.as_ref()).map_or(Ok(true), |schema| schema.accepts(item))
            })?,
            (_, RawBsonRef::Document(document)) => self.accepts_fields(document)?,
            _ => true,
        })
    }

    fn accepts_fields(&self, document: &RawDocument) -> Result<bool> {
        match self {
            Rule::Required(paths) => Ok(paths.iter().all(|path| property(document, path).is_some())),
            Rule::Properties(properties) => all(properties, |(path, schema)| {
                property(document, path).map_or(Ok(true), |value| schema.accepts(value))
            }),
            Rule::Dependency(path, schema) if property(document, path).is_some() => schema.accepts(document.into()),
            Rule::OtherProperties { named, patterns, rest } => all(fields(document), |(name, value)| {
                let mut is_described = named.iter().any(|named| named == name.as_str());
                for (pattern, schema) in patterns {
                    if pattern.matches(RawBsonRef::String(name.as_str()))? {
                        is_described = true;
                        if !schema.accepts(value)? {
                            return Ok(false);
                        }
                    }
                }
                rest.as_ref().filter(|_| !is_described).map_or(Ok(true), |schema| schema.accepts(value))
            }),
            _ => Ok(true),
        }
    }
}

impl Counted {
    fn in_value(self, value: RawBsonRef) -> Option<usize> {
        match self {
            Counted::Characters => Some(value.as_str()?.chars().count()),
            Counted::Items => Some(items(value.as_array()?).count()),
            Counted::Fields => Some(fields(value.as_document()?).count()),
        }
    }
}

fn property<'a>(document: &'a RawDocument, path: &str) -> Option<RawBsonRef<'a>> {
    match follow(document, path) {
        Reached::Missing => None,
        Reached::Value(value) => Some(value),
        Reached::Array(array, None) => Some(array.into()),
        Reached::Array(array, Some(rest)) => lookup(array_as_document(array), rest)
            .or_else(|| items(array).find_map(|item| property(item.as_document()?, rest))),
    }
}

/// In decimal, so that 0.3 is a multiple of 0.1.
fn is_multiple(number: Number, divisor: Number) -> bool {
    (number.to_decimal() % divisor.to_decimal()).is_zero()
}

/// Bytes that are the same for equal values, whatever the order of their fields.
fn canonical(value: RawBsonRef) -> Vec<u8> {
    let mut form = Vec::new();
    match value {
        RawBsonRef::Document(document) => {
            let mut sorted: Vec<_> = fields(document).collect();
            sorted.sort_by_key(|(name, _)| name.as_str());
            form.push(b'{');
            for (name, value) in sorted {
                encode_key(RawBsonRef::String(name.as_str()), &mut form);
                form.extend(canonical(value));
            }
            form.push(0);
        }
        RawBsonRef::Array(array) => {
            form.push(b'[');
            form.extend(items(array).flat_map(canonical).chain([0]));
        }
        _ => encode_key(value, &mut form),
    }
    form
}

/// The items' canonical forms in order, unless two are the same.
fn distinct_forms(array: &RawArray) -> Option<Vec<Vec<u8>>> {
    let mut forms: Vec<_> = items(array).map(canonical).collect();
    forms.sort_unstable();
    forms.is_sorted_by(|a, b| a < b).then_some(forms)
}
