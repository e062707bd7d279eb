//! From an entry of `createIndexes` to a definition, with its options checked, filled in and put in order.

use bson::raw::{CStr, RawBson, RawBsonRef, RawDocument, RawDocumentBuf};
use shardine_query::{Collation, KeyKind, KeyPattern, Number, as_i64, is_truthy};
use shardine_wire::{Result, bail, error, fields};

use super::{Index, IndexId, text};

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Document,
    String,
    Boolean,
    /// A boolean or a number.
    Flag,
    Integer,
    Double,
    /// Checked where it is used.
    Any,
}

/// In the order that listings show them.
const OPTIONS: [(&str, Type); 23] = [
    ("v", Type::Integer),
    ("key", Type::Document),
    ("name", Type::String),
    ("background", Type::Flag),
    ("unique", Type::Flag),
    ("hidden", Type::Boolean),
    ("partialFilterExpression", Type::Document),
    ("sparse", Type::Flag),
    ("expireAfterSeconds", Type::Any),
    ("storageEngine", Type::Document),
    ("weights", Type::Any),
    ("default_language", Type::String),
    ("language_override", Type::String),
    ("textIndexVersion", Type::Integer),
    ("2dsphereIndexVersion", Type::Integer),
    ("bits", Type::Integer),
    ("min", Type::Double),
    ("max", Type::Double),
    ("collation", Type::Document),
    ("wildcardProjection", Type::Document),
    ("coarsestIndexedLevel", Type::Integer),
    ("finestIndexedLevel", Type::Integer),
    ("prepareUnique", Type::Flag),
];

/// A value or none for each of [`OPTIONS`].
pub(super) struct Specification([Option<RawBson>; OPTIONS.len()]);

impl Index {
    /// Reads one entry of `createIndexes`, for a collection with this collation.
    pub fn parse(given: &RawDocument, id: IndexId, ignores_unknown: bool, collation: &Collation) -> Result<Index> {
        let mut specification = Specification::read(given, ignores_unknown)?;
        let Some(RawBsonRef::Document(key)) = specification.get("key") else {
            bail!(FailedToParse, "an index needs a 'key'")
        };
        let pattern = KeyPattern::parse_index(key).map_err(|cause| {
            match fields(key).any(|(path, kind)| kind.as_str() == Some("wildcard") && !path.as_str().ends_with("$**")) {
                true => error!(7246202, "a wildcard is a path that ends in '$**', not a kind of key"),
                false => cause,
            }
        })?;
        specification.set_collation(collation)?;
        specification.check_name(&pattern, given, collation)?;
        specification.fill_in(&pattern)?;
        specification.into_index(id)
    }
}

impl Specification {
    pub fn read(given: &RawDocument, ignores_unknown: bool) -> Result<Specification> {
        let mut specification = Specification([const { None }; _]);
        for (name, value) in fields(given) {
            let Some(place) = OPTIONS.iter().position(|(option, _)| name == *option) else {
                match name.as_str() {
                    "ns" | "dropDups" | "bucketSize" => continue,
                    "clustered" => bail!(CannotCreateIndex, "only 'create' can make a clustered index"),
                    _ if ignores_unknown => continue,
                    _ => bail!(InvalidIndexSpecificationOption, "'{name}' is not an index option"),
                }
            };
            specification.0[place] = Some(match (OPTIONS[place].1, value, Number::of(value).map(Number::to_f64)) {
                (Type::Document, RawBsonRef::Document(_), _)
                | (Type::String, RawBsonRef::String(_), _)
                | (Type::Boolean | Type::Flag, RawBsonRef::Boolean(_), _)
                | (Type::Any, ..) => value.into(),
                (Type::Flag, _, Some(_)) => is_truthy(value).into(),
                (Type::Integer, _, Some(number)) => RawBson::Int32(number as i32),
                (Type::Double, _, Some(number)) => number.into(),
                _ => bail!(TypeMismatch, "the index option '{name}' has the wrong type"),
            });
        }
        Ok(specification)
    }

    fn place(name: &str) -> usize {
        OPTIONS.iter().position(|(option, _)| *option == name).expect("the option is listed")
    }

