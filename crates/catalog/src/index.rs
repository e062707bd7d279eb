//! The definition of an index.

use bson::raw::{RawBsonRef, RawDocument, cstr};
use bson::rawdoc;
use serde::{Deserialize, Serialize};
use shardine_query::{KeyKind, KeyPattern, as_i64, is_truthy};
use shardine_wire::{Doc, Error, Result, bail, error, fields};

/// Never used twice within a collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct IndexId(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub id: IndexId,
    pub name: String,
    pub pattern: KeyPattern,
    pub unique: bool,
    /// What `listIndexes` shows.
    pub definition: Doc,
}

/// Options of MongoDB's that change what an index holds or how it is used.
const UNSUPPORTED_OPTIONS: [&str; 16] = [
    "2dsphereIndexVersion",
    "bits",
    "clustered",
    "collation",
    "default_language",
    "expireAfterSeconds",
    "hidden",
    "language_override",
    "max",
    "min",
    "partialFilterExpression",
    "prepareUnique",
    "sparse",
    "storageEngine",
    "weights",
    "wildcardProjection",
];

impl Index {
    const PRIMARY_ID: IndexId = IndexId(0);

    /// The index on `_id` that every collection has.
    pub fn primary() -> Index {
        let index = Index::parse(&rawdoc! { "key": { "_id": 1 }, "name": "_id_" }, Index::PRIMARY_ID, false);
        Index { unique: true, ..index.expect("the definition is valid") }
    }

    pub fn is_primary(&self) -> bool {
        self.id == Index::PRIMARY_ID
    }

    /// The index that `shardCollection` makes, under the name that drivers would give it.
    pub fn for_shard_key(key: &KeyPattern, unique: bool, id: IndexId) -> Result<Index> {
        let mut definition = rawdoc! { "key": key.to_document(), "name": Index::default_name(key) };
        if unique {
            definition.append(cstr!("unique"), true);
        }
        Index::parse(&definition, id, false)
    }

    pub fn default_name(pattern: &KeyPattern) -> String {
        let part = |field: &shardine_query::KeyField| match field.kind {
            KeyKind::Ascending => format!("{}_1", field.path),
            KeyKind::Descending => format!("{}_-1", field.path),
            KeyKind::Hashed => format!("{}_hashed", field.path),
        };
        pattern.fields().iter().map(part).collect::<Vec<_>>().join("_")
    }

    /// Reads one entry of `createIndexes`.
    pub fn parse(specification: &RawDocument, id: IndexId, ignore_unknown_options: bool) -> Result<Index> {
        let (mut key, mut name, mut unique) = (None, None, false);
        let mut shown = Vec::new();
        for (option, value) in fields(specification) {
            match (option.as_str(), value) {
                ("key", RawBsonRef::Document(document)) => key = Some(document),
                ("name", RawBsonRef::String(text)) => name = Some(text),
                ("unique" | "background", _) if value.as_bool().is_some() || as_i64(value).is_some() => {
                    unique |= option == "unique" && is_truthy(value);
                    shown.extend(is_truthy(value).then_some(option));
                }
                ("key" | "name" | "unique" | "background", _) => {
                    bail!(TypeMismatch, "the index option '{option}' has the wrong type")
                }
                ("v", _) if matches!(as_i64(value), Some(1 | 2)) => {}
                ("v", _) => bail!(CannotCreateIndex, "the index version must be 1 or 2"),
                ("ns", _) => {}
                ("sparse" | "hidden" | "prepareUnique", _) if !is_truthy(value) => {}
                ("collation", RawBsonRef::Document(collation)) if *collation == *rawdoc! { "locale": "simple" } => {}
                (option, _) if UNSUPPORTED_OPTIONS.contains(&option) => {
                    return Err(Error::unsupported(format_args!("the index option '{option}'")));
                }
                _ if ignore_unknown_options => {}
                _ => bail!(InvalidIndexSpecificationOption, "'{option}' is not an index option"),
            }
        }
        let key = key.ok_or_else(|| error!(FailedToParse, "an index needs a 'key'"))?;
        let name = name.ok_or_else(|| error!(FailedToParse, "an index needs a 'name'"))?;
        let pattern = KeyPattern::parse(key)?;
        if name.is_empty() || name == "*" || name.contains('\0') {
            bail!(CannotCreateIndex, "{name:?} is not a valid index name");
        }
        if unique && pattern.fields().iter().any(|field| field.kind == KeyKind::Hashed) {
            bail!(16764, "a hashed index cannot be unique");
        }
        let mut definition = rawdoc! { "v": 2, "key": key.to_owned(), "name": name };
        shown.into_iter().for_each(|option| definition.append(option, true));
        Ok(Index { id, name: name.to_owned(), pattern, unique, definition: definition.into() })
    }

    /// Whether this index begins with the fields of `key`, kinds included, and if asked makes exactly them unique.
    pub fn serves_shard_key(&self, key: &KeyPattern, unique: bool) -> bool {
        if unique { self.unique && self.pattern == *key } else { self.pattern.fields().starts_with(key.fields()) }
    }

    /// Whether each shard can enforce this index alone: documents that collide in it must share their shard key.
    /// `_id` is unique only within a shard unless it is the key, as in MongoDB.
    pub fn fits_shard_key(&self, key: &KeyPattern) -> bool {
        let (own, key) = (self.pattern.fields(), key.fields());
        let begins_with_key = own.len() >= key.len() && own.iter().zip(key).all(|(own, key)| own.path == key.path);
        !self.unique || self.is_primary() || begins_with_key
    }
}
