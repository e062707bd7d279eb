//! Collations: how strings compare. Everything that orders, groups or indexes values does so through one.

mod locales;
mod options;

use std::cmp::Ordering;
use std::fmt;
use std::sync::{Arc, LazyLock};

use bson::raw::{RawBsonRef, RawDocument};
use foldhash::HashMap;
use icu_collator::CollatorBorrowed;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use shardine_wire::{Doc, Error, Result, fields, items};

use crate::key::encode_with;
use crate::value::compare_with;
use crate::{compare, encode_key};

/// Every request names its collation in full, and few differ.
static RECENT: LazyLock<RwLock<HashMap<Doc, Collation>>> = LazyLock::new(RwLock::default);
const RECENT_MAX: usize = 256;

/// The default is the simple collation, which compares bytes.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "Option<Doc>", into = "Option<Doc>")]
pub struct Collation(Option<Arc<Rules>>);

struct Rules {
    /// With every option filled in.
    specification: Doc,
    collator: CollatorBorrowed<'static>,
}

impl Collation {
    pub const SIMPLE: Collation = Collation(None);

    pub fn parse(specification: &RawDocument) -> Result<Collation> {
        let specification = Doc::from(specification);
        if let Some(collation) = RECENT.read().get(&specification) {
            return Ok(collation.clone());
        }
        let collation = Collation(options::parse(&specification)?.map(Arc::new));
        let mut recent = RECENT.write();
        if recent.len() == RECENT_MAX {
            recent.clear();
        }
        recent.insert(specification, collation.clone());
        Ok(collation)
    }

    #[inline]
    pub fn is_simple(&self) -> bool {
        self.0.is_none()
    }

    /// As listings show it, or `None` for the simple collation.
    pub fn specification(&self) -> Option<&Doc> {
        self.0.as_ref().map(|rules| &rules.specification)
    }

    /// Like [`compare`]. The names of fields are not collated.
    #[inline]
    pub fn compare(&self, a: RawBsonRef, b: RawBsonRef) -> Ordering {
        match &self.0 {
            None => compare(a, b),
            Some(rules) => compare_with(a, b, &|a, b| rules.collator.compare(a, b)),
        }
    }

    /// Like [`encode_key`]: values that this collation holds equal encode alike.
    #[inline]
    pub fn encode_key(&self, value: RawBsonRef, out: &mut Vec<u8>) {
        let Some(rules) = &self.0 else { return encode_key(value, out) };
        encode_with(value, out, |text, out| {
            // A sort key has no zero byte.
            let Ok(()) = rules.collator.write_sort_key_to(text, out);
            out.push(0);
        });
    }

    pub fn key_of(&self, value: RawBsonRef) -> Vec<u8> {
        let mut key = Vec::new();
        self.encode_key(value, &mut key);
        key
    }

    /// Whether the value has a string in it, so that collations may disagree on what it equals.
    pub fn applies_to(value: RawBsonRef) -> bool {
        match value {
            RawBsonRef::String(_) | RawBsonRef::Symbol(_) => true,
            RawBsonRef::Document(document) => fields(document).any(|(_, value)| Collation::applies_to(value)),
            RawBsonRef::Array(array) => items(array).any(Collation::applies_to),
            _ => false,
        }
    }
}

impl PartialEq for Collation {
    #[inline]
    fn eq(&self, other: &Collation) -> bool {
        self.specification() == other.specification()
    }
}

impl Eq for Collation {}

impl fmt::Debug for Collation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.specification().fmt(formatter)
    }
}

impl From<Collation> for Option<Doc> {
    fn from(collation: Collation) -> Option<Doc> {
        collation.specification().cloned()
    }
}

impl TryFrom<Option<Doc>> for Collation {
    type Error = Error;

    fn try_from(specification: Option<Doc>) -> Result<Collation> {
        specification.map_or(Ok(Collation::default()), |specification| Collation::parse(&specification))
    }
}
