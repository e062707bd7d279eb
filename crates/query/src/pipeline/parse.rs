//! From the documents that describe stages to stages.

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Doc, Error, Result, bail, error, fields};

use super::bucket_auto::BucketAuto;
use super::distinct::PathValues;
use super::group::{Group, Phase};
use super::redact::Redact;
use super::reshape::{Reshape, ReshapeStage};
use super::stages::{Detach, Limit, Match, Sample, Skip, SortStage};
use super::unwind::Unwind;
use super::{Stage, series};
use crate::expression::builder::Builder;
use crate::{Context, as_i64, display, metadata};

// The stages that a split makes. They trust their input, so a client may not name them.
pub(super) const INTERNAL_PREFIX: &str = "$_shardine";
pub(super) const PARTIAL_GROUP: &str = "$_shardinePartialGroup";
pub(super) const MERGE_GROUP: &str = "$_shardineMergeGroup";
pub(super) const MERGE_COUNTS: &str = "$_shardineMergeCounts";
pub(super) const PARTIAL_SAMPLE: &str = "$_shardinePartialSample";
pub(super) const FIND_PROJECTION: &str = "$_shardineFindProjection";
pub(super) const PATH_VALUES: &str = "$_shardinePathValues";

/// The stage with a count, such as `{$limit: 5}`.
pub(super) fn counted(name: &str, count: u64) -> Result<Doc> {
    stage(name, i64::try_from(count).unwrap_or(i64::MAX))
}

/// The document `{name: argument}`.
pub(super) fn stage<'a>(name: &str, argument: impl Into<RawBsonRef<'a>>) -> Result<Doc> {
    let mut stage = Builder::default();
    stage.append(name, argument.into())?;
    Ok(stage.into_document().into())
}

/// A stage's name and argument.
pub(super) fn parts(stage: &RawDocument) -> Result<(&str, RawBsonRef<'_>)> {
    let mut fields = fields(stage);
    match (fields.next(), fields.next()) {
        (Some((name, argument)), None) => Ok((name.as_str(), argument)),
        _ => bail!(40323, "a pipeline stage must have exactly one field"),
    }
}

/// Compiles expanded stages.
pub(super) fn compile(stages: &[Doc], context: &Context) -> Result<Vec<Box<dyn Stage>>> {
    (0..stages.len()).map(|index| compile_one(&stages[index], &stages[index + 1..], context)).collect()
}

fn compile_one(stage: &RawDocument, following: &[Doc], context: &Context) -> Result<Box<dyn Stage>> {
    let (name, argument) = parts(stage)?;
    if let Some(stage) = series::compile(name, argument, context) {
        return stage;
    }
    Ok(match name {
        "$match" => Box::new(Match::parse(argument, context)?),
        "$skip" => Box::new(Skip(skip(argument)?)),
        "$limit" => Box::new(Limit(limit(argument)?)),
        "$sort" => Box::new(SortStage::parse(argument, input_needed(following), context)?),
        "$sample" => Box::new(Sample::parse(argument, false, context)?),
        PARTIAL_SAMPLE => Box::new(Sample::parse(argument, true, context)?),
        "$unwind" => Box::new(Unwind::parse(argument)?),
        "$group" => Box::new(Group::parse(argument, Phase::Whole, context)?),
        PARTIAL_GROUP => Box::new(Group::parse(argument, Phase::Partial, context)?),
        MERGE_GROUP => Box::new(Group::parse(argument, Phase::Merge, context)?),
        MERGE_COUNTS => Box::new(Group::parse(argument, Phase::MergeCounts, context)?),
        "$redact" => Box::new(Redact::parse(argument, context)?),
        "$bucketAuto" => Box::new(BucketAuto::parse(argument, context)?),
        metadata::DETACH => Box::new(Detach),
        PATH_VALUES => Box::new(PathValues::parse(argument)?),
        FIND_PROJECTION => Box::new(ReshapeStage::new(Reshape::parse_find(argument, context)?, context)),
        _ => {
            Box::new(ReshapeStage::new(Reshape::parse(name, argument, context).ok_or_else(|| unknown(name))??, context))
        }
    })
}

pub(super) fn unknown(name: &str) -> Error {
    error!(40324, "there is no pipeline stage '{name}'")
}

fn skip(argument: RawBsonRef) -> Result<u64> {
    natural(argument).ok_or_else(|| error!(5107200, "$skip takes a count, not {}", display(argument)))
}

fn limit(argument: RawBsonRef) -> Result<u64> {
    match natural(argument) {
        None => bail!(5107201, "$limit takes a count, not {}", display(argument)),
        Some(0) => bail!(15958, "$limit must be positive"),
        Some(limit) => Ok(limit),
    }
}

pub(super) fn natural(value: RawBsonRef) -> Option<u64> {
    as_i64(value)?.try_into().ok()
}

/// How many documents the stages can use at most, if a `$limit` comes before anything that changes their number.
pub(super) fn input_needed(stages: &[Doc]) -> Option<u64> {
    let mut skipped = 0u64;
    for stage in stages {
        match parts(stage).ok()? {
            ("$limit", count) => return Some(skipped.saturating_add(natural(count)?)),
            ("$skip", count) => skipped = skipped.saturating_add(natural(count)?),
            (name, _) if Reshape::NAMES.contains(&name) => {}
            _ => break,
        }
    }
    None
}
