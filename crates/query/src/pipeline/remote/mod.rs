//! The stages that the router runs itself, because they read or write other collections or may hold stages that do.
//! Here is what they mean. Fetching and writing is the router's.

mod fusion;
mod graph;
mod lookup;
mod output;
mod probe;

use bson::raw::{RawBsonRef, RawDocument};
use foldhash::HashSet;
use shardine_wire::{Code, Doc, Error, Result, bail, error, fields, items};

pub use self::fusion::RankFusion;
pub use self::graph::{GraphLookup, Search};
pub use self::lookup::{Joined, Lookup};
pub use self::output::{Merge, Target, WhenMatched, WhenNotMatched};
pub use self::probe::Probe;
use super::client::{Checker, NESTING_MAX, Owner};
use super::optimize::name_of;
use super::parse::parts;
use crate::expression::builder::{ARRAY, Builder, Parent};
use crate::{Context, Expression, check_field_path, type_name};

pub enum Remote {
    Lookup(Lookup),
    GraphLookup(GraphLookup),
    Union(Foreign),
    Facet(Vec<(String, Vec<Doc>)>),
    Out(Target),
    Merge(Merge),
}

/// A collection of the same database, and the client's stages to read it with.
#[derive(Clone, Default)]
pub struct Foreign {
    /// `None` if the first stage makes the documents.
    pub collection: Option<Target>,
    pub stages: Vec<Doc>,
}

impl Remote {
    pub(super) const NAMES: [&str; 6] = ["$lookup", "$graphLookup", "$unionWith", "$facet", "$out", "$merge"];

    /// How deep pipelines may nest, through views too.
    pub const NESTING_MAX: usize = NESTING_MAX;

    /// The stages before the first remote one, and the others.
    pub fn cut(stages: &[Doc]) -> (&[Doc], &[Doc]) {
        stages.split_at(stages.iter().take_while(|stage| !Remote::NAMES.contains(&name_of(stage))).count())
    }

    /// `None` if the stage is of another kind.
    pub fn parse(stage: &RawDocument, context: &Context) -> Option<Result<Remote>> {
        let (name, argument) = parts(stage).ok()?;
        let mut seen = HashSet::default();
        let mut options = argument.as_document().filter(|_| Remote::NAMES.contains(&name)).into_iter().flat_map(fields);
        if let Some((repeated, _)) = options.find(|(option, _)| !seen.insert(*option)) {
            return Some(Err(error!(IDLDuplicateField, "{name} has '{repeated}' twice")));
        }
        Some(match name {
            "$lookup" => Lookup::parse(argument, context).map(Remote::Lookup),
            "$graphLookup" => GraphLookup::parse(argument, context).map(Remote::GraphLookup),
            "$unionWith" => parse_union(argument).map(Remote::Union),
            "$facet" => parse_facets(argument).map(Remote::Facet),
            "$out" => output::parse_out(argument).map(Remote::Out),
            "$merge" => Merge::parse(argument, context).map(Remote::Merge),
            _ => return None,
        })
    }

    /// Checks the pipelines within it.
    pub(super) fn check(&self, checker: &mut Checker, context: &Context) -> Result<()> {
        match self {
            Remote::Lookup(lookup) => {
                checker.nested(&lookup.foreign.stages, &lookup.variables.declared(context), Owner::Lookup)
            }
            Remote::GraphLookup(graph) => checker.nested(&graph.foreign.stages, context, Owner::Lookup),
            Remote::Union(foreign) => checker.nested(&foreign.stages, context, Owner::Union),
            Remote::Facet(facets) => {
                facets.iter().try_for_each(|(_, stages)| checker.nested(stages, context, Owner::Facet))
            }
            Remote::Out(_) | Remote::Merge(_) => Ok(()),
        }
    }
}

impl Foreign {
    fn begins_with_documents(&self) -> bool {
        self.stages.first().is_some_and(|first| name_of(first) == "$documents")
    }
}

/// Expands and optimizes the stages of a facet, or those that a `$lookup` runs on documents that it has fetched.
pub fn prepare(stages: &[Doc], context: &Context) -> Result<Vec<Doc>> {
    let expanded = stages.iter().map(|stage| super::shorthand::expand(stage, context)).collect::<Result<Vec<_>>>()?;
    super::optimize::optimize(expanded.concat())
}

/// The `let` of a stage.
#[derive(Default)]
struct Variables(Vec<(String, Expression)>);

