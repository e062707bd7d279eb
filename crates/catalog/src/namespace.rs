//! The names of databases and collections.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardine_wire::{Result, bail};

// MongoDB's limits.
const DATABASE_NAME_BYTES_MAX: usize = 63;
const NAMESPACE_BYTES_MAX: usize = 255;

/// Reserved, so that a late write cannot bring back a temporary collection that has been dropped.
const TEMPORARY_PREFIX: &str = "system.temporary.";

/// `database.collection`. Any such name can be read; [`Namespace::check_creatable`] says which can hold documents.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Namespace(Arc<str>);

impl Namespace {
    pub fn new(database: &str, collection: &str) -> Result<Namespace> {
        check_database_name(database)?;
        if collection.is_empty() || collection.starts_with('.') || collection.contains('\0') {
            bail!(InvalidNamespace, "{collection:?} is not a valid collection name");
        }
        Ok(Namespace([database, ".", collection].concat().into()))
    }

    pub fn parse(namespace: &str) -> Result<Namespace> {
        let Some((database, collection)) = namespace.split_once('.') else {
            bail!(InvalidNamespace, "{namespace:?} is not of the form database.collection");
        };
        Namespace::new(database, collection)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn database(&self) -> &str {
        self.0.split_once('.').unwrap_or_default().0
    }

    pub fn collection(&self) -> &str {
        self.0.split_once('.').unwrap_or_default().1
    }

    /// A name that no collection has had.
    pub fn temporary(database: &str) -> Result<Namespace> {
        Namespace::new(database, &format!("{TEMPORARY_PREFIX}{}", bson::Uuid::new()))
    }

    pub fn is_temporary(&self) -> bool {
        self.collection().starts_with(TEMPORARY_PREFIX)
    }

    /// Whether this is the collection in which MongoDB keeps a database's views.
    pub fn lists_views(&self) -> bool {
        self.collection() == "system.views"
    }

    pub fn check_creatable(&self) -> Result<()> {
        if is_internal_database(self.database()) {
            bail!(InvalidNamespace, "Shardine stores no collections in the database {}", self.database());
        }
        let name = self.collection();
        if name.contains('$') || name.starts_with("system.") && name != "system.js" {
            bail!(InvalidNamespace, "{self} is a reserved name: it contains '$' or begins with 'system.'");
        }
        if self.0.len() > NAMESPACE_BYTES_MAX {
            bail!(InvalidNamespace, "{self} is longer than {NAMESPACE_BYTES_MAX} bytes");
        }
        Ok(())
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

pub fn check_database_name(name: &str) -> Result<()> {
    let forbidden = |byte| matches!(byte, b'/' | b'\\' | b'.' | b' ' | b'"' | b'$' | 0);
    if name.is_empty() || name.len() > DATABASE_NAME_BYTES_MAX || name.bytes().any(forbidden) {
        bail!(InvalidNamespace, "{name:?} is not a valid database name");
    }
    Ok(())
}

/// Whether MongoDB keeps this database for itself.
pub fn is_internal_database(name: &str) -> bool {
    matches!(name, "admin" | "config" | "local")
}