    pub fn get(&self, name: &str) -> Option<RawBsonRef<'_>> {
        self.0[Specification::place(name)].as_ref().map(RawBson::as_raw_bson_ref)
    }

    pub fn entry(&mut self, name: &str) -> &mut Option<RawBson> {
        &mut self.0[Specification::place(name)]
    }

    fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(is_truthy)
    }

    /// Every version is stored in the same way here.
    pub fn set_version(&mut self, name: &str, latest: i32) -> Result<()> {
        match self.entry(name).get_or_insert(latest.into()).as_i32() {
            Some(version) if (1..=latest).contains(&version) => Ok(()),
            _ => bail!(CannotCreateIndex, "the index option '{name}' must be from 1 to {latest}"),
        }
    }

    fn set_collation(&mut self, default: &Collation) -> Result<()> {
        let collation = match self.get("collation").and_then(RawBsonRef::as_document) {
            Some(own) if own.is_empty() => bail!(BadValue, "an index's collation cannot be empty"),
            Some(own) => Collation::parse(own)?,
            None => default.clone(),
        };
        *self.entry("collation") = collation.specification().map(|full| RawBsonRef::Document(full).into());
        Ok(())
    }

    fn check_name(&self, pattern: &KeyPattern, given: &RawDocument, collation: &Collation) -> Result<()> {
        let is_on_id = matches!(pattern.fields(), [only] if only.path == "_id" && only.kind.is_ordered());
        match self.get("name").and_then(RawBsonRef::as_str) {
            None => bail!(FailedToParse, "an index needs a 'name'"),
            Some(name) if name.is_empty() || name.contains('\0') => {
                bail!(CannotCreateIndex, "{name:?} cannot name an index")
            }
            Some(name @ ("*" | "_id_")) if !is_on_id => bail!(BadValue, "the index name '{name}' is reserved"),
            Some(_) if !is_on_id => return Ok(()),
            Some(_) => {}
        }
        let is_foreign = |name: &&CStr| !matches!(name.as_str(), "key" | "name" | "v" | "ns" | "collation");
        if let Some(option) = fields(given).map(|(name, _)| name).find(is_foreign) {
            bail!(InvalidIndexSpecificationOption, "the _id index takes no '{option}' option");
        }
        let own = self.get("collation").and_then(RawBsonRef::as_document);
        if pattern.fields()[0].kind == KeyKind::Descending || own != collation.specification().map(|full| &**full) {
            bail!(BadValue, "the _id index ascends, and has the collation of its collection");
        }
        Ok(())
    }

    fn fill_in(&mut self, pattern: &KeyPattern) -> Result<()> {
        let has = |kind| pattern.fields().iter().any(|field| field.kind == kind);
        self.set_version("v", 2)?;
        if has(KeyKind::Text) {
            text::fill_in(self)?;
        } else if self.get("weights").is_some() || pattern.fields().iter().any(|field| field.path == "_fts") {
            bail!(CannotCreateIndex, "only a text index has weights, or a field '_fts'");
        }
        match has(KeyKind::Sphere) {
            true => self.set_version("2dsphereIndexVersion", 4)?,
            false => *self.entry("2dsphereIndexVersion") = None,
        }
        if let Some(seconds) = self.get("expireAfterSeconds") {
            let seconds = lifetime(seconds)
                .ok_or_else(|| error!(CannotCreateIndex, "expireAfterSeconds must be from 0 to 2^31 - 1"))?;
            *self.entry("expireAfterSeconds") = Some(seconds.into());
        }
        if self.get("prepareUnique").is_some() && self.get("unique").is_some() {
            bail!(CannotCreateIndex, "an index takes 'unique' or 'prepareUnique', not both");
        }
        Ok(())
    }

    /// Checks that the options go together.
    pub fn into_index(mut self, id: IndexId) -> Result<Index> {
        for option in ["unique", "hidden", "prepareUnique"] {
            self.entry(option).take_if(|value| *value == RawBson::Boolean(false));
        }
        if self.is_on("sparse") && self.get("partialFilterExpression").is_some() {
            bail!(CannotCreateIndex, "an index cannot be both sparse and partial");
        }
        let named = OPTIONS
            .iter()
            .zip(&self.0)
            .filter_map(|((name, _), value)| Some((<&CStr>::try_from(*name).ok()?, value.as_ref()?.as_raw_bson_ref())));
        let index = Index::try_from((id, named.collect::<RawDocumentBuf>().into()))?;
        let (fields, expires) = (index.pattern.fields(), index.expire_after_seconds.is_some());
        if index.unique && fields.iter().any(|field| field.kind == KeyKind::Hashed) {
            bail!(16764, "a hashed index cannot be unique");
        }
        let is_old = self.get("v").and_then(as_i64) == Some(1);
        let is_wildcard = fields.iter().any(|field| field.is_wildcard());
        if is_wildcard && (index.unique || index.prepares_unique || expires || self.is_on("sparse") || is_old) {
            bail!(CannotCreateIndex, "a wildcard index cannot be unique, sparse, expiring or of version 1");
        }
        if expires && fields.len() > 1 {
            bail!(CannotCreateIndex, "only an index on one field can expire documents");
        }
        Ok(index)
    }
}

/// A valid `expireAfterSeconds`, cut to a whole number.
pub(super) fn lifetime(seconds: RawBsonRef) -> Option<i32> {
    let seconds = Number::of(seconds)?.to_f64().trunc();
    (0.0..=i32::MAX.into()).contains(&seconds).then_some(seconds as i32)
}
