//! `$out` and `$merge`: where a pipeline's documents are written, and how.

use bson::raw::{RawArrayBuf, RawBsonRef, RawDocument};
use bson::rawdoc;
use shardine_wire::{Code, Doc, Error, Result, bail, error, fields, items};

use super::{Variables, parse_stages};
use crate::expression::builder::Builder;
use crate::expression::is_nullish;
use crate::path::{Reached, follow};
use crate::{Context, Transform, check_field_path, type_name};

#[derive(Clone)]
pub struct Target {
    /// `None` is the command's own.
    pub database: Option<String>,
    pub collection: String,
}

impl Target {
    pub(super) fn named(collection: &str) -> Target {
        Target { database: None, collection: collection.to_owned() }
    }

    /// Reads `{db, coll}`, of which either may be left out.
    pub(super) fn parts(options: &RawDocument) -> Result<[Option<String>; 2]> {
        let [mut database, mut collection] = [None, None];
        for (name, value) in fields(options) {
            match (name.as_str(), value) {
                ("db" | "coll" | "timeseries", RawBsonRef::Null) => {}
                ("db", RawBsonRef::String(name)) => database = Some(name.to_owned()),
                ("coll", RawBsonRef::String(name)) => collection = Some(name.to_owned()),
                ("timeseries", RawBsonRef::Document(_)) => return Err(Error::unsupported("time-series collections")),
                ("db" | "coll" | "timeseries", _) => bail!(TypeMismatch, "'{name}' cannot be {}", type_name(value)),
                _ => bail!(IDLUnknownField, "the name of a collection has no parameter '{name}'"),
            }
        }
        Ok([database, collection])
    }
}

pub(super) fn parse_out(argument: RawBsonRef) -> Result<Target> {
    match argument {
        RawBsonRef::String(name) => Ok(Target::named(name)),
        RawBsonRef::Document(options) => match Target::parts(options)? {
            [database @ Some(_), Some(collection)] => Ok(Target { database, collection }),
            _ => bail!(IDLFailedToParse, "$out needs both 'db' and 'coll'"),
        },
        _ => bail!(16990, "$out takes a name or a document, not {}", type_name(argument)),
    }
}

pub struct Merge {
    pub into: Target,
    /// The paths that identify a document, if the client named them.
    pub on: Option<Vec<String>>,
    pub when_matched: WhenMatched,
    pub when_not_matched: WhenNotMatched,
    variables: Variables,
}

#[derive(PartialEq)]
pub enum WhenMatched {
    Replace,
    KeepExisting,
    Merge,
    Fail,
    Pipeline(RawArrayBuf),
}

#[derive(Clone, Copy, PartialEq)]
pub enum WhenNotMatched {
    Insert,
    Discard,
    Fail,
}

impl Merge {
    pub(super) fn parse(argument: RawBsonRef, context: &Context) -> Result<Merge> {
        let (mut into, mut on, mut variables) = (argument.as_str().map(Target::named), None, None);
        let (mut when_matched, mut when_not_matched) = (WhenMatched::Merge, WhenNotMatched::Insert);
        if into.is_none() && argument.as_document().is_none() {
            bail!(TypeMismatch, "$merge takes a name or a document, not {}", type_name(argument));
        }
        for (name, value) in argument.as_document().into_iter().flat_map(fields) {
            match (name.as_str(), value) {
                ("into", _) => into = Some(parse_into(value)?),
                ("on", _) => on = Some(parse_on(value)?),
                ("whenMatched", _) => when_matched = parse_when_matched(value)?,
                ("let" | "whenNotMatched", RawBsonRef::Null) => {}
                ("let", RawBsonRef::Document(given)) => variables = Some(given),
                ("whenNotMatched", RawBsonRef::String("insert")) => when_not_matched = WhenNotMatched::Insert,
                ("whenNotMatched", RawBsonRef::String("discard")) => when_not_matched = WhenNotMatched::Discard,
                ("whenNotMatched", RawBsonRef::String("fail")) => when_not_matched = WhenNotMatched::Fail,
                ("whenNotMatched", RawBsonRef::String(mode)) => bail!(BadValue, "whenNotMatched cannot be {mode:?}"),
                ("let" | "whenNotMatched", _) => bail!(TypeMismatch, "'{name}' cannot be {}", type_name(value)),
                _ => bail!(IDLUnknownField, "$merge has no parameter '{name}'"),
            }
        }
        let into = into.ok_or_else(|| error!(IDLFailedToParse, "$merge needs 'into'"))?;
        if matches!(when_matched, WhenMatched::KeepExisting | WhenMatched::Fail)
            && when_not_matched != WhenNotMatched::Insert
        {
            bail!(51181, "with this whenMatched, $merge would write nothing unless whenNotMatched is 'insert'");
        }
        if variables.is_some() && !matches!(when_matched, WhenMatched::Pipeline(_)) {
            bail!(51199, "the 'let' of $merge is for a pipeline in whenMatched");
        }
        let mut all = rawdoc! {"new": "$$ROOT"};
        for (name, value) in variables.into_iter().flat_map(fields) {
            if name == "new" && value != RawBsonRef::String("$$ROOT") {
                bail!(51273, "the variable 'new' of $merge can only be $$ROOT");
            }
            all.append(name, value);
        }
        let variables = Variables::parse(&all, context)?;
        if let WhenMatched::Pipeline(stages) = &when_matched {
            Transform::parse(stages, &variables.declared(context))?;
        }
        Ok(Merge { into, on, when_matched, when_not_matched, variables })
    }

