//! The options that `create` and `collMod` share.

use shardine_catalog::{Namespace, Validation};
use shardine_query::{Collation, Context, check_view};
use shardine_wire::{Doc, Result, bail, fields};

use crate::router::arguments::Arguments;

// MongoDB's limits. The largest number of documents stands for no limit.
const CAP_BYTES_MAX: i64 = 1 << 50;
const CAP_DOCUMENTS_MAX: i64 = i32::MAX as i64;

pub fn take_cap_bytes(arguments: &mut Arguments, name: &str) -> Result<Option<i64>> {
    match arguments.integer(name)? {
        bytes @ (None | Some(1..=CAP_BYTES_MAX)) => Ok(bytes),
        Some(_) => bail!(BadValue, "'{name}' must be from 1 to {CAP_BYTES_MAX} bytes"),
    }
}

pub fn take_cap_documents(arguments: &mut Arguments, name: &str) -> Result<Option<i64>> {
    match arguments.integer(name)? {
        Some(..=0) => Ok(Some(CAP_DOCUMENTS_MAX)),
        documents @ (None | Some(..=CAP_DOCUMENTS_MAX)) => Ok(documents),
        Some(_) => bail!(BadValue, "'{name}' must be at most {CAP_DOCUMENTS_MAX}"),
    }
}

/// The validator is not compiled yet.
pub fn take_validation(arguments: &mut Arguments) -> Result<Validation> {
    let validator = arguments.document("validator")?;
    Validation::parse(validator, arguments.text("validationLevel")?, arguments.text("validationAction")?)
}

pub fn check_validator(validation: &Validation, namespace: &Namespace) -> Result<()> {
    let Some(validator) = &validation.validator else { return Ok(()) };
    if namespace.collection().starts_with("system.") || shardine_catalog::is_internal_database(namespace.database()) {
        bail!(InvalidOptions, "the internal collection {namespace} cannot have a validator");
    }
    validator.check()
}

pub fn take_images(arguments: &mut Arguments) -> Result<Option<bool>> {
    let enabled = arguments.nested("changeStreamPreAndPostImages", |images| images.strict_boolean("enabled"))?;
    let missing = || shardine_wire::error!(IDLFailedToParse, "changeStreamPreAndPostImages needs 'enabled'");
    enabled.map(|enabled| enabled.ok_or_else(missing)).transpose()
}

pub fn check_expiry(seconds: i64) -> Result<i64> {
    if !(0..=bson::DateTime::now().timestamp_millis() / 1000).contains(&seconds) {
        bail!(InvalidOptions, "expireAfterSeconds must not be negative, nor reach back before 1970");
    }
    Ok(seconds)
}

pub fn take_view_on(arguments: &mut Arguments, database: &str) -> Result<Option<Namespace>> {
    match arguments.text("viewOn")? {
        Some("") => bail!(BadValue, "viewOn cannot be empty"),
        Some(name) if name.starts_with('$') => bail!(InvalidNamespace, "{name:?} is not a valid collection name"),
        name => name.map(|name| Namespace::new(database, name)).transpose(),
    }
}

pub fn check_view_pipeline(stages: &[Doc], collation: &Collation) -> Result<()> {
    for (name, _) in stages.iter().filter_map(|stage| fields(stage).next()) {
        if matches!(name.as_str(), "$documents" | "$currentOp" | "$listSessions" | "$listLocalSessions") {
            bail!(InvalidNamespace, "a view reads a collection, which {name} does not");
        }
    }
    check_view(stages, &Context::with_collation(collation.clone()))
}
