//! Creating, changing, listing and dropping collections and views.

mod create;
mod list;
mod modify;
mod options;
mod rename;
mod validate;

use bson::rawdoc;
use shardine_catalog::{Catalog, Namespace, check_database_name, is_internal_database};
use shardine_protocol::admin::DropDatabase;
use shardine_protocol::collections::DropCollection;
use shardine_wire::{Result, bail, error};

use super::{Command, Reply, commands};
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::views::uuid;
pub use list::list_options;

pub fn all() -> impl Iterator<Item = (&'static str, Command)> {
    let stable = commands! { false, true:
        "collMod" => modify::modify,
        "create" => create::create,
        "drop" => drop,
        "dropDatabase" => drop_database,
        "listCollections" => list::list_collections,
    };
    let other = commands! { false, false:
        "compact" => compact,
        "convertToCapped" => modify::convert_to_capped,
        "validate" => validate::validate,
    };
    let admin = commands! { true, false:
        "renameCollection" => rename::rename,
    };
    stable.chain(other).chain(admin)
}

async fn drop(mut call: Call<'_>) -> Reply {
    let (namespace, expected) = (call.namespace()?, call.arguments.uuid("collectionUUID")?);
    call.arguments.finish()?;
    if call.common.database == "config" {
        bail!(IllegalOperation, "the config database is a view of the catalog, and its collections cannot be dropped");
    }
    if expected.is_some() {
        check_uuid(&*call.router.routing.fresh().await?, &namespace, expected)?;
    }
    call.router.routing.change(&DropCollection { namespace }).await?;
    Ok(rawdoc! {})
}

async fn drop_database(mut call: Call<'_>) -> Reply {
    let name = call.common.database;
    check_database_name(name)?;
    if call.subject(Arguments::integer)? != 1 {
        bail!(5255100, "the value of dropDatabase must be 1");
    }
    call.arguments.finish()?;
    if is_internal_database(name) {
        bail!(IllegalOperation, "the database {name} cannot be dropped");
    }
    call.router.routing.change(&DropDatabase { name: name.to_owned() }).await?;
    Ok(rawdoc! {})
}

async fn compact(_: Call<'_>) -> Reply {
    bail!(CommandNotSupported, "compact cannot be run through a router, and shards reclaim space by themselves")
}

/// Checks that the name still stands for the collection that the client has in mind, if it says which.
pub fn check_uuid(catalog: &Catalog, namespace: &Namespace, expected: Option<[u8; 16]>) -> Result<()> {
    let Some(expected) = expected else { return Ok(()) };
    let found = catalog.collections_in(namespace.database()).find(|collection| collection.spec.uuid == expected);
    let actual = found.map(|collection| collection.spec.namespace.collection());
    if actual == Some(namespace.collection()) {
        return Ok(());
    }
    let details = rawdoc! {
        "db": namespace.database(),
        "collectionUUID": uuid(expected),
        "expectedCollection": namespace.collection(),
        "actualCollection": actual.map_or(bson::RawBson::Null, Into::into),
    };
    Err(error!(CollectionUUIDMismatch, "{namespace} is not the collection with that UUID").with_details(details))
}
