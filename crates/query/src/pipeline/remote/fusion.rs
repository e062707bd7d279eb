//! `$rankFusion`: one order out of the orders of several pipelines, by reciprocal rank.

use std::collections::BTreeMap;

use bson::raw::{RawArrayBuf, RawBsonRef, RawDocument};
use bson::rawdoc;
use shardine_wire::{Code, Doc, Result, bail, error, field, fields};

use super::parse_stages;
use crate::pipeline::check_memory;
use crate::pipeline::client::{Checker, Owner};
use crate::pipeline::optimize::name_of;
use crate::pipeline::parse::parts;
use crate::{Context, Number, Sort, lookup, metadata};

/// Added to each rank, so that the first few places do not outweigh all others.
const RANK_OFFSET: f64 = 60.0;

pub struct RankFusion {
    /// In the order of their names.
    inputs: Vec<Input>,
    /// By the key of its `_id`, each document and its rank in each input.
    ranked: BTreeMap<Vec<u8>, (Doc, Vec<Option<i32>>)>,
    bytes: usize,
}

struct Input {
    name: String,
    stages: Vec<Doc>,
    weight: f64,
    documents: i32,
    /// The sort key and the rank of the last document, which an equal one shares.
    last: Option<(Vec<u8>, i32)>,
}

/// The document under `name`, having checked that its holder has only the `known` fields.
fn option<'a>(holder: &'a RawDocument, known: &[&str], name: &str) -> Result<Option<&'a RawDocument>> {
    if let Some((unknown, _)) = fields(holder).find(|(given, _)| !known.contains(&given.as_str())) {
        bail!(IDLUnknownField, "$rankFusion has no parameter '{unknown}'");
    }
    let value = field(holder, name).filter(|value| *value != RawBsonRef::Null);
    value
        .map(|value| value.as_document().ok_or_else(|| error!(TypeMismatch, "'{name}' must be a document")))
        .transpose()
}

fn only<'a>(holder: &'a RawDocument, name: &str) -> Result<&'a RawDocument> {
    option(holder, &[name], name)?.ok_or_else(|| error!(IDLFailedToParse, "$rankFusion needs '{name}'"))
}

impl RankFusion {
    /// `None` if the stage is of another kind.
    pub fn of(stage: &RawDocument) -> Result<Option<RankFusion>> {
        let ("$rankFusion", argument) = parts(stage)? else { return Ok(None) };
        RankFusion::parse(argument).map(Some)
    }

    pub(in crate::pipeline) fn parse(argument: RawBsonRef) -> Result<RankFusion> {
        const KNOWN: &[&str] = &["input", "combination", "scoreDetails"];
        let options = argument.as_document().ok_or_else(|| error!(FailedToParse, "$rankFusion takes a document"))?;
        if !matches!(field(options, "scoreDetails"), None | Some(RawBsonRef::Null | RawBsonRef::Boolean(_))) {
            bail!(TypeMismatch, "'scoreDetails' must be a boolean");
        }
        let input =
            option(options, KNOWN, "input")?.ok_or_else(|| error!(IDLFailedToParse, "$rankFusion needs 'input'"))?;
        let mut inputs = fields(only(input, "pipelines")?)
            .map(|(name, stages)| Input::parse(name.as_str(), stages))
            .collect::<Result<Vec<_>>>()?;
        if inputs.is_empty() {
            bail!(BadValue, "$rankFusion needs at least one pipeline");
        }
        inputs.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some(combination) = option(options, KNOWN, "combination")? {
            weigh(&mut inputs, only(combination, "weights")?)?;
        }
        Ok(RankFusion { inputs, ranked: BTreeMap::new(), bytes: 0 })
    }

    pub(in crate::pipeline) fn check(&self, checker: &mut Checker, context: &Context) -> Result<()> {
        for Input { name, stages, .. } in &self.inputs {
            match stages.iter().position(|stage| matches!(name_of(stage), "$rankFusion" | "$scoreFusion")) {
                Some(0) => bail!(10473002, "the pipeline '{name}' cannot be a fusion itself"),
                Some(_) => bail!(10170100, "a fusion must be the first stage"),
                None => checker.nested(stages, context, Owner::Command)?,
            }
            let adds_field = |stage: &Doc| {
                parts(stage).is_ok_and(|(_, options)| {
                    options.as_document().is_some_and(|options| {
                        field(options, "distanceField").or(field(options, "includeLocs")).is_some()
                    })
                })
            };
            let selects = |stage: &Doc| match name_of(stage) {
                "$geoNear" => !adds_field(stage),
                name => matches!(name, "$match" | "$sort" | "$skip" | "$limit" | "$sample"),
            };
            if !stages.iter().all(selects) {
                bail!(9191103, "the pipeline '{name}' may choose and order documents, but not change them");
            }
            if !stages.iter().any(|stage| matches!(name_of(stage), "$sort" | "$geoNear")) {
                bail!(9191100, "the pipeline '{name}' needs a $sort or a $geoNear");
            }
        }
        Ok(())
    }

