//! Whether a scan yields the order of a sort.

use super::{Bounds, Direction, Planner};
use crate::{KeyField, Sort};

/// The keys that share their first `skipped` fields are in order, going in this direction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Order {
    pub direction: Direction,
    pub skipped: usize,
}

impl Planner<'_> {
    /// If the scan `is_alone`, rather than one of several that are merged, a field with one value is in any order.
    pub fn order(&self, sort: &Sort, bounds: &Bounds, is_alone: bool) -> Option<Order> {
        let fixed = if is_alone { bounds.fixed_fields } else { 0 };
        // Different values can share a hash, and a document sorts by just one item of an array.
        let holds = |field: usize, wanted: &KeyField| {
            self.fields[field].path == wanted.path && self.fields[field].kind.is_ordered() && !self.is_multikey(field)
        };
        let sorts_alike = |field: usize| {
            *self.collation == sort.collation
                || self.always(|other, values| other == field && !values.overlaps(&self.axis(field).collated()))
        };
        (fixed..=bounds.point_fields.max(fixed)).find_map(|skipped| {
            let (mut varying, mut direction) = (skipped..self.fields.len(), None);
            for wanted in sort.fields().iter().filter(|wanted| !(0..fixed).any(|field| holds(field, wanted))) {
                let field = varying.next().filter(|field| holds(*field, wanted) && sorts_alike(*field))?;
                let needed =
                    if self.fields[field].kind == wanted.kind { Direction::Forward } else { Direction::Backward };
                if *direction.get_or_insert(needed) != needed {
                    return None;
                }
            }
            Some(Order { direction: direction.unwrap_or(Direction::Forward), skipped })
        })
    }
}
