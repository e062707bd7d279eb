//! `insert`, `update`, `delete` and `findAndModify`.

use bson::raw::{RawArrayBuf, RawBson, RawBsonRef, RawDocumentBuf, cstr};
use bson::rawdoc;
use shardine_protocol::read::Selection;
use shardine_protocol::write::{Image, Recording, Statement, UpdateSpec, Upsert};
use shardine_query::Projection;
use shardine_wire::{Code, Doc, Error, Result, bail, field};

use super::{Reply, number};
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::concerns::WriteConcern;
use crate::router::read::GivenHint;
use crate::router::reply::describe;
use crate::router::routing::is_outage;
use crate::router::views::config_writes;
use crate::router::write::{Inserted, Task, Writing};

/// Beyond this, a batch's errors keep their codes but lose their text, so that the reply can be sent.
const ERROR_BYTES_MAX: usize = 1 << 20;

fn parse_writing<'a>(call: &mut Call<'a>) -> Result<Writing<'a>> {
    let is_ordered = call.arguments.boolean("ordered")?.unwrap_or(true);
    let bypasses_validation = call.arguments.flag("bypassDocumentValidation")?;
    call.arguments.finish_refusing(&[
        "let",
        "rawData",
        "collation",
        "stmtId",
        "stmtIds",
        "bypassEmptyTsReplacement",
    ])?;
    let (router, namespace) = (call.router, call.namespace()?);
    let copies = match call.common.write_concern {
        WriteConcern::Copies(request) => Some((request, Default::default())),
        _ => None,
    };
    Ok(Writing {
        router,
        namespace,
        retry: call.common.retry(),
        is_ordered,
        deadline: call.common.deadline,
        bypasses_validation,
        copies,
    })
}

/// Gives the reply once the write concern is met, or with the reason why it is not.
async fn concluded(writing: &Writing<'_>, mut reply: RawDocumentBuf) -> Reply {
    if let Err(error) = writing.await_copies().await {
        let mut unmet = describe(RawDocumentBuf::new(), &error);
        if error.code() == Code::WriteConcernTimeout {
            unmet.append(cstr!("errInfo"), rawdoc! { "wtimeout": true });
        }
        reply.append(cstr!("writeConcernError"), unmet);
        if writing.retry.is_some() && is_outage(&error) {
            reply.append(cstr!("errorLabels"), RawArrayBuf::from_iter(["RetryableWriteError"]));
        }
    }
    Ok(reply)
}

