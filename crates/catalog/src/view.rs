//! Views: a pipeline with a name, over a collection or another view of the same database.

use std::collections::BTreeMap;
use std::sync::Arc;

use bson::raw::{RawArrayBuf, RawBsonRef, RawDocument, RawDocumentBuf, cstr};
use bson::rawdoc;
use serde::{Deserialize, Serialize};
use shardine_query::Collation;
use shardine_wire::{Doc, Result, bail, field, fields, items};

use crate::Namespace;

// MongoDB's limits.
const DEPTH_MAX: usize = 20;
const PIPELINE_BYTES_MAX: usize = 16_000_000;

pub type Views = BTreeMap<Namespace, Arc<View>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub on: Namespace,
    pub pipeline: Vec<Doc>,
    pub collation: Collation,
}

impl View {
    /// As `listCollections` shows it, and as `create` takes it.
    pub fn describe(&self) -> RawDocumentBuf {
        let pipeline: RawArrayBuf = self.pipeline.iter().map(|stage| &**stage).collect();
        let mut shown = rawdoc! { "viewOn": self.on.collection(), "pipeline": pipeline };
        self.collation.specification().inspect(|collation| shown.append(cstr!("collation"), &***collation));
        shown
    }

    /// The view called `name`, as one pipeline on what is not a view.
    pub fn resolve(views: &Views, name: &Namespace) -> Option<View> {
        let mut resolved = View::clone(views.get(name)?);
        while let Some(inner) = views.get(&resolved.on) {
            resolved.pipeline.splice(..0, inner.pipeline.iter().cloned());
            resolved.on = inner.on.clone();
        }
        Some(resolved)
    }

    /// Checks that every view of `database` can be resolved and read.
    pub fn check_all(views: &Views, database: &str) -> Result<()> {
        let mut measured = BTreeMap::new();
        let mut names = views.keys().filter(|name| name.database() == database);
        names.try_for_each(|name| measure(views, name, &mut Vec::new(), &mut measured).map(drop))
    }

    /// What it is on, and what its stages read.
    fn inputs(&self) -> Vec<Namespace> {
        let mut names = Vec::new();
        self.pipeline.iter().for_each(|stage| add_inputs(stage, &mut names));
        let others = names.into_iter().flat_map(|name| Namespace::new(self.on.database(), name));
        others.chain([self.on.clone()]).collect()
    }
}

fn add_inputs<'a>(stage: &'a RawDocument, names: &mut Vec<&'a str>) {
    let mut pipelines = Vec::new();
    match fields(stage).next().map(|(name, specification)| (name.as_str(), specification)) {
        Some(("$unionWith", RawBsonRef::String(name))) => names.push(name),
        Some(("$lookup" | "$graphLookup" | "$unionWith", RawBsonRef::Document(options))) => {
            names.extend(field(options, "from").or_else(|| field(options, "coll")).and_then(RawBsonRef::as_str));
            pipelines.extend(field(options, "pipeline"));
        }
        Some(("$facet", RawBsonRef::Document(facets))) => pipelines.extend(fields(facets).map(|(_, stages)| stages)),
        _ => {}
    }
    let stages = pipelines.into_iter().filter_map(RawBsonRef::as_array).flat_map(items);
    stages.filter_map(RawBsonRef::as_document).for_each(|stage| add_inputs(stage, names));
}

/// The depth of `name`, and the most bytes of pipelines on one way down from it. `path` is the views above it.
fn measure(
    views: &Views,
    name: &Namespace,
    path: &mut Vec<Namespace>,
    measured: &mut BTreeMap<Namespace, (usize, usize)>,
) -> Result<(usize, usize)> {
    let Some(view) = views.get(name) else { return Ok((0, 0)) };
    if let Some(known) = measured.get(name) {
        return Ok(*known);
    }
    if path.contains(name) {
        bail!(GraphContainsCycle, "the view {name} would read from itself");
    }
    // All but one of the views passed this check before, so the recursion is at most twice the limit deep.
    path.push(name.clone());
    let (mut depth, mut bytes) = (0, 0);
    for input in view.inputs() {
        if views.get(&input).is_some_and(|inner| inner.collation != view.collation) {
            bail!(OptionNotSupportedOnView, "the view {name} reads from {input}, which has another collation");
        }
        let below = measure(views, &input, path, measured)?;
        (depth, bytes) = (depth.max(below.0), bytes.max(below.1));
    }
    path.pop();
    (depth, bytes) = (depth + 1, bytes + view.pipeline.iter().map(Doc::size).sum::<usize>());
    if depth > DEPTH_MAX {
        bail!(ViewDepthLimitExceeded, "the view {name} would be more than {DEPTH_MAX} deep");
    }
    if bytes > PIPELINE_BYTES_MAX {
        bail!(ViewPipelineMaxSizeExceeded, "the pipelines of the view {name} would be over {PIPELINE_BYTES_MAX} bytes");
    }
    measured.insert(name.clone(), (depth, bytes));
    Ok((depth, bytes))
}
