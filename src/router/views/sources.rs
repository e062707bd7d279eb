//! The first stages of a pipeline that take no input, and make up their own documents.

use std::sync::Arc;

use bson::rawdoc;
use shardine_catalog::Namespace;
use shardine_query::is_source;
use shardine_wire::{Code, Doc, Error, Result, bail, fields};

use super::{listing, statistics};
use crate::router::Router;
use crate::router::activity::{Shown, current_operations, date_of, session_document};
use crate::router::arguments::Arguments;
use crate::router::commands::{index_statistics, settings_stage};

/// `None` if the stage is not such a one. `collection` is `None` in an aggregation on the database.
pub async fn documents(
    router: &Arc<Router>,
    database: &str,
    collection: Option<&str>,
    stage: &Doc,
) -> Result<Option<Vec<Doc>>> {
    let Some((name, options)) = fields(stage).next().filter(|(name, _)| is_source(name.as_str())) else {
        return Ok(None);
    };
    let name = name.as_str();
    let options = stage.nested(options.as_document().ok_or_else(|| not_a_document(name))?);
    let mut options = Arguments::new(name, &options);
    let namespace = collection.map(|collection| Namespace::new(database, collection)).transpose()?;
    let documents = match (name, &namespace, database) {
        ("$collStats", Some(namespace), _) => statistics::collection_stage(router, namespace, options).await,
        ("$currentOp", None, "admin") => operations(router, options),
        ("$listCatalog", Some(_), _) | ("$listCatalog", None, "admin") => {
            options.finish()?;
            listing::catalog_stage(router, namespace.as_ref()).await
        }
        ("$listClusterCatalog", None, _) => listing::cluster_catalog_stage(router, database, options).await,
        ("$listClusterCatalog", Some(_), _) => bail!(9621301, "{name} runs on a database, not a collection"),
        ("$listLocalSessions", None, _) => local_sessions(router, options),
        // Nothing can turn sampling on.
        ("$listSampledQueries", None, "admin") => options.text("namespace").and(options.finish()).map(|()| Vec::new()),
        ("$shardedDataDistribution", None, "admin") => statistics::distribution_stage(router, options).await,
        ("$shardedDataDistribution", None, _) => bail!(6789102, "{name} runs on the admin database"),
        ("$indexStats", Some(namespace), _) => index_statistics(router, namespace, options).await,
        // No plan is cached.
        ("$planCacheStats", Some(_), _) => options.flag("allHosts").and(options.finish()).map(|()| Vec::new()),
        ("$querySettings", None, "admin") => settings_stage(router, options).await,
        ("$queryStats", None, "admin") | ("$listSessions", Some(_), "config") => {
            Err(Error::unsupported(format_args!("the stage {name}")))
        }
        (_, Some(namespace), _) => bail!(InvalidNamespace, "{name} cannot run on the collection {namespace}"),
        (_, None, _) => bail!(InvalidNamespace, "{name} cannot run on the database {database}"),
    };
    documents.map(Some)
}

fn not_a_document(stage: &str) -> Error {
    let code = match stage {
        "$collStats" => Code(5447000),
        "$indexStats" => Code(28803),
        "$listClusterCatalog" => Code(9621302),
        "$querySettings" => Code(7746800),
        "$currentOp" | "$listLocalSessions" | "$listSessions" => Code::TypeMismatch,
        _ => Code::FailedToParse,
    };
    Error::new(code, format!("{stage} takes a document"))
}

/// A router's operation stands for its parts on the shards, so `localOps` changes nothing.
fn operations(router: &Router, mut options: Arguments) -> Result<Vec<Doc>> {
    let mut take = |name| match options.take(name) {
        Some(value) => value.as_bool().ok_or_else(|| options.mistyped(name, value, "a boolean")),
        None => Ok(false),
    };
    let shown = Shown {
        idle_connections: take("idleConnections")?,
        idle_cursors: take("idleCursors")?,
        is_brief: take("truncateOps")?,
    };
    // There are no users, and only a session in a transaction counts as idle.
    take("allUsers").and(take("idleSessions"))?;
    if take("localOps")? & take("targetAllNodes")? {
        bail!(FailedToParse, "$currentOp takes localOps or targetAllNodes, not both");
    }
    options.finish().map(|()| current_operations(router, shown))
}

fn local_sessions(router: &Router, mut options: Arguments) -> Result<Vec<Doc>> {
    let (is_everybody, users) = (options.strict_flag("allUsers")?, options.document_list("users")?.unwrap_or_default());
    check_users(&users).and(options.finish())?;
    if is_everybody && !users.is_empty() {
        bail!(UnsupportedFormat, "$listLocalSessions takes allUsers or users, not both");
    }
    // No session has a user.
    let sessions = router.activity.sessions.iter().filter(|_| users.is_empty());
    Ok(sessions.map(|one| rawdoc! { "_id": session_document(*one.key()), "lastUse": date_of(*one) }.into()).collect())
}

pub fn check_users(users: &[Doc]) -> Result<()> {
    let read = |user: &mut Arguments| {
        user.required("user", Arguments::text).and(user.required("db", Arguments::text)).map(drop)
    };
    users.iter().try_for_each(|user| Arguments::read_all("users", user, read))
}
