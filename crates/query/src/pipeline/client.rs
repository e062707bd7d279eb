//! Accepts a client's pipeline: every stage is well formed and stands where it may, in nested pipelines too.

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Code, Doc, Error, Result, bail, error, fields, items};

use super::parse::{self, INTERNAL_PREFIX, parts};
use super::remote::{RankFusion, Remote};
use super::shorthand;
use crate::{Context, Expression};

/// MongoDB's limits. They also bound our recursion, since each stage calls the next.
const STAGES_MAX: usize = 1000;
pub(super) const NESTING_MAX: usize = 20;

/// The stages that take no input. The router makes their documents.
const SOURCES: &str = "$collStats $currentOp $documents $indexStats $listCatalog $listClusterCatalog \
    $listLocalSessions $listSampledQueries $listSessions $planCacheStats $querySettings $queryStats $rankFusion \
    $shardedDataDistribution";

const UNSUPPORTED: &str = "$changeStream $changeStreamSplitLargeEvent $listSearchIndexes $rerank $score \
    $scoreFusion $search $searchMeta $vectorSearch";

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

pub fn is_source(name: &str) -> bool {
    is_among(SOURCES, name)
}

/// Whether it is one of MongoDB's stages that cannot be checked on its own.
pub(super) fn needs_more_than_input(name: &str) -> bool {
    is_source(name) || is_among(UNSUPPORTED, name) || Remote::NAMES.contains(&name) || name == "$geoNear"
}

/// What a pipeline belongs to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Command,
    View,
    Lookup,
    Union,
    Facet,
}

/// Returns the stages with their shorthand expanded.
pub(super) fn accept(stages: &[Doc], context: &Context) -> Result<Vec<Doc>> {
    Checker::default().pipeline(stages, context, Owner::Command)
}

pub fn check_view(stages: &[Doc], context: &Context) -> Result<()> {
    Checker::default().pipeline(stages, context, Owner::View).map(drop)
}

#[derive(Default)]
pub(super) struct Checker {
    depth: usize,
    is_in_facet: bool,
}

impl Checker {
    pub fn nested(&mut self, stages: &[Doc], context: &Context, owner: Owner) -> Result<()> {
        if self.depth == NESTING_MAX {
            bail!(232, "pipelines may nest at most {NESTING_MAX} deep");
        }
        self.depth += 1;
        let was_in_facet = self.is_in_facet;
        self.is_in_facet |= owner == Owner::Facet;
        self.pipeline(stages, context, owner)?;
        (self.depth, self.is_in_facet) = (self.depth - 1, was_in_facet);
        Ok(())
    }

    fn pipeline(&mut self, stages: &[Doc], context: &Context, owner: Owner) -> Result<Vec<Doc>> {
        if stages.len() > STAGES_MAX {
            bail!(7749501, "a pipeline may have at most {STAGES_MAX} stages");
        }
        let mut expanded = Vec::with_capacity(stages.len());
        for stage in stages {
            let (name, argument) = parts(stage)?;
            if name.starts_with(INTERNAL_PREFIX) {
                return Err(parse::unknown(name));
            }
            check_owner(name, owner)?;
            if self.is_in_facet && name != "$documents" {
                check_owner(name, Owner::Facet)?;
            }
            if is_among(UNSUPPORTED, name) {
                return Err(Error::unsupported(format_args!("the stage {name}")));
            }
            if matches!((name, argument), ("$match", RawBsonRef::Document(filter)) if has_operator(filter, &["$where"]))
            {
                bail!(BadValue, "$match cannot use $where");
            }
            let steps = shorthand::expand(stage, context)?;
            match Remote::parse(stage, context) {
                Some(remote) => remote?.check(self, context)?,
                None if name == "$documents" => drop(Expression::parse(argument, context)?),
                None if name == "$rankFusion" => RankFusion::parse(argument)?.check(self, context)?,
                None if is_source(name) => {}
                None => drop(parse::compile(&steps, context)?),
            }
            expanded.extend(steps);
        }
        let does_nothing =
            |stage: &&Doc| matches!(parts(stage), Ok(("$match", RawBsonRef::Document(filter))) if filter.is_empty());
        let idle = stages.iter().take_while(does_nothing).count();
        for (place, stage) in stages.iter().enumerate() {
            let is_first = place == 0 || place == idle && parts(stage)?.0 == "$geoNear";
            check_place(stage, is_first && owner != Owner::Facet, place + 1 == stages.len())?;
        }
        Ok(expanded)
    }
}

fn check_owner(name: &str, owner: Owner) -> Result<()> {
    let writes = matches!(name, "$out" | "$merge");
    let code = match owner {
        Owner::View if writes || name == "$changeStream" => 167,
        Owner::Lookup if writes || name == "$changeStream" => 51047,
        Owner::Union if writes || name == "$changeStream" => 31441,
        Owner::Facet
            if writes
                || is_source(name)
                || matches!(name, "$facet" | "$geoNear")
                || name.starts_with("$changeStream") =>
        {
            40600
        }
        _ => return Ok(()),
    };
    Err(Error::new(Code(code), format!("{name} cannot be used in a view or in a nested pipeline of this kind")))
}

fn check_place(stage: &RawDocument, is_first: bool, is_last: bool) -> Result<()> {
    match parts(stage)? {
        (name @ ("$out" | "$merge"), _) if !is_last => bail!(40601, "{name} must be the last stage"),
        ("$geoNear", _) if !is_first => bail!(40603, "$geoNear must be the first stage"),
        ("$rankFusion", _) if !is_first => bail!(10170100, "$rankFusion must be the first stage"),
        (name, _) if !is_first && is_source(name) => bail!(40602, "{name} must be the first stage"),
        ("$match", RawBsonRef::Document(filter)) if has_operator(filter, &["$near", "$nearSphere", "$geoNear"]) => {
            bail!(5626500, "$match cannot sort by distance: use $geoNear")
        }
        _ => Ok(()),
    }
}

/// Whether a filter uses one of these operators, at its top or on a path.
pub(super) fn has_operator(filter: &RawDocument, operators: &[&str]) -> bool {
    fields(filter).any(|(name, value)| match (name.as_str(), value) {
        (name, _) if operators.contains(&name) => true,
        ("$and" | "$or" | "$nor", RawBsonRef::Array(clauses)) => {
            items(clauses).filter_map(RawBsonRef::as_document).any(|clause| has_operator(clause, operators))
        }
        (path, RawBsonRef::Document(tests)) if !path.starts_with('$') => {
            fields(tests).any(|(name, _)| operators.contains(&name.as_str()))
        }
        _ => false,
    })
}

/// What a `$documents` stage lists, or `None` for another stage.
pub fn listed_documents(stage: &RawDocument, context: &Context) -> Result<Option<Vec<Doc>>> {
    let ("$documents", argument) = parts(stage)? else { return Ok(None) };
    let (expression, nothing) = (Expression::parse(argument, context)?, Doc::default());
    let listed = expression.evaluate(&nothing)?;
    let listed = listed.or_null().as_array().ok_or_else(|| error!(5858203, "$documents takes an array"))?;
    let document = |item: RawBsonRef| item.as_document().map(Doc::from);
    let documents: Option<_> = items(listed).map(document).collect();
    documents.map(Some).ok_or_else(|| error!(40228, "each item of $documents must be a document"))
}
