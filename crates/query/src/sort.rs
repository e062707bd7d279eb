//! Sort orders, as keys: shards sort by them and the router merges by them, comparing only bytes.

use bson::raw::{CStr, RawBsonRef, RawDocument, RawDocumentBuf, cstr};
use bson::rawdoc;
use shardine_wire::{Code, Result, bail, error, field, fields};

use crate::key_field::{KEY_FIELDS_MAX, KeyField, KeyKind, for_each_key, write_key, write_single_key};
use crate::path::check_field_path;
use crate::value::{is_number, rounded};
use crate::{Collation, Context, Expression, metadata};

const NEAREST_FIRST: &CStr = cstr!("$nearestFirst");

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sort {
    fields: Vec<KeyField>,
    pub(crate) collation: Collation,
}

impl Sort {
    /// The order of a search by distance. A client's sort by that distance has the farthest first.
    pub fn nearest_first() -> RawDocumentBuf {
        RawDocumentBuf::from_iter([(NEAREST_FIRST, rawdoc! { "$meta": "geoNearDistance" })])
    }

    pub fn parse(specification: &RawDocument, context: &Context) -> Result<Sort> {
        let mut sort = Sort { fields: Vec::new(), collation: context.collation.clone() };
        for (path, direction) in fields(specification) {
            let path = path.as_str();
            let kind = match (direction, rounded(direction)) {
                (_, Some(1)) => KeyKind::Ascending,
                (_, Some(-1)) => KeyKind::Descending,
                (RawBsonRef::Document(meta), _) if fields(meta).next().is_some_and(|(name, _)| name == "$meta") => {
                    sort.fields.push(by_metadata(path, meta)?);
                    continue;
                }
                (RawBsonRef::Document(_), _) => bail!(17312, "the sort order of '{path}' cannot be an expression"),
                _ if is_number(direction) => bail!(15975, "the sort order of '{path}' must be 1 or -1"),
                _ => bail!(15974, "the sort order of '{path}' must be a number"),
            };
            check_field_path(path)?;
            if sort.fields.iter().any(|field| field.path == path) {
                bail!(7472500, "the sort names '{path}' twice");
            }
            if sort.fields.len() == KEY_FIELDS_MAX {
                bail!(13103, "a sort may have at most {KEY_FIELDS_MAX} fields");
            }
            sort.fields.push(KeyField { path: path.to_owned(), kind });
        }
        Ok(sort)
    }

    pub fn fields(&self) -> &[KeyField] {
        &self.fields
    }

    /// Appends the key that the document sorts by. With arrays, that is the first of those an index would give it.
    pub fn write_key(&self, document: &RawDocument, out: &mut Vec<u8>) -> Result<()> {
        if write_single_key(&self.fields, &self.collation, document, out).is_ok() {
            return Ok(());
        }
        let start = out.len();
        let visited = for_each_key(&self.fields, document, &mut |values| {
            let candidate = out.len();
            write_key(&self.fields, &self.collation, values, out);
            if out[candidate..] < out[start..candidate] {
                out.drain(start..candidate);
            } else if candidate > start {
                out.truncate(candidate);
            }
            Ok(())
        });
        visited.map(drop).map_err(|error| match error.code() {
            Code::CannotIndexParallelArrays => error!(BadValue, "cannot sort by fields that are in parallel arrays"),
            _ => error,
        })
    }
}

/// The greatest comes first, as suits a score, except in `$geoNear`'s own sort.
fn by_metadata(label: &str, meta: &RawDocument) -> Result<KeyField> {
    if fields(meta).count() > 1 {
        bail!(FailedToParse, "a sort by $meta takes no other field");
    }
    match field(meta, "$meta").and_then(RawBsonRef::as_str) {
        Some(name @ ("textScore" | "geoNearDistance" | "randVal" | "score" | "searchScore" | "vectorSearchScore")) => {
            Expression::parse(meta.into(), &Context::default())?;
            let kind = if label == NEAREST_FIRST.as_str() { KeyKind::Ascending } else { KeyKind::Descending };
            Ok(KeyField { path: format!("{}.{name}", metadata::FIELD), kind })
        }
        _ => bail!(31138, "this $meta cannot be sorted by"),
    }
}
