//! What `$meta` reads, such as a text score. In a query that [keeps it](crate::Context::keeps_metadata), it travels
//! with each document as a hidden field, which the query's last stage removes.

use bson::raw::{RawBsonRef, RawDocument, RawDocumentBuf};
use shardine_wire::{Error, Result, bail};

use crate::element::{elements, mentions};
use crate::lookup;
use crate::writer::Writer;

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

/// The stage that ends a query which keeps metadata.
pub(crate) const DETACH: &str = "$_shardineDetachMetadata";

/// Whether a projection, a sort or a stage has a `$meta` anywhere in it.
pub fn is_mentioned(specification: &RawDocument) -> bool {
    mentions(specification, &|name, _| name == "$meta")
}

/// Refuses what `reader` asks for if `origin`, which is the query's filter or its first stage, does not give it.
pub(crate) fn check_available(reader: &RawDocument, origin: &RawDocument) -> Result<()> {
    let asks = |wanted| mentions(reader, &|name, value| name == "$meta" && value == RawBsonRef::String(wanted));
    let has = |wanted| mentions(origin, &|name, _| name == wanted);
    let is_near = || mentions(origin, &|name, _| name.starts_with('$') && name.to_lowercase().contains("near"));
    let is_detailed = || mentions(origin, &|name, value| name == "scoreDetails" && value == true.into());
    let lacking = [
        ("textScore", has("$text")),
        ("score", has("$text") || has("$rankFusion")),
        ("scoreDetails", is_detailed()),
        ("geoNearDistance", is_near()),
        ("geoNearPoint", is_near()),
    ];
    if let Some((name, _)) = lacking.iter().find(|(name, is_given)| !is_given && asks(name)) {
        bail!(40218, "this query gives its documents no {name}");
    }
    if asks("sortKey") { Err(Error::unsupported("the metadata sortKey")) } else { Ok(()) }
}
