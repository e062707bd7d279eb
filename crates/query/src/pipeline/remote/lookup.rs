//! `$lookup`: which foreign documents belong to a local one, and what is made of them.

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Code, Doc, Result, bail, error, field, fields, items};

use super::{Foreign, Probe, Target, Variables, parse_path, parse_stages};
use crate::element::mentions;
use crate::expression::builder::{ARRAY, Builder};
use crate::expression::{Value, is_nullish};
use crate::pipeline::client::{has_operator, is_source};
use crate::pipeline::dependencies::is_random;
use crate::pipeline::distinct::for_each_value;
use crate::pipeline::optimize::name_of;
use crate::pipeline::parse::parts;
use crate::pipeline::{Pipeline, Sink};
use crate::projection::write_replacing;
use crate::{Context, type_name};

/// What the matches of one document may take. A following `$unwind` lifts the limit.
pub(super) const JOINED_BYTES_MAX: usize = 48 << 20;

pub struct Lookup {
    pub foreign: Foreign,
    pub(super) variables: Variables,
    equality: Option<Equality>,
    is_random: bool,
    into: String,
    /// The `$unwind` that follows, if it is of `into`.
    unwinding: Option<Doc>,
}

/// What a foreign document's value at `foreign` must equal.
struct Equality {
    foreign: String,
    local: Local,
}

enum Local {
    /// `localField`.
    Path(String),
    /// The variable at this place, by an `$expr` in the pipeline's first stage.
    Variable(usize),
}

impl Lookup {
    pub(super) fn parse(argument: RawBsonRef, context: &Context) -> Result<Lookup> {
        let options = argument.as_document().ok_or_else(|| error!(FailedToParse, "$lookup takes a document"))?;
        if field(options, "from").or_else(|| field(options, "pipeline")).is_none() {
            bail!(FailedToParse, "$lookup needs 'from'");
        }
        let (mut collection, mut stages, mut variables) = (None, None, None);
        let (mut local, mut foreign, mut into) = (None, None, None);
        for (name, value) in fields(options) {
            let path = || parse_path(name.as_str(), value, Code::TypeMismatch).map(Some);
            match (name.as_str(), value) {
                ("from", _) => collection = Some(parse_from(value)?),
                ("pipeline", _) => stages = Some(parse_stages(value, Code::TypeMismatch, Code::TypeMismatch)?),
                ("let" | "as" | "localField" | "foreignField", RawBsonRef::Null) => {}
                ("localField" | "foreignField", RawBsonRef::String("")) => {}
                ("let", RawBsonRef::Document(given)) => variables = Some(Variables::parse(given, context)?),
                ("let", _) => bail!(TypeMismatch, "the 'let' of $lookup must be a document"),
                ("localField", _) => local = path()?,
                ("foreignField", _) => foreign = path()?,
                ("as", _) => into = path()?,
                _ => bail!(IDLUnknownField, "$lookup has no parameter '{name}'"),
            }
        }
        let into = into.ok_or_else(|| error!(IDLFailedToParse, "$lookup needs 'as'"))?;
        if local.is_some() != foreign.is_some() || stages.is_none() && local.is_none() {
            bail!(FailedToParse, "$lookup needs a pipeline, or both localField and foreignField");
        }
        if stages.is_none() && variables.is_some() {
            bail!(FailedToParse, "the 'let' of $lookup is for its pipeline");
        }
        let equality = local.zip(foreign).map(|(local, foreign)| Equality { foreign, local: Local::Path(local) });
        let (foreign, variables) =
            (Foreign { collection, stages: stages.unwrap_or_default() }, variables.unwrap_or_default());
        if foreign.collection.is_none() && !foreign.begins_with_documents() {
            bail!(FailedToParse, "$lookup needs 'from', or a pipeline that begins with $documents");
        }
        if foreign.collection.is_some() && foreign.begins_with_documents() {
            bail!(InvalidNamespace, "a $lookup whose pipeline begins with $documents takes no 'from'");
        }
        let equality = equality.or_else(|| match parts(foreign.stages.first()?).ok()? {
            ("$match", RawBsonRef::Document(filter)) => equality_in(field(filter, "$expr")?, &variables),
            _ => None,
        });
        let is_random = foreign.stages.iter().any(|stage| mentions(stage, &|name, _| is_random(name)));
        Ok(Lookup { foreign, variables, equality, is_random, into, unwinding: None })
    }

    /// Takes over the next stage if it unwinds the matches, which then need not fit one document. Says whether it did.
    pub fn absorb(&mut self, next: &Doc) -> bool {
        let path = match parts(next) {
            Ok(("$unwind", RawBsonRef::Document(options))) if field(options, "includeArrayIndex").is_none() => {
                field(options, "path")
            }
            Ok(("$unwind", path)) => Some(path),
            _ => None,
        };
        let unwinds = path.and_then(|path| path.as_str()?.strip_prefix('$')) == Some(&self.into);
        self.unwinding = unwinds.then(|| next.clone());
        unwinds
    }

    /// Local documents with the same signature have the same matches. `None` if the pipeline is random.
    pub fn signature(&self, document: &RawDocument) -> Result<Option<Vec<u8>>> {
        if self.is_random {
            return Ok(None);
        }
        let mut values = Builder::default();
        for (name, variable) in &self.variables.0 {
            values.append_value(name, &variable.evaluate(document)?)?;
        }
        if let Some(Equality { local: Local::Path(path), .. }) = &self.equality {
            for_each_value(document, path, &mut |value| values.append("", value))?;
        }
        Ok(Some(values.into_document().into_bytes()))
    }

