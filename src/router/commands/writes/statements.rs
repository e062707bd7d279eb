//! Reads one update or delete, in each of the forms that commands have for it.

use bson::raw::RawBsonRef;
use shardine_protocol::read::Selection;
use shardine_protocol::write::{Image, Recording, Statement, UpdateSpec, Upsert};
use shardine_query::{Context, as_i64, type_name};
use shardine_wire::{Doc, Result, bail, fields};

use crate::router::arguments::Arguments;
use crate::router::read::GivenHint;
use crate::router::write::Task;

/// What an `update` and a `bulkWrite` call an update's filter, changes and constants.
pub const UPDATE_NAMES: [&str; 3] = ["q", "u", "c"];
pub const BULK_NAMES: [&str; 3] = ["filter", "updateMods", "constants"];

/// What a command says for all of its statements.
pub struct Shared {
    pub context: Context,
    pub keeps_empty_timestamps: bool,
}

impl Shared {
    pub fn take_from(arguments: &mut Arguments) -> Result<Shared> {
        let context = Context::new(None, arguments.document("let")?.as_deref())?;
        Ok(Shared { context, keeps_empty_timestamps: arguments.flag("bypassEmptyTsReplacement")? })
    }
}

/// A statement as far as it has been read.
struct Draft {
    statement: Statement,
    is_pipeline: bool,
    constants: Option<Doc>,
    keeps_empty_timestamps: bool,
}

impl Draft {
    /// One that deletes a single document.
    fn new(number: u32, filter: Doc, shared: &Shared) -> Draft {
        let selection = Selection { filter, context: shared.context.clone(), ..Selection::default() };
        let (update, multi, returning, attempt) = Default::default();
        let (upsert, recording) = (Upsert::No, Recording::Changes);
        let statement = Statement { number, selection, update, multi, upsert, returning, recording, attempt };
        Draft { statement, is_pipeline: false, constants: None, keeps_empty_timestamps: shared.keeps_empty_timestamps }
    }

    /// `holder` is the document that has the update and its array filters.
    fn set_update(&mut self, update: RawBsonRef, arguments: &mut Arguments, holder: &Doc) -> Result<()> {
        if !matches!(update, RawBsonRef::Document(_) | RawBsonRef::Array(_)) {
            bail!(FailedToParse, "an update is a document or a pipeline, not of type {}", type_name(update));
        }
        let spec = UpdateSpec { holder: holder.clone(), keeps_empty_timestamps: self.keeps_empty_timestamps };
        (self.statement.update, self.is_pipeline) = (Some(spec), update.as_array().is_some());
        arguments.documents("arrayFilters").map(drop)
    }

    fn take_sort(&mut self, arguments: &mut Arguments) -> Result<()> {
        self.statement.selection.sort = arguments.document("sort")?.filter(|sort| !sort.is_empty());
        if self.statement.multi && self.statement.selection.sort.is_some() {
            bail!(FailedToParse, "an update of many documents takes no sort");
        }
        Ok(())
    }

    /// Takes the options that every statement has. A wrong type fails the command, and a wrong value the statement.
    fn finish(mut self, arguments: &mut Arguments) -> Result<Task> {
        let (hint, collation) = (GivenHint::take_from(arguments)?, arguments.document("collation")?);
        let context = &mut self.statement.selection.context;
        let outcome = context.set_collation(collation.as_deref()).and_then(|()| match &self.constants {
            Some(_) if !self.is_pipeline => bail!(51198, "only an update with a pipeline takes constants"),
            Some(constants) => fields(constants).try_for_each(|(name, value)| context.bind(name.as_str(), Some(value))),
            None => Ok(()),
        });
        let mut task = Task::new(self.statement, hint);
        task.error = outcome.err().or(task.error);
        Ok(task)
    }
}

pub fn parse_update(number: u32, given: &Doc, shared: &Shared) -> Result<Task> {
    Arguments::read_all("update.updates", given, |arguments| {
        take_update(number, arguments, given, UPDATE_NAMES, shared)
    })
}

pub fn take_update(
    number: u32,
    arguments: &mut Arguments,
    holder: &Doc,
    [filter, update, constants]: [&str; 3],
    shared: &Shared,
) -> Result<Task> {
    let mut draft = Draft::new(number, arguments.required(filter, Arguments::document)?, shared);
    draft.set_update(arguments.required(update, Arguments::any)?, arguments, holder)?;
    draft.statement.multi = arguments.strict_flag("multi")?;
    draft.statement.upsert = if arguments.strict_flag("upsert")? { Upsert::Yes } else { Upsert::No };
    draft.constants = arguments.document(constants)?;
    draft.take_sort(arguments)?;
    draft.finish(arguments)
}

pub fn parse_delete(number: u32, given: &Doc, shared: &Shared) -> Result<Task> {
    Arguments::read_all("delete.deletes", given, |arguments| {
        let mut draft = Draft::new(number, arguments.required("q", Arguments::document)?, shared);
        draft.statement.multi = match as_i64(arguments.required("limit", Arguments::any)?) {
            Some(limit @ (0 | 1)) => limit == 0,
            _ => bail!(FailedToParse, "the limit of a delete must be 0 or 1"),
        };
        draft.finish(arguments)
    })
}

pub fn take_bulk_delete(number: u32, arguments: &mut Arguments, shared: &Shared) -> Result<Task> {
    let mut draft = Draft::new(number, arguments.required("filter", Arguments::document)?, shared);
    draft.statement.multi = arguments.strict_flag("multi")?;
    draft.finish(arguments)
}

pub fn take_find_and_modify(arguments: &mut Arguments, body: &Doc, shared: &Shared) -> Result<Task> {
    let mut draft = Draft::new(0, arguments.document("query")?.unwrap_or_default(), shared);
    let (removes, upserts, returns_new) =
        (arguments.flag("remove")?, arguments.flag("upsert")?, arguments.flag("new")?);
    match arguments.take("update") {
        Some(update) if !removes => draft.set_update(update, arguments, body)?,
        None if removes && !upserts && !returns_new && arguments.documents("arrayFilters")?.is_none() => {}
        _ => bail!(
            FailedToParse,
            "findAndModify needs an update, or else remove: true without new, upsert or arrayFilters"
        ),
    }
    draft.statement.upsert = if upserts { Upsert::Yes } else { Upsert::No };
    draft.statement.returning = Some(if returns_new { Image::After } else { Image::Before });
    draft.take_sort(arguments)?;
    draft.finish(arguments)
}
