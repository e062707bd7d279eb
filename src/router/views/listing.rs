//! The collections and views of a database, as listings describe them.

use bson::raw::{RawDocumentBuf, cstr};
use bson::rawdoc;
use shardine_catalog::{Catalog, CollectionSpec, Index, Namespace, View};
use shardine_wire::{Doc, Result, fields};

use super::{config, uuid};
use crate::router::Router;

/// The entries of `listCollections`.
pub async fn entries(router: &Router, database: &str) -> Result<Vec<Doc>> {
    if database == "config" {
        return Ok(config::COLLECTIONS.iter().map(|name| made_up(name).into()).collect());
    }
    let catalog = router.routing.fresh_with_shards().await?;
    let lasting = catalog.collections_in(database).filter(|one| !one.spec.namespace.is_temporary());
    let mut entries: Vec<_> = lasting.map(|one| collection(&one.spec)).collect();
    entries.extend(views_in(&catalog, database).next().map(|_| made_up("system.views")));
    entries.extend(views_in(&catalog, database).map(|(name, one)| view(name, one)));
    Ok(entries.into_iter().map(Doc::from).collect())
}

pub fn views_in<'a>(catalog: &'a Catalog, database: &str) -> impl Iterator<Item = (&'a Namespace, &'a View)> {
    catalog.views.iter().filter(move |(name, _)| name.database() == database).map(|(name, view)| (name, &**view))
}

/// The documents of `system.views`.
pub fn stored_views(catalog: &Catalog, database: &str) -> Vec<Doc> {
    let stored = |(name, view): (&Namespace, &View)| {
        let mut document = rawdoc! { "_id": name.as_str() };
        fields(&view.describe()).for_each(|(name, value)| document.append(name, value));
        document.into()
    };
    views_in(catalog, database).map(stored).collect()
}

pub fn collection(spec: &CollectionSpec) -> RawDocumentBuf {
    let mut entry = rawdoc! {
        "name": spec.namespace.collection(),
        "type": "collection",
        "options": spec.options.describe(&spec.collation),
        "info": { "readOnly": false, "uuid": uuid(spec.uuid) },
    };
    for primary in spec.indexes.iter().filter(|index| index.is_primary() && spec.options.clustering.is_none()) {
        entry.append(cstr!("idIndex"), &*primary.definition);
    }
    entry
}

pub fn view(name: &Namespace, view: &View) -> RawDocumentBuf {
    rawdoc! { "name": name.collection(), "type": "view", "options": view.describe(), "info": { "readOnly": true } }
}

fn made_up(name: &str) -> RawDocumentBuf {
    let id_index = Index::primary().definition;
    rawdoc! { "name": name, "type": "collection", "options": {}, "info": { "readOnly": true }, "idIndex": &id_index }
}