pub async fn insert(mut call: Call<'_>) -> Reply {
    let documents = call.batch("documents")?;
    let keeps_empty_timestamps = call.arguments.flag("bypassEmptyTsReplacement")?;
    let writing = parse_writing(&mut call)?;
    let Inserted { count, failures } = match writing.namespace.database() {
        "config" => Box::pin(config_writes::insert(&writing, documents)).await,
        _ => writing.insert(documents, keeps_empty_timestamps).await?,
    };
    let reply =
        with_errors(rawdoc! { "n": number(count) }, failures.iter().map(|failure| (failure.number, &failure.error)));
    concluded(&writing, reply).await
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

/// Takes the update that is under `name`, with its array filters and whether it upserts.
fn take_update(arguments: &mut Arguments, name: &str, holder: &Doc) -> Result<(Option<UpdateSpec>, Upsert)> {
    arguments.documents("arrayFilters")?;
    let update = arguments.take(name).map(|_| UpdateSpec(holder.clone()));
    Ok((update, if arguments.flag("upsert")? { Upsert::Yes } else { Upsert::No }))
}

fn take_sort(arguments: &mut Arguments) -> Result<Option<Doc>> {
    Ok(arguments.document("sort")?.filter(|sort| !sort.is_empty()))
}

fn parse_update(number: u32, given: &Doc) -> Result<Task> {
    let mut arguments = Arguments::new("update.updates", given);
    let (filter, sort) = (arguments.required("q", Arguments::filter)?, take_sort(&mut arguments)?);
    let ((update, upsert), multi) = (take_update(&mut arguments, "u", given)?, arguments.flag("multi")?);
    if update.is_none() {
        arguments.required("u", Arguments::any)?;
    }
    if multi && sort.is_some() {
        bail!(FailedToParse, "an update of many documents takes no sort");
    }
    let hint = GivenHint::take_from(&mut arguments)?;
    arguments.finish_refusing(&["collation", "c"])?;
    let selection = Selection { filter, sort, hint: None, context: Default::default() };
    Ok(Task::new(
        Statement {
            number,
            selection,
            update,
            multi,
            upsert,
            returning: None,
            recording: Recording::Changes,
            attempt: None,
        },
        hint,
    ))
}

fn parse_delete(number: u32, given: &Doc) -> Result<Task> {
    let mut arguments = Arguments::new("delete.deletes", given);
    let selection = Selection { filter: arguments.required("q", Arguments::filter)?, ..Selection::default() };
    let multi = match shardine_query::as_i64(arguments.required("limit", Arguments::any)?) {
        Some(limit @ (0 | 1)) => limit == 0,
        _ => bail!(FailedToParse, "the limit of a delete must be 0 or 1"),
    };
    let hint = GivenHint::take_from(&mut arguments)?;
    arguments.finish_refusing(&["collation"])?;
    Ok(Task::new(
        Statement {
            number,
            selection,
            update: None,
            multi,
            upsert: Upsert::No,
            returning: None,
            recording: Recording::Changes,
            attempt: None,
        },
        hint,
    ))
}

/// Reads an `update` or a `delete`.
pub fn parse_batch<'a>(call: &mut Call<'a>) -> Result<(Writing<'a>, Vec<Task>)> {
    let is_update = call.arguments.context == "update";
    let statements = call.batch(if is_update { "updates" } else { "deletes" })?;
    let parse = if is_update { parse_update } else { parse_delete };
    let tasks = (0..).zip(&statements).map(|(number, given)| parse(number, given)).collect::<Result<_>>()?;
    Ok((parse_writing(call)?, tasks))
}

async fn run(writing: &Writing<'_>, tasks: Vec<Task>) -> Result<Vec<Task>> {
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
    concluded(&writing, with_errors(reply, errors_of(&tasks))).await
}

pub async fn delete(mut call: Call<'_>) -> Reply {
    let (writing, tasks) = parse_batch(&mut call)?;
    let tasks = run(&writing, tasks).await?;
    let reply = with_errors(rawdoc! { "n": number(tasks.iter().map(affected).sum::<u64>()) }, errors_of(&tasks));
    concluded(&writing, reply).await
}

pub fn parse_find_and_modify<'a>(call: &mut Call<'a>) -> Result<(Writing<'a>, Task, Option<Projection>)> {
    let arguments = &mut call.arguments;
    let (filter, sort) = (arguments.filter("query")?.unwrap_or_default(), take_sort(arguments)?);
    let (update, upsert) = take_update(arguments, "update", call.body)?;
    let (removes, returns_new) = (arguments.flag("remove")?, arguments.flag("new")?);
    if removes == update.is_some() {
        bail!(FailedToParse, "findAndModify needs either an update or remove: true");
    }
    if removes && (returns_new || !matches!(upsert, Upsert::No)) {
        bail!(FailedToParse, "remove: true cannot be combined with new or upsert");
    }
    let projection = arguments.document("fields")?.filter(|fields| !fields.is_empty());
    let projection = projection.as_deref().map(|fields| Projection::parse(fields, &Default::default())).transpose()?;
    let returning = Some(if returns_new { Image::After } else { Image::Before });
    let selection = Selection { filter, sort, hint: None, context: Default::default() };
    let statement = Statement {
        number: 0,
        selection,
        update,
        multi: false,
        upsert,
        returning,
        recording: Recording::Changes,
        attempt: None,
    };
    let task = Task::new(statement, GivenHint::take_from(arguments)?);
    Ok((parse_writing(call)?, task, projection))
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
        (Some(image), Some(projection)) => projection.apply(image, &task.filter)?.into(),
        (Some(image), None) => image.into(),
        (None, _) => RawBson::Null,
    };
    concluded(&writing, rawdoc! { "lastErrorObject": outcome, "value": value }).await
}