impl Variables {
    fn parse(specification: &RawDocument, context: &Context) -> Result<Variables> {
        let variable = |(name, value): (&bson::raw::CStr, _)| {
            crate::expression::check_user_variable(name.as_str())?;
            Ok((name.as_str().to_owned(), Expression::parse(value, context)?))
        };
        fields(specification).map(variable).collect::<Result<_>>().map(Variables)
    }

    fn declared(&self, context: &Context) -> Context {
        let mut context = context.clone();
        self.0.iter().for_each(|(name, _)| context.declare(name));
        context
    }

    fn bound(&self, document: &RawDocument, context: &Context) -> Result<Context> {
        let mut context = context.clone();
        self.0.iter().try_for_each(|(name, expression)| context.bind(name, expression.evaluate(document)?.get()))?;
        Ok(context)
    }
}

fn parse_stages(stages: RawBsonRef, not_array: Code, not_document: Code) -> Result<Vec<Doc>> {
    let stages = stages.as_array().ok_or_else(|| Error::new(not_array, "a pipeline must be an array"))?;
    let stages: Option<_> = items(stages).map(|stage| stage.as_document().map(Doc::from)).collect();
    stages.ok_or_else(|| Error::new(not_document, "each stage of a pipeline must be a document"))
}

fn parse_path(name: &str, value: RawBsonRef, not_string: Code) -> Result<String> {
    let mistyped = || Error::new(not_string, format!("'{name}' must be a string, not {}", type_name(value)));
    let path = value.as_str().ok_or_else(mistyped)?;
    check_field_path(path).map(|()| path.to_owned())
}

/// The name of one of several pipelines.
fn check_name(name: &str) -> Result<()> {
    match name {
        "" => bail!(15998, "a pipeline needs a name"),
        _ if name.contains('.') && !name.starts_with('$') => bail!(16412, "the name '{name}' has a dot"),
        _ => check_field_path(name),
    }
}

fn parse_union(argument: RawBsonRef) -> Result<Foreign> {
    let mut foreign = Foreign::default();
    match argument {
        RawBsonRef::String(name) => foreign.collection = Some(Target::named(name)),
        RawBsonRef::Document(options) => {
            for (name, value) in fields(options) {
                match (name.as_str(), value) {
                    ("coll", RawBsonRef::String(name)) => foreign.collection = Some(Target::named(name)),
                    ("coll", _) => bail!(TypeMismatch, "the collection of $unionWith must be a string"),
                    ("pipeline", _) => foreign.stages = parse_stages(value, Code::TypeMismatch, Code::TypeMismatch)?,
                    _ => bail!(IDLUnknownField, "$unionWith has no parameter '{name}'"),
                }
            }
        }
        _ => bail!(FailedToParse, "$unionWith takes a name or a document, not {}", type_name(argument)),
    }
    if foreign.collection.is_none() && !foreign.begins_with_documents() {
        bail!(FailedToParse, "$unionWith needs a collection, or a pipeline that begins with $documents");
    }
    Ok(foreign)
}

fn parse_facets(argument: RawBsonRef) -> Result<Vec<(String, Vec<Doc>)>> {
    let facets = argument.as_document().filter(|facets| !facets.is_empty());
    let facet = |(name, stages): (&bson::raw::CStr, _)| {
        let name = name.as_str();
        check_name(name)?;
        Ok((name.to_owned(), parse_stages(stages, Code(40170), Code(40171))?))
    };
    fields(facets.ok_or_else(|| error!(40169, "$facet takes a document of pipelines"))?).map(facet).collect()
}

/// Builds the one document of a `$facet`.
#[derive(Default)]
pub struct Facets {
    out: Builder,
    open: Option<Parent>,
}

impl Facets {
    pub fn begin(&mut self, name: &str) {
        self.end();
        self.open = Some(self.out.open(ARRAY, name.as_bytes()));
    }

    pub fn add(&mut self, document: &RawDocument) -> Result<()> {
        match crate::metadata::of(document) {
            Some(_) => self.out.push((&crate::metadata::detached(document)).into()),
            None => self.out.push(document.into()),
        }
    }

    fn end(&mut self) {
        self.open.take().into_iter().for_each(|open| self.out.close(open));
    }

    pub fn finish(mut self) -> Result<Doc> {
        self.end();
        self.out.check_depth().map(|()| self.out.into_document().into())
    }
}
