//! `insert`, `update`, `delete`, `findAndModify` and `bulkWrite`.

mod bulk;
mod statements;

use std::sync::atomic::Ordering::Relaxed;

use bson::raw::{RawArrayBuf, RawBson, RawBsonRef, RawDocumentBuf, cstr};
use bson::rawdoc;
use shardine_catalog::Namespace;
use shardine_query::Projection;
use shardine_wire::{Doc, Error, Result, field};

use super::{Reply, number};
use crate::router::call::Call;
use crate::router::reply::describe;
use crate::router::views::config_writes;
use crate::router::write::{Inserted, Task, Writing};
pub use bulk::bulk_write;
use statements::Shared;

/// Beyond this, a batch's errors keep their codes but lose their text, so that the reply can be sent.
const ERROR_BYTES_MAX: usize = 1 << 20;

/// Takes the last of a command's arguments.
fn parse_writing<'a>(call: &mut Call<'a>, namespace: Namespace) -> Result<Writing<'a>> {
    let is_ordered = call.arguments.strict_boolean("ordered")?.unwrap_or(true);
    let bypasses_validation = call.arguments.flag("bypassDocumentValidation")?;
    call.arguments.finish_refusing(&["stmtId", "stmtIds", "collectionUUID"])?;
    let concern = call.common.write_concern.clone();
    let plain = Writing::new(call.router, namespace, call.common.deadline);
    Ok(Writing { retry: call.common.retry(), is_ordered, bypasses_validation, concern, ..plain })
}

pub async fn insert(mut call: Call<'_>) -> Reply {
    let (namespace, documents) = (call.namespace()?, call.batch("documents")?);
    let keeps_empty_timestamps = call.arguments.flag("bypassEmptyTsReplacement")?;
    let writing = parse_writing(&mut call, namespace)?;
    let Inserted { count, failures } = store(&writing, (0..).zip(documents).collect(), keeps_empty_timestamps).await?;
    let reply =
        with_errors(rawdoc! { "n": number(count) }, failures.iter().map(|failure| (failure.number, &failure.error)));
    writing.concluded(reply).await
}

async fn store(writing: &Writing<'_>, documents: Vec<(u32, Doc)>, keeps_empty_timestamps: bool) -> Result<Inserted> {
    writing.router.metrics.traffic.inserts.fetch_add(documents.len() as u64, Relaxed);
    match writing.namespace.database() {
        "config" => Ok(Box::pin(config_writes::insert(writing, documents)).await),
        _ => writing.insert_numbered(documents, keeps_empty_timestamps).await,
    }
}

fn with_errors<'a>(mut reply: RawDocumentBuf, errors: impl Iterator<Item = (u32, &'a Error)>) -> RawDocumentBuf {
    let mut listed = RawArrayBuf::new();
    for (number, error) in errors {
        let mut entry = describe(rawdoc! { "index": number as i32 }, error);
        if listed.as_bytes().len() + entry.as_bytes().len() > ERROR_BYTES_MAX {
            entry = rawdoc! { "index": number as i32, "code": error.code().0, "errmsg": "" };
        }
        listed.push(entry);
    }
    if !listed.is_empty() {
        reply.append(cstr!("writeErrors"), listed);
    }
    reply
}

/// Reads an `update` or a `delete`.
pub fn parse_batch<'a>(call: &mut Call<'a>) -> Result<(Writing<'a>, Vec<Task>)> {
    let (namespace, is_update) = (call.namespace()?, call.arguments.context == "update");
    let (given, shared) =
        (call.batch(if is_update { "updates" } else { "deletes" })?, Shared::take_from(&mut call.arguments)?);
    let parse = if is_update { statements::parse_update } else { statements::parse_delete };
    let tasks = (0..).zip(&given).map(|(number, given)| parse(number, given, &shared)).collect::<Result<_>>()?;
    Ok((parse_writing(call, namespace)?, tasks))
}

async fn run(writing: &Writing<'_>, tasks: Vec<Task>) -> Result<Vec<Task>> {
    let traffic = &writing.router.metrics.traffic;
    for task in &tasks {
        if task.statement.update.is_some() { &traffic.updates } else { &traffic.deletes }.fetch_add(1, Relaxed);
    }
    match writing.namespace.database() {
        "config" => Ok(Box::pin(config_writes::modify(writing, tasks)).await),
        _ => writing.modify(tasks).await,
    }
}

fn errors_of(tasks: &[Task]) -> impl Iterator<Item = (u32, &Error)> {
    tasks.iter().filter_map(|task| Some((task.statement.number, task.error.as_ref()?)))
}

fn upserted_id(task: &Task) -> Option<RawBsonRef<'_>> {
    field(task.written.upserted.as_ref()?, "_id")
}

fn affected(task: &Task) -> u64 {
    task.written.matched + u64::from(task.written.upserted.is_some())
}

pub async fn update(mut call: Call<'_>) -> Reply {
    let (writing, tasks) = parse_batch(&mut call)?;
    let tasks = run(&writing, tasks).await?;
    let modified: u64 = tasks.iter().map(|task| task.written.modified).sum();
    let mut reply = rawdoc! { "n": number(tasks.iter().map(affected).sum::<u64>()), "nModified": number(modified) };
    let entry = |task: &Task| Some(rawdoc! { "index": task.statement.number as i32, "_id": upserted_id(task)? });
    let upserted: RawArrayBuf = tasks.iter().filter_map(entry).collect();
    if !upserted.is_empty() {
        reply.append(cstr!("upserted"), upserted);
    }
    writing.concluded(with_errors(reply, errors_of(&tasks))).await
}

pub async fn delete(mut call: Call<'_>) -> Reply {
    let (writing, tasks) = parse_batch(&mut call)?;
    let tasks = run(&writing, tasks).await?;
    let reply = with_errors(rawdoc! { "n": number(tasks.iter().map(affected).sum::<u64>()) }, errors_of(&tasks));
    writing.concluded(reply).await
}

/// Also returns the projection.
pub fn parse_find_and_modify<'a>(call: &mut Call<'a>) -> Result<(Writing<'a>, Task, Option<Doc>)> {
    let (namespace, shared) = (call.namespace()?, Shared::take_from(&mut call.arguments)?);
    let task = statements::take_find_and_modify(&mut call.arguments, call.body, &shared)?;
    let projection = call.arguments.document("fields")?.filter(|fields| !fields.is_empty());
    // A mistake in it must be found before anything is written.
    projection.iter().try_for_each(|fields| Projection::parse(fields, &shared.context).map(drop))?;
    Ok((parse_writing(call, namespace)?, task, projection))
}

pub async fn find_and_modify(mut call: Call<'_>) -> Reply {
    let (writing, task, projection) = parse_find_and_modify(&mut call)?;
    let mut task = run(&writing, vec![task]).await?.swap_remove(0);
    task.error.take().map_or(Ok(()), Err)?;
    let mut outcome = rawdoc! { "n": number(affected(&task)) };
    if task.update.is_some() {
        outcome.append(cstr!("updatedExisting"), task.written.matched > 0);
    }
    if let Some(id) = upserted_id(&task) {
        outcome.append(cstr!("upserted"), id);
    }
    let value = match (&task.written.image, projection) {
        (Some(image), Some(projection)) => {
            Projection::parse(&projection, &task.statement.selection.context)?.apply(image, &task.filter)?.into()
        }
        (Some(image), None) => image.into(),
        (None, _) => RawBson::Null,
    };
    writing.concluded(rawdoc! { "lastErrorObject": outcome, "value": value }).await
}
