//! Projections: which fields of a document to keep, drop or compute. `find`, `$project`, `$addFields` and `$unset` all
//! compile to one [`Tree`].

mod parse;
pub(crate) mod tree;

use bson::raw::{RawDocument, RawDocumentBuf};
use shardine_wire::{Result, bail, error, items};

pub(crate) use self::parse::{add_fields, project, supplied_fields, unset};
use self::tree::Tree;
use crate::element::elements;
use crate::expression::Value;
use crate::expression::builder::{Builder, DOCUMENT, contents};
use crate::path::{Reached, follow, split_first};
use crate::{Context, Filter};

/// The projection of a `find` or a `findAndModify`.
#[derive(Debug)]
pub struct Projection {
    tree: Tree,
    /// The path that `.$` followed.
    positional: Option<String>,
}

impl Projection {
    pub fn parse(specification: &RawDocument, context: &Context) -> Result<Projection> {
        parse::find(specification, context)
    }

    /// Projects a document that matched `filter`, which only the positional operator reads.
    pub fn apply(&self, document: &RawDocument, filter: &Filter) -> Result<RawDocumentBuf> {
        let mut out = Builder::default();
        self.write(document, filter, &mut out)?;
        Ok(out.into_document())
    }

    pub(crate) fn is_positional(&self) -> bool {
        self.positional.is_some()
    }

    pub(crate) fn write(&self, document: &RawDocument, filter: &Filter, out: &mut Builder) -> Result<()> {
        let Some(path) = &self.positional else { return self.tree.write(document, out) };
        let mut projected = Builder::default();
        self.tree.write(document, &mut projected)?;
        let projected = projected.finish();
        let Reached::Array(array, rest) = follow(projected, path) else {
            out.copy_all(projected);
            return Ok(());
        };
        let position = filter.matched_position(document, split_first(path).0)?;
        let Some(position) = position else { bail!(51246, "the filter matched no array item for '{path}.$'") };
        let item = items(array).nth(position);
        let item = item.ok_or_else(|| error!(51247, "the array at '{path}' has no item where the filter matched"))?;
        let array_path = &path[..path.len() - rest.map_or(0, |rest| rest.len() + 1)];
        write_replacing(projected, array_path, &Builder::array_of([item])?, out)
    }
}

/// Copies a document with `value` at `path`. Whatever is in the way and is not a document becomes one.
pub(crate) fn write_replacing(document: &RawDocument, path: &str, value: &Value, out: &mut Builder) -> Result<()> {
    let (name, rest) = split_first(path);
    let write = |old: Option<&RawDocument>, out: &mut Builder| {
        let Some(rest) = rest else { return out.append_value(name, value) };
        let parent = out.open(DOCUMENT, name.as_bytes());
        write_replacing(old.unwrap_or(empty_document()), rest, value, out)?;
        out.close(parent);
        Ok(())
    };
    let mut found = false;
    for element in elements(document) {
        if !found && element.name == name.as_bytes() {
            found = true;
            write(contents(element, DOCUMENT), out)?;
        } else {
            out.copy(element);
        }
    }
    if found { Ok(()) } else { write(None, out) }
}

fn empty_document() -> &'static RawDocument {
    RawDocument::from_bytes(&[5, 0, 0, 0, 0]).expect("a length and a terminator make a document")
}
