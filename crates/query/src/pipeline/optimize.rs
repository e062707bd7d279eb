//! Rewrites a pipeline so that less goes through it: conditions, sorts and limits move forward, and fields that nothing needs
//! are dropped early. The result is the same, but for the order of what a sort holds equal.

use bson::raw::{RawArrayBuf, RawBsonRef, RawDocument};
use shardine_wire::{Doc, Result, fields, items};

use super::dependencies::{Names, condition_reads, fields_needed, preserves, root};
use super::parse::{parts, stage};
use super::reshape::Reshape;
use crate::expression::builder::Builder;
use crate::{check_field_path, metadata};

/// Placing a condition looks at each stage before it, so a filter with more stays whole.
const CONDITIONS_MAX: usize = 64;

pub(super) fn optimize(stages: Vec<Doc>) -> Result<Vec<Doc>> {
    let mut optimized: Vec<Doc> = Vec::with_capacity(stages.len());
    for next in stages {
        match parts(&next)? {
            ("$match", RawBsonRef::Document(filter)) if !optimized.is_empty() => place_filter(filter, &mut optimized)?,
            ("$skip" | "$limit", _) => {
                let passed = optimized.iter().rev().take_while(|stage| makes_one_of_each(stage)).count();
                optimized.insert(optimized.len() - passed, next);
            }
            ("$sort", RawBsonRef::Document(order)) if !metadata::is_mentioned(order) => {
                let keeps_keys =
                    |stage: &Doc| fields(order).all(|(path, _)| preserves(stage, root(path.as_str())) == Some(true));
                let passed =
                    optimized.iter().rev().take_while(|stage| makes_one_of_each(stage) && keeps_keys(stage)).count();
                optimized.insert(optimized.len() - passed, next);
            }
            _ => optimized.push(next),
        }
    }
    Ok(optimized)
}

pub(super) fn name_of(stage: &RawDocument) -> &str {
    parts(stage).map_or("", |(name, _)| name)
}

fn makes_one_of_each(stage: &RawDocument) -> bool {
    Reshape::NAMES.contains(&name_of(stage)) || matches!(name_of(stage), "$lookup" | "$graphLookup")
}

/// Puts each condition of a filter before the stages that make no difference to it.
fn place_filter(filter: &RawDocument, stages: &mut Vec<Doc>) -> Result<()> {
    let mut conditions = Vec::new();
    split_conditions(filter, &mut conditions)?;
    if conditions.len() > CONDITIONS_MAX {
        conditions = vec![filter.into()];
    }
    let mut placed: Vec<(usize, Doc)> = conditions.into_iter().map(|one| (earliest_place(&one, stages), one)).collect();
    placed.sort_by_key(|(place, _)| *place);
    for together in placed.chunk_by(|a, b| a.0 == b.0).rev() {
        let filter = all_of(together.iter().map(|(_, condition)| condition.clone()).collect())?;
        stages.insert(together[0].0, stage("$match", &filter)?);
    }
    Ok(())
}

fn split_conditions(filter: &RawDocument, conditions: &mut Vec<Doc>) -> Result<()> {
    for (name, value) in fields(filter) {
        match (name.as_str(), value) {
            ("$and", RawBsonRef::Array(clauses)) => items(clauses)
                .filter_map(RawBsonRef::as_document)
                .try_for_each(|clause| split_conditions(clause, conditions))?,
            (name, _) => conditions.push(stage(name, value)?),
        }
    }
    Ok(())
}

fn earliest_place(condition: &RawDocument, stages: &[Doc]) -> usize {
    let mut names = Names::new();
    if fields(condition).try_for_each(|(name, value)| condition_reads(name.as_str(), value, &mut names)).is_none() {
        return stages.len();
    }
    // An expression may fail on a document that an earlier stage would have dropped.
    let may_fail = crate::element::mentions(condition, &|name, _| name == "$expr");
    let can_pass = |stage: &Doc| match name_of(stage) {
        "$match" | "$unwind" if may_fail => false,
        "$match" | "$sort" => true,
        _ => !names.is_empty() && names.iter().all(|name| preserves(stage, name) == Some(true)),
    };
    let barrier = stages.iter().rposition(|stage| !can_pass(stage)).map_or(0, |place| place + 1);
    barrier + stages[barrier..].iter().take_while(|stage| name_of(stage) == "$match").count()
}

pub(super) fn all_of(mut filters: Vec<Doc>) -> Result<Doc> {
    if filters.len() > 1 {
        stage("$and", &*RawArrayBuf::from_iter(&filters))
    } else {
        Ok(filters.pop().unwrap_or_default())
    }
}

/// A stage that keeps only the fields that `stages` need, if they need only some.
pub(super) fn narrowing(stages: &[Doc]) -> Result<Option<Doc>> {
    let Some(names) = fields_needed(stages).filter(|names| names.iter().all(|name| check_field_path(name).is_ok()))
    else {
        return Ok(None);
    };
    let mut projection = Builder::default();
    names.iter().filter(|name| **name != "_id").try_for_each(|name| projection.append(name, true.into()))?;
    projection.append("_id", (names.is_empty() || names.contains("_id")).into())?;
    stage("$project", projection.finish()).map(Some)
}
