//! Divides a read between the shards and the router.

use bson::raw::{RawBsonRef, RawDocument};
use bson::rawdoc;
use shardine_wire::{Doc, Result, bail};

use super::client::{self, has_operator, is_source};
use super::group::{Group, Phase};
use super::optimize::{all_of, name_of, narrowing, optimize};
use super::parse::{
    FIND_PROJECTION, MERGE_COUNTS, MERGE_GROUP, PARTIAL_GROUP, PARTIAL_SAMPLE, PATH_VALUES, counted, input_needed,
    parts, stage,
};
use super::reshape::Reshape;
use super::shorthand;
use super::stages::Sample;
use crate::expression::builder::Builder;
use crate::{Context, Projection, Sort, metadata};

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
    /// A first stage that makes its own documents. No shard is asked then.
    pub source: Option<Doc>,
    /// The stages that were split, if the read began as stages.
    pub whole: Vec<Doc>,
}

impl SplitPipeline {
    /// Splits a client's `aggregate`, and notes in `context` whether it needs metadata.
    pub fn new(stages: &[Doc], context: &mut Context) -> Result<SplitPipeline> {
        SplitPipeline::of(client::accept(stages, context)?, context)
    }

    /// The same read of what a view's stages give.
    pub fn behind(&self, view: &[Doc], context: &mut Context) -> Result<SplitPipeline> {
        let mut stages = client::accept(view, context)?;
        stages.extend(self.undivided()?.into_iter().filter(|stage| name_of(stage) != metadata::DETACH));
        SplitPipeline::of(stages, context)
    }

    /// Stages that give the same result in one place, from the documents of the collection or of the source.
    pub fn in_one_place(&self) -> Result<Vec<Doc>> {
        let mut stages = Vec::new();
        stages.extend((!self.filter.is_empty()).then(|| stage("$match", &self.filter)).transpose()?);
        stages.extend(self.sort.as_ref().map(|sort| stage("$sort", sort)).transpose()?);
        stages.extend(self.limit.map(|limit| counted("$limit", limit)).transpose()?);
        stages.extend(self.counts_only.then(|| shorthand::count("n".into())).transpose()?.into_iter().flatten());
        Ok([&stages[..], &self.shard_stages, &self.router_stages].concat())
    }

    fn undivided(&self) -> Result<Vec<Doc>> {
        if self.whole.is_empty() { self.in_one_place() } else { Ok(self.whole.clone()) }
    }

    fn of(whole: Vec<Doc>, context: &mut Context) -> Result<SplitPipeline> {
        let mut split = SplitPipeline::default();
        let stages = optimize(whole.clone())?;
        match stages.split_first() {
            Some((first, rest)) if is_source(name_of(first)) => {
                (split.source, split.router_stages) = (Some(first.clone()), rest.to_vec());
            }
            _ => split.share(&stages, context)?,
        }
        let is_text = |stage: &Doc| matches!(parts(stage), Ok(("$match", RawBsonRef::Document(filter))) if has_operator(filter, &["$text"]));
        let mut later = whole.iter().skip_while(|stage| name_of(stage) == "$match");
        if later.any(is_text) || whole.iter().filter(|stage| is_text(stage)).count() > 1 {
            bail!(17313, "a $match with $text must come first");
        }
        // A nested pipeline has metadata of its own.
        let readers = whole.iter().filter(|stage| !matches!(name_of(stage), "$lookup" | "$unionWith" | "$rankFusion"));
        split.keep_metadata_for(readers, context)?;
        Ok(SplitPipeline { whole, ..split })
    }

