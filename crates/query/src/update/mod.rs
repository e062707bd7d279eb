//! Updates: operators, a replacement or a pipeline, applied to a raw document to make the next one.

mod apply;
mod array;
mod operation;
mod tree;

use bson::raw::{RawArray, RawBsonRef, RawDocument, RawDocumentBuf};
use shardine_wire::{Code, Error, Result, bail, error, fields, items};

use crate::element::{elements, lookup};
use crate::filter::Filter;
use crate::path::is_dbref_name;
use crate::storable::{Timestamps, check_id, check_storable, with_id_first};
use crate::value::{compare, type_name};
use crate::{Context, Transform};
use operation::Operation;
use tree::Tree;

#[derive(Debug)]
pub struct Update(Form);

#[derive(Debug)]
enum Form {
    Operators(Tree),
    Replacement(RawDocumentBuf, Timestamps),
    Pipeline(Transform),
}

impl Update {
    /// `update` is a document, or an array of stages.
    pub fn parse(update: RawBsonRef, array_filters: Option<&RawArray>, context: &Context) -> Result<Update> {
        Ok(Update(match update {
            RawBsonRef::Document(document) => match fields(document).next() {
                Some((name, _)) if is_reserved(name.as_str()) => {
                    Form::Operators(Tree::parse(document, array_filters, context)?)
                }
                _ => Form::Replacement(document.to_owned(), Timestamps::Fill),
            },
            RawBsonRef::Array(_) if array_filters.is_some_and(|filters| items(filters).next().is_some()) => {
                bail!(FailedToParse, "arrayFilters cannot be used with a pipeline")
            }
            RawBsonRef::Array(stages) => Form::Pipeline(Transform::parse(stages, context)?),
            _ => bail!(FailedToParse, "an update is a document or a pipeline, not of type {}", type_name(update)),
        }))
    }

    pub fn keeping_empty_timestamps(mut self) -> Update {
        if let Form::Replacement(_, timestamps) = &mut self.0 {
            *timestamps = Timestamps::Keep;
        }
        self
    }

    pub fn is_replacement(&self) -> bool {
        matches!(self.0, Form::Replacement(..))
    }

    /// MongoDB compares a replacement with the old document before it adds the `_id`, and so counts one that does not
    /// begin with that as a modification.
    pub fn always_counts(&self) -> bool {
        matches!(&self.0, Form::Replacement(new, _) if fields(new).next().is_none_or(|(name, _)| name != "_id"))
    }

    /// What `document`, which matches `filter`, becomes. The result has passed [`check_storable`].
    pub fn apply(&self, document: &RawDocument, filter: &Filter) -> Result<RawDocumentBuf> {
        let updated = self.rewrite(document, Some(filter))?;
        check_storable(&updated)?;
        Ok(updated)
    }

    /// The document to insert when nothing matches `filter`. It has an `_id`, and has passed [`check_storable`].
    pub fn upsert(&self, filter: &Filter) -> Result<RawDocumentBuf> {
        let created = self.rewrite(&self.seed(filter)?, None)?;
        let id = lookup(&created, "_id");
        id.map(check_id).transpose()?;
        let created = with_id_first(id, &created, Timestamps::Keep);
        check_storable(&created)?;
        Ok(created)
    }

    /// The filter's equalities as a document. A replacement takes only the `_id`.
    fn seed(&self, filter: &Filter) -> Result<RawDocumentBuf> {
        if filter.has_expression() {
            bail!(224, "the filter of an upsert cannot use $expr");
        }
        let mut tree = Tree::default();
        for (path, value) in filter.equalities() {
            if self.is_replacement() && path.starts_with("_id.") {
                bail!(111, "an upsert that replaces needs the whole _id in its filter, not '{path}'");
            }
            if !self.is_replacement() || path == "_id" {
                tree.insert(path, Operation::Set(value.into())).map_err(|error| match error.code() {
                    Code::ConflictingUpdateOperators => {
                        error!(NotSingleValueField, "the filter of an upsert gives '{path}' more than one value")
                    }
                    _ => error,
                })?;
            }
        }
        tree.apply(&RawDocumentBuf::new(), None)
    }

    /// Without the filter that matched it, `old` is the seed of an upsert.
    fn rewrite(&self, old: &RawDocument, matched_by: Option<&Filter>) -> Result<RawDocumentBuf> {
        match &self.0 {
            Form::Operators(tree) => {
                let new = tree.apply(old, matched_by)?;
                let id = |document| elements(document).find(|element| element.name == b"_id");
                if tree.touches("_id") && id(old).is_some_and(|old| Some(old) != id(&new)) {
                    return Err(id_changed());
                }
                Ok(new)
            }
            Form::Replacement(new, timestamps) => {
                if let Some((name, _)) = fields(new).find(|(name, _)| is_reserved(name.as_str()))
                    && matched_by.is_some()
                {
                    bail!(DollarPrefixedFieldName, "a replacement cannot have the field '{name}': it starts with '$'");
                }
                replace(old, new, *timestamps)
            }
            Form::Pipeline(transform) => replace(old, &transform.apply(old)?, Timestamps::Keep),
        }
    }
}

/// An update may not put such a name at the top of a stored document, where it looks like a misplaced operator.
fn is_reserved(name: &str) -> bool {
    name.starts_with('$') && !is_dbref_name(name)
}

fn id_changed() -> Error {
    error!(ImmutableField, "the update would change the immutable field '_id'")
}

fn replace(old: &RawDocument, new: &RawDocument, timestamps: Timestamps) -> Result<RawDocumentBuf> {
    let (old_id, new_id) = (lookup(old, "_id"), lookup(new, "_id"));
    new_id.map(check_id).transpose()?;
    if old_id.zip(new_id).is_some_and(|(old, new)| compare(old, new).is_ne()) {
        return Err(id_changed());
    }
    Ok(with_id_first(new_id.or(old_id), new, timestamps))
}
