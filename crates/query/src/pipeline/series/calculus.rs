//! The window functions that treat a series as a curve: its slope, the area below it, and the lines across its gaps.

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Doc, Result, bail, error};

use super::Column;
use super::axis::{Axis, Point};
use super::frame::{Frames, parse_unit};
use super::moments::Total;
use super::sliding::Rolling;
use crate::expression::Value;
use crate::expression::calendar::Unit;
use crate::expression::call::{FAILED_TO_PARSE, OPTIONAL, parameters};
use crate::{Context, Expression, Number, Sort, is_truthy};

pub(super) struct Curve {
    axis: Axis,
    input: Expression,
    unit: Option<Unit>,
}

impl Curve {
    pub fn parse(name: &str, argument: RawBsonRef, sort: &Sort, context: &Context) -> Result<Curve> {
        let names = &[("input", FAILED_TO_PARSE), ("unit", OPTIONAL)];
        let given = parameters(FAILED_TO_PARSE, FAILED_TO_PARSE, names).read(name, argument)?;
        let unit = given[1].map(parse_unit).transpose()?;
        if let Some(Unit::Months(_)) = unit {
            bail!(5490710, "{name} takes a unit of fixed length: a week or less");
        }
        let input = Expression::parse(given[0].unwrap_or(RawBsonRef::Null), context)?;
        Ok(Curve { axis: Axis::of(sort, name, FAILED_TO_PARSE)?, input, unit })
    }

    pub fn with_gaps(input: RawBsonRef, sort: &Sort, context: &Context) -> Result<Curve> {
        Ok(Curve {
            input: Expression::parse(input, context)?,
            axis: Axis::of(sort, "$linearFill", 605001)?,
            unit: None,
        })
    }

    fn in_units(&self, millis: Number) -> Number {
        self.unit.map_or(millis, |unit| millis.divide(Number::Int64(unit.millis())))
    }

    /// The slope from the first document of each window to the last.
    pub fn derivative<'a>(&'a self, partition: &'a [Doc], frames: Frames<'a>) -> Column<'a> {
        let read = |document: &RawDocument| {
            let x = self.axis.read(document, self.unit, [5624900, 5624901, 5624902])?;
            let y = Point::of(self.input.evaluate(document)?.or_null());
            y.map(|y| (x, y)).ok_or_else(|| error!(5624903, "$derivative takes numbers or dates"))
        };
        Box::new(move |position| {
            let window = &partition[frames(position)?];
            let Some((first, last)) = window.first().zip(window.last()) else { return Ok(Value::NULL) };
            let (first, last) = (read(first)?, read(last)?);
            let run = self.in_units(last.0.since(first.0));
            Ok(if is_truthy(run.into()) { last.1.since(first.1).divide(run).into() } else { Value::NULL })
        })
    }

    /// The sum of the trapezoids between neighbours.
    pub fn integral<'a>(&'a self, partition: &'a [Doc], frames: Frames<'a>) -> Result<Column<'a>> {
        let mut previous: Option<(Point, Number)> = None;
        let mut areas = Rolling::<Total>::new(partition.iter().map(|document| {
            let x = self.axis.read(document, self.unit, [5423901, 5423902, 5423900])?;
            let y = Number::of(self.input.evaluate(document)?.or_null());
            let y = y.ok_or_else(|| error!(5423900, "$integral takes numbers"))?;
            let area = |(left, height)| y.widening_add(height).widening_mul(x.since(left)).divide(Number::Int32(2));
            Ok(previous.replace((x, y)).map(area))
        }))?;
        Ok(Box::new(move |position| {
            let window = frames(position)?;
            Ok(match window.len() {
                0 => Value::NULL,
                1 => self.in_units(Number::Int32(0)).into(),
                _ => self.in_units(areas.state_for(window.start + 1..window.end).value()).into(),
            })
        }))
    }

    /// Fills each gap that has a value on both sides.
    pub fn interpolation(&self, partition: &[Doc]) -> Result<Column<'static>> {
        let mut points: Vec<(Point, Option<Number>)> = Vec::with_capacity(partition.len());
        let mut known: Option<(usize, Point, Number)> = None;
        for document in partition {
            let previous = points.last().map(|(x, _)| *x);
            let x =
                self.axis.find(document).filter(|x| previous.is_none_or(|previous| previous.is_date() == x.is_date()));
            let x =
                x.ok_or_else(|| error!(TypeMismatch, "$linearFill needs a sortBy of only numbers or only dates"))?;
            if previous.is_some_and(|previous| previous.compare(x).is_eq()) {
                bail!(6050106, "$linearFill cannot take a value of sortBy twice");
            }
            let not_number = || error!(TypeMismatch, "$linearFill takes numbers and nulls");
            let y =
                self.input.evaluate(document)?.present().map(|y| Number::of(y).ok_or_else(not_number)).transpose()?;
            if let Some(y) = y
                && let Some((position, left, height)) = known.replace((points.len(), x, y))
            {
                let slope = y.widening_sub(height).divide(x.since(left));
                for (x, gap) in &mut points[position + 1..] {
                    *gap = Some(slope.widening_mul(x.since(left)).widening_add(height));
                }
            }
            points.push((x, y));
        }
        Ok(Box::new(move |position| Ok(points[position].1.map_or(Value::NULL, Value::from))))
    }
}
