//! The collections and views of a database, as listings describe them.

use bson::raw::{RawArrayBuf, RawDocumentBuf, cstr};
use bson::rawdoc;
use shardine_catalog::{Catalog, CollectionSpec, Index, Namespace, View};
use shardine_wire::{Doc, Result, fields};

use super::{config, uuid};
use crate::router::Router;
use crate::router::arguments::Arguments;

/// The entries of `listCollections`. Each begins with its name and its type.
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
        append_all(&mut document, &view.describe());
        document.into()
    };
    views_in(catalog, database).map(stored).collect()
}

fn collection(spec: &CollectionSpec) -> RawDocumentBuf {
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

fn view(name: &Namespace, view: &View) -> RawDocumentBuf {
    rawdoc! { "name": name.collection(), "type": "view", "options": view.describe(), "info": { "readOnly": true } }
}

fn made_up(name: &str) -> RawDocumentBuf {
    let id_index = Index::primary().definition;
    rawdoc! { "name": name, "type": "collection", "options": {}, "info": { "readOnly": true }, "idIndex": &id_index }
}

fn append_all(document: &mut RawDocumentBuf, more: &RawDocumentBuf) {
    fields(more).filter(|(name, _)| *name != "name").for_each(|(name, value)| document.append(name, value));
}

/// `$listClusterCatalog`: one document for each collection and view of the database, or on `admin` of the cluster.
pub async fn cluster_catalog_stage(router: &Router, database: &str, mut options: Arguments<'_>) -> Result<Vec<Doc>> {
    let (shows_shards, shows_tracking) = (options.strict_flag("shards")?, options.strict_flag("tracked")?);
    let shows_balancing = options.strict_flag("balancingConfiguration")?;
    options.finish()?;
    let catalog = router.routing.fresh_with_shards().await?;
    let cluster = &catalog.cluster;
    let collections = catalog.collections.iter().map(|(name, one)| (name, collection(&one.spec), Some(one)));
    let views = catalog.views.iter().map(|(name, one)| (name, view(name, one), None));
    let mut documents = Vec::new();
    for (name, entry, stored) in collections.chain(views) {
        if name.is_temporary() || database != "admin" && name.database() != database {
            continue;
        }
        let mut document = rawdoc! { "ns": name.as_str(), "db": name.database() };
        append_all(&mut document, &entry);
        let sharded = stored.filter(|one| one.spec.is_sharded());
        document.append(cstr!("sharded"), sharded.is_some());
        sharded.inspect(|one| document.append(cstr!("shardKey"), one.spec.key.to_document()));
        if shows_tracking {
            document.append(cstr!("tracked"), sharded.is_some());
        }
        if shows_shards {
            let primary = cluster.databases.get(name.database()).map(|database| database.primary);
            let shards: Vec<_> = stored.map_or(primary.into_iter().collect(), |one| one.chunks.shards().collect());
            document
                .append(cstr!("shards"), shards.into_iter().map(|id| cluster.shard_name(id)).collect::<RawArrayBuf>());
        }
        if let Some(policy) = sharded.filter(|_| shows_balancing).map(|one| one.policy) {
            document.append(cstr!("balancingEnabled"), !policy.no_balance);
            document.append(cstr!("autoMergingEnabled"), policy.auto_merge.unwrap_or(true));
            document.append(cstr!("chunkSize"), (cluster.settings.chunk_bytes_for(&policy) >> 20) as i32);
        }
        documents.push(document.into());
    }
    Ok(documents)
}

/// `$listCatalog`: one document for each shard of one collection, or of all.
pub async fn catalog_stage(router: &Router, only: Option<&Namespace>) -> Result<Vec<Doc>> {
    let (catalog, mut documents) = (router.routing.fresh_with_shards().await?, Vec::new());
    for (name, one) in catalog.collections.iter().filter(|(name, _)| only.is_none_or(|only| only == *name)) {
        let mut options = rawdoc! { "uuid": uuid(one.spec.uuid) };
        append_all(&mut options, &one.spec.options.describe(&one.spec.collation));
        let indexes = one.spec.indexes.iter().map(|index| rawdoc! { "spec": &index.definition, "ready": true });
        let metadata = rawdoc! { "ns": name.as_str(), "options": options, "indexes": indexes.collect::<RawArrayBuf>() };
        documents.extend(one.chunks.shards().map(|shard| {
            Doc::from(rawdoc! {
                "db": name.database(),
                "name": name.collection(),
                "type": "collection",
                "shard": catalog.cluster.shard_name(shard),
                "md": metadata.clone(),
                "ns": name.as_str(),
            })
        }));
    }
    Ok(documents)
}