    /// The filter for the stored document that this one matches. If the index is not sparse, a missing value is null.
    pub fn filter(on: &[String], document: &RawDocument, is_sparse: bool) -> Result<Doc> {
        let mut filter = Builder::default();
        for path in on {
            let value = match follow(document, path) {
                Reached::Array(..) => bail!(51185, "the 'on' field '{path}' of $merge cannot be in or be an array"),
                Reached::Value(value) if !is_nullish(value) => value,
                _ if is_sparse => bail!(51132, "the 'on' field '{path}' of $merge cannot be null or missing"),
                _ => RawBsonRef::Null,
            };
            filter.append(path, (&rawdoc! {"$eq": value}).into())?;
        }
        Ok(filter.into_document().into())
    }

    /// `{u}` with the update of the document that this one matches, and the context to run it in.
    pub fn update(&self, document: &RawDocument, context: &Context) -> Result<(Doc, Context)> {
        let update = match &self.when_matched {
            WhenMatched::Replace => rawdoc! {"u": [{"$replaceWith": "$$new"}]},
            WhenMatched::Merge => rawdoc! {"u": [{"$replaceWith": {"$mergeObjects": ["$$ROOT", "$$new"]}}]},
            WhenMatched::KeepExisting | WhenMatched::Fail => rawdoc! {"u": []},
            WhenMatched::Pipeline(stages) => rawdoc! {"u": stages.clone()},
        };
        Ok((update.into(), self.variables.bound(document, context)?))
    }
}

fn parse_into(value: RawBsonRef) -> Result<Target> {
    match value {
        RawBsonRef::String("") => bail!(5786800, "the 'into' of $merge cannot be empty"),
        RawBsonRef::String(name) => Ok(Target::named(name)),
        RawBsonRef::Document(options) => match Target::parts(options)? {
            [database, Some(collection)] if !collection.is_empty() => {
                Ok(Target { database: database.filter(|name| !name.is_empty()), collection })
            }
            _ => bail!(5786801, "the 'into' of $merge needs 'coll'"),
        },
        _ => bail!(51178, "the 'into' of $merge must be a name or a document, not {}", type_name(value)),
    }
}

fn parse_on(value: RawBsonRef) -> Result<Vec<String>> {
    let given = match value {
        RawBsonRef::String(_) => vec![value],
        RawBsonRef::Array(paths) if paths.is_empty() => bail!(51187, "the 'on' of $merge needs at least one field"),
        RawBsonRef::Array(paths) => items(paths).collect(),
        _ => bail!(51186, "the 'on' of $merge must be a path or an array of paths, not {}", type_name(value)),
    };
    let mut paths: Vec<String> = Vec::new();
    for path in given {
        let path = path.as_str().ok_or_else(|| error!(51134, "each 'on' field of $merge must be a string"))?;
        check_field_path(path)?;
        if paths.iter().any(|earlier| earlier == path) {
            bail!(31465, "the 'on' of $merge names '{path}' twice");
        }
        paths.push(path.to_owned());
    }
    Ok(paths)
}

fn parse_when_matched(value: RawBsonRef) -> Result<WhenMatched> {
    Ok(match value {
        RawBsonRef::String("replace") => WhenMatched::Replace,
        RawBsonRef::String("keepExisting") => WhenMatched::KeepExisting,
        RawBsonRef::String("merge") => WhenMatched::Merge,
        RawBsonRef::String("fail") => WhenMatched::Fail,
        RawBsonRef::String(mode) => bail!(BadValue, "whenMatched cannot be {mode:?}"),
        RawBsonRef::Array(stages) => {
            parse_stages(value, Code::TypeMismatch, Code::TypeMismatch)?;
            WhenMatched::Pipeline(stages.to_owned())
        }
        _ => bail!(51191, "whenMatched must be a mode or a pipeline, not {}", type_name(value)),
    })
}
