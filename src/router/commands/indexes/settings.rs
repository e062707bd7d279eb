//! Query settings, which reject the commands of one shape or limit the indexes that they may use.

use bson::raw::{CStr, RawArrayBuf, RawBson, RawBsonRef, RawDocument, RawDocumentBuf, cstr};
use bson::rawdoc;
use shardine_catalog::{Namespace, Steering};
use shardine_protocol::read::Steer;
use shardine_query::{Context, Filter, query_shape};
use shardine_wire::{Doc, Result, bail, error, field, fields, items};

use super::steering::{as_hint, filter_of, part_of};
use crate::router::Router;
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::commands::{Command, Reply, commands};

pub fn all() -> impl Iterator<Item = (&'static str, Command)> {
    commands! { true, false:
        "removeQuerySettings" => remove,
        "setQuerySettings" => set,
    }
}

/// Of a `find`, a `distinct` or an `aggregate`.
pub(super) fn shape_of(command: &RawDocument, database: &str) -> RawDocumentBuf {
    let (name, collection) =
        fields(command).next().map_or(("", None), |(name, subject)| (name.as_str(), subject.as_str()));
    let mut shape = rawdoc! {
        "cmdNs": { "db": database, "coll": collection.unwrap_or_default() },
        "command": name,
        "filter": query_shape::of_filter(filter_of(command), true),
    };
    let given = |name: &CStr| {
        field(command, name.as_str()).filter(|value| !value.as_document().is_some_and(RawDocument::is_empty))
    };
    for name in [cstr!("key"), cstr!("sort"), cstr!("projection"), cstr!("collation")] {
        given(name).inspect(|value| shape.append(name, *value));
    }
    for name in [cstr!("pipeline"), cstr!("let"), cstr!("min"), cstr!("max"), cstr!("skip"), cstr!("limit")] {
        given(name).inspect(|value| shape.append(name, query_shape::of_value(*value)));
    }
    shape
}

/// The `allowedIndexes` for a collection.
pub(super) fn allowed_indexes<'a>(
    settings: &'a RawDocument,
    database: &str,
    collection: &str,
) -> Option<RawBsonRef<'a>> {
    let hints = field(settings, "indexHints")?;
    let mut hints = hints.as_array().into_iter().flat_map(items).filter_map(RawBsonRef::as_document);
    field(hints.find(|hint| *part_of(hint, "ns") == *rawdoc! { "db": database, "coll": collection })?, "allowedIndexes")
}

/// The hash that the command names, and the query if it is named by one.
fn target(call: &Call) -> Result<(String, Option<(Namespace, Doc)>)> {
    let query = match call.subject {
        RawBsonRef::Document(query) => query,
        RawBsonRef::String(hash) if !hash.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
            bail!(BadValue, "a shape's hash is hexadecimal")
        }
        RawBsonRef::String(hash) if hash.len() != 64 => bail!(InvalidLength, "a shape's hash has 64 digits"),
        RawBsonRef::String(hash) => return Ok((hash.to_ascii_uppercase(), None)),
        _ => bail!(TypeMismatch, "query settings are for a command, or for the hash of its shape"),
    };
    let subject = fields(query).next().filter(|(name, _)| matches!(name.as_str(), "find" | "distinct" | "aggregate"));
    let (_, subject) = subject.ok_or_else(|| error!(7746402, "query settings are for find, distinct and aggregate"))?;
    let owned = call.body.nested(query);
    let database = Arguments::new("query", &owned).required("$db", Arguments::text)?;
    let namespace = Namespace::new(database, subject.as_str().unwrap_or_default())?;
    Filter::parse(filter_of(query), &Context::new(Some(part_of(query, "collation")), Some(part_of(query, "let")))?)?;
    Ok((query_shape::hash(&shape_of(query, database)), Some((namespace, owned.clone()))))
}

/// One of `indexHints`, unless it allows nothing.
fn index_hint(hint: &Doc) -> Result<Option<RawDocumentBuf>> {
    let mut arguments = Arguments::new("indexHints", hint);
    let (namespace, allowed) =
        (arguments.required("ns", Arguments::document)?, arguments.required("allowedIndexes", Arguments::array)?);
    let mut names = Arguments::new("ns", &namespace);
    let database = names.text("db")?.ok_or_else(|| error!(8727500, "the 'ns' of an index hint needs a 'db'"))?;
    let collection = names.text("coll")?.ok_or_else(|| error!(8727501, "the 'ns' of an index hint needs a 'coll'"))?;
    names.finish().and(arguments.finish())?;
    if !items(allowed).all(|index| as_hint(index).is_some()) {
        bail!(FailedToParse, "each of allowedIndexes is an index's name or key");
    }
    let hint = rawdoc! { "ns": { "db": database, "coll": collection }, "allowedIndexes": allowed.to_owned() };
    Ok((!allowed.is_empty()).then_some(hint))
}

