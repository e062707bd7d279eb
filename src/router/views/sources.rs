//! The first stages of a pipeline that take no input, and make up their own documents.

use std::sync::Arc;

use shardine_catalog::Namespace;
use shardine_query::is_source;
use shardine_wire::{Doc, Error, Result, bail, error, fields};

use super::statistics;
use crate::router::Router;
use crate::router::arguments::Arguments;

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
    let options = options.as_document().filter(|_| fields(stage).count() == 1);
    let options = stage.nested(options.ok_or_else(|| error!(FailedToParse, "{name} takes one document"))?);
    let options = Arguments::new(name, &options);
    let documents = match (name, collection) {
        ("$collStats", Some(collection)) => {
            statistics::collection_stage(router, &Namespace::new(database, collection)?, options).await
        }
        ("$collStats", None) => bail!(InvalidNamespace, "{name} runs on a collection"),
        ("$listClusterCatalog" | "$shardedDataDistribution", Some(_)) => {
            bail!(InvalidNamespace, "{name} runs on a database, not a collection")
        }
        ("$listClusterCatalog", None) => statistics::cluster_catalog_stage(router, database, options).await,
        ("$shardedDataDistribution", None) if database != "admin" => {
            bail!(6789102, "{name} runs on the admin database")
        }
        ("$shardedDataDistribution", None) => statistics::distribution_stage(router, options).await,
        _ => Err(Error::unsupported(format_args!("the stage {name}"))),
    };
    documents.map(Some)
}
