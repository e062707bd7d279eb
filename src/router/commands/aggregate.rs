//! `aggregate`, over a collection or over the documents that a first stage makes up.

use bson::RawBsonRef;
use shardine_catalog::Namespace;
use shardine_query::{Context, as_i64, is_number, is_source};
use shardine_wire::{Doc, Result, bail, error, field, fields};

use super::Reply;
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::read::{Cursor, CursorOptions, GivenHint, Output, Read, WHOLE_DATABASE};
use crate::router::write::Writing;

pub struct Aggregation {
    /// Without the stage that writes, if there is one.
    pub read: Read,
    output: Option<Output>,
    /// `None` is allowed only in an explanation.
    cursor: Option<CursorOptions>,
    is_explained: bool,
    bypasses_validation: bool,
}

pub fn parse_aggregate(call: &mut Call<'_>) -> Result<Aggregation> {
    let is_on_database = is_number(call.subject);
    let namespace = match as_i64(call.subject) {
        Some(1) => Namespace::new(call.common.database, WHOLE_DATABASE)?,
        _ if is_on_database => bail!(BadValue, "aggregate takes the name of a collection, or 1"),
        _ => call.namespace()?,
    };
    if let Some(name) = ["pipeline", "cursor", "explain", "allowDiskUse"]
        .iter()
        .find(|name| field(call.body, name) == Some(RawBsonRef::Null))
    {
        bail!(TypeMismatch, "the field 'aggregate.{name}' cannot be null");
    }
    let (hint, arguments) = (GivenHint::take_for_read(call)?, &mut call.arguments);
    let stages = arguments.required("pipeline", Arguments::documents)?;
    let (cursor, is_explained) = (take_cursor(arguments)?, arguments.strict_flag("explain")?);
    let bypasses_validation = arguments.flag("bypassDocumentValidation")?;
    let mut context = arguments.query_context(true)?;
    context.observe(call.router.clock.now());
    context.forbids_disk = arguments.strict_boolean("allowDiskUse")? == Some(false);
    arguments.finish_refusing(&["rawData"])?;

    // Some stages are checked under the collation, which may be the collection's.
    if let Some(collection) = call.router.routing.cached().collections.get(&namespace) {
        context.inherit(&collection.spec.collation);
    }
    let plan = |stages: &[Doc], context: &Context| {
        Read::of_stages(namespace.clone(), stages, hint.clone(), context.clone(), call.common.consistency.clone())
    };
    let mut read = plan(&stages, &context)?;
    let output = stages.last().map(|last| Output::parse(last, &context)).transpose()?.flatten();
    if output.is_some() {
        if call.common.consistency.is_linearizable {
            bail!(InvalidOptions, "a pipeline that writes cannot be linearizable");
        }
        read = plan(&stages[..stages.len() - 1], &context)?;
    }
    match stages.first().and_then(|first| fields(first).next()).map_or("", |(name, _)| name.as_str()) {
        "$documents" if !is_on_database => bail!(InvalidNamespace, "$documents runs on a database, not a collection"),
        first @ ("$currentOp" | "$listLocalSessions" | "$planCacheStats") if !is_local_read(call) => {
            bail!(InvalidOptions, "{first} can be read only with the read concern 'local'")
        }
        first if is_on_database && !is_source(first) => bail!(InvalidNamespace, "this pipeline needs a collection"),
        _ => Ok(Aggregation { read, output, cursor, is_explained, bypasses_validation }),
    }
}

fn is_local_read(call: &Call) -> bool {
    let level = field(call.body, "readConcern").and_then(|concern| field(concern.as_document()?, "level")?.as_str());
    level.is_none_or(|level| level == "local")
}

/// Reads `cursor: {batchSize}`.
pub fn take_cursor(arguments: &mut Arguments) -> Result<Option<CursorOptions>> {
    arguments.nested("cursor", |cursor| cursor.count("batchSize").map(CursorOptions::with_batch_size))
}

pub async fn aggregate(mut call: Call<'_>) -> Reply {
    let Aggregation { read, output, cursor, is_explained, bypasses_validation } = parse_aggregate(&mut call)?;
    let target = output.as_ref().map(|output| output.target(&read.namespace)).transpose()?;
    if is_explained {
        if field(call.body, "writeConcern").is_some() {
            bail!(FailedToParse, "an aggregation that is only explained takes no write concern");
        }
        if call.common.is_api_strict {
            bail!(APIStrictError, "the option 'explain' is not in version 1 of the API");
        }
        return Box::pin(super::explain::explain_aggregation(&call, read, false)).await;
    }
    let options = cursor.ok_or_else(|| error!(FailedToParse, "aggregate needs the 'cursor' option"))?;
    let cursor = match output.zip(target) {
        None => read.open(call.router, options.first_batch, call.common.deadline, None).await?,
        Some((output, target)) => {
            let mut writing = Writing::new(call.router, target, call.common.deadline);
            (writing.bypasses_validation, writing.concern) = (bypasses_validation, call.common.write_concern.clone());
            Box::pin(output.write(&read.clone().resolved(call.router).await?, &mut writing)).await?;
            let reply = call.router.cursors.open(read.namespace.as_str(), Cursor::default(), options, &call.common);
            return writing.concluded(reply.await?).await;
        }
    };
    call.router.cursors.open(read.namespace.as_str(), cursor, options, &call.common).await
}
