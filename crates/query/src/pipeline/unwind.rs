//! `$unwind`: one document for each item of an array.

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Result, bail, error, fields, items};

use super::{Sink, Stage};
use crate::expression::builder::Builder;
use crate::expression::{Value, is_nullish};
use crate::path::{Reached, follow};
use crate::projection::write_replacing;
use crate::{check_field_path, type_name};

#[derive(Default)]
pub(super) struct Unwind {
    path: String,
    index_path: Option<String>,
    keeps_empty: bool,
    with_item: Builder,
    with_index: Builder,
}

impl Unwind {
    pub fn parse(argument: RawBsonRef) -> Result<Unwind> {
        let (mut unwind, mut path) = (Unwind::default(), "");
        match argument {
            RawBsonRef::String(given) => path = given,
            RawBsonRef::Document(options) => {
                for (name, value) in fields(options) {
                    match (name.as_str(), value) {
                        ("path", RawBsonRef::String(given)) => path = given,
                        ("path", _) => bail!(28808, "the path of $unwind must be a string"),
                        ("preserveNullAndEmptyArrays", RawBsonRef::Boolean(keeps)) => unwind.keeps_empty = keeps,
                        ("preserveNullAndEmptyArrays", _) => bail!(28809, "{name} must be a boolean"),
                        ("includeArrayIndex", _) => unwind.index_path = Some(index_path(value)?),
                        _ => bail!(28811, "$unwind has no parameter '{name}'"),
                    }
                }
            }
            _ => bail!(15981, "$unwind takes a path or a document, not {}", type_name(argument)),
        }
        if path.is_empty() {
            bail!(28812, "$unwind needs a path");
        }
        let path = path.strip_prefix('$').ok_or_else(|| error!(28818, "the path of $unwind must start with '$'"))?;
        check_field_path(path)?;
        Ok(Unwind { path: path.to_owned(), ..unwind })
    }

    /// Sends the document with `item`, if any, in place of the array.
    fn send<'a>(
        &'a mut self,
        mut document: &'a RawDocument,
        item: Option<Value>,
        index: Value,
        sink: &mut Sink,
    ) -> Result<()> {
        if let Some(item) = item {
            self.with_item.clear();
            write_replacing(document, &self.path, &item, &mut self.with_item)?;
            document = self.with_item.finish();
        }
        let Some(index_path) = &self.index_path else { return sink(document) };
        self.with_index.clear();
        write_replacing(document, index_path, &index, &mut self.with_index)?;
        sink(self.with_index.finish())
    }
}

fn index_path(value: RawBsonRef) -> Result<String> {
    match value.as_str() {
        None | Some("") => bail!(28810, "includeArrayIndex takes the name of a field"),
        Some(path) if path.starts_with('$') => bail!(28822, "the field of includeArrayIndex cannot start with '$'"),
        Some(path) => check_field_path(path).map(|()| path.to_owned()),
    }
}

impl Stage for Unwind {
    fn push(&mut self, document: &RawDocument, sink: &mut Sink) -> Result<()> {
        match follow(document, &self.path) {
            Reached::Array(array, None) if !array.is_empty() => items(array)
                .zip(0i64..)
                .try_for_each(|(item, index)| self.send(document, Some(item.into()), index.into(), sink)),
            Reached::Value(value) if !is_nullish(value) => self.send(document, None, Value::NULL, sink),
            _ if !self.keeps_empty => Ok(()),
            Reached::Array(_, None) => self.send(document, Some(Value::Missing), Value::NULL, sink),
            _ => self.send(document, None, Value::NULL, sink),
        }
    }

    fn is_blocking(&self) -> bool {
        false
    }
}