    fn keep_metadata_for<'a>(&mut self, readers: impl Iterator<Item = &'a Doc>, context: &mut Context) -> Result<()> {
        context.keeps_metadata = false;
        for reader in readers.filter(|reader| metadata::is_mentioned(reader)) {
            metadata::check_available(reader, self.source.as_ref().unwrap_or(&self.filter))?;
            context.keeps_metadata = true;
        }
        self.router_stages.extend(context.keeps_metadata.then(|| stage(metadata::DETACH, true)).transpose()?);
        Ok(())
    }

    fn share(&mut self, stages: &[Doc], context: &Context) -> Result<()> {
        let all = self.take_selection(stages)?;
        self.limit = input_needed(all);
        let is_stateless = |name| {
            matches!(name, "$match" | "$unwind" | "$redact" | PATH_VALUES | FIND_PROJECTION)
                || Reshape::NAMES.contains(&name)
        };
        let (stateless, rest) = all.split_at(all.iter().take_while(|stage| is_stateless(name_of(stage))).count());
        self.shard_stages = stateless.to_vec();
        if let Some((first, following)) = rest.split_first() {
            self.divide(first, following, context)?;
            self.router_stages.extend_from_slice(following);
        }
        // These read a document in place, and pass on no more of it than they must.
        let is_frugal = |name| {
            matches!(name, "$project" | "$replaceRoot" | "$replaceWith" | FIND_PROJECTION | PATH_VALUES | PARTIAL_GROUP)
        };
        if !self.counts_only
            && self.shard_stages.first().is_none_or(|first| !is_frugal(name_of(first)))
            && let Some(narrowing) = narrowing(all)?
        {
            self.shard_stages.insert(0, narrowing);
        }
        Ok(())
    }

    /// The result is any number of `{n}`, whose sum may be over the limit.
    pub fn count(filter: Doc, limit: Option<u64>) -> SplitPipeline {
        SplitPipeline { filter, limit, counts_only: true, ..SplitPipeline::default() }
    }

    /// The result is one `{v: value}` for each distinct value, in order.
    pub fn distinct(filter: Doc, path: &str, context: &mut Context) -> Result<SplitPipeline> {
        if path.contains('\0') {
            bail!(31032, "the key of distinct cannot have a NUL");
        }
        let (group, value) = (rawdoc! {"$group": {"_id": "$v"}}, rawdoc! {"$replaceWith": {"v": "$_id"}});
        SplitPipeline::of(
            vec![stage("$match", &filter)?, stage(PATH_VALUES, path)?, group.into(), value.into()],
            context,
        )
    }

    /// An empty sort or projection, or a limit of zero, is none. Checking the filter is left to the caller.
    pub fn find(
        filter: Doc,
        sort: Option<Doc>,
        projection: Option<Doc>,
        skip: u64,
        limit: Option<u64>,
        context: &mut Context,
    ) -> Result<SplitPipeline> {
        let sort = sort.filter(|sort| !sort.is_empty());
        sort.as_deref().map(|sort| Sort::parse(sort, context)).transpose()?;
        let mut split = SplitPipeline { filter, sort, ..SplitPipeline::default() };
        if let Some(projection) = projection.as_ref().filter(|projection| !projection.is_empty()) {
            split.shard_stages.push(find_projection(projection, &split.filter, context)?);
        }
        if skip > 0 {
            split.router_stages.push(counted("$skip", skip)?);
        }
        if let Some(limit @ 1..) = limit {
            split.limit = Some(skip.saturating_add(limit));
            split.router_stages.push(counted("$limit", limit)?);
        }
        split.keep_metadata_for(split.sort.clone().iter().chain(&projection), context)?;
        Ok(split)
    }

    /// Ends a find with a stage that reads metadata.
    pub fn showing(mut self, stage: Doc, context: &mut Context) -> Result<SplitPipeline> {
        self.router_stages.retain(|stage| name_of(stage) != metadata::DETACH);
        self.keep_metadata_for([&stage].into_iter(), context)?;
        self.shard_stages.push(stage);
        Ok(self)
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
        self.filter = all_of(filters)?;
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
                    counted("$limit", Sample::parse(argument, true, context)?.size as u64)?,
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
