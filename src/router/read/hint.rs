//! The index that a client asks for.

use bson::raw::{RawBsonRef, RawDocument};
use shardine_catalog::{Collection, Index};
use shardine_protocol::read::Hint;
use shardine_query::{Direction, KeyRange, as_i64};
use shardine_wire::{Doc, Error, Result, bail, error, field, fields};

use crate::router::Router;
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::commands::steered_hint;

/// A hint as the client wrote it.
#[derive(Clone)]
pub enum GivenHint {
    Natural(Direction),
    Name(String),
    Key(Doc),
    /// An index, with the `min` and the `max` of a `find`.
    Within(Box<GivenHint>, Option<Doc>, Option<Doc>),
    /// The indexes that query settings or an index filter allow. Those that do not exist are passed over.
    Among(Vec<GivenHint>),
}

impl GivenHint {
    pub fn take_from(arguments: &mut Arguments) -> Result<Option<GivenHint>> {
        Ok(match arguments.take("hint") {
            None => None,
            Some(RawBsonRef::String(name)) => Some(GivenHint::Name(name.to_owned())),
            Some(RawBsonRef::Document(key)) if key.is_empty() => None,
            Some(RawBsonRef::Document(key)) => match GivenHint::natural(key)? {
                Some(natural) => Some(natural),
                None => Some(GivenHint::Key(key.into())),
            },
            Some(_) => bail!(FailedToParse, "a hint is an index's name or key"),
        })
    }

    /// The hint of a read, which gives way to the steering of its shape unless it has bounds. That may reject the read.
    pub fn take_for_read(call: &mut Call) -> Result<Option<GivenHint>> {
        let is_find = call.arguments.context == "find";
        let own = if is_find { GivenHint::take_with_bounds } else { GivenHint::take_from }(&mut call.arguments)?;
        Ok(match (steered_hint(call)?, own) {
            (None, own) | (_, own @ Some(GivenHint::Within(..))) => own,
            (steered, _) => steered,
        })
    }

    /// Also takes `min` and `max`.
    fn take_with_bounds(arguments: &mut Arguments) -> Result<Option<GivenHint>> {
        let (hint, mut limit) = (GivenHint::take_from(arguments)?, |name| arguments.filter(name));
        match (hint, limit("min")?.filter(|min| !min.is_empty()), limit("max")?.filter(|max| !max.is_empty())) {
            (hint, None, None) => Ok(hint),
            (_, Some(min), Some(max)) if !fields(&min).map(|(name, _)| name).eq(fields(&max).map(|(name, _)| name)) => {
                bail!(51176, "min and max must have the same fields")
            }
            (None | Some(GivenHint::Natural(_)), ..) => bail!(291, "min and max need a hint that names an index"),
            (Some(hint), min, max) => Ok(Some(GivenHint::Within(Box::new(hint), min, max))),
        }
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
        if let Some(hint) = self.find_in(collection)? {
            return Ok(hint);
        }
        let catalog = Box::pin(router.routing.fresh()).await?;
        let fresh = catalog.collections.get(&collection.spec.namespace).map(|fresh| self.find_in(fresh));
        fresh
            .transpose()?
            .flatten()
            .ok_or_else(|| error!(BadValue, "hint provided does not correspond to an existing index"))
    }

    fn find_in(&self, collection: &Collection) -> Result<Option<Hint>> {
        let mut named = collection.spec.indexes.iter().filter(|index| !index.hidden && self.names(index));
        Ok(match (self, named.next()) {
            (GivenHint::Natural(direction), _) => Some(Hint::Natural(*direction)),
            (GivenHint::Among(_), first) => {
                Some(Hint::Among(first.into_iter().chain(named).map(|index| index.id).collect()))
            }
            (_, Some(_)) if named.next().is_some() => {
                bail!(IndexNotFound, "several indexes have the hint's key: name one")
            }
            (GivenHint::Within(_, min, max), Some(index)) => {
                Some(Hint::Index(index.id, Some(Box::new(span(index, min, max)?))))
            }
            (_, index) => index.map(|index| Hint::Index(index.id, None)),
        })
    }

    fn names(&self, index: &Index) -> bool {
        match self {
            GivenHint::Natural(_) => false,
            GivenHint::Name(name) => index.name == *name,
            GivenHint::Key(key) => index.has_key(key),
            GivenHint::Within(hint, ..) => hint.names(index),
            GivenHint::Among(hints) => hints.iter().any(|hint| hint.names(index)),
        }
    }
}

fn span(index: &Index, min: &Option<Doc>, max: &Option<Doc>) -> Result<KeyRange> {
    let key = |limit: &Option<Doc>, open| limit.as_ref().map_or(Ok(open), |limit| index.indexer.encode_limit(limit));
    let span = KeyRange { start: key(min, KeyRange::all().start)?, end: key(max, KeyRange::all().end)? };
    if span.is_empty() {
        bail!(51175, "min must come before max in the hinted index");
    }
    if span.start.len().max(span.end.len()) > Index::ORDERED_KEY_BYTES {
        return Err(Error::unsupported(format_args!("a min or a max of over {} bytes", Index::ORDERED_KEY_BYTES)));
    }
    Ok(span)
}
