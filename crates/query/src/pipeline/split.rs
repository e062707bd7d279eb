//! Divides a read between the shards and the router.

use bson::raw::{RawArrayBuf, RawBsonRef, RawDocument};
use bson::rawdoc;
use shardine_wire::{Doc, Result, bail};

use super::group::{Group, Phase};
use super::parse::{
    self, FIND_PROJECTION, MERGE_COUNTS, MERGE_GROUP, PARTIAL_GROUP, PARTIAL_SAMPLE, PATH_VALUES, input_needed, parts,
    stage,
};
use super::reshape::Reshape;
use super::stages::Sample;
use crate::expression::builder::Builder;
use crate::{Context, Projection, Sort};

/// Each shard selects by `filter`, in `sort` order, at most `limit` documents, and runs `shard_stages` over them. The
/// router merges the shards' streams and runs `router_stages`. A shard may do its part in any number of pieces.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SplitPipeline {
    pub filter: Doc,
    /// Also the order of the merge, by keys taken before `shard_stages`, which then are not blocking.
    pub sort: Option<Doc>,
    pub limit: Option<u64>,
    pub shard_stages: Vec<Doc>,
    pub router_stages: Vec<Doc>,
    /// If set, `shard_stages` is empty and shards send not documents but their number, as any number of `{n}`.
    pub counts_only: bool,
}

impl SplitPipeline {
    /// Splits a client's `aggregate`.
    pub fn new(stages: &[Doc], context: &Context) -> Result<SplitPipeline> {
        let stages = parse::client_stages(stages, context)?;
        parse::compile(&stages, context)?;
        let mut split = SplitPipeline::default();
        let rest = split.take_selection(&stages)?;
        split.limit = input_needed(rest);
        let is_stateless = |name| matches!(name, "$match" | "$unwind") || Reshape::NAMES.contains(&name);
        let count = rest.iter().take_while(|stage| parts(stage).is_ok_and(|(name, _)| is_stateless(name))).count();
        let (stateless, rest) = rest.split_at(count);
        split.shard_stages = stateless.to_vec();
        if let Some((first, following)) = rest.split_first() {
            split.divide(first, following, context)?;
            split.router_stages.extend_from_slice(following);
        }
        Ok(split)
    }

    /// The result is one `{v: value}` for each distinct value, in order.
    pub fn distinct(filter: Doc, path: &str) -> Result<SplitPipeline> {
        if path.contains('\0') {
            bail!(31032, "the key of distinct cannot have a NUL");
        }
        let group = rawdoc! {"_id": "$v"};
        Ok(SplitPipeline {
            filter,
            shard_stages: vec![stage(PATH_VALUES, path)?, stage(PARTIAL_GROUP, &*group)?],
            router_stages: vec![stage(MERGE_GROUP, &*group)?, rawdoc! {"$replaceWith": {"v": "$_id"}}.into()],
            ..SplitPipeline::default()
        })
    }

    /// An empty sort or projection, or a limit of zero, is none. Checking the filter is left to the caller.
    pub fn find(
        filter: Doc,
        sort: Option<Doc>,
        projection: Option<Doc>,
        skip: u64,
        limit: Option<u64>,
        context: &Context,
    ) -> Result<SplitPipeline> {
        let sort = sort.filter(|sort| !sort.is_empty());
        sort.as_deref().map(|sort| Sort::parse(sort, context)).transpose()?;
        let mut split = SplitPipeline { filter, sort, ..SplitPipeline::default() };
        if let Some(projection) = projection.filter(|projection| !projection.is_empty()) {
            split.shard_stages.push(find_projection(&projection, &split.filter, context)?);
        }
        if skip > 0 {
            split.router_stages.push(counted("$skip", skip)?);
        }
        if let Some(limit @ 1..) = limit {
            split.limit = Some(skip.saturating_add(limit));
            split.router_stages.push(counted("$limit", limit)?);
        }
        Ok(split)
    }

    /// Takes the leading stages that an index may serve: filters, and one sort among them. Returns the others.
    fn take_selection<'a>(&mut self, mut stages: &'a [Doc]) -> Result<&'a [Doc]> {
        let mut filters = Vec::new();
        while let Some((first, rest)) = stages.split_first() {
            match parts(first)? {
                ("$match", RawBsonRef::Document(filter)) if filter.is_empty() => {}
                ("$match", RawBsonRef::Document(filter)) => filters.push(first.nested(filter)),
                ("$sort", RawBsonRef::Document(sort)) if self.sort.is_none() => self.sort = Some(first.nested(sort)),
                _ => break,
            }
            stages = rest;
        }
        self.filter = if filters.len() > 1 {
            let mut clauses = RawArrayBuf::new();
            filters.iter().for_each(|filter| clauses.push(RawBsonRef::Document(filter)));
            stage("$and", &*clauses)?
        } else {
            filters.pop().unwrap_or_default()
        };
        Ok(stages)
    }

    /// Places the first stage that must see every shard's documents, and lets the shards do what they can of it.
    fn divide(&mut self, first: &Doc, following: &[Doc], context: &Context) -> Result<()> {
        match (parts(first)?, input_needed(following)) {
            (("$group", argument), _) => {
                let group = Group::parse(argument, Phase::Whole, context)?;
                if self.sort.is_some() && group.depends_on_order() {
                    self.router_stages.push(first.clone());
                    return Ok(());
                }
                self.sort = None;
                self.counts_only = self.shard_stages.is_empty() && group.only_counts();
                if !self.counts_only {
                    self.shard_stages.push(stage(PARTIAL_GROUP, argument)?);
                }
                self.router_stages.push(stage(if self.counts_only { MERGE_COUNTS } else { MERGE_GROUP }, argument)?);
            }
            (("$sample", argument), _) => {
                self.sort = None;
                self.shard_stages.push(stage(PARTIAL_SAMPLE, argument)?);
                self.router_stages = vec![
                    rawdoc! {"$sort": {"rank": 1}}.into(),
                    counted("$limit", Sample::parse(argument, true)?.size as u64)?,
                    stage("$replaceWith", "$document")?,
                ];
            }
            (("$sort", _), Some(needed)) if self.sort.is_none() => {
                self.shard_stages.extend([first.clone(), counted("$limit", needed)?]);
                self.router_stages.push(first.clone());
            }
            _ => self.router_stages.push(first.clone()),
        }
        Ok(())
    }
}

fn find_projection(projection: &RawDocument, filter: &RawDocument, context: &Context) -> Result<Doc> {
    let mut argument = Builder::default();
    argument.append("projection", projection.into())?;
    if Projection::parse(projection, context)?.is_positional() {
        argument.append("filter", filter.into())?;
    }
    stage(FIND_PROJECTION, argument.finish())
}

fn counted(name: &str, count: u64) -> Result<Doc> {
    stage(name, i64::try_from(count).unwrap_or(i64::MAX))
}
