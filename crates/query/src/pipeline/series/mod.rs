//! The stages that work along a sorted series: `$setWindowFields`, `$fill` and `$densify`. Each becomes an ordinary
//! `$sort`, which shards and indexes can serve, and a stage that relies on that order.

mod axis;
mod calculus;
mod densify;
mod fill;
mod frame;
mod function;
mod moments;
mod sliding;
mod window;

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Doc, Result, error, fields, items};

use self::densify::Densify;
use self::window::Windows;
use super::Stage;
use super::parse::stage;
use crate::expression::builder::Builder;
use crate::expression::call::{FAILED_TO_PARSE, UNKNOWN_FIELD, parameters};
use crate::expression::{Value, is_nullish};
use crate::{Context, check_field_path};

const WINDOWS: &str = "$_shardineWindows";
const DENSIFY: &str = "$_shardineDensify";

/// Gives a function's value for each document of a partition, by its position. It is asked for them in order.
type Column<'a> = Box<dyn FnMut(usize) -> Result<Value<'static>> + 'a>;

/// Rewrites one of these stages as a sort and what follows it. `None` if the stage is of another kind.
pub(super) fn expand(name: &str, argument: RawBsonRef, context: &Context) -> Option<Result<Vec<Doc>>> {
    Some(match name {
        "$setWindowFields" => window::expand(argument, context),
        "$fill" => fill::expand(argument, context),
        "$densify" => densify::expand(argument, context),
        _ => return None,
    })
}

/// Compiles an internal stage that [`expand`] made.
pub(super) fn compile(name: &str, argument: RawBsonRef, context: &Context) -> Option<Result<Box<dyn Stage>>> {
    Some(match name {
        WINDOWS => Windows::parse(argument, context).map(|stage| Box::new(stage) as _),
        DENSIFY => Densify::parse(argument, context).map(|stage| Box::new(stage) as _),
        _ => return None,
    })
}

/// The value of each option of a stage, in the order of `names`. A null one counts as left out.
fn options<'a>(
    stage: &str,
    argument: RawBsonRef<'a>,
    names: &'static [(&'static str, i32)],
) -> Result<Vec<Option<RawBsonRef<'a>>>> {
    let given = parameters(FAILED_TO_PARSE, UNKNOWN_FIELD, names).read(stage, argument)?;
    Ok(given.into_iter().map(|value| value.filter(|value| !is_nullish(*value))).collect())
}

fn document<'a>(option: &str, value: Option<RawBsonRef<'a>>) -> Result<&'a RawDocument> {
    let value = value.ok_or_else(|| error!(IDLFailedToParse, "'{option}' is needed"))?;
    value.as_document().ok_or_else(|| error!(TypeMismatch, "'{option}' must be a document"))
}

fn string<'a>(option: &str, value: Option<RawBsonRef<'a>>) -> Result<&'a str> {
    let value = value.ok_or_else(|| error!(IDLFailedToParse, "'{option}' is needed"))?;
    value.as_str().ok_or_else(|| error!(TypeMismatch, "'{option}' takes a string"))
}

fn partition_paths(value: Option<RawBsonRef<'_>>) -> Result<Vec<&str>> {
    let Some(value) = value else { return Ok(Vec::new()) };
    let paths = value.as_array().ok_or_else(|| error!(TypeMismatch, "'partitionByFields' must be an array"))?;
    let path = |path| string("partitionByFields", Some(path)).and_then(|path| check_field_path(path).map(|()| path));
    items(paths).map(path).collect()
}

/// A `$sort` by some paths, ascending, and then in another order. There is none if both are empty.
fn sort_stage(leading: &[&str], order: Option<&RawDocument>) -> Result<Option<Doc>> {
    let mut sort = Builder::default();
    for (index, path) in leading.iter().enumerate() {
        if !leading[..index].contains(path) {
            sort.append(path, 1.into())?;
        }
    }
    for (path, direction) in order.into_iter().flat_map(fields).filter(|(path, _)| !leading.contains(&path.as_str())) {
        sort.append(path.as_str(), direction)?;
    }
    Some(sort.finish()).filter(|sort| !sort.is_empty()).map(|sort| stage("$sort", sort)).transpose()
}
