//! Turns the writes that shells make to `config.settings` and `config.collections` into changes of the catalog.

use bson::raw::{RawBsonRef, RawDocument, RawDocumentBuf};
use shardine_catalog::{ActiveWindow, Collection, Namespace, Policy, Settings};
use shardine_protocol::admin::{SetPolicy, SetSettings};
use shardine_protocol::write::{Failure, Image, Upsert, Written};
use shardine_wire::{Code, Doc, Error, Result, bail, error, field, fields};

use super::config;
use crate::router::Router;
use crate::router::arguments::Arguments;
use crate::router::write::{Inserted, Task, Writing};

/// Replaces the settings with what `edit` makes of them, starting over if another client got there first.
pub async fn edit_settings<T>(router: &Router, edit: impl Fn(Settings) -> Result<(Settings, T)>) -> Result<T> {
    loop {
        let from = router.routing.fresh().await?.cluster.settings;
        let (to, outcome) = edit(from)?;
        match router.routing.change(&SetSettings { from, to }).await {
            Err(error) if error.code() == Code::StaleConfig => {}
            stored => return stored.map(|()| outcome),
        }
    }
}

pub async fn edit_policy<T>(
    router: &Router,
    namespace: &Namespace,
    edit: impl Fn(&Collection) -> Result<(Policy, T)>,
) -> Result<T> {
    loop {
        let collection = router.routing.fresh().await?.sharded(namespace)?.clone();
        let (to, outcome) = edit(&collection)?;
        match router.routing.change(&SetPolicy { namespace: namespace.clone(), from: collection.policy, to }).await {
            Err(error) if error.code() == Code::StaleConfig => {}
            stored => return stored.map(|()| outcome),
        }
    }
}

fn read_only(namespace: &Namespace) -> Error {
    Error::unsupported(format_args!("this write to {namespace}, which is a view of the catalog"))
}

pub async fn insert(writing: &Writing<'_>, documents: Vec<(u32, Doc)>) -> Inserted {
    let mut inserted = Inserted::default();
    for (number, document) in documents {
        let add = |settings| {
            if writing.namespace.collection() != "settings" {
                return Err(read_only(&writing.namespace));
            }
            let mut documents = config::settings(&settings);
            documents.push(RawDocument::to_owned(&document));
            Ok((parse_settings(documents)?.switched_from(settings), ()))
        };
        match edit_settings(writing.router, add).await {
            Ok(()) => inserted.count += 1,
            Err(error) => inserted.failures.push(Failure { number, error }),
        }
        if writing.is_ordered && !inserted.failures.is_empty() {
            break;
        }
    }
    inserted
}

pub async fn modify(writing: &Writing<'_>, tasks: Vec<Task>) -> Vec<Task> {
    let mut finished = Vec::new();
    for mut task in tasks {
        let outcome = match (task.error.take(), writing.namespace.collection()) {
            (Some(error), _) => Err(error),
            (None, "settings") => edit_settings(writing.router, |settings| modify_settings(&task, settings)).await,
            (None, "collections") if task.update.is_some() => modify_collections(writing, &task).await,
            _ => Err(read_only(&writing.namespace)),
        };
        (task.written, task.error) =
            outcome.map_or_else(|error| (Written::default(), Some(error)), |written| (written, None));
        let stops = writing.is_ordered && task.error.is_some();
        finished.push(task);
        if stops {
            break;
        }
    }
    finished
}

/// What the task makes of `document`, if it is to be kept.
fn apply(task: &Task, document: RawDocumentBuf, written: &mut Written) -> Result<Option<RawDocumentBuf>> {
    if written.matched > 0 && !task.statement.multi || !task.filter.matches(&document)? {
        return Ok(Some(document));
    }
    let after = task.update.as_ref().map(|update| update.apply(&document, &task.filter)).transpose()?;
    written.matched += 1;
    written.modified += u64::from(after.as_ref() != Some(&document));
    written.image =
        if task.statement.returning == Some(Image::After) { after.clone() } else { Some(document) }.map(Doc::from);
    Ok(after)
}

fn modify_settings(task: &Task, settings: Settings) -> Result<(Settings, Written)> {
    let (mut written, mut documents) = (Written::default(), Vec::new());
    for document in config::settings(&settings) {
        documents.extend(apply(task, document, &mut written)?);
    }
    if let Some(update) =
        task.update.as_ref().filter(|_| written.matched == 0 && !matches!(task.statement.upsert, Upsert::No))
    {
        let created = update.upsert(&task.filter)?;
        written.upserted = Some(created.clone().into());
        written.image = written.upserted.clone().filter(|_| task.statement.returning == Some(Image::After));
        documents.push(created);
    }
    Ok((parse_settings(documents)?.switched_from(settings), written))
}

