//! `bulkWrite`: inserts, updates and deletes in several collections. Each run of one kind in one collection is a batch.

use bson::raw::{RawDocumentBuf, cstr};
use bson::rawdoc;
use shardine_catalog::Namespace;
use shardine_protocol::write::Recording;
use shardine_query::Pipeline;
use shardine_wire::{Doc, Error, Result, bail, fields, number};

use super::statements::{BULK_NAMES, Shared, take_bulk_delete, take_update};
use super::{ERROR_BYTES_MAX, affected, parse_writing, run, store};
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::commands::Reply;
use crate::router::commands::collections::{check_uuid, list_options};
use crate::router::read::Cursor;
use crate::router::reply::describe;
use crate::router::write::{Task, Writing};

/// A collection of `nsInfo`, and the UUID that it must have.
type Target = (Namespace, Option<[u8; 16]>);

/// Operations that follow each other in one collection, which is given by its place in `nsInfo`.
enum Run {
    Inserts(usize, Vec<(u32, Doc)>),
    Modifications(usize, Vec<Task>),
}

pub async fn bulk_write(mut call: Call<'_>) -> Reply {
    let targets = call.documents("nsInfo")?.iter().map(parse_target).collect::<Result<Vec<_>>>()?;
    let (operations, shared) = (call.batch("ops")?, Shared::take_from(&mut call.arguments)?);
    let parse = |(number, given)| parse_operation(number, given, targets.len(), &shared);
    let operations = (0..).zip(&operations).map(parse).collect::<Result<Vec<_>>>()?;
    let (is_errors_only, options) = (call.arguments.strict_flag("errorsOnly")?, list_options(&mut call.arguments)?);
    let mut writing = parse_writing(&mut call, targets[0].0.clone())?;

    let mut report = Report { is_errors_only, ..Report::default() };
    for batch in into_runs(operations, &writing) {
        let (namespace, uuid) = &targets[batch.target()];
        writing.namespace = namespace.clone();
        let expected = match uuid {
            Some(_) => check_uuid(&*call.router.routing.fresh().await?, namespace, *uuid),
            None => Ok(()),
        };
        match (batch, expected) {
            (Run::Inserts(_, documents), Ok(())) => {
                report.insert(&writing, documents, shared.keeps_empty_timestamps).await?
            }
            (Run::Modifications(_, tasks), Ok(())) => {
                run(&writing, tasks).await?.iter().for_each(|task| report.add(task))
            }
            (batch, Err(error)) => {
                let failed = batch.numbers().into_iter().take(if writing.is_ordered { 1 } else { usize::MAX });
                failed.for_each(|number| report.entry(number, Some(&error), || rawdoc! { "n": 0 }));
            }
        }
        if writing.is_ordered && report.errors > 0 {
            break;
        }
    }

    report.entries.sort_by_key(|(number, _)| *number);
    let entries = report.entries.into_iter().map(|(_, entry)| entry).collect();
    let cursor = Cursor::over(entries, Pipeline::new(&[], &shared.context)?)?;
    let mut reply = call.router.cursors.open("admin.$cmd.bulkWrite", cursor, options, &call.common).await?;
    reply.append(cstr!("nErrors"), number(report.errors));
    reply.append(cstr!("nInserted"), number(report.inserted));
    reply.append(cstr!("nMatched"), number(report.matched));
    reply.append(cstr!("nModified"), number(report.modified));
    reply.append(cstr!("nUpserted"), number(report.upserted));
    reply.append(cstr!("nDeleted"), number(report.deleted));
    writing.concluded(reply).await
}

fn parse_target(given: &Doc) -> Result<Target> {
    Arguments::read_all("bulkWrite.nsInfo", given, |arguments| {
        if arguments.document("encryptionInformation")?.is_some() {
            return Err(Error::unsupported("queryable encryption"));
        }
        Ok((Namespace::parse(arguments.required("ns", Arguments::text)?)?, arguments.uuid("collectionUUID")?))
    })
}

