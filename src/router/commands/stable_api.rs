//! What version 1 of the stable API leaves out of its own commands.

use bson::raw::{RawArrayBuf, RawBsonRef, RawDocument};
use bson::rawdoc;
use shardine_catalog::{Namespace, check_database_name};
use shardine_wire::{Doc, Result, bail, error, field, fields, items};

use super::{Command, Reply};
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::reply::describe;

/// For a command with `apiStrict`.
pub fn check_stable(command: &Command, body: &Doc) -> Result<()> {
    let documents = |name| field(body, name).and_then(RawBsonRef::as_array).into_iter().flat_map(items);
    let option = |names: &[&'static str]| names.iter().copied().find(|name| field(body, name).is_some());
    let unstable = match command.name {
        name if !command.is_in_stable_api => Some(name),
        "aggregate" => documents("pipeline").filter_map(RawBsonRef::as_document).find_map(unstable_stage),
        "createIndexes" => documents("indexes").filter_map(RawBsonRef::as_document).find_map(unstable_index),
        "create" => option(&["indexOptionDefaults", "storageEngine"]),
        "find" => option(&[
            "awaitData",
            "max",
            "min",
            "noCursorTimeout",
            "oplogReplay",
            "returnKey",
            "showRecordId",
            "tailable",
        ]),
        _ => None,
    };
    unstable.map_or(Ok(()), |name| bail!(APIStrictError, "{name} is not in version 1 of the API, and apiStrict is set"))
}

fn unstable_stage(stage: &RawDocument) -> Option<&str> {
    let (name, options) = fields(stage).next()?;
    match name.as_str() {
        "$collStats" => fields(options.as_document()?).map(|(name, _)| name.as_str()).find(|name| *name != "count"),
        "$documents" => None,
        name => shardine_query::is_source(name).then_some(name),
    }
}

fn unstable_index(definition: &RawDocument) -> Option<&str> {
    let is_text = fields(field(definition, "key")?.as_document()?).any(|(_, kind)| kind.as_str() == Some("text"));
    let option = ["background", "sparse", "storageEngine"].into_iter().find(|name| field(definition, name).is_some());
    option.or(is_text.then_some("a text index"))
}

/// `validateDBMetadata`: the indexes that a client with `apiStrict` could not have made.
pub async fn validate_metadata(mut call: Call<'_>) -> Reply {
    let arguments = &mut call.arguments;
    let parameters = arguments.required("apiParameters", Arguments::document)?;
    let is_strict = Arguments::read_all("apiParameters", &parameters, |parameters| {
        let is_first = parameters.required("version", Arguments::text)? == "1";
        parameters.strict_flag("deprecationErrors")?;
        Ok(parameters.strict_flag("strict")? && is_first)
    })?;
    let (database, collection) = (arguments.text("db")?, arguments.text("collection")?);
    arguments.finish()?;
    database.map(check_database_name).transpose()?;
    collection.map(|name| Namespace::new("any", name)).transpose()?;

    let (catalog, mut errors) = (call.router.routing.fresh_with_shards().await?, RawArrayBuf::new());
    for (namespace, one) in catalog.collections.iter().filter(|_| is_strict) {
        if database.is_none_or(|name| name == namespace.database())
            && collection.is_none_or(|name| name == namespace.collection())
        {
            for index in one.spec.indexes.iter().filter(|index| unstable_index(&index.definition).is_some()) {
                let error = error!(APIStrictError, "the index {} is not in version 1 of the API", index.name);
                errors.push(describe(rawdoc! { "ns": namespace.as_str() }, &error));
            }
        }
    }
    Ok(rawdoc! { "apiVersionErrors": errors })
}
