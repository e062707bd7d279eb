//! Key patterns, such as `{region: 1, user: "hashed"}`, which describe indexes and shard keys alike.

use bson::raw::{CStr, RawBsonRef, RawDocument, RawDocumentBuf};
use serde::{Deserialize, Serialize};
use shardine_wire::{Error, Result, bail, error, fields};

use crate::Collation;
use crate::display::display;
use crate::element::lookup;
use crate::filter::Filter;
use crate::hash::hash_value;
use crate::key_field::{KEY_FIELDS_MAX, KeyField, KeyKind, write_single_key};
use crate::path::{check_length, is_dbref_name};
use crate::value::{as_i64, compare, is_nan, is_number};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyPattern {
    fields: Vec<KeyField>,
}

impl KeyPattern {
    /// Reads a pattern that gives each document one key, as a shard key must.
    pub fn parse(pattern: &RawDocument) -> Result<KeyPattern> {
        let pattern = Some(KeyPattern::parse_index(pattern)?).filter(KeyPattern::is_plain);
        pattern.ok_or_else(|| error!(BadValue, "this key cannot be text, geospatial or a wildcard"))
    }

    pub fn parse_index(pattern: &RawDocument) -> Result<KeyPattern> {
        let mut parsed: Vec<KeyField> = Vec::new();
        for (path, kind) in fields(pattern) {
            let field = KeyField { kind: parse_kind(kind)?, path: path.as_str().to_owned() };
            check_path(&field.path)?;
            if parsed.len() == KEY_FIELDS_MAX {
                bail!(13103, "a key may have at most {KEY_FIELDS_MAX} fields");
            }
            if parsed.iter().any(|other| other.path == field.path) {
                bail!(CannotCreateIndex, "the key names '{path}' twice");
            }
            if field.kind == KeyKind::Hashed && parsed.iter().any(|other| other.kind == KeyKind::Hashed) {
                bail!(31303, "a key may have only one hashed field");
            }
            parsed.push(field);
        }
        if parsed.is_empty() {
            bail!(CannotCreateIndex, "a key needs at least one field");
        }
        Ok(KeyPattern { fields: parsed })
    }

    /// Whether its keys are the fields' values or their hashes.
    pub fn is_plain(&self) -> bool {
        self.fields
            .iter()
            .all(|field| (field.kind.is_ordered() || field.kind == KeyKind::Hashed) && !field.is_wildcard())
    }

    pub fn fields(&self) -> &[KeyField] {
        &self.fields
    }

    pub fn to_document(&self) -> RawDocumentBuf {
        self.named(self.fields.iter().map(|field| field.kind.spelling()))
    }

    /// Appends the document's shard key.
    #[inline]
    pub fn shard_key(&self, document: &RawDocument, out: &mut Vec<u8>) -> Result<()> {
        write_single_key(&self.fields, &Collation::default(), document, out).map_err(array_in_shard_key)
    }

    /// The shard key of the document that an upsert with this filter starts from, if the filter gives every field.
    pub fn exact_key(&self, filter: &Filter) -> Option<Vec<u8>> {
        let mut key = Vec::new();
        for field in &self.fields {
            let value = filter.equalities().find_map(|(path, value)| match field.path.strip_prefix(path)? {
                "" => Some(value),
                rest => rest.strip_prefix('.')?.split('.').try_fold(value, |at, name| lookup(at.as_document()?, name)),
            });
            field.kind.encode(
                value.filter(|value| {
                    value.as_array().is_none() && (filter.collation.is_simple() || !Collation::applies_to(*value))
                })?,
                &mut key,
            );
        }
        Some(key)
    }

