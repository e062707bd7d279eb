//! `find`, `count` and `distinct`.

use bson::raw::{RawArrayBuf, RawBsonRef};
use bson::rawdoc;
use shardine_query::{SplitPipeline, as_i64, is_number};
use shardine_wire::{Code, Error, MAX_DOCUMENT_BYTES, Result, bail, field};

use super::{Reply, number};
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::concerns::Consistency;
use crate::router::read::{CursorOptions, GivenHint, Read};

pub fn parse_find(call: &mut Call) -> Result<(Read, CursorOptions)> {
    let (namespace, hint, arguments) = (call.namespace()?, GivenHint::take_for_read(call)?, &mut call.arguments);
    let (filter, projection) = (arguments.filter("filter")?.unwrap_or_default(), arguments.document("projection")?);
    let (mut sort, mut hint) = (arguments.document("sort")?, hint);
    if let Some(natural) = sort.as_deref().map(GivenHint::natural).transpose()?.flatten() {
        (sort, hint) = (None, Some(natural));
    }
    let (skip, limit) = (arguments.count("skip")?.unwrap_or(0), arguments.count("limit")?);
    let is_single_batch = arguments.strict_flag("singleBatch")?;
    let batch_size = arguments.count("batchSize")?.or(limit.filter(|limit| is_single_batch && *limit > 0));
    let has_timeout = !arguments.strict_flag("noCursorTimeout")?;
    let consistency = Consistency {
        allows_partial: arguments.strict_flag("allowPartialResults")?,
        ..call.common.consistency.clone()
    };
    arguments.allow(&["oplogReplay"]);
    let mut context = arguments.query_context(true)?;
    context.observe(call.router.clock.now());
    context.forbids_disk = arguments.strict_boolean("allowDiskUse")? == Some(false);
    let (is_tailable, awaits_data) = (arguments.strict_flag("tailable")?, arguments.strict_flag("awaitData")?);
    let (returns_key, shows_record_id) = (arguments.strict_flag("returnKey")?, arguments.strict_flag("showRecordId")?);
    arguments.finish()?;
    if awaits_data && !is_tailable {
        bail!(FailedToParse, "awaitData is for a tailable cursor");
    }
    let is_backward =
        field(call.body, "sort").and_then(|sort| as_i64(field(sort.as_document()?, "$natural")?)) == Some(-1);
    if is_tailable && (is_single_batch || is_backward || sort.as_ref().is_some_and(|sort| !sort.is_empty())) {
        bail!(
            BadValue,
            "a tailable cursor goes on in the order of the inserts: it takes no other sort, or singleBatch"
        );
    }
    let mut plan = SplitPipeline::find(filter, sort, projection, skip, limit, &mut context)?;
    if returns_key {
        plan = plan
            .showing(rawdoc! { "$replaceWith": { "$ifNull": [{ "$meta": "indexKey" }, {}] } }.into(), &mut context)?;
    }
    if shows_record_id {
        let with_id =
            rawdoc! { "field": { "$literal": "$recordId" }, "input": "$$ROOT", "value": { "$meta": "recordId" } };
        plan = plan.showing(rawdoc! { "$replaceWith": { "$setField": with_id } }.into(), &mut context)?;
    }
    let options = CursorOptions {
        is_single_batch,
        has_timeout,
        is_tailable,
        awaits_data,
        ..CursorOptions::with_batch_size(batch_size)
    };
    Ok((Read::new(namespace, plan, hint, context, consistency), options))
}

pub async fn find(mut call: Call<'_>) -> Reply {
    let (read, options) = parse_find(&mut call)?;
    let cursor = match options.is_tailable {
        true => Box::pin(read.clone().tail(call.router)).await?,
        false => read.open(call.router, options.first_batch, call.common.deadline, None).await?,
    };
    call.router.cursors.open(read.namespace.as_str(), cursor, options, &call.common).await
}

/// Also returns how many of the counted documents to skip.
pub fn parse_count(call: &mut Call) -> Result<(Read, u64)> {
    let (namespace, hint, arguments) = (call.namespace()?, GivenHint::take_for_read(call)?, &mut call.arguments);
    let filter = arguments.document("query")?.unwrap_or_default();
    let skip = arguments.count("skip")?.unwrap_or(0);
    let whole = |limit| {
        let code = if is_number(limit) && as_i64(limit).is_none() { Code::FailedToParse } else { Code::BadValue };
        as_i64(limit)
            .and_then(i64::checked_abs)
            .ok_or_else(|| Error::new(code, "the limit of count must be an integer"))
    };
    let limit = arguments.take("limit").map(whole).transpose()?;
    let limit = limit.filter(|limit| *limit != 0).map(|limit| skip.saturating_add(limit as u64));
    arguments.allow(&["fields"]);
    let context = arguments.query_context(false)?;
    arguments.finish_refusing(&["rawData"])?;
    Ok((
        Read::new(namespace, SplitPipeline::count(filter, limit), hint, context, call.common.consistency.clone()),
        skip,
    ))
}

pub async fn count(mut call: Call<'_>) -> Reply {
    let (read, skip) = parse_count(&mut call)?;
    let mut counts = read.open(call.router, 1, call.common.deadline, None).await?;
    let mut total = 0;
    while let Some(count) = counts.next(1, call.common.deadline).await? {
        total += field(&count, "n").and_then(as_i64).unwrap_or(0) as u64;
    }
    Ok(rawdoc! { "n": number(total.min(read.plan.limit.unwrap_or(u64::MAX)).saturating_sub(skip)) })
}

pub fn parse_distinct(call: &mut Call) -> Result<Read> {
    let (namespace, hint, arguments) = (call.namespace()?, GivenHint::take_for_read(call)?, &mut call.arguments);
    let (path, filter) = (arguments.required("key", Arguments::text)?, arguments.document("query")?);
    let mut context = arguments.query_context(false)?;
    arguments.finish_refusing(&["rawData"])?;
    let plan = SplitPipeline::distinct(filter.unwrap_or_default(), path, &mut context)?;
    Ok(Read::new(namespace, plan, hint, context, call.common.consistency.clone()))
}

pub async fn distinct(mut call: Call<'_>) -> Reply {
    let deadline = call.common.deadline;
    let mut cursor = parse_distinct(&mut call)?.open(call.router, u32::MAX, deadline, None).await?;
    let mut values = RawArrayBuf::new();
    while let Some(document) = cursor.next(u32::MAX, deadline).await? {
        values.push(field(&document, "v").unwrap_or(RawBsonRef::Null));
        if values.as_bytes().len() > MAX_DOCUMENT_BYTES {
            bail!(17217, "the distinct values are over the limit of {MAX_DOCUMENT_BYTES} bytes: use $group");
        }
    }
    Ok(rawdoc! { "values": values })
}
