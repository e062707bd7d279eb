//! Aggregation pipelines. Documents are pushed through the stages one at a time, borrowed, and a stage copies only
//! what it keeps. [`SplitPipeline`] divides a pipeline between the shards and the router.

mod accumulator;
mod bucket_auto;
mod client;
mod dependencies;
mod distinct;
mod geo_near;
mod granularity;
mod group;
mod optimize;
mod parse;
mod redact;
pub mod remote;
mod reshape;
mod series;
mod shorthand;
mod spill;
mod split;
mod stages;
mod unwind;

use bson::raw::RawDocument;
use shardine_wire::{Doc, Result, bail};

pub use self::client::{check_view, is_source, listed_documents};
pub use self::dependencies::fields_needed;
pub use self::reshape::Transform;
pub use self::spill::{Runs, Sorter, Spool};
pub use self::split::SplitPipeline;
use crate::Context;

/// What a stage that cannot spill may hold.
const STAGE_BYTES_MAX: usize = 512 * 1024 * 1024;

/// Where a stage sends its output.
pub type Sink<'a> = dyn FnMut(&RawDocument) -> Result<()> + 'a;

trait Stage: Send {
    fn push(&mut self, document: &RawDocument, sink: &mut Sink) -> Result<()>;

    /// Sends what was held back for the end of the input.
    fn finish(&mut self, _sink: &mut Sink) -> Result<()> {
        Ok(())
    }

    /// Whether it keeps any state from one document to the next.
    fn is_blocking(&self) -> bool;

    /// Whether no further input could change its output.
    fn is_satisfied(&self) -> bool {
        false
    }
}

#[derive(Default)]
pub struct Pipeline {
    stages: Vec<Box<dyn Stage>>,
}

impl Pipeline {
    /// Compiles stages that come from a [`SplitPipeline`] or from our own code: internal ones, but no shorthand.
    pub fn new(stages: &[Doc], context: &Context) -> Result<Pipeline> {
        Ok(Pipeline { stages: parse::compile(stages, context)? })
    }

    /// Compiles stages as a client wrote them, none of which reads or writes another collection.
    pub fn from_client(stages: &[Doc], context: &Context) -> Result<Pipeline> {
        Pipeline::new(&client::accept(stages, context)?, context)
    }

    #[inline]
    pub fn push(&mut self, document: &RawDocument, sink: &mut Sink) -> Result<()> {
        feed(&mut self.stages, document, sink)
    }

    /// Whether a `$limit` has been reached, so that more input would be ignored.
    pub fn is_satisfied(&self) -> bool {
        self.stages.iter().any(|stage| stage.is_satisfied())
    }

    /// Ends the input.
    pub fn finish(&mut self, sink: &mut Sink) -> Result<()> {
        let mut remaining = &mut self.stages[..];
        while let Some((stage, rest)) = remaining.split_first_mut() {
            stage.finish(&mut |document| feed(rest, document, sink))?;
            remaining = rest;
        }
        Ok(())
    }

    /// Whether any stage keeps state from one document to the next.
    pub fn is_blocking(&self) -> bool {
        self.stages.iter().any(|stage| stage.is_blocking())
    }

    pub fn is_empty(&self) -> bool {
        self.stages.is_empty()
    }
}

/// A document that a limit would drop is not evaluated, so it cannot fail the pipeline.
#[inline]
fn feed(stages: &mut [Box<dyn Stage>], document: &RawDocument, sink: &mut Sink) -> Result<()> {
    if stages.iter().any(|stage| stage.is_satisfied()) { Ok(()) } else { run(stages, document, sink) }
}

fn run(stages: &mut [Box<dyn Stage>], document: &RawDocument, sink: &mut Sink) -> Result<()> {
    match stages {
        [] => sink(document),
        [last] => last.push(document, sink),
        [first, rest @ ..] => first.push(document, &mut |output| run(rest, output, sink)),
    }
}

#[inline]
fn check_memory(activity: &str, bytes: usize) -> Result<()> {
    if bytes > STAGE_BYTES_MAX {
        bail!(
            QueryExceededMemoryLimitNoDiskUseAllowed,
            "{activity} needs more than {} MB of memory",
            STAGE_BYTES_MAX >> 20
        );
    }
    Ok(())
}
