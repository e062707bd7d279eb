//! Applies query settings and index filters to a read.

use bson::raw::{RawBsonRef, RawDocument, RawDocumentBuf};
use shardine_catalog::Catalog;
use shardine_query::{is_truthy, query_shape};
use shardine_wire::{Result, bail, field, items};

use super::{filters, settings};
use crate::router::call::Call;
use crate::router::read::GivenHint;

/// Settings for the command's shape come before an index filter for its query's.
pub fn steered_hint(call: &Call) -> Result<Option<GivenHint>> {
    let catalog = call.router.routing.cached();
    let (false, Some(name)) = (catalog.cluster.steering.is_empty(), call.subject.as_str()) else { return Ok(None) };
    let shape = settings::shape_of(call.body, call.common.database);
    let allowed = match settings_of(&catalog, &shape) {
        Some(settings) if field(settings, "reject").is_some_and(is_truthy) => {
            bail!(411, "the query settings of this shape reject it")
        }
        Some(settings) => settings::allowed_indexes(settings, call.common.database, name),
        None => catalog.collections.get(&call.namespace()?).and_then(|collection| {
            field(settings_of(&catalog, &filters::shape_of(call.body, collection.spec.uuid))?, "indexes")
        }),
    };
    Ok(allowed
        .and_then(RawBsonRef::as_array)
        .map(|allowed| GivenHint::Among(items(allowed).filter_map(as_hint).collect())))
}

fn settings_of<'a>(catalog: &'a Catalog, shape: &RawDocumentBuf) -> Option<&'a RawDocument> {
    catalog.cluster.steering.get(&query_shape::hash(shape)).map(|steering| &*steering.settings)
}

/// Reads an index's name or key.
pub(super) fn as_hint(index: RawBsonRef) -> Option<GivenHint> {
    match index {
        RawBsonRef::String(name) => Some(GivenHint::Name(name.to_owned())),
        RawBsonRef::Document(key) if !key.is_empty() => Some(GivenHint::Key(key.into())),
        _ => None,
    }
}

/// A part of a command, which is empty if it is not given.
pub(super) fn part_of<'a>(command: &'a RawDocument, name: &str) -> &'a RawDocument {
    let empty = || RawDocument::from_bytes(&[5, 0, 0, 0, 0]).expect("this is the empty document");
    field(command, name).and_then(RawBsonRef::as_document).unwrap_or_else(empty)
}

/// Its filter, by either of the names that commands give it.
pub(super) fn filter_of(command: &RawDocument) -> &RawDocument {
    part_of(command, if field(command, "find").is_some() { "filter" } else { "query" })
}
