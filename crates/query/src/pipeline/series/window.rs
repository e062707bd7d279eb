//! `$setWindowFields`. It holds one partition at a time.

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Doc, Result, bail, fields};

use super::function::Function;
use super::{WINDOWS, document, options, sort_stage};
use crate::expression::builder::{Builder, check_size};
use crate::expression::call::{MISSING_FIELD, OPTIONAL};
use crate::pipeline::parse::stage;
use crate::pipeline::{Sink, Stage, check_memory};
use crate::projection::{supplied_fields, tree::Tree};
use crate::{Collation, Context, Expression, Sort};

/// Holds a computed partition key, for the sort to read.
const PARTITION_FIELD: &str = "_shardinePartition";

/// The partition's expression, the order and the output.
fn read(argument: RawBsonRef<'_>) -> Result<(Option<RawBsonRef<'_>>, Option<&RawDocument>, &RawDocument)> {
    let names = &[("partitionBy", OPTIONAL), ("sortBy", OPTIONAL), ("output", MISSING_FIELD)];
    let given = options("$setWindowFields", argument, names)?;
    let order = given[1].map(|order| document("sortBy", Some(order))).transpose()?;
    Ok((given[0], order, document("output", given[2])?))
}

pub(super) fn expand(argument: RawBsonRef, context: &Context) -> Result<Vec<Doc>> {
    let (partition, order, output) = read(argument)?;
    let (mut before, mut after) = (None, None);
    let path = match partition {
        None => None,
        Some(key) => match (Expression::parse(key, context)?.constant(), key.as_str()) {
            (Some(constant), _) => check_key(constant.or_null()).map(|()| None)?,
            (None, Some(path)) if !path.starts_with("$$") => Some(&path[1..]),
            (None, _) => {
                // The wrapper keeps a document of expressions from being read as paths to set.
                let key = stage("$ifNull", Builder::array_of([key, RawBsonRef::Null])?.or_null())?;
                before = Some(stage("$addFields", &stage(PARTITION_FIELD, &key)?)?);
                after = Some(stage("$unset", PARTITION_FIELD)?);
                Some(PARTITION_FIELD)
            }
        },
    };
    let key = path.map(|path| format!("${path}"));
    let key = key.as_deref().map_or(RawBsonRef::Null, RawBsonRef::String);
    let windows = Builder::document_of([
        ("partitionBy", key),
        ("sortBy", order.map_or(RawBsonRef::Null, Into::into)),
        ("output", output.into()),
    ])?;
    let windows = stage(WINDOWS, windows.or_null())?;
    Ok([before, sort_stage(path.as_slice(), order)?, Some(windows), after].into_iter().flatten().collect())
}

fn check_key(key: RawBsonRef) -> Result<()> {
    if key.as_array().is_some() {
        bail!(TypeMismatch, "documents cannot be partitioned by an array");
    }
    Ok(())
}

pub(super) struct Windows {
    partition_by: Expression,
    collation: Collation,
    functions: Vec<Function>,
    output: Tree,
    key: Vec<u8>,
    partition: Vec<Doc>,
    bytes: usize,
}

impl Windows {
    pub fn parse(argument: RawBsonRef, context: &Context) -> Result<Windows> {
        let (partition, order, output) = read(argument)?;
        let sort = Sort::parse(order.unwrap_or(&Doc::default()), context)?;
        let functions = fields(output).map(|(_, call)| Function::parse(call, &sort, context));
        let functions = functions.collect::<Result<Vec<_>>>()?;
        if order.is_none() && functions.iter().any(|function| function.frame.is_bounded()) {
            bail!(5339901, "a bounded window needs a sortBy");
        }
        Ok(Windows {
            partition_by: Expression::parse(partition.unwrap_or(RawBsonRef::Null), context)?,
            collation: context.collation.clone(),
            output: supplied_fields(fields(output).map(|(path, _)| path.as_str()))?,
            functions,
            key: Vec::new(),
            partition: Vec::new(),
            bytes: 0,
        })
    }
}

impl Stage for Windows {
    fn push(&mut self, document: &RawDocument, sink: &mut Sink) -> Result<()> {
        let key = self.partition_by.evaluate(document)?;
        check_key(key.or_null())?;
        let key = self.collation.key_of(key.or_null());
        if key != self.key {
            self.finish(sink)?;
            self.key = key;
        }
        // Each function may keep a few words for each document.
        self.bytes += document.as_bytes().len() + size_of::<Doc>() * (1 + 2 * self.functions.len());
        self.partition.push(document.into());
        check_memory("a partition of $setWindowFields", self.bytes)
    }

    fn finish(&mut self, sink: &mut Sink) -> Result<()> {
        let partition = std::mem::take(&mut self.partition);
        self.bytes = 0;
        if partition.is_empty() {
            return Ok(());
        }
        let mut columns =
            self.functions.iter().map(|function| function.over(&partition)).collect::<Result<Vec<_>>>()?;
        let (mut values, mut out) = (Vec::new(), Builder::default());
        for (position, document) in partition.iter().enumerate() {
            values.clear();
            let mut bytes = 0;
            for column in &mut columns {
                bytes += values.push_mut(column(position)?).heap_bytes();
                check_size(bytes)?;
            }
            out.clear();
            self.output.write_with(document, &values, &mut out)?;
            sink(out.finish())?;
        }
        Ok(())
    }

    fn is_blocking(&self) -> bool {
        true
    }
}
