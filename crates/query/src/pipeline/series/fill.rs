//! `$fill`, which is shorthand for window functions and `$ifNull`.

use bson::raw::RawBsonRef;
use shardine_wire::{Doc, Result, bail, fields};

use super::{document, options, partition_paths, string, window};
use crate::Context;
use crate::expression::builder::Builder;
use crate::expression::call::{MISSING_FIELD, OPTIONAL, UNKNOWN_FIELD, parameters};
use crate::pipeline::parse::stage;

pub(super) fn expand(argument: RawBsonRef, context: &Context) -> Result<Vec<Doc>> {
    let names =
        &[("partitionBy", OPTIONAL), ("partitionByFields", OPTIONAL), ("sortBy", OPTIONAL), ("output", MISSING_FIELD)];
    let given = options("$fill", argument, names)?;
    let output = document("output", given[3])?;
    if output.is_empty() {
        bail!(6050203, "$fill needs at least one output");
    }
    let (mut functions, mut values) = (Builder::default(), Builder::default());
    for (path, rule) in fields(output) {
        let reference = format!("${path}");
        let (path, reference) = (path.as_str(), RawBsonRef::String(&reference));
        let rule = parameters(6050200, UNKNOWN_FIELD, &[("value", OPTIONAL), ("method", OPTIONAL)]).read(path, rule)?;
        match (rule[0], rule[1].map(|method| string("method", Some(method))).transpose()?) {
            (None, None) => {}
            (Some(_), Some(_)) => bail!(6050201, "$fill takes a value or a method for '{path}', not both"),
            (Some(value), None) => {
                values.append(path, (&stage("$ifNull", Builder::array_of([reference, value])?.or_null())?).into())?;
            }
            (None, Some("locf")) => functions.append(path, (&stage("$locf", reference)?).into())?,
            (None, Some("linear")) => functions.append(path, (&stage("$linearFill", reference)?).into())?,
            (None, Some(other)) => bail!(6050202, "$fill has the methods 'locf' and 'linear', not '{other}'"),
        }
    }
    let mut by_fields = Builder::default();
    for (index, path) in partition_paths(given[1])?.into_iter().enumerate() {
        by_fields.append(index.to_string(), (&bson::rawdoc! {"$ifNull": [format!("${path}"), null]}).into())?;
    }
    let partition = match (given[0], given[1]) {
        (Some(_), Some(_)) => bail!(6050204, "$fill takes partitionBy or partitionByFields, not both"),
        (Some(key @ (RawBsonRef::String(_) | RawBsonRef::Document(_))), _) => key,
        (Some(_), _) => bail!(TypeMismatch, "the partitionBy of $fill must be a string or a document"),
        (None, _) => by_fields.finish().into(),
    };
    let (functions, values, mut stages) = (functions.finish(), values.finish(), Vec::new());
    if !functions.is_empty() {
        let order = given[2].unwrap_or(RawBsonRef::Null);
        let windows =
            Builder::document_of([("partitionBy", partition), ("sortBy", order), ("output", functions.into())])?;
        stages = window::expand(windows.or_null(), context)?;
    }
    stages.extend((!values.is_empty()).then(|| stage("$addFields", values)).transpose()?);
    Ok(stages)
}
