//! The index that a client asks for.

use bson::raw::{RawBsonRef, RawDocument};
use shardine_catalog::Collection;
use shardine_protocol::read::Hint;
use shardine_query::{Direction, KeyPattern, as_i64};
use shardine_wire::{Result, bail, error, field};

use crate::router::Router;
use crate::router::arguments::Arguments;

/// A hint as the client wrote it.
#[derive(Clone)]
pub enum GivenHint {
    Natural(Direction),
    Name(String),
    Key(KeyPattern),
}

impl GivenHint {
    pub fn take_from(arguments: &mut Arguments) -> Result<Option<GivenHint>> {
        Ok(match arguments.take("hint") {
            None => None,
            Some(RawBsonRef::String(name)) => Some(GivenHint::Name(name.to_owned())),
            Some(RawBsonRef::Document(key)) if key.is_empty() => None,
            Some(RawBsonRef::Document(key)) => match GivenHint::natural(key)? {
                Some(natural) => Some(natural),
                None => Some(GivenHint::Key(KeyPattern::parse(key).map_err(|_| no_such_index())?)),
            },
            Some(_) => bail!(FailedToParse, "a hint is an index's name or key"),
        })
    }

    /// Reads `{$natural: 1}` or `{$natural: -1}`, as a hint or as a sort.
    pub fn natural(order: &RawDocument) -> Result<Option<GivenHint>> {
        let Some(direction) = field(order, "$natural") else { return Ok(None) };
        match (as_i64(direction), order.iter().count()) {
            (Some(1), 1) => Ok(Some(GivenHint::Natural(Direction::Forward))),
            (Some(-1), 1) => Ok(Some(GivenHint::Natural(Direction::Backward))),
            _ => bail!(BadValue, "$natural stands alone, and is 1 or -1"),
        }
    }

    /// The router's copy of the catalog may lack an index that another router has just made.
    pub async fn resolve(&self, router: &Router, collection: &Collection) -> Result<Hint> {
        let find = |collection: &Collection| {
            let mut indexes = collection.spec.indexes.iter();
            match self {
                GivenHint::Natural(direction) => Some(Hint::Natural(*direction)),
                GivenHint::Name(name) => indexes.find(|index| index.name == *name).map(|index| Hint::Index(index.id)),
                GivenHint::Key(key) => indexes.find(|index| index.pattern == *key).map(|index| Hint::Index(index.id)),
            }
        };
        if let Some(hint) = find(collection) {
            return Ok(hint);
        }
        let catalog = Box::pin(router.routing.fresh()).await?;
        catalog.collections.get(&collection.spec.namespace).and_then(|fresh| find(fresh)).ok_or_else(no_such_index)
    }
}

fn no_such_index() -> shardine_wire::Error {
    error!(BadValue, "hint provided does not correspond to an existing index")
}
