//! The fields of a compound key, and the values that a document gives them. Indexes, shard keys and sorts share this,
//! so that walking an index cannot disagree with sorting.

use bson::raw::{RawArray, RawBinaryRef, RawBsonRef, RawDocument};
use bson::spec::BinarySubtype;
use serde::{Deserialize, Serialize};
use shardine_wire::{Result, bail, items};
use smallvec::SmallVec;

use crate::Collation;
use crate::element::{array_as_document, lookup};
use crate::hash::hash_value;
use crate::key::{encode_key, invert};
use crate::path::{Reached, follow, split_first};

/// MongoDB's limit, which lets one `u32` say which fields met an array.
pub(crate) const KEY_FIELDS_MAX: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyField {
    pub path: String,
    pub kind: KeyKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyKind {
    Ascending,
    Descending,
    Hashed,
    /// This and the rest are only in indexes, which make these parts of a key themselves.
    Text,
    Flat,
    Sphere,
}

impl KeyKind {
    /// Appends a field's part of a key.
    #[inline]
    pub(crate) fn encode(self, value: RawBsonRef, out: &mut Vec<u8>) {
        self.encode_collated(value, &Collation::default(), out);
    }

    #[inline]
    pub(crate) fn encode_collated(self, value: RawBsonRef, collation: &Collation, out: &mut Vec<u8>) {
        match self {
            KeyKind::Descending => {
                let start = out.len();
                collation.encode_key(value, out);
                invert(&mut out[start..]);
            }
            KeyKind::Hashed => encode_key(RawBsonRef::Int64(collated_hash(value, collation)), out),
            _ => collation.encode_key(value, out),
        }
    }

    pub fn is_ordered(self) -> bool {
        matches!(self, KeyKind::Ascending | KeyKind::Descending)
    }
}

pub(crate) fn collated_hash(value: RawBsonRef, collation: &Collation) -> i64 {
    if collation.is_simple() || !Collation::applies_to(value) {
        return hash_value(value);
    }
    hash_value(RawBsonRef::Binary(RawBinaryRef { subtype: BinarySubtype::Generic, bytes: &collation.key_of(value) }))
}

impl KeyField {
    pub fn is_wildcard(&self) -> bool {
        self.path == "$**" || self.path.ends_with(".$**")
    }

    /// This field's one value, which is null if it is missing, or `None` if the path meets an array.
    #[inline]
    pub(crate) fn single_value<'a>(&self, document: &'a RawDocument) -> Option<RawBsonRef<'a>> {
        match follow(document, &self.path) {
            Reached::Missing => Some(RawBsonRef::Null),
            Reached::Value(value) => Some(value),
            Reached::Array(..) => None,
        }
    }
}

/// Appends the document's only key. If a field meets an array, appends nothing and returns that field.
#[inline]
pub(crate) fn write_single_key<'f>(
    fields: &'f [KeyField],
    collation: &Collation,
    document: &RawDocument,
    out: &mut Vec<u8>,
) -> Result<(), &'f KeyField> {
    let start = out.len();
    for field in fields {
        let Some(value) = field.single_value(document) else {
            out.truncate(start);
            return Err(field);
        };
        field.kind.encode_collated(value, collation, out);
    }
    Ok(())
}

pub(crate) fn write_key(fields: &[KeyField], collation: &Collation, values: &[RawBsonRef], out: &mut Vec<u8>) {
    fields.iter().zip(values).for_each(|(field, value)| field.kind.encode_collated(*value, collation, out));
}

