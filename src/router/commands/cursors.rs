//! The commands that go on with a cursor, or end it.

use bson::raw::RawArrayBuf;
use bson::rawdoc;
use shardine_query::as_i64;
use shardine_wire::{error, items};

use super::Reply;
use crate::router::arguments::Arguments;
use crate::router::call::Call;

pub async fn get_more(mut call: Call<'_>) -> Reply {
    let id = call.subject.as_i64().ok_or_else(|| error!(TypeMismatch, "a cursor's id is a long"))?;
    let namespace = format!("{}.{}", call.common.database, call.arguments.required("collection", Arguments::text)?);
    let size = call.arguments.count("batchSize")?.filter(|size| *size > 0).and_then(|size| size.try_into().ok());
    call.arguments.finish()?;
    call.router.cursors.get_more(id, &namespace, size.unwrap_or(u32::MAX)).await
}

pub async fn kill_cursors(mut call: Call<'_>) -> Reply {
    let ids = call.arguments.required("cursors", Arguments::array)?;
    call.arguments.finish()?;
    let (mut killed, mut not_found) = (RawArrayBuf::new(), RawArrayBuf::new());
    for id in items(ids) {
        let id = as_i64(id).ok_or_else(|| error!(TypeMismatch, "a cursor's id is a long"))?;
        if call.router.cursors.close(id) { &mut killed } else { &mut not_found }.push(id);
    }
    Ok(rawdoc! { "cursorsKilled": killed, "cursorsNotFound": not_found, "cursorsAlive": [], "cursorsUnknown": [] })
}