    pub fn pipelines(&self) -> Vec<Vec<Doc>> {
        self.inputs.iter().map(|input| input.stages.clone()).collect()
    }

    /// Takes the next document of the pipeline at `place`.
    pub fn add(&mut self, place: usize, document: &Doc, context: &Context) -> Result<()> {
        let (rank, width) = (self.inputs[place].rank(document, context)?, self.inputs.len());
        let key = context.collation.key_of(lookup(document, "_id").unwrap_or(RawBsonRef::Null));
        let (_, ranks) = self.ranked.entry(key).or_insert_with(|| {
            self.bytes += document.size();
            (Doc::from(&**document), vec![None; width])
        });
        ranks[place] = Some(rank);
        check_memory("$rankFusion", self.bytes)
    }

    /// The best first, and equals in the order of their `_id`.
    pub fn finish(self, context: &Context) -> Vec<Doc> {
        let score = |ranks: &[Option<i32>]| {
            let terms = self.inputs.iter().zip(ranks).filter_map(|(input, rank)| Some((input.weight, (*rank)?)));
            terms.fold(0.0, |sum, (weight, rank)| sum + weight * (1.0 / (RANK_OFFSET + f64::from(rank))))
        };
        let mut scored: Vec<_> =
            self.ranked.values().map(|(document, ranks)| (score(ranks), document, ranks)).collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        let described = |(score, document, ranks): (f64, &Doc, &Vec<Option<i32>>)| {
            if !context.keeps_metadata {
                return document.clone();
            }
            let details: RawArrayBuf =
                self.inputs.iter().zip(ranks).map(|(input, rank)| input.describe(*rank)).collect();
            let description = "the sum of weight / (60 + rank) over the pipelines that gave the document";
            let details = rawdoc! {"value": score, "description": description, "details": details};
            metadata::attached(document, &rawdoc! {"score": score, "scoreDetails": details}).into()
        };
        scored.into_iter().map(described).collect()
    }
}

fn weigh(inputs: &mut [Input], weights: &RawDocument) -> Result<()> {
    if fields(weights).count() > inputs.len() {
        bail!(9460301, "$rankFusion has more weights than pipelines");
    }
    for (name, weight) in fields(weights) {
        let input = inputs.iter_mut().find(|input| input.name == name.as_str());
        let input = input.ok_or_else(|| error!(9967500, "there is no pipeline '{name}' to weigh"))?;
        input.weight = Number::of(weight).ok_or_else(|| error!(13118, "a weight must be a number"))?.to_f64();
        if input.weight < 0.0 || input.weight.is_nan() {
            bail!(9460300, "a weight cannot be negative");
        }
    }
    Ok(())
}

impl Input {
    fn parse(name: &str, stages: RawBsonRef) -> Result<Input> {
        let stages = parse_stages(stages, Code::TypeMismatch, Code::TypeMismatch)?;
        super::check_name(name)?;
        if stages.is_empty() {
            bail!(9834300, "the pipeline '{name}' is empty");
        }
        Ok(Input { name: name.to_owned(), stages, weight: 1.0, documents: 0, last: None })
    }

    fn rank(&mut self, document: &RawDocument, context: &Context) -> Result<i32> {
        self.documents = self.documents.saturating_add(1);
        let order = self.stages.iter().rev().find_map(|stage| field(stage, "$sort")?.as_document());
        let Some(order) = order.filter(|order| !metadata::is_mentioned(order)) else { return Ok(self.documents) };
        let mut key = Vec::new();
        Sort::parse(order, context)?.write_key(document, &mut key)?;
        self.last.take_if(|(last, _)| *last != key);
        Ok(self.last.get_or_insert((key, self.documents)).1)
    }

    fn describe(&self, rank: Option<i32>) -> bson::RawDocumentBuf {
        match rank {
            Some(rank) => {
                rawdoc! {"inputPipelineName": &*self.name, "rank": rank, "weight": self.weight, "details": []}
            }
            None => rawdoc! {"inputPipelineName": &*self.name, "rank": "NA"},
        }
    }
}