async fn modify_collections(writing: &Writing<'_>, task: &Task) -> Result<Written> {
    let mut written = Written::default();
    let catalog = writing.router.routing.fresh().await?;
    for collection in catalog.collections.values().filter(|collection| collection.spec.is_sharded()) {
        if !task.filter.matches(&config::collection(collection))? {
            continue;
        }
        let edit = |collection: &Collection| {
            let (before, mut written) = (config::collection(collection), written.clone());
            let after = apply(task, before.clone(), &mut written)?.unwrap_or_default();
            let is_fixed = |(name, _): &(&bson::raw::CStr, RawBsonRef)| {
                !matches!(name.as_str(), "noBalance" | "enableAutoMerge" | "maxChunkSizeBytes")
            };
            if !fields(&before).filter(is_fixed).eq(fields(&after).filter(is_fixed)) {
                return Err(read_only(&writing.namespace));
            }
            Ok((parse_policy(&after.into())?, written))
        };
        written = edit_policy(writing.router, &collection.spec.namespace, edit).await?;
    }
    if written.matched == 0 && !matches!(task.statement.upsert, Upsert::No) {
        return Err(read_only(&writing.namespace));
    }
    Ok(written)
}

fn parse_policy(document: &Doc) -> Result<Policy> {
    let mut fields = Arguments::new("config.collections", document);
    let chunk_bytes =
        fields.integer("maxChunkSizeBytes")?.map(|bytes| Settings::chunk_bytes_from(bytes >> 20)).transpose()?;
    Ok(Policy { no_balance: fields.flag("noBalance")?, auto_merge: fields.boolean("enableAutoMerge")?, chunk_bytes })
}

/// What the documents of `config.settings` say.
struct GivenSettings {
    settings: Settings,
    /// The balancer's `mode`, which says the same as its `stopped`.
    is_mode_off: Option<bool>,
}

impl GivenSettings {
    /// A script may set either `stopped` or `mode`, and means the one that it changed.
    fn switched_from(self, before: Settings) -> Settings {
        let changed = [self.settings.balancer_stopped, self.is_mode_off]
            .into_iter()
            .flatten()
            .find(|off| Some(*off) != before.balancer_stopped);
        Settings { balancer_stopped: changed.or(self.settings.balancer_stopped), ..self.settings }
    }
}

fn parse_settings(documents: Vec<RawDocumentBuf>) -> Result<GivenSettings> {
    let mut given = GivenSettings { settings: Settings::default(), is_mode_off: None };
    for (place, document) in documents.iter().enumerate() {
        if documents[..place].iter().any(|earlier| field(earlier, "_id") == field(document, "_id")) {
            bail!(DuplicateKey, "E11000 duplicate key error collection: config.settings index: _id_");
        }
        let invalid = |cause| error!(DocumentValidationFailure, "invalid setting: {cause}");
        parse_setting(&document.clone().into(), &mut given).map_err(invalid)?;
    }
    Ok(given)
}

fn parse_setting(document: &Doc, GivenSettings { settings, is_mode_off }: &mut GivenSettings) -> Result<()> {
    let mut fields = Arguments::new("config.settings", document);
    match fields.required("_id", Arguments::text)? {
        "automerge" => settings.auto_merge = fields.boolean("enabled")?,
        "autosplit" => settings.auto_split = fields.boolean("enabled")?,
        "chunksize" => settings.chunk_bytes = fields.integer("value")?.map(Settings::chunk_bytes_from).transpose()?,
        "balancer" => {
            settings.balancer_stopped = fields.boolean("stopped")?;
            settings.active_window = fields.document("activeWindow")?.as_ref().map(parse_window).transpose()?;
            *is_mode_off = match fields.text("mode")? {
                Some(mode @ ("off" | "full")) => Some(mode == "off"),
                Some(mode) => bail!(BadValue, "the balancer has no mode {mode:?}"),
                None => None,
            };
        }
        other => bail!(BadValue, "there is no setting named {other:?}"),
    }
    fields.finish()
}

fn parse_window(document: &Doc) -> Result<ActiveWindow> {
    let mut fields = Arguments::new("activeWindow", document);
    let mut minute = |name| {
        let text = fields.required(name, Arguments::text)?;
        match text.split_once(':').map(|(hour, minute)| (hour.parse::<u16>(), minute.parse::<u16>())) {
            Some((Ok(hour @ ..24), Ok(minute @ ..60))) => Ok(hour * 60 + minute),
            _ => Err(error!(BadValue, "{text:?} is not a time of the form HH:MM")),
        }
    };
    let window = ActiveWindow { start: minute("start")?, stop: minute("stop")? };
    if window.start == window.stop {
        bail!(BadValue, "the window must stop at another time than it starts");
    }
    fields.finish().map(|()| window)
}
