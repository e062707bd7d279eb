//! The `window` of a function: which documents of the partition it sees from each one.

use std::ops::Range;

use bson::raw::RawBsonRef;
use shardine_wire::{Doc, Result, bail, error, items};

use super::axis::Axis;
use crate::expression::calendar::Unit;
use crate::expression::call::{FAILED_TO_PARSE, OPTIONAL, parameters};
use crate::{Context, Expression, KeyKind, Number, Sort, as_i64, compare};

/// Gives the positions in the window of each document.
pub(super) type Frames<'a> = Box<dyn Fn(usize) -> Result<Range<usize>> + 'a>;

#[derive(Default)]
pub(super) struct Frame {
    /// Offsets from the current document, both inclusive. `None` is unbounded.
    bounds: [Option<Number>; 2],
    /// Set if the offsets are differences of value rather than of position.
    axis: Option<Axis>,
    unit: Option<Unit>,
}

impl Frame {
    pub fn parse(specification: RawBsonRef, sort: &Sort, context: &Context) -> Result<Frame> {
        let names = &[("documents", OPTIONAL), ("range", OPTIONAL), ("unit", OPTIONAL)];
        let (bounds, is_range, unit) =
            match parameters(FAILED_TO_PARSE, FAILED_TO_PARSE, names).read("a window", specification)?[..] {
                [None, None, None] => return Ok(Frame::default()),
                [Some(bounds), None, None] => (bounds, false, None),
                [None, Some(bounds), unit] => (bounds, true, unit.map(parse_unit).transpose()?),
                _ => bail!(FailedToParse, "a window has either 'documents', or 'range' and perhaps 'unit'"),
            };
        let [lower, upper] = bounds.as_array().into_iter().flat_map(items).take(3).collect::<Vec<_>>()[..] else {
            bail!(FailedToParse, "a window has an array of two bounds");
        };
        let is_whole = !is_range || unit.is_some();
        let bounds = [parse_bound(lower, is_whole, context)?, parse_bound(upper, is_whole, context)?];
        if let [Some(lower), Some(upper)] = bounds
            && compare(lower.into(), upper.into()).is_gt()
        {
            bail!(5339900, "the lower bound of a window cannot exceed the upper");
        }
        let axis = is_range.then(|| Axis::of(sort, "a window over a range", 5339902)).transpose()?;
        match sort.fields() {
            [field] if is_range && field.kind != KeyKind::Ascending => {
                bail!(8947401, "a window over a range needs an ascending sortBy")
            }
            _ => Ok(Frame { bounds, axis, unit }),
        }
    }

    pub fn is_bounded(&self) -> bool {
        self.bounds != [None; 2]
    }

    /// Whether documents leave it as it moves on.
    pub fn slides(&self) -> bool {
        self.bounds[0].is_some()
    }

    pub fn holds_current(&self) -> bool {
        let [lower, upper] = self.bounds.map(|bound| bound.map_or(0.0, Number::to_f64));
        (lower..=upper).contains(&0.0)
    }

    pub fn over<'a>(&'a self, partition: &'a [Doc]) -> Result<Frames<'a>> {
        let ([lower, upper], length) = (self.bounds, partition.len());
        let Some(axis) = &self.axis else {
            return Ok(Box::new(move |position| {
                let moved = |from: usize, by: Number| from.saturating_add_signed(by.to_f64() as isize).min(length);
                Ok(lower.map_or(0, |by| moved(position, by))..upper.map_or(length, |by| moved(position + 1, by)))
            }));
        };
        let points = partition.iter().map(|document| axis.read(document, self.unit, [5429513, 5429413, 5429414]));
        let points = points.collect::<Result<Vec<_>>>()?;
        Ok(Box::new(move |position| {
            let moved = |by: Option<Number>| by.map(|by| points[position].plus(by, self.unit)).transpose();
            let start = moved(lower)?.map_or(0, |least| points.partition_point(|point| point.compare(least).is_lt()));
            let end = moved(upper)?.map_or(length, |most| points.partition_point(|point| point.compare(most).is_le()));
            Ok(start..end.max(start))
        }))
    }
}

pub(super) fn parse_unit(name: RawBsonRef) -> Result<Unit> {
    Unit::parse(name.as_str().ok_or_else(|| error!(FailedToParse, "a unit must be a string"))?)
}

fn parse_bound(bound: RawBsonRef, is_whole: bool, context: &Context) -> Result<Option<Number>> {
    let offset = match bound {
        RawBsonRef::String("unbounded") => return Ok(None),
        RawBsonRef::String("current") => Some(Number::Int32(0)),
        _ => Expression::parse(bound, context)?.constant().and_then(|offset| Number::of(offset.or_null())),
    };
    let fits =
        |offset: &Number| !is_whole || as_i64((*offset).into()).is_some_and(|whole| i32::try_from(whole).is_ok());
    let kind = if is_whole { "32-bit integer" } else { "number" };
    offset
        .filter(fits)
        .map(Some)
        .ok_or_else(|| error!(FailedToParse, "a bound is 'unbounded', 'current' or a constant {kind}"))
}