/// The settings that are `given`, and the `old` ones that those leave alone.
fn merged(given: &Doc, old: &RawDocument) -> Result<RawDocumentBuf> {
    if given.is_empty() {
        bail!(8727502, "the settings cannot be empty");
    }
    let mut arguments = Arguments::new("settings", given);
    let hints = match field(given, "indexHints") {
        Some(RawBsonRef::Document(_)) => arguments.document("indexHints")?.map(|only| vec![only]),
        _ => arguments.documents("indexHints")?,
    };
    let hints = hints
        .map(|hints| hints.iter().filter_map(|hint| index_hint(hint).transpose()).collect::<Result<RawArrayBuf>>());
    let framework = arguments.text("queryFramework")?;
    if framework.is_some_and(|name| !matches!(name, "classic" | "sbe")) {
        bail!(BadValue, "queryFramework is \"classic\" or \"sbe\"");
    }
    let changes = [
        (cstr!("indexHints"), hints.transpose()?.map(RawBson::from)),
        (cstr!("queryFramework"), framework.map(RawBson::from)),
        (cstr!("reject"), arguments.strict_boolean("reject")?.map(RawBson::from)),
        (cstr!("comment"), arguments.take("comment").map(RawBson::from)),
    ];
    arguments.finish()?;
    let is_set = |name: &CStr, value: &RawBson| {
        name == "comment" || value.as_bool() != Some(false) && !value.as_array().is_some_and(|hints| hints.is_empty())
    };
    let kept = changes
        .into_iter()
        .filter_map(|(name, new)| Some((name, new.or_else(|| field(old, name.as_str()).map(RawBson::from))?)));
    let settings: RawDocumentBuf = kept.filter(|(name, value)| is_set(name, value)).collect();
    if settings.is_empty() {
        bail!(7746604, "no setting would be left: use removeQuerySettings");
    }
    Ok(settings)
}

async fn set(mut call: Call<'_>) -> Reply {
    let ((hash, query), given) = (target(&call)?, call.arguments.required("settings", Arguments::document)?);
    call.arguments.finish()?;
    if let Some((namespace, query)) = &query {
        if matches!(namespace.database(), "admin" | "config" | "local") || namespace.collection().starts_with("system.")
        {
            bail!(8584900, "queries of {namespace} take no settings");
        }
        let conditions: Vec<_> = fields(filter_of(query)).collect();
        if matches!(conditions[..], [(name, value)] if name == "_id" && value.as_document().is_none()) {
            bail!(7746606, "a lookup by _id takes no settings");
        }
    }
    let old = call.router.routing.fresh().await?.cluster.steering.get(&hash).cloned().unwrap_or_default();
    let (query, settings) = (old.query.or(query.map(|(_, query)| query)), merged(&given, &old.settings)?.into());
    let steering = Steering { collection: None, query, settings };
    let reply = describe(&hash, &steering);
    call.router.routing.change(&Steer(vec![(hash, Some(steering))])).await.map(|()| reply)
}

async fn remove(mut call: Call<'_>) -> Reply {
    let (hash, _) = target(&call)?;
    call.arguments.finish()?;
    call.router.routing.change(&Steer(vec![(hash, None)])).await.map(|()| RawDocumentBuf::new())
}

fn describe(hash: &str, steering: &Steering) -> RawDocumentBuf {
    let mut shown = rawdoc! { "queryShapeHash": hash, "settings": &steering.settings };
    steering.query.iter().for_each(|query| shown.append(cstr!("representativeQuery"), &**query));
    shown
}

/// `$querySettings`: one document for each shape.
pub async fn settings_stage(router: &Router, mut options: Arguments<'_>) -> Result<Vec<Doc>> {
    let shows_shapes = options.strict_flag("showDebugQueryShape")?;
    options.finish()?;
    let show = |(hash, steering): (&String, &Steering)| {
        let mut shown = describe(hash, steering);
        for query in steering.query.iter().filter(|_| shows_shapes) {
            shown.append(cstr!("debugQueryShape"), shape_of(query, query.get_str("$db").unwrap_or_default()));
        }
        Doc::from(shown)
    };
    let catalog = router.routing.fresh().await?;
    Ok(catalog.cluster.steering.iter().filter(|(_, steering)| steering.collection.is_none()).map(show).collect())
}
