//! The values that `distinct` finds along a path, each as `{v: value}`. A `$group` then drops the repeats.

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Result, error, items};

use super::{Sink, Stage};
use crate::array_as_document;
use crate::expression::builder::Builder;
use crate::path::{Reached, follow, split_first};

pub(super) struct PathValues {
    path: String,
    out: Builder,
}

impl PathValues {
    pub fn parse(argument: RawBsonRef) -> Result<PathValues> {
        let path = argument.as_str().ok_or_else(|| error!(TypeMismatch, "the key of distinct must be a string"))?;
        Ok(PathValues { path: path.to_owned(), out: Builder::default() })
    }
}

impl Stage for PathValues {
    fn push(&mut self, document: &RawDocument, sink: &mut Sink) -> Result<()> {
        for_each_value(document, &self.path, &mut |value| {
            self.out.clear();
            self.out.append("v", value)?;
            sink(self.out.finish())
        })
    }

    fn is_blocking(&self) -> bool {
        false
    }
}

/// Digits pick an item of an array, a name goes on into each of its documents, and a last array gives its items.
pub(super) fn for_each_value(
    document: &RawDocument,
    path: &str,
    visit: &mut dyn FnMut(RawBsonRef) -> Result<()>,
) -> Result<()> {
    match follow(document, path) {
        Reached::Missing => Ok(()),
        Reached::Value(value) => visit(value),
        Reached::Array(array, None) => items(array).try_for_each(visit),
        Reached::Array(array, Some(rest)) if split_first(rest).0.bytes().all(|byte| byte.is_ascii_digit()) => {
            for_each_value(array_as_document(array), rest, visit)
        }
        Reached::Array(array, Some(rest)) => {
            items(array).filter_map(RawBsonRef::as_document).try_for_each(|item| for_each_value(item, rest, visit))
        }
    }
}