/// Visits the values of each of the document's keys, of which there is at least one, and returns a bit for each field
/// that met an array. Fields that pass through the same array take their values from the same item.
pub(crate) fn for_each_key<'a>(
    fields: &[KeyField],
    document: &'a RawDocument,
    visit: &mut dyn FnMut(&[RawBsonRef<'a>]) -> Result<()>,
) -> Result<u32> {
    let cursors: Cursors = fields.iter().map(|field| Cursor::at(follow(document, &field.path))).collect();
    let mut multikey = 0;
    expand(&cursors, &mut multikey, visit)?;
    Ok(multikey)
}

/// How far one field has come along its path.
#[derive(Clone, Copy)]
struct Cursor<'a, 'p> {
    reached: Reached<'a, 'p>,
    /// An array that an index picked from another is one value, as any array within an array is.
    whole: bool,
}

type Cursors<'a, 'p> = SmallVec<Cursor<'a, 'p>, 4>;

impl<'a, 'p> Cursor<'a, 'p> {
    fn at(reached: Reached<'a, 'p>) -> Self {
        Cursor { reached, whole: false }
    }

    /// Where the cursor goes, for every item, if the path picks an item of its array by index.
    fn by_index(self) -> Option<Self> {
        let Reached::Array(array, Some(path)) = self.reached else { return None };
        let (name, _) = split_first(path);
        let array = array_as_document(array);
        let picked = name.starts_with(|first: char| first.is_ascii_digit()).then(|| lookup(array, name))??;
        Some(Cursor { reached: follow(array, path), whole: matches!(picked, RawBsonRef::Array(_)) })
    }

    /// Steps into one item of the array, where undefined stands for the item of an empty one.
    fn enter(self, item: RawBsonRef<'a>, by_index: Option<Self>) -> Result<Self> {
        let Reached::Array(array, rest) = self.reached else { return Ok(self) };
        let Some(path) = rest else {
            let whole = self.whole && !array.is_empty();
            return Ok(Cursor::at(Reached::Value(if whole { RawBsonRef::Array(array) } else { item })));
        };
        Ok(match (item, by_index) {
            (RawBsonRef::Document(nested), Some(_)) if lookup(nested, split_first(path).0).is_some() => {
                bail!(16746, "'{path}' is ambiguous: it is both an index of an array and a field of one of its items")
            }
            (_, Some(picked)) => picked,
            (RawBsonRef::Document(nested), None) => Cursor::at(follow(nested, path)),
            _ => Cursor::at(Reached::Missing),
        })
    }
}

fn expand<'a>(
    cursors: &[Cursor<'a, '_>],
    multikey: &mut u32,
    visit: &mut dyn FnMut(&[RawBsonRef<'a>]) -> Result<()>,
) -> Result<()> {
    let mut shared: Option<&RawArray> = None;
    let mut values = SmallVec::<RawBsonRef, 4>::new();
    for (index, cursor) in cursors.iter().enumerate() {
        match cursor.reached {
            Reached::Missing => values.push(RawBsonRef::Null),
            Reached::Value(value) => values.push(value),
            Reached::Array(array, _) => {
                if shared.replace(array).is_some_and(|other| !std::ptr::eq(other, array)) {
                    bail!(CannotIndexParallelArrays, "cannot index parallel arrays: a key may pass through only one");
                }
                *multikey |= 1 << index;
            }
        }
    }
    let Some(array) = shared else { return visit(&values) };
    let by_index: SmallVec<Option<Cursor>, 4> = cursors.iter().map(|cursor| cursor.by_index()).collect();
    // When every path picks its item by index, all items lead to the same keys, and nesting would multiply the work.
    let picks_only = cursors.iter().zip(&by_index).all(|(cursor, picked)| {
        picked.is_some() || !matches!(cursor.reached, Reached::Array(_, rest) if rest.is_some() || !cursor.whole)
    });
    for (position, item) in items(array).chain(array.is_empty().then_some(RawBsonRef::Undefined)).enumerate() {
        let entered = cursors.iter().zip(&by_index).map(|(cursor, picked)| cursor.enter(item, *picked));
        let entered = entered.collect::<Result<Cursors>>()?;
        if position == 0 || !picks_only {
            expand(&entered, multikey, visit)?;
        }
    }
    Ok(())
}
