//! The stages that make one document of each document, which are also those that an update may use.

use bson::raw::{RawArray, RawBsonRef, RawDocument, RawDocumentBuf};
use shardine_wire::{Doc, Result, bail, error, fields, items};

use super::client::needs_more_than_input;
use super::parse;
use super::{Sink, Stage};
use crate::expression::builder::Builder;
use crate::projection::{self, tree::Tree};
use crate::{Context, Expression, Filter, Pipeline, Projection, lookup, metadata, type_name};

#[derive(Debug)]
pub(super) enum Reshape {
    Fields(Tree),
    Root(Expression),
    Find(Projection, Filter),
}

impl Reshape {
    pub const NAMES: [&str; 6] = ["$project", "$addFields", "$set", "$unset", "$replaceRoot", "$replaceWith"];

    /// `None` if the stage is of another kind.
    pub fn parse(name: &str, argument: RawBsonRef, context: &Context) -> Option<Result<Reshape>> {
        Some(match name {
            "$project" => projection::project(argument, context).map(Reshape::Fields),
            "$addFields" | "$set" => projection::add_fields(argument, context).map(Reshape::Fields),
            "$unset" => projection::unset(argument).map(Reshape::Fields),
            "$replaceRoot" => new_root(argument).and_then(|root| Expression::parse(root, context)).map(Reshape::Root),
            "$replaceWith" => Expression::parse(argument, context).map(Reshape::Root),
            _ => return None,
        })
    }

    /// Reads `{projection, filter}`, where the filter is there only for a positional operator.
    pub fn parse_find(argument: RawBsonRef, context: &Context) -> Result<Reshape> {
        let part = |name| lookup(argument.as_document()?, name)?.as_document();
        let projection = part("projection").ok_or_else(|| error!(InternalError, "a find's projection is missing"))?;
        Ok(Reshape::Find(
            Projection::parse(projection, context)?,
            part("filter").map_or(Ok(Filter::default()), |filter| Filter::parse(filter, context))?,
        ))
    }

    fn write(&self, document: &RawDocument, out: &mut Builder) -> Result<()> {
        match self {
            Reshape::Fields(tree) => tree.write(document, out),
            Reshape::Find(projection, filter) => projection.write(document, filter, out),
            Reshape::Root(expression) => {
                let root = expression.evaluate(document)?;
                let wrong_type = || error!(40228, "the new root must be a document, not {}", root.type_name());
                out.copy_all(root.as_document().ok_or_else(wrong_type)?);
                Ok(())
            }
        }
    }
}

fn new_root(argument: RawBsonRef<'_>) -> Result<RawBsonRef<'_>> {
    let Some(options) = argument.as_document() else {
        bail!(40229, "$replaceRoot takes a document, not {}", type_name(argument));
    };
    if let Some((name, _)) = fields(options).find(|(name, _)| name.as_str() != "newRoot") {
        bail!(IDLUnknownField, "$replaceRoot has no parameter '{name}'");
    }
    lookup(options, "newRoot").ok_or_else(|| error!(IDLFailedToParse, "$replaceRoot needs 'newRoot'"))
}

pub(super) struct ReshapeStage {
    reshape: Reshape,
    keeps_metadata: bool,
    out: Builder,
}

impl ReshapeStage {
    pub fn new(reshape: Reshape, context: &Context) -> ReshapeStage {
        ReshapeStage { reshape, keeps_metadata: context.keeps_metadata, out: Builder::default() }
    }
}

impl Stage for ReshapeStage {
    fn push(&mut self, document: &RawDocument, sink: &mut Sink) -> Result<()> {
        self.out.clear();
        self.reshape.write(document, &mut self.out)?;
        match self.keeps_metadata.then(|| metadata::of(document)).flatten() {
            Some(kept) => sink(&metadata::attached(self.out.finish(), kept)),
            None => sink(self.out.finish()),
        }
    }

    fn is_blocking(&self) -> bool {
        false
    }
}

/// The pipeline of an update.
#[derive(Debug)]
pub struct Transform(Vec<Reshape>);

impl Transform {
    pub fn parse(stages: &RawArray, context: &Context) -> Result<Transform> {
        let reshapes = items(stages).map(|stage| {
            let stage = stage.as_document().ok_or_else(|| error!(TypeMismatch, "a stage must be a document"))?;
            let (name, argument) = parse::parts(stage)?;
            Reshape::parse(name, argument, context).unwrap_or_else(|| {
                // A stage that is unknown or malformed is reported as that.
                if !needs_more_than_input(name) {
                    Pipeline::from_client(&[Doc::from(stage)], context)?;
                }
                bail!(InvalidOptions, "an update cannot use the stage {name}")
            })
        });
        reshapes.collect::<Result<_>>().map(Transform)
    }

    /// The caller checks that the result can be stored, and that it has kept its `_id`.
    pub fn apply(&self, document: &RawDocument) -> Result<RawDocumentBuf> {
        let mut latest: Option<RawDocumentBuf> = None;
        for reshape in &self.0 {
            let mut out = Builder::with_capacity(document.as_bytes().len());
            reshape.write(latest.as_deref().unwrap_or(document), &mut out)?;
            latest = Some(out.into_document());
        }
        Ok(latest.unwrap_or_else(|| document.to_owned()))
    }
}
