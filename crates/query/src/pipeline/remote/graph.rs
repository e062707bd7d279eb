//! `$graphLookup`: a breadth-first search from each local document.

use bson::raw::{RawBsonRef, RawDocument};
use foldhash::HashSet;
use shardine_wire::{Code, Doc, Result, bail, error, fields, items};

use super::lookup::{JOINED_BYTES_MAX, parse_from, send};
use super::{Foreign, Probe, parse_path};
use crate::expression::Value;
use crate::expression::builder::{ARRAY, Builder};
use crate::pipeline::Sink;
use crate::pipeline::distinct::for_each_value;
use crate::pipeline::parse::stage;
use crate::{Context, Expression, Filter, as_i64, encode_key, is_number, lookup};

pub struct GraphLookup {
    /// Its stages are the restriction, if there is one.
    pub foreign: Foreign,
    start: Expression,
    from_path: String,
    to_path: String,
    into: String,
    depth_path: Option<String>,
    depth_max: i64,
}

impl GraphLookup {
    pub(super) fn parse(argument: RawBsonRef, context: &Context) -> Result<GraphLookup> {
        let options = argument.as_document().ok_or_else(|| error!(FailedToParse, "$graphLookup takes a document"))?;
        let (mut foreign, mut start, mut depth_max) = (Foreign::default(), None, i64::MAX);
        let [mut from_path, mut to_path, mut into, mut depth_path] = [const { None }; 4];
        for (name, value) in fields(options) {
            let path = || parse_path(name.as_str(), value, Code(40103)).map(Some);
            match (name.as_str(), value) {
                ("from", _) => foreign.collection = Some(parse_from(value)?),
                ("startWith", _) => start = Some(Expression::parse(value, context)?),
                ("connectFromField", _) => from_path = path()?,
                ("connectToField", _) => to_path = path()?,
                ("as", _) => into = path()?,
                ("depthField", _) => depth_path = path()?,
                ("maxDepth", _) => match as_i64(value) {
                    _ if !is_number(value) => bail!(40100, "maxDepth must be a number"),
                    None => bail!(40102, "maxDepth must be an integer"),
                    Some(..0) => bail!(40101, "maxDepth cannot be negative"),
                    Some(depth) => depth_max = depth,
                },
                ("restrictSearchWithMatch", RawBsonRef::Document(filter)) => {
                    Filter::parse(filter, context)?;
                    foreign.stages = vec![stage("$match", filter)?];
                }
                ("restrictSearchWithMatch", _) => bail!(40185, "restrictSearchWithMatch must be a document"),
                _ => bail!(40104, "$graphLookup has no parameter '{name}'"),
            }
        }
        if foreign.collection.is_none() {
            bail!(FailedToParse, "$graphLookup needs 'from'");
        }
        let (Some(start), Some(from_path), Some(to_path), Some(into)) = (start, from_path, to_path, into) else {
            bail!(40105, "$graphLookup needs startWith, connectFromField, connectToField and 'as'");
        };
        Ok(GraphLookup { foreign, start, from_path, to_path, into, depth_path, depth_max })
    }

    /// A probe for the next step of any number of searches.
    pub fn probe<'a>(&'a self, context: &'a Context) -> Probe<'a> {
        Probe::new(&self.to_path, context)
    }

    pub fn search<'a>(&'a self, document: &'a RawDocument) -> Result<Search<'a>> {
        let start = self.start.evaluate(document)?;
        let frontier = match start.get() {
            Some(RawBsonRef::Array(values)) => items(values).map(Value::copy_of).collect(),
            value => value.map(Value::copy_of).into_iter().collect(),
        };
        let (places, visited, bytes, depth) = Default::default();
        Ok(Search { graph: self, document, frontier, places, visited, reached: Builder::value(ARRAY), bytes, depth })
    }
}

/// The search from one local document. Each step is a [`Search::seek`], the probe's query, and a [`Search::advance`].
pub struct Search<'a> {
    graph: &'a GraphLookup,
    document: &'a RawDocument,
    frontier: Vec<Value<'static>>,
    places: Vec<usize>,
    /// The keys of the `_id`s in `reached`.
    visited: HashSet<Vec<u8>>,
    reached: Builder,
    pub bytes: usize,
    depth: i64,
}

impl Search<'_> {
    pub fn seek(&mut self, probe: &mut Probe) {
        self.places = self.frontier.drain(..).map(|value| probe.seek(value.or_null())).collect();
    }

    pub fn advance(&mut self, probe: &Probe) -> Result<()> {
        for found in probe.found(&std::mem::take(&mut self.places)) {
            let mut key = Vec::new();
            encode_key(lookup(found, "_id").unwrap_or(found.into()), &mut key);
            if self.visited.insert(key) {
                self.reach(found)?;
            }
        }
        self.depth += 1;
        Ok(())
    }

    fn reach(&mut self, found: &Doc) -> Result<()> {
        self.bytes += found.size();
        if self.bytes > JOINED_BYTES_MAX {
            bail!(40099, "what $graphLookup reaches from one document takes over {JOINED_BYTES_MAX} bytes");
        }
        if self.depth < self.graph.depth_max {
            for_each_value(found, &self.graph.from_path, &mut |value| {
                self.frontier.push(Value::copy_of(value));
                Ok(())
            })?;
        }
        match &self.graph.depth_path {
            Some(path) => send(found, path, &self.depth.into(), &mut |found| self.reached.push(found.into())),
            None => self.reached.push(found.into()),
        }
    }

    pub fn finish(self, sink: &mut Sink) -> Result<()> {
        send(self.document, &self.graph.into, &self.reached.into_value()?, sink)
    }
}
