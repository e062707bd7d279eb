//! Commands that read documents only to report on them: `dataSize` and `filemd5`.

use std::time::Instant;

use bson::raw::{RawArrayBuf, RawBsonRef};
use bson::rawdoc;
use md5::{Digest, Md5};
use shardine_catalog::Namespace;
use shardine_query::{Collation, Context, as_i64};
use shardine_wire::{Doc, Result, bail, error, field, fields, number};

use super::Reply;
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::read::{Cursor, Read};
use crate::router::views::census::Census;

async fn open(call: &Call<'_>, namespace: Namespace, stages: &[Doc]) -> Result<Cursor> {
    let context = Context::with_collation(Collation::default());
    let read = Read::of_stages(namespace, stages, None, context, call.common.consistency.clone())?;
    read.open(call.router, u32::MAX, call.common.deadline, None).await
}

pub async fn data_size(mut call: Call<'_>) -> Reply {
    let (namespace, started) = (Namespace::parse(call.subject(Arguments::text)?)?, Instant::now());
    let arguments = &mut call.arguments;
    let mut take = |name| arguments.document(name).map(|given| given.filter(|given| !given.is_empty()));
    let (key, min, max) = (take("keyPattern")?, take("min")?, take("max")?);
    // The answer is exact either way.
    arguments.flag("estimate")?;
    arguments.finish_refusing(&["maxSize", "maxObjects"])?;
    call.router.routing.fresh().await?.refuse_view(&namespace)?;
    let (documents, bytes) = match (min, max) {
        (None, None) => {
            let census = Census::take(call.router, |collection| collection.spec.namespace == namespace).await?;
            let size = census.totals(None, |_| true).size;
            (size.documents, size.bytes)
        }
        (Some(min), Some(max)) => {
            let sums = rawdoc! { "$group": { "_id": null, "n": { "$sum": 1 }, "size": { "$sum": { "$bsonSize": "$$ROOT" } } } };
            let stages = [between(key.as_ref().unwrap_or(&min), &min, &max), sums.into()];
            let sums = open(&call, namespace, &stages).await?.next(1, call.common.deadline).await?.unwrap_or_default();
            let sum = |name| field(&sums, name).and_then(as_i64).unwrap_or(0);
            (sum("n"), sum("size"))
        }
        _ => bail!(BadValue, "dataSize takes both min and max, or neither"),
    };
    Ok(rawdoc! { "size": bytes, "numObjects": documents, "millis": started.elapsed().as_millis() as i64 })
}

/// Matches the documents whose key is from `min` up to `max`. Arrays compare item by item, as keys do.
fn between(key: &Doc, min: &Doc, max: &Doc) -> Doc {
    let part = |(path, kind): (&bson::raw::CStr, RawBsonRef)| {
        let value = rawdoc! { "$ifNull": [format!("${path}"), null] };
        if kind.as_str() == Some("hashed") {
            rawdoc! { "$toHashedIndexKey": value }
        } else {
            value
        }
    };
    let own: RawArrayBuf = fields(key).map(part).collect();
    let bound = |bound: &Doc| rawdoc! { "$literal": fields(bound).map(|(_, value)| value).collect::<RawArrayBuf>() };
    let conditions = rawdoc! { "$and": [{ "$gte": [own.clone(), bound(min)] }, { "$lt": [own, bound(max)] }] };
    rawdoc! { "$match": { "$expr": conditions } }.into()
}

/// The digest of a GridFS file.
pub async fn file_digest(mut call: Call<'_>) -> Reply {
    let root = call.arguments.text("root")?.filter(|root| !root.is_empty()).unwrap_or("fs");
    call.arguments.finish_refusing(&["partialOk", "startAt", "md5state"])?;
    let namespace = Namespace::new(call.common.database, &format!("{root}.chunks"))?;
    let stages = [rawdoc! { "$match": { "files_id": { "$eq": call.subject } } }, rawdoc! { "$sort": { "n": 1 } }];
    let (mut chunks, mut digest, mut count) = (open(&call, namespace, &stages.map(Doc::from)).await?, Md5::new(), 0);
    while let Some(chunk) = chunks.next(u32::MAX, call.common.deadline).await? {
        let data = field(&chunk, "data").and_then(RawBsonRef::as_binary);
        let data = data.filter(|_| field(&chunk, "n").and_then(as_i64) == Some(count));
        digest.update(data.ok_or_else(|| error!(10040, "chunk {count} of the file is missing or has no data"))?.bytes);
        count += 1;
    }
    Ok(rawdoc! { "numChunks": number(count), "md5": hex::encode(digest.finalize()) })
}
