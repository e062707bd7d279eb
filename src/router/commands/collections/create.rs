//! `create`, of a collection or a view.

use bson::raw::RawBsonRef;
use bson::rawdoc;
use shardine_catalog::{Cap, Clustering, CollectionOptions, Index, View};
use shardine_protocol::collections::{CreateCollection, Definition};
use shardine_query::{Collation, as_i64, compare, is_number, is_truthy};
use shardine_wire::{Doc, Error, Result, bail, error, field, fields};

use super::options::{
    check_expiry, check_validator, check_view_pipeline, take_cap_bytes, take_cap_documents, take_images,
    take_validation, take_view_on,
};
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::commands::Reply;

pub async fn create(mut call: Call<'_>) -> Reply {
    let (namespace, arguments) = (call.namespace()?, &mut call.arguments);
    for (name, feature) in [("timeseries", "time-series collections"), ("encryptedFields", "queryable encryption")] {
        if arguments.document(name)?.is_some() {
            return Err(Error::unsupported(feature));
        }
    }
    let collation = arguments.document("collation")?.map(|given| Collation::parse(&given)).transpose()?;
    let collation = collation.unwrap_or_default();
    let (view_on, pipeline) = (take_view_on(arguments, namespace.database())?, arguments.document_list("pipeline")?);
    let (options, id_index) = (take_options(arguments)?, arguments.document("idIndex")?);
    arguments.finish()?;
    if id_index.is_some() && (view_on.is_some() || options.clustering.is_some()) {
        bail!(InvalidOptions, "a view or a clustered collection takes no idIndex");
    }
    let definition = match (view_on, pipeline) {
        (None, Some(_)) => bail!(InvalidOptions, "a pipeline needs viewOn"),
        (None, None) => {
            check_validator(&options.validation, &namespace)?;
            id_index.map_or(Ok(()), |given| check_id_index(&given, &collation))?;
            Definition::Collection(collation, options)
        }
        (Some(_), _) if options.clustering.is_some() => bail!(6026500, "a view cannot be clustered"),
        (Some(_), _) if options.keeps_images => bail!(InvalidOptions, "a view has no changes to keep images of"),
        (Some(on), pipeline) => {
            let pipeline = pipeline.unwrap_or_default();
            check_view_pipeline(&pipeline, &collation)?;
            Definition::View(View { on, pipeline, collation })
        }
    };
    call.router.routing.change(&CreateCollection { namespace, definition: Some(definition) }).await?;
    Ok(rawdoc! {})
}

fn take_options(arguments: &mut Arguments) -> Result<CollectionOptions> {
    let (is_capped, bytes) = (arguments.flag("capped")?, take_cap_bytes(arguments, "size")?);
    let (documents, seconds) = (take_cap_documents(arguments, "max")?, arguments.integer("expireAfterSeconds")?);
    let clustered = arguments.take("clusteredIndex");
    match clustered {
        Some(_) if is_capped => bail!(6049200, "a capped collection cannot be clustered"),
        Some(RawBsonRef::Document(_)) if documents.is_some() => bail!(6049204, "a clustered collection takes no max"),
        _ => {}
    }
    let cap = match (is_capped, bytes) {
        (true, Some(bytes)) => Some(Cap { bytes, documents }),
        (false, None) if documents.is_none() => None,
        _ => bail!(InvalidOptions, "a capped collection needs a size, and only a capped one takes a size or a max"),
    };
    let index = match clustered {
        Some(RawBsonRef::Document(index)) => Some(clustered_index(&index.into())?),
        Some(flag) if flag.as_bool().is_none() && !is_number(flag) => {
            return Err(arguments.mistyped("clusteredIndex", flag, "a document"));
        }
        Some(flag) if is_truthy(flag) => bail!(5979703, "clusteredIndex must be {{ key: {{ _id: 1 }}, unique: true }}"),
        _ => None,
    };
    if seconds.is_some() && index.is_none() {
        bail!(InvalidOptions, "only a clustered collection takes expireAfterSeconds");
    }
    let expire_after_seconds = seconds.map(check_expiry).transpose()?;
    let mut validation = take_validation(arguments)?;
    validation.validator.take_if(|validator| validator.filter.is_empty());
    let index_engine = arguments.nested("indexOptionDefaults", take_storage_engine)?.flatten();
    Ok(CollectionOptions {
        cap,
        validation,
        clustering: index.map(|index| Clustering { index, expire_after_seconds }),
        keeps_images: take_images(arguments)?.unwrap_or(false),
        storage_engine: take_storage_engine(arguments)?,
        index_defaults: index_engine.map(|engine| rawdoc! { "storageEngine": &engine }.into()),
    })
}

