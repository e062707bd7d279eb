//! The definition of an index.

mod change;
mod specification;
mod steering;
mod text;

use std::sync::Arc;

use bson::raw::{RawBsonRef, RawDocument, RawDocumentBuf, cstr};
use bson::rawdoc;
use serde::{Deserialize, Serialize};
use shardine_query::{
    Collation, IndexKeys, Indexer, KeyField, KeyPattern, as_i64, compare, display, is_truthy, lookup,
};
use shardine_wire::{Doc, Error, Result, bail, fields};

pub use change::IndexChange;
pub use steering::Steering;

/// Never used twice within a collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct IndexId(pub u64);

/// All but its id is read from its definition.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "(IndexId, Doc)", into = "(IndexId, Doc)")]
pub struct Index {
    pub id: IndexId,
    pub name: String,
    pub pattern: KeyPattern,
    pub unique: bool,
    /// It refuses new duplicates, though it may have old ones.
    pub prepares_unique: bool,
    /// It is kept up, but no query uses it.
    pub hidden: bool,
    pub expire_after_seconds: Option<i64>,
    pub indexer: Arc<Indexer>,
    /// What `listIndexes` shows.
    pub definition: Doc,
}

/// Two indexes may have one key if they differ in one of these.
const DISTINGUISHING: [&str; 6] =
    ["key", "unique", "sparse", "collation", "partialFilterExpression", "wildcardProjection"];
/// These change nothing that an index does.
const COSMETIC: [&str; 5] = ["v", "name", "background", "textIndexVersion", "2dsphereIndexVersion"];

impl Index {
    /// A longer key is stored as this much of it and a hash.
    pub const ORDERED_KEY_BYTES: usize = 1024;

    const PRIMARY_ID: IndexId = IndexId(0);

    /// The index on `_id` that every collection has, under the simple collation.
    pub fn primary() -> Index {
        Index::primary_of(rawdoc! { "v": 2, "key": { "_id": 1 }, "name": "_id_" })
    }

    pub(crate) fn primary_of(definition: RawDocumentBuf) -> Index {
        Index::try_from((Index::PRIMARY_ID, definition.into())).expect("the definition is valid")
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
        Index::parse(&definition, id, false, &Collation::default())
    }

    pub fn default_name(pattern: &KeyPattern) -> String {
        let part = |field: &KeyField| format!("{}_{}", field.path, display(field.kind.spelling()).trim_matches('"'));
        pattern.fields().iter().map(part).collect::<Vec<_>>().join("_")
    }

    pub fn key(&self) -> &RawDocument {
        lookup(&self.definition, "key").and_then(RawBsonRef::as_document).expect("a definition has a key")
    }

    pub fn has_key(&self, key: &RawDocument) -> bool {
        compare(self.key().into(), key.into()).is_eq()
    }

    /// Replaces `out` with the document's keys.
    #[inline]
    pub fn keys(&self, document: &RawDocument, out: &mut IndexKeys) -> Result<()> {
        self.indexer.keys(document, out)
    }

    /// Whether a collection could not have both.
    pub fn is_like(&self, other: &Index) -> bool {
        DISTINGUISHING.iter().all(|option| self.agrees(other, option))
    }

    /// Whether they do the same, whatever their names.
    pub fn is_same_as(&self, other: &Index) -> bool {
        let mut options = fields(&self.definition).chain(fields(&other.definition)).map(|(option, _)| option.as_str());
        options.all(|option| COSMETIC.contains(&option) || self.agrees(other, option))
    }

    fn agrees(&self, other: &Index, option: &str) -> bool {
        let [ours, theirs] = [self, other].map(|index| lookup(&index.definition, option).unwrap_or(false.into()));
        compare(ours, theirs).is_eq()
            || option == "partialFilterExpression" && self.indexer.has_same_filter(&other.indexer)
    }

    /// Whether this index begins with the fields of `key`, kinds included, and if asked makes exactly them unique.
    pub fn serves_shard_key(&self, key: &KeyPattern, unique: bool) -> bool {
        let fits =
            if unique { self.unique && self.pattern == *key } else { self.pattern.fields().starts_with(key.fields()) };
        fits && self.indexer.is_ordinary()
    }

    /// Whether it needs no entries, since documents are stored in the order of `key`.
    pub fn is_served_by_records(&self, key: &KeyPattern) -> bool {
        let needs_entries = self.unique || self.prepares_unique || self.expire_after_seconds.is_some();
        !needs_entries && self.pattern == *key && self.indexer.is_ordinary()
    }

    /// Whether each shard can enforce this index alone: documents that collide in it must share their shard key.
    /// `_id` is unique only within a shard unless it is the key, as in MongoDB.
    pub fn fits_shard_key(&self, key: &KeyPattern) -> bool {
        let (own, key) = (self.pattern.fields(), key.fields());
        let begins_with_key = own.len() >= key.len() && own.iter().zip(key).all(|(own, key)| own.path == key.path);
        let is_exact = key.is_empty() || self.indexer.collation().is_simple();
        !(self.unique || self.prepares_unique) || self.is_primary() || begins_with_key && is_exact
    }
}

impl PartialEq for Index {
    fn eq(&self, other: &Index) -> bool {
        (self.id, &self.definition) == (other.id, &other.definition)
    }
}

impl From<Index> for (IndexId, Doc) {
    fn from(index: Index) -> (IndexId, Doc) {
        (index.id, index.definition)
    }
}

impl TryFrom<(IndexId, Doc)> for Index {
    type Error = Error;

    fn try_from((id, definition): (IndexId, Doc)) -> Result<Index> {
        let (option, flag) =
            (|name| lookup(&definition, name), |name| lookup(&definition, name).is_some_and(is_truthy));
        let (Some(RawBsonRef::Document(key)), Some(RawBsonRef::String(name))) = (option("key"), option("name")) else {
            bail!(FailedToParse, "an index needs a 'key' and a 'name'");
        };
        let pattern = text::pattern_of(key)?;
        Ok(Index {
            id,
            name: name.to_owned(),
            unique: flag("unique") || id == Index::PRIMARY_ID,
            prepares_unique: flag("prepareUnique"),
            hidden: flag("hidden"),
            expire_after_seconds: option("expireAfterSeconds").and_then(as_i64),
            indexer: Arc::new(Indexer::new(pattern.clone(), &definition)?),
            pattern,
            definition,
        })
    }
}
