//! From the documents that describe stages to stages.

use bson::raw::{RawBsonRef, RawDocument};
use bson::rawdoc;
use shardine_wire::{Code, Doc, Error, Result, bail, error, fields};

use super::distinct::PathValues;
use super::group::{Group, Phase};
use super::reshape::{Reshape, ReshapeStage};
use super::stages::{Limit, Match, Sample, Skip, SortStage};
use super::unwind::Unwind;
use super::{Stage, geo_near, series};
use crate::expression::builder::Builder;
use crate::{Context, as_i64, display};

/// MongoDB's limit. It also bounds our recursion, since each stage calls the next.
const STAGES_MAX: usize = 1000;

// The stages that a split makes. They trust their input, so a client may not name them.
const INTERNAL_PREFIX: &str = "$_shardine";
pub(super) const PARTIAL_GROUP: &str = "$_shardinePartialGroup";
pub(super) const MERGE_GROUP: &str = "$_shardineMergeGroup";
pub(super) const MERGE_COUNTS: &str = "$_shardineMergeCounts";
pub(super) const PARTIAL_SAMPLE: &str = "$_shardinePartialSample";
pub(super) const FIND_PROJECTION: &str = "$_shardineFindProjection";
pub(super) const PATH_VALUES: &str = "$_shardinePathValues";

/// MongoDB's other stages.
const UNSUPPORTED: &str = "$bucket $bucketAuto $changeStream $changeStreamSplitLargeEvent $collStats $currentOp \
    $densify $documents $facet $fill $geoNear $graphLookup $indexStats $listCatalog $listClusterCatalog \
    $listLocalSessions $listSampledQueries $listSearchIndexes $listSessions $lookup $merge $out $planCacheStats \
    $querySettings $queryStats $rankFusion $redact $rerank $score $scoreFusion $search $searchMeta $setWindowFields \
    $shardedDataDistribution $unionWith $vectorSearch";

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

/// Refuses what only our own code may write, and expands the rest.
pub(super) fn client_stages(stages: &[Doc], context: &Context) -> Result<Vec<Doc>> {
    if stages.len() > STAGES_MAX {
        bail!(7749501, "a pipeline may have at most {STAGES_MAX} stages");
    }
    for stage in stages {
        let (name, _) = parts(stage)?;
        if name.starts_with(INTERNAL_PREFIX) {
            return Err(refuse(name));
        }
    }
    expand(stages, context)
}

/// Rewrites the stages that are shorthand for a `$group`.
pub(super) fn expand(stages: &[Doc], context: &Context) -> Result<Vec<Doc>> {
    let mut expanded = Vec::with_capacity(stages.len());
    for stage in stages {
        match parts(stage)? {
            ("$count", name) => expanded.extend(count(name)?),
            ("$sortByCount", key) => expanded.extend(sort_by_count(key)?),
            ("$geoNear", argument) => expanded.extend(geo_near::expand(argument, context)?),
            (name, argument) => {
                expanded.extend(series::expand(name, argument, context).unwrap_or_else(|| Ok(vec![stage.clone()]))?)
            }
        }
    }
    Ok(expanded)
}

fn count(name: RawBsonRef) -> Result<[Doc; 2]> {
    let name = match name.as_str() {
        None => bail!(40156, "$count takes the name of a field"),
        Some("") => bail!(40157, "the field of $count needs a name"),
        Some(name) if name.starts_with('$') => bail!(40158, "the field of $count cannot start with '$'"),
        Some(name) if name.contains('\0') => bail!(40159, "the field of $count cannot have a NUL"),
        Some(name) if name.contains('.') => bail!(40160, "the field of $count cannot have a dot"),
        Some("_id") => bail!(9039800, "the field of $count cannot be _id"),
        Some(name) => name,
    };
    Ok([counting_group(RawBsonRef::Null, name)?, stage("$unset", "_id")?])
}

fn sort_by_count(key: RawBsonRef) -> Result<[Doc; 2]> {
    let (lead, code) = match key {
        RawBsonRef::Document(document) => (fields(document).next().map_or("", |(name, _)| name.as_str()), 40147),
        RawBsonRef::String(path) => (path, 40148),
        _ => ("", 40149),
    };
    if !lead.starts_with('$') {
        return Err(Error::new(Code(code), "$sortByCount takes a $path or an operator"));
    }
    Ok([counting_group(key, "count")?, rawdoc! {"$sort": {"count": -1}}.into()])
}

fn counting_group(key: RawBsonRef, name: &str) -> Result<Doc> {
    let mut group = Builder::default();
    group.append("_id", key)?;
    group.append(name, RawBsonRef::Document(&rawdoc! {"$sum": 1}))?;
    stage("$group", group.finish())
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
        "$sample" => Box::new(Sample::parse(argument, false)?),
        PARTIAL_SAMPLE => Box::new(Sample::parse(argument, true)?),
        "$unwind" => Box::new(Unwind::parse(argument)?),
        "$group" => Box::new(Group::parse(argument, Phase::Whole, context)?),
        PARTIAL_GROUP => Box::new(Group::parse(argument, Phase::Partial, context)?),
        MERGE_GROUP => Box::new(Group::parse(argument, Phase::Merge, context)?),
        MERGE_COUNTS => Box::new(Group::parse(argument, Phase::MergeCounts, context)?),
        PATH_VALUES => Box::new(PathValues::parse(argument)?),
        FIND_PROJECTION => Box::new(ReshapeStage::new(Reshape::parse_find(argument, context)?)),
        _ => Box::new(ReshapeStage::new(Reshape::parse(name, argument, context).ok_or_else(|| refuse(name))??)),
    })
}

pub(super) fn is_unsupported(name: &str) -> bool {
    UNSUPPORTED.split(' ').any(|known| known == name)
}

fn refuse(name: &str) -> Error {
    if is_unsupported(name) {
        Error::unsupported(format_args!("the stage {name}"))
    } else {
        error!(40324, "there is no pipeline stage '{name}'")
    }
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

fn natural(value: RawBsonRef) -> Option<u64> {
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
