//! The stages that choose or order documents and leave them as they are.

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Result, bail, error, fields};

use super::{Sink, Sorter, Stage};
use crate::expression::builder::Builder;
use crate::value::rounded;
use crate::{Context, Filter, Sort, metadata};

pub(super) struct Match(Filter);

impl Match {
    pub fn parse(argument: RawBsonRef, context: &Context) -> Result<Match> {
        Filter::parse(argument.as_document().ok_or_else(|| error!(15959, "$match takes a document"))?, context)
            .map(Match)
    }
}

impl Stage for Match {
    fn push(&mut self, document: &RawDocument, sink: &mut Sink) -> Result<()> {
        if self.0.matches(document)? { sink(document) } else { Ok(()) }
    }

    fn is_blocking(&self) -> bool {
        false
    }
}

pub(super) struct Detach;

impl Stage for Detach {
    fn push(&mut self, document: &RawDocument, sink: &mut Sink) -> Result<()> {
        sink(&metadata::detached(document))
    }

    fn is_blocking(&self) -> bool {
        false
    }
}

/// How many documents are still to be dropped.
pub(super) struct Skip(pub u64);

impl Stage for Skip {
    fn push(&mut self, document: &RawDocument, sink: &mut Sink) -> Result<()> {
        let Some(remaining) = self.0.checked_sub(1) else { return sink(document) };
        self.0 = remaining;
        Ok(())
    }

    fn is_blocking(&self) -> bool {
        true
    }
}

/// How many documents may still pass.
pub(super) struct Limit(pub u64);

impl Stage for Limit {
    fn push(&mut self, document: &RawDocument, sink: &mut Sink) -> Result<()> {
        let Some(remaining) = self.0.checked_sub(1) else { return Ok(()) };
        self.0 = remaining;
        sink(document)
    }

    fn is_blocking(&self) -> bool {
        true
    }

    fn is_satisfied(&self) -> bool {
        self.0 == 0
    }
}

pub(super) struct SortStage {
    sort: Sort,
    sorter: Sorter,
    key: Vec<u8>,
}

impl SortStage {
    pub fn parse(argument: RawBsonRef, limit: Option<u64>, context: &Context) -> Result<SortStage> {
        let specification = argument.as_document().ok_or_else(|| error!(15973, "$sort takes a document"))?;
        if specification.is_empty() {
            bail!(15976, "$sort needs at least one field");
        }
        let sorter = Sorter::new(limit.and_then(|limit| limit.try_into().ok()), context);
        Ok(SortStage { sort: Sort::parse(specification, context)?, sorter, key: Vec::new() })
    }
}

impl Stage for SortStage {
    fn push(&mut self, document: &RawDocument, _: &mut Sink) -> Result<()> {
        self.key.clear();
        self.sort.write_key(document, &mut self.key)?;
        self.sorter.push(&self.key, document)
    }

    fn finish(&mut self, sink: &mut Sink) -> Result<()> {
        self.sorter.finish(&mut |_, document| sink(document))
    }

    fn is_blocking(&self) -> bool {
        true
    }
}

/// Gives each document a random rank and keeps the least. A shard's partial sample is `{rank, document}`, so that the
/// router can keep the least of all, and a small shard is not favoured.
pub(super) struct Sample {
    pub size: usize,
    sorter: Sorter,
    is_partial: bool,
}

impl Sample {
    pub fn parse(argument: RawBsonRef, is_partial: bool, context: &Context) -> Result<Sample> {
        let mut size = None;
        for (name, value) in fields(argument.as_document().ok_or_else(|| error!(28745, "$sample takes a document"))?) {
            match (name.as_str(), rounded(value)) {
                ("size", None) => bail!(28746, "the size of $sample must be a number"),
                ("size", given) => size = given,
                _ => bail!(28748, "$sample has no parameter '{name}'"),
            }
        }
        let size = size.ok_or_else(|| error!(28749, "$sample needs 'size'"))?;
        let size = usize::try_from(size).ok().filter(|size| *size > 0);
        let size = size.ok_or_else(|| error!(28747, "the size of $sample must be positive"))?;
        Ok(Sample { size, sorter: Sorter::new(Some(size), context), is_partial })
    }
}

impl Stage for Sample {
    fn push(&mut self, document: &RawDocument, _: &mut Sink) -> Result<()> {
        self.sorter.push(&rand::random_range(0..i64::MAX).to_be_bytes(), document)
    }

    fn finish(&mut self, sink: &mut Sink) -> Result<()> {
        let mut ranked = Builder::default();
        self.sorter.finish(&mut |key, document| {
            if !self.is_partial {
                return sink(document);
            }
            ranked.clear();
            ranked.append("rank", key.iter().fold(0, |rank, byte| rank << 8 | i64::from(*byte)).into())?;
            ranked.append("document", document.into())?;
            sink(ranked.finish())
        })
    }

    fn is_blocking(&self) -> bool {
        true
    }
}