fn is_id_key(key: &Doc) -> bool {
    compare(key.into(), (&rawdoc! { "_id": 1 }).into()).is_eq()
}

fn clustered_index(given: &Doc) -> Result<Doc> {
    let mut arguments = Arguments::new("clusteredIndex", given);
    let (key, is_unique) =
        (arguments.required("key", Arguments::document), arguments.required("unique", Arguments::boolean));
    let (name, version) = (arguments.text("name")?.unwrap_or("_id_"), arguments.integer("v")?.unwrap_or(2));
    arguments.finish()?;
    let key = key?;
    if !is_unique? {
        bail!(5979700, "a clustered index must be unique");
    }
    if !is_id_key(&key) {
        bail!(InvalidIndexSpecificationOption, "the key of a clustered index must be {{ _id: 1 }}");
    }
    if version != 2 {
        bail!(5979704, "the version of a clustered index must be 2");
    }
    Ok(rawdoc! { "v": 2, "key": &key, "name": name, "unique": true }.into())
}

/// Checks the shape alone, since nothing here reads WiredTiger's settings.
fn take_storage_engine(arguments: &mut Arguments) -> Result<Option<Doc>> {
    let engines = arguments.document("storageEngine")?.filter(|engines| !engines.is_empty());
    for (engine, settings) in engines.iter().flat_map(|engines| fields(engines)) {
        let settings = settings.as_document().ok_or_else(|| error!(BadValue, "'{engine}' must be a document"))?;
        if !matches!(engine.as_str(), "wiredTiger" | "inMemory") {
            bail!(InvalidOptions, "'{engine}' is not one of MongoDB's storage engines");
        }
        for (name, value) in fields(settings) {
            match (name.as_str(), value.as_str()) {
                ("configString", Some(text)) if text.contains('\0') => bail!(FailedToParse, "configString has a NUL"),
                ("configString", Some(_)) => {}
                ("configString", None) => bail!(TypeMismatch, "configString must be a string"),
                _ => bail!(InvalidOptions, "'{name}' is not an option of {engine}"),
            }
        }
    }
    Ok(engines)
}

/// A restore sends the index that it dumped. That must be the one which the collection gets anyway.
fn check_id_index(given: &Doc, collation: &Collation) -> Result<()> {
    let known = ["key", "name", "v", "ns", "collation"];
    if let Some((name, _)) = fields(given).find(|(name, _)| !known.contains(&name.as_str())) {
        bail!(InvalidIndexSpecificationOption, "the _id index takes no option '{name}'");
    }
    match field(given, "v") {
        Some(version) if !is_number(version) => bail!(TypeMismatch, "the version of an index is a number"),
        Some(version) if as_i64(version).is_none() => bail!(BadValue, "the version of an index is a whole number"),
        _ => {}
    }
    let mut arguments = Arguments::new("idIndex", given);
    let own = arguments.document("collation")?.map(|own| Collation::parse(&own)).transpose()?;
    if arguments.document("key")?.is_some_and(|key| !is_id_key(&key)) || own.is_some_and(|own| own != *collation) {
        bail!(BadValue, "idIndex must be on {{ _id: 1 }}, with the collection's collation");
    }
    Index::parse(given, Index::primary().id, false, collation).map(drop)
}
