//! The one field that a series is ordered by, and its values: numbers or dates.

use std::cmp::Ordering;

use bson::DateTime;
use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Code, Error, Result};

use crate::expression::calendar::{Unit, Zone};
use crate::path::{Reached, follow};
use crate::{Number, Sort, as_i64, compare};

#[derive(Clone, Copy)]
pub(super) enum Point {
    Number(Number),
    Date(DateTime),
}

impl Point {
    pub fn of(value: RawBsonRef) -> Option<Point> {
        value.as_datetime().map(Point::Date).or(Number::of(value).map(Point::Number))
    }

    /// A date counts as its milliseconds.
    pub fn number(self) -> Number {
        match self {
            Point::Number(number) => number,
            Point::Date(date) => Number::Int64(date.timestamp_millis()),
        }
    }

    pub fn is_date(self) -> bool {
        matches!(self, Point::Date(_))
    }

    pub fn compare(self, other: Point) -> Ordering {
        compare(self.into(), other.into())
    }

    pub fn since(self, earlier: Point) -> Number {
        self.number().widening_sub(earlier.number())
    }

    /// A date moves by whole units, in UTC.
    pub fn plus(self, step: Number, unit: Option<Unit>) -> Result<Point> {
        match (self, unit.zip(as_i64(step.into()))) {
            (Point::Date(date), Some((unit, count))) => unit.add(date, count, &Zone::UTC).map(Point::Date),
            _ => Ok(Point::Number(self.number().widening_add(step))),
        }
    }
}

impl From<Point> for RawBsonRef<'_> {
    fn from(point: Point) -> Self {
        match point {
            Point::Number(number) => number.into(),
            Point::Date(date) => date.into(),
        }
    }
}

pub(super) struct Axis(String);

/// The codes for a value that is not a date although there is a unit, for a date without one, and for any other.
pub(super) type Codes = [i32; 3];

impl Axis {
    pub fn of(sort: &Sort, user: &str, code: i32) -> Result<Axis> {
        match sort.fields() {
            [field] => Ok(Axis(field.path.clone())),
            _ => Err(Error::new(Code(code), format!("{user} needs a sortBy with exactly one field"))),
        }
    }

    pub fn find(&self, document: &RawDocument) -> Option<Point> {
        if let Reached::Value(value) = follow(document, &self.0) { Point::of(value) } else { None }
    }

    /// A date if there is a unit, and otherwise a number.
    pub fn read(&self, document: &RawDocument, unit: Option<Unit>, codes: Codes) -> Result<Point> {
        let (code, wanted) = match (self.find(document), unit) {
            (Some(point), _) if point.is_date() == unit.is_some() => return Ok(point),
            (_, Some(_)) => (codes[0], "a date, since there is a unit"),
            (Some(_), None) => (codes[1], "a number, since there is no unit"),
            (None, None) => (codes[2], "a number"),
        };
        Err(Error::new(Code(code), format!("'{}' must be {wanted}", self.0)))
    }
}