    /// The key of a chunk's bound, which names each field by its whole path and holds a hashed field's hash.
    ///
    /// `MinKey`s at the end are left out. No key lies between the two forms, and a query for the fields before them
    /// then starts at this bound rather than in the chunk below it.
    pub fn encode_bound(&self, bound: &RawDocument) -> Result<Vec<u8>> {
        let shown = || display(RawBsonRef::Document(bound));
        if !fields(bound).map(|(name, _)| name.as_str()).eq(self.fields.iter().map(|field| &field.path)) {
            let pattern = display(RawBsonRef::Document(&self.to_document()));
            bail!(BadValue, "the bound {} does not have the fields of the key {pattern}", shown());
        }
        let (mut key, mut significant_bytes) = (Vec::new(), 0);
        for (field, (_, value)) in self.fields.iter().zip(fields(bound)) {
            match (field.kind, value) {
                (_, RawBsonRef::Array(_) | RawBsonRef::Undefined) => {
                    bail!(BadValue, "the bound {} holds an array or undefined", shown())
                }
                (KeyKind::Hashed, _) if is_hash_bound(value) => KeyKind::Ascending.encode(value, &mut key),
                (KeyKind::Hashed, _) => {
                    bail!(BadValue, "in the bound {}, the hashed field must be a 64-bit integer", shown())
                }
                (kind, _) => kind.encode(value, &mut key),
            }
            if value != RawBsonRef::MinKey {
                significant_bytes = key.len();
            }
        }
        key.truncate(significant_bytes);
        Ok(key)
    }

    /// The document's shard key in the form of a chunk's bound.
    pub fn bound_of(&self, document: &RawDocument) -> Result<RawDocumentBuf> {
        let values = self.fields.iter().map(|field| {
            let value = field.single_value(document).ok_or_else(|| array_in_shard_key(field))?;
            Ok(if field.kind == KeyKind::Hashed { RawBsonRef::Int64(hash_value(value)) } else { value })
        });
        Ok(self.named(values.collect::<Result<Vec<_>>>()?))
    }

    pub(crate) fn named<'a>(&self, values: impl IntoIterator<Item = RawBsonRef<'a>>) -> RawDocumentBuf {
        let names = self.fields.iter().map(|field| <&CStr>::try_from(&*field.path).expect("it was a BSON name"));
        names.zip(values).collect()
    }
}

fn is_hash_bound(value: RawBsonRef) -> bool {
    matches!(value, RawBsonRef::MinKey | RawBsonRef::MaxKey) || as_i64(value).is_some()
}

fn array_in_shard_key(field: &KeyField) -> Error {
    error!(ShardKeyNotFound, "the shard key field '{}' cannot be an array or be inside one", field.path)
}

const NAMED_KINDS: [(&str, KeyKind); 4] =
    [("hashed", KeyKind::Hashed), ("text", KeyKind::Text), ("2d", KeyKind::Flat), ("2dsphere", KeyKind::Sphere)];

impl KeyKind {
    /// As a pattern spells it.
    pub fn spelling(self) -> RawBsonRef<'static> {
        match NAMED_KINDS.iter().find(|(_, kind)| *kind == self) {
            Some((name, _)) => RawBsonRef::String(name),
            None => RawBsonRef::Int32(if self == KeyKind::Descending { -1 } else { 1 }),
        }
    }
}

fn parse_kind(kind: RawBsonRef) -> Result<KeyKind> {
    if let Some((_, named)) = NAMED_KINDS.iter().find(|(name, _)| kind.as_str() == Some(name)) {
        return Ok(*named);
    }
    match kind {
        RawBsonRef::String("2dsphere_bucket") => Err(Error::unsupported("the indexes of time series")),
        _ if is_number(kind) && !is_nan(kind) && as_i64(kind) != Some(0) => {
            Ok(if compare(kind, RawBsonRef::Int32(0)).is_gt() { KeyKind::Ascending } else { KeyKind::Descending })
        }
        _ => bail!(CannotCreateIndex, "{} is not a kind of key", display(kind)),
    }
}

fn check_path(path: &str) -> Result<()> {
    check_length(path)?;
    if path == "$**" {
        return Ok(());
    }
    for (index, part) in path.strip_suffix(".$**").unwrap_or(path).split('.').enumerate() {
        if part.is_empty() || part.starts_with('$') && (index == 0 || !is_dbref_name(part)) {
            bail!(CannotCreateIndex, "a part of the key field '{path}' is empty or starts with '$'");
        }
    }
    Ok(())
}
