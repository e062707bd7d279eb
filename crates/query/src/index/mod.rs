//! What each kind of index holds for a document, and which of its keys a filter needs.

mod access;
mod covering;
mod keys;
mod partial;
mod wildcard;

use std::sync::Arc;

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Result, bail};

use crate::geo::{Grid, Near, Tiles};
use crate::text::TextIndex;
use crate::{Collation, KeyKind, KeyPattern, Number, is_truthy, lookup};
pub use access::Access;
pub use covering::{Decoder, Shape};
pub use keys::IndexKeys;
use partial::Membership;
use wildcard::Wildcard;

/// An index's definition, compiled.
#[derive(Debug)]
pub struct Indexer {
    pattern: KeyPattern,
    collation: Collation,
    /// Which documents it has, if not all.
    membership: Option<Membership>,
    is_unique: bool,
    layout: Layout,
}

#[derive(Debug)]
enum Layout {
    Plain,
    Wildcard(Wildcard),
    Text(Arc<TextIndex>),
    Places(Grid),
}

impl Indexer {
    /// `definition` is as `listIndexes` shows it.
    pub fn new(pattern: KeyPattern, definition: &RawDocument) -> Result<Indexer> {
        let document = |name| lookup(definition, name).and_then(RawBsonRef::as_document);
        let flag = |name| lookup(definition, name).is_some_and(is_truthy);
        let collation = document("collation").map_or(Ok(Collation::default()), Collation::parse)?;
        let layout = Layout::new(&pattern, definition)?;
        let membership = match document("partialFilterExpression") {
            Some(filter) => Some(Membership::partial(filter, &collation)?),
            None if flag("sparse") && matches!(layout, Layout::Plain) => Some(Membership::sparse(&pattern)),
            None => None,
        };
        if !collation.is_simple() && matches!(layout, Layout::Text(_) | Layout::Places(Grid::Flat { .. })) {
            bail!(CannotCreateIndex, "a text or 2d index needs the collation {{locale: \"simple\"}}");
        }
        Ok(Indexer { pattern, collation, membership, is_unique: flag("unique") || flag("prepareUnique"), layout })
    }

    pub fn collation(&self) -> &Collation {
        &self.collation
    }

    /// Whether every document has keys in it that are its fields' values, uncollated.
    pub fn is_ordinary(&self) -> bool {
        matches!(self.layout, Layout::Plain) && self.membership.is_none() && self.collation.is_simple()
    }

    pub fn tiles_near<'n>(&self, near: &'n Near) -> Result<Option<Tiles<'n>>> {
        if let Layout::Places(grid) = self.layout { grid.tiles_near(near).map(Some) } else { Ok(None) }
    }

    /// Whether each is partial, by filters that follow from each other.
    pub fn has_same_filter(&self, other: &Indexer) -> bool {
        let both = self.membership.as_ref().zip(other.membership.as_ref());
        both.is_some_and(|(a, b)| {
            !a.is_sparse() && !b.is_sparse() && a.includes(b.filter.whole()) && b.includes(a.filter.whole())
        })
    }

    /// Whether it leaves out the documents that do not match a filter or lack its fields.
    pub fn is_selective(&self) -> bool {
        self.membership.is_some()
    }
}

impl Layout {
    fn new(pattern: &KeyPattern, definition: &RawDocument) -> Result<Layout> {
        let fields = pattern.fields();
        let mut kinds = fields.iter().map(|field| field.kind).filter(|kind| !kind.is_ordered());
        let (special, others) = (kinds.next(), kinds.collect::<Vec<_>>());
        let wildcard = fields.iter().position(|field| field.is_wildcard());
        if others.iter().any(|other| Some(*other) != special) || special.is_some() && wildcard.is_some() {
            bail!(CannotCreateIndex, "an index can be only one of hashed, text, 2d, 2dsphere and wildcard");
        }
        let projection = lookup(definition, "wildcardProjection").and_then(RawBsonRef::as_document);
        Ok(match special {
            None if let Some(place) = wildcard => Layout::Wildcard(Wildcard::new(fields, place, projection)?),
            _ if projection.is_some() => bail!(BadValue, "only a wildcard index takes a wildcardProjection"),
            Some(KeyKind::Text) => Layout::Text(Arc::new(TextIndex::new(definition)?)),
            Some(KeyKind::Sphere) => Layout::Places(Grid::Sphere),
            Some(KeyKind::Flat) if !others.is_empty() => bail!(16800, "an index can have only one 2d field"),
            Some(KeyKind::Flat) if fields[0].kind != KeyKind::Flat => bail!(16801, "the 2d field must come first"),
            Some(KeyKind::Flat) => {
                let number =
                    |name, default| lookup(definition, name).and_then(Number::of).map_or(default, Number::to_f64);
                let (min, max) = (number("min", -180.0), number("max", 180.0));
                if !(1.0..=32.0).contains(&number("bits", 26.0)) || !(max - min).is_normal() || max < min {
                    bail!(InvalidOptions, "a 2d index takes 1 to 32 bits, and a finite min below its max");
                }
                Layout::Places(Grid::Flat { min, max })
            }
            _ => Layout::Plain,
        })
    }
}