fn parse_operation(number: u32, given: &Doc, targets: usize, shared: &Shared) -> Result<Run> {
    let Some(kind @ ("insert" | "update" | "delete")) = fields(given).next().map(|(name, _)| name.as_str()) else {
        bail!(IDLUnknownField, "an operation of bulkWrite begins with 'insert', 'update' or 'delete'");
    };
    Arguments::read_all("bulkWrite.ops", given, |arguments| {
        let target = arguments.required(kind, Arguments::count)? as usize;
        let operation = match kind {
            "insert" => Run::Inserts(target, vec![(number, arguments.required("document", Arguments::document)?)]),
            "update" => Run::Modifications(target, vec![take_update(number, arguments, given, BULK_NAMES, shared)?]),
            _ => Run::Modifications(target, vec![take_bulk_delete(number, arguments, shared)?]),
        };
        if target >= targets {
            bail!(BadValue, "nsInfo has no entry {target}");
        }
        Ok(operation)
    })
}

fn into_runs(mut operations: Vec<Run>, writing: &Writing) -> Vec<Run> {
    if !writing.is_ordered {
        operations.sort_by_key(Run::target);
    }
    let (keeps_every_outcome, mut runs) = (writing.retry.is_some() && operations.len() > 1, Vec::<Run>::new());
    for mut operation in operations {
        if let Run::Modifications(_, tasks) = &mut operation
            && keeps_every_outcome
        {
            tasks[0].recording = Recording::Everything;
        }
        match (runs.last_mut().filter(|last| last.target() == operation.target()), operation) {
            (Some(Run::Inserts(_, documents)), Run::Inserts(_, more)) => documents.extend(more),
            (Some(Run::Modifications(_, tasks)), Run::Modifications(_, more)) => tasks.extend(more),
            (_, operation) => runs.push(operation),
        }
    }
    runs
}

impl Run {
    fn target(&self) -> usize {
        let (Run::Inserts(target, _) | Run::Modifications(target, _)) = self;
        *target
    }

    fn numbers(&self) -> Vec<u32> {
        match self {
            Run::Inserts(_, documents) => documents.iter().map(|(number, _)| *number).collect(),
            Run::Modifications(_, tasks) => tasks.iter().map(|task| task.statement.number).collect(),
        }
    }
}

#[derive(Default)]
struct Report {
    is_errors_only: bool,
    entries: Vec<(u32, Doc)>,
    error_bytes: usize,
    errors: u64,
    inserted: usize,
    matched: u64,
    modified: u64,
    upserted: u64,
    deleted: u64,
}

impl Report {
    async fn insert(
        &mut self,
        writing: &Writing<'_>,
        documents: Vec<(u32, Doc)>,
        keeps_timestamps: bool,
    ) -> Result<()> {
        let numbers: Vec<u32> = documents.iter().map(|(number, _)| *number).collect();
        let inserted = store(writing, documents, keeps_timestamps).await?;
        self.inserted += inserted.count;
        let mut failures = inserted.failures.iter().peekable();
        for number in numbers {
            let error = failures.next_if(|failure| failure.number == number).map(|failure| &failure.error);
            self.entry(number, error, || rawdoc! { "n": i32::from(error.is_none()) });
            if writing.is_ordered && error.is_some() {
                break;
            }
        }
        Ok(())
    }

    fn add(&mut self, task: &Task) {
        let (written, is_update) = (&task.written, task.statement.update.is_some());
        if is_update {
            (self.matched, self.modified) = (self.matched + written.matched, self.modified + written.modified);
            self.upserted += u64::from(written.upserted.is_some());
        } else {
            self.deleted += written.matched;
        }
        self.entry(task.statement.number, task.error.as_ref(), || {
            let mut counts = rawdoc! { "n": number(affected(task)) };
            if is_update {
                counts.append(cstr!("nModified"), number(written.modified));
            }
            written.upserted.iter().for_each(|id| counts.append(cstr!("upserted"), &**id));
            counts
        });
    }

    fn entry(&mut self, number: u32, error: Option<&Error>, counts: impl FnOnce() -> RawDocumentBuf) {
        let mut entry = match error {
            None if self.is_errors_only => return,
            None => rawdoc! { "ok": 1.0, "idx": number as i32 },
            Some(error) => {
                let bare = Error::new(error.code(), "");
                let shown = if self.error_bytes > ERROR_BYTES_MAX { &bare } else { error };
                let entry = describe(rawdoc! { "ok": 0.0, "idx": number as i32 }, shown);
                (self.errors, self.error_bytes) = (self.errors + 1, self.error_bytes + entry.as_bytes().len());
                entry
            }
        };
        fields(&counts()).for_each(|(name, count)| entry.append(name, count));
        self.entries.push((number, entry.into()));
    }
}
