//! What `$meta` reads, such as a text score. In a query that [keeps it](crate::Context::keeps_metadata), it travels
//! with each document as a hidden field, which the query's last stage removes.

use bson::raw::{RawBsonRef, RawDocument, RawDocumentBuf};
use shardine_wire::fields;

use crate::element::elements;
use crate::writer::Writer;
use crate::{array_as_document, lookup};

pub(crate) const FIELD: &str = "$shardine:metadata";

/// The document with this metadata, in place of any that it had.
pub fn attached(document: &RawDocument, metadata: &RawDocument) -> RawDocumentBuf {
    let mut writer = without(document, metadata.as_bytes().len());
    writer.value(FIELD.as_bytes(), metadata.into());
    writer.finish()
}

pub fn detached(document: &RawDocument) -> RawDocumentBuf {
    without(document, 0).finish()
}

fn without(document: &RawDocument, room: usize) -> Writer {
    let mut writer = Writer::with_capacity(document.as_bytes().len() + FIELD.len() + room + 2);
    elements(document).filter(|element| element.name != FIELD.as_bytes()).for_each(|element| writer.copy(element));
    writer
}

pub fn of(document: &RawDocument) -> Option<&RawDocument> {
    lookup(document, FIELD)?.as_document()
}

pub fn read<'a>(document: &'a RawDocument, name: &str) -> Option<RawBsonRef<'a>> {
    lookup(of(document)?, name)
}

/// Whether a projection, a sort or a stage has a `$meta` anywhere in it.
pub fn is_mentioned(specification: &RawDocument) -> bool {
    fields(specification).any(|(name, value)| {
        name == "$meta" || value.as_document().or(value.as_array().map(array_as_document)).is_some_and(is_mentioned)
    })
}
