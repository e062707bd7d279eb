//! The commands that go on with a cursor, or end it.

use bson::raw::{RawArrayBuf, RawBsonRef};
use bson::rawdoc;

use super::Reply;
use crate::router::arguments::Arguments;
use crate::router::call::Call;

pub async fn get_more(mut call: Call<'_>) -> Reply {
    let (id, arguments) = (call.subject(Arguments::long)?, &mut call.arguments);
    let namespace = format!("{}.{}", call.common.database, arguments.required("collection", Arguments::text)?);
    let size = arguments.count("batchSize")?.filter(|size| *size > 0).and_then(|size| size.try_into().ok());
    // Only a reader of MongoDB's oplog has a use for it.
    arguments.long("term")?;
    arguments.finish()?;
    call.router.cursors.get_more(id, &namespace, size.unwrap_or(u32::MAX), &call.common).await
}

pub async fn kill_cursors(mut call: Call<'_>) -> Reply {
    call.namespace()?;
    let ids =
        call.arguments.required("cursors", |arguments, name| arguments.list(name, "longs", RawBsonRef::as_i64))?;
    call.arguments.finish()?;
    let (killed, not_found): (Vec<_>, Vec<_>) = ids.into_iter().partition(|id| call.router.cursors.close(*id));
    if !killed.is_empty() {
        call.router.activity.kill(call.client, |operation| operation.cursor().is_some_and(|id| killed.contains(&id)));
    }
    let (killed, not_found) = (RawArrayBuf::from_iter(killed), RawArrayBuf::from_iter(not_found));
    Ok(rawdoc! { "cursorsKilled": killed, "cursorsNotFound": not_found, "cursorsAlive": [], "cursorsUnknown": [] })
}
