//! The key ranges of one collection that must live in named zones.

use serde::{Deserialize, Serialize};
use shardine_query::{KeyPattern, KeyRange};
use shardine_wire::{Result, bail};

use crate::{Bound, Span};

/// In key order, with no overlap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Zones(Vec<(Span, String)>);

impl Zones {
    pub fn ranges(&self) -> &[(Span, String)] {
        &self.0
    }

    /// Every bound at which the zone may change, in order.
    pub fn edges(&self) -> impl Iterator<Item = &Bound> {
        self.0.iter().flat_map(|(span, _)| [&span.min, &span.max])
    }

    /// The edges that are strictly within `range`.
    pub fn edges_inside<'a>(&'a self, range: &'a KeyRange) -> impl Iterator<Item = &'a Bound> {
        let later = &self.0[self.0.partition_point(|(span, _)| *span.max.key <= *range.start)..];
        let edges = later.iter().flat_map(|(span, _)| [&span.min, &span.max]);
        edges.take_while(|edge| *edge.key < *range.end).filter(|edge| *edge.key > *range.start)
    }

    pub fn zone_of(&self, key: &[u8]) -> Option<&str> {
        let (span, zone) = self.0.get(self.0.partition_point(|(span, _)| *span.max.key <= *key))?;
        (*span.min.key <= *key).then_some(zone)
    }

    pub fn assign(&mut self, span: Span, zone: &str) -> Result<()> {
        let place = self.0.partition_point(|(other, _)| other.max.key <= span.min.key);
        match self.0.get(place).filter(|(other, _)| other.min.key < span.max.key) {
            Some((other, other_zone)) if *other == span && other_zone == zone => {}
            Some((other, other_zone)) => {
                bail!(RangeOverlapConflict, "{span} overlaps {other} of the zone {other_zone}")
            }
            None => self.0.insert(place, (span, zone.to_owned())),
        }
        Ok(())
    }

    pub fn remove(&mut self, span: &Span) {
        self.0.retain(|(other, _)| other != span);
    }

    /// The same ranges as bounds of `key`, for ranges that were defined before the collection had one.
    pub fn under(&self, key: &KeyPattern) -> Result<Zones> {
        let mut zones = Zones::default();
        for (span, zone) in &self.0 {
            let span = Span::new(Bound::padded(key, &span.min.document)?, Bound::padded(key, &span.max.document)?)?;
            zones.assign(span, zone)?;
        }
        Ok(zones)
    }
}