    /// A probe for many local documents, unless the pipeline must start at the collection. It then runs on what the
    /// probe finds.
    pub fn probe<'a>(&'a self, context: &'a Context) -> Option<Probe<'a>> {
        let equality = self.equality.as_ref().filter(|_| self.leading_stages() == 0);
        equality.map(|equality| Probe::new(&equality.foreign, context))
    }

    /// How many stages come before the equality: one that needs an index, or makes documents.
    fn leading_stages(&self) -> usize {
        let leads = |stage: &Doc| match parts(stage) {
            Ok(("$match", RawBsonRef::Document(filter))) => has_operator(filter, &["$text"]),
            _ => is_source(name_of(stage)) || name_of(stage) == "$geoNear",
        };
        self.foreign.stages.first().is_some_and(leads).into()
    }

    /// Has the probe search for a document's values, and returns their places. `None` if it cannot find all its matches.
    pub fn seek(&self, document: &RawDocument, probe: &mut Probe) -> Result<Option<Vec<usize>>> {
        let mut places = Vec::new();
        match self.equality.as_ref().map(|equality| &equality.local) {
            None => return Ok(None),
            Some(Local::Path(path)) => for_each_value(document, path, &mut |value| {
                places.push(probe.seek(value));
                Ok(())
            })?,
            // For any other value, a filter's equality finds at least what an expression's does.
            Some(Local::Variable(place)) => match self.variables.0[*place].1.evaluate(document)?.get() {
                Some(value) if !is_nullish(value) && value.as_array().is_none() => places.push(probe.seek(value)),
                _ => return Ok(None),
            },
        }
        if places.is_empty() {
            places.push(probe.seek(RawBsonRef::Null));
        }
        Ok(Some(places))
    }

    /// The context of the pipeline, for one local document.
    pub fn context_for(&self, document: &RawDocument, context: &Context) -> Result<Context> {
        self.variables.bound(document, context)
    }

    /// The stages that find one local document's matches in the collection.
    pub fn stages_for(&self, document: &RawDocument, context: &Context) -> Result<Vec<Doc>> {
        let mut stages = self.foreign.stages.clone();
        if let Some(Equality { foreign, local: Local::Path(_) }) = &self.equality {
            let mut probe = Probe::new(foreign, context);
            self.seek(document, &mut probe)?;
            stages.insert(self.leading_stages(), probe.stage()?);
        }
        Ok(stages)
    }

    pub fn join<'a>(&'a self, document: &'a RawDocument) -> Joined<'a> {
        Joined { lookup: self, document, matches: Builder::value(ARRAY), bytes: 0 }
    }
}

/// The collections of `config` are the only ones that another database may name.
pub(super) fn parse_from(value: RawBsonRef) -> Result<Target> {
    let [database, collection] = value.as_document().map_or(Ok([None, None]), Target::parts)?;
    match (value, database.as_deref(), collection.as_deref()) {
        (RawBsonRef::String(""), ..) => bail!(InvalidNamespace, "'from' needs the name of a collection"),
        (RawBsonRef::String(name), ..) => Ok(Target::named(name)),
        (_, Some("config"), Some(name @ ("chunks" | "collections"))) => {
            Ok(Target { database: Some("config".to_owned()), ..Target::named(name) })
        }
        _ => {
            bail!(FailedToParse, "'from' must name a collection of the same database, not be this {}", type_name(value))
        }
    }
}

/// Finds `{$eq: ["$path", "$$variable"]}` among the conditions that must hold.
fn equality_in(expression: RawBsonRef, variables: &Variables) -> Option<Equality> {
    let (operator, operands) = parts(expression.as_document()?).ok()?;
    let operands: Vec<_> = items(operands.as_array()?).collect();
    let between = |path: &str, variable: &str| {
        let path = path.strip_prefix('$').filter(|path| !path.contains('$'))?;
        let place = variables.0.iter().rposition(|(name, _)| Some(name.as_str()) == variable.strip_prefix("$$"))?;
        Some(Equality { foreign: path.to_owned(), local: Local::Variable(place) })
    };
    match (operator, &operands[..]) {
        ("$and", _) => operands.iter().find_map(|operand| equality_in(*operand, variables)),
        ("$eq", [RawBsonRef::String(a), RawBsonRef::String(b)]) => between(a, b).or_else(|| between(b, a)),
        _ => None,
    }
}

/// One local document, as its matches arrive.
pub struct Joined<'a> {
    lookup: &'a Lookup,
    document: &'a RawDocument,
    matches: Builder,
    bytes: usize,
}

impl Joined<'_> {
    pub fn add(&mut self, found: &RawDocument, sink: &mut Sink) -> Result<()> {
        self.bytes += found.as_bytes().len();
        if self.lookup.unwinding.is_some() {
            return send(self.document, &self.lookup.into, &RawBsonRef::Document(found).into(), sink);
        }
        if self.bytes > JOINED_BYTES_MAX {
            bail!(4568, "the matches of one document take over {JOINED_BYTES_MAX} bytes: follow $lookup with $unwind");
        }
        self.matches.push(found.into())
    }

    pub fn finish(self, sink: &mut Sink) -> Result<()> {
        let (into, matches) = (&self.lookup.into, self.matches.into_value()?);
        match &self.lookup.unwinding {
            None => send(self.document, into, &matches, sink),
            Some(_) if self.bytes > 0 => Ok(()),
            Some(unwind) => {
                let mut unwind = Pipeline::new(std::slice::from_ref(unwind), &Context::default())?;
                send(self.document, into, &matches, &mut |document| unwind.push(document, sink))
            }
        }
    }
}

pub(super) fn send(document: &RawDocument, path: &str, value: &Value, sink: &mut Sink) -> Result<()> {
    let mut out = Builder::with_capacity(document.as_bytes().len() + value.heap_bytes() + 512);
    write_replacing(document, path, value, &mut out)?;
    out.check_depth()?;
    sink(out.finish())
}
