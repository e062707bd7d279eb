//! `aggregate`, over a collection or over the documents that a first stage makes up.

use shardine_query::{Context, Pipeline, SplitPipeline};
use shardine_wire::{Doc, Result, bail, error, fields};

use super::Reply;
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::read::{Cursor, CursorOptions, GivenHint, Read};
use crate::router::views::statistics;

pub struct Aggregation {
    stages: Vec<Doc>,
    hint: Option<GivenHint>,
    context: Context,
    /// `None` is allowed only in an explanation.
    cursor: Option<CursorOptions>,
    is_explained: bool,
}

pub fn parse_aggregate(call: &mut Call) -> Result<Aggregation> {
    let arguments = &mut call.arguments;
    let (stages, hint) = (arguments.required("pipeline", Arguments::documents)?, GivenHint::take_from(arguments)?);
    let (cursor, is_explained) = (take_cursor(arguments)?, arguments.flag("explain")?);
    arguments.allow(&["allowDiskUse", "bypassDocumentValidation"]);
    let context = arguments.query_context(true)?;
    arguments.finish_refusing(&["rawData"])?;
    Ok(Aggregation { stages, hint, context, cursor, is_explained })
}

/// Reads `cursor: {batchSize}`.
pub fn take_cursor(arguments: &mut Arguments) -> Result<Option<CursorOptions>> {
    let Some(cursor) = arguments.document("cursor")? else { return Ok(None) };
    let mut cursor = Arguments::new("cursor", &cursor);
    let size = cursor.count("batchSize")?;
    cursor.finish().map(|()| Some(CursorOptions::with_batch_size(size)))
}

impl Aggregation {
    pub fn into_read(self, call: &Call) -> Result<Read> {
        let plan = SplitPipeline::new(&self.stages, &self.context)?;
        if call.subject.as_str().is_none() {
            bail!(InvalidNamespace, "this pipeline needs a collection");
        }
        Ok(Read {
            namespace: call.namespace()?,
            plan,
            hint: self.hint,
            context: self.context,
            consistency: call.common.consistency.clone(),
        })
    }

    /// The documents of a first stage that takes no input.
    async fn source(&self, call: &Call<'_>) -> Result<Option<Vec<Doc>>> {
        let Some((stage, (name, options))) = self.stages.first().and_then(|stage| Some((stage, fields(stage).next()?)))
        else {
            return Ok(None);
        };
        let name = name.as_str();
        if !matches!(name, "$collStats" | "$shardedDataDistribution" | "$listClusterCatalog") {
            return Ok(None);
        }
        let options = options.as_document().filter(|_| fields(stage).count() == 1);
        let options = stage.nested(options.ok_or_else(|| error!(FailedToParse, "{name} takes one document"))?);
        let options = Arguments::new(name, &options);
        let documents = match name {
            "$collStats" => statistics::collection_stage(call.router, &call.namespace()?, options).await,
            _ if call.subject.as_str().is_some() => {
                bail!(InvalidNamespace, "{name} runs on a database, not a collection")
            }
            "$listClusterCatalog" => {
                statistics::cluster_catalog_stage(call.router, call.common.database, options).await
            }
            _ if call.common.database != "admin" => bail!(6789102, "{name} runs on the admin database"),
            _ => statistics::distribution_stage(call.router, options).await,
        };
        documents.map(Some)
    }
}

pub async fn aggregate(mut call: Call<'_>) -> Reply {
    let aggregation = parse_aggregate(&mut call)?;
    if aggregation.is_explained {
        return Box::pin(super::explain::explain_aggregation(&call, aggregation.into_read(&call)?, false)).await;
    }
    let options = aggregation.cursor.ok_or_else(|| error!(FailedToParse, "aggregate needs the 'cursor' option"))?;
    let cursor = match Box::pin(aggregation.source(&call)).await? {
        Some(documents) => {
            Cursor::over(documents, Pipeline::from_client(&aggregation.stages[1..], &aggregation.context)?)?
        }
        None => {
            aggregation.into_read(&call)?.open(call.router, options.first_batch, call.common.deadline, None).await?
        }
    };
    let namespace = format!("{}.{}", call.common.database, call.subject.as_str().unwrap_or("$cmd.aggregate"));
    call.router.cursors.open(&namespace, cursor, options, &call.common).await
}
