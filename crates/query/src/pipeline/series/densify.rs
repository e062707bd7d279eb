//! `$densify`, which adds a document at each step of a series that has none.

use std::cmp::Ordering;

use bson::raw::{RawBsonRef, RawDocument};
use foldhash::HashMap;
use shardine_wire::{Code, Doc, Error, Result, bail, error, items};

use super::axis::Point;
use super::{DENSIFY, document, options, partition_paths, sort_stage, string};
use crate::expression::builder::Builder;
use crate::expression::calendar::Unit;
use crate::expression::call::{MISSING_FIELD, OPTIONAL};
use crate::expression::{Value, is_nullish};
use crate::path::{Reached, follow};
use crate::pipeline::parse::stage;
use crate::pipeline::{Sink, Stage, check_memory};
use crate::projection::write_replacing;
use crate::{Collation, Context, Number, as_i64, check_field_path, compare};

/// MongoDB's limit.
const ADDED_MAX: usize = 500_000;

#[derive(Clone, Copy)]
enum Bounds {
    /// From the least value of all to the greatest. The input is in the order of the field alone, so every partition
    /// stays open to the end.
    Full,
    /// From each partition's least value to its greatest.
    Partition,
    /// The upper one is excluded.
    Between(Point, Point),
}

pub(super) struct Densify {
    path: String,
    partition_paths: Vec<String>,
    collation: Collation,
    step: Number,
    unit: Option<Unit>,
    bounds: Bounds,
    /// The first and the latest value of the input.
    seen: Option<(Point, Point)>,
    /// For each open partition, a document with the fields that define it, and its next step.
    open: Vec<(Doc, Point)>,
    positions: HashMap<Vec<u8>, usize>,
    bytes: usize,
    added: usize,
}

pub(super) fn expand(argument: RawBsonRef, context: &Context) -> Result<Vec<Doc>> {
    let densify = Densify::parse(argument, context)?;
    let leading = densify.partition_paths.iter().filter(|_| !matches!(densify.bounds, Bounds::Full));
    let paths: Vec<_> = leading.chain([&densify.path]).map(String::as_str).collect();
    Ok(sort_stage(&paths, None)?.into_iter().chain([stage(DENSIFY, argument)?]).collect())
}

impl Densify {
    pub fn parse(argument: RawBsonRef, context: &Context) -> Result<Densify> {
        let names = &[("field", MISSING_FIELD), ("range", MISSING_FIELD), ("partitionByFields", OPTIONAL)];
        let given = options("$densify", argument, names)?;
        let (path, partition_paths) = (string("field", given[0])?, partition_paths(given[2])?);
        let names = &[("step", MISSING_FIELD), ("bounds", MISSING_FIELD), ("unit", OPTIONAL)];
        let range = options("the range of $densify", document("range", given[1])?.into(), names)?;
        let step = range[0].and_then(Number::of).ok_or_else(|| error!(TypeMismatch, "'step' must be a number"))?;
        if compare(step.into(), 0.into()).is_le() {
            bail!(5733401, "'step' must be positive");
        }
        let unit = range[2].map(|unit| Unit::parse(string("unit", Some(unit))?)).transpose()?;
        if unit.is_some() && as_i64(step.into()).is_none() {
            bail!(6586400, "'step' must be whole if it has a unit");
        }
        let bounds = parse_bounds(range[1].unwrap_or(RawBsonRef::Null), step, unit)?;
        if matches!(bounds, Bounds::Partition) && partition_paths.is_empty() {
            bail!(5733408, "the bounds 'partition' need partitionByFields");
        }
        check_field_path(path)?;
        let is_within =
            |inner: &str, outer| inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        if let Some(other) = partition_paths.iter().find(|other| is_within(other, path) || is_within(path, other)) {
            let code = if is_within(other, path) { 8993000 } else { 9554500 };
            return Err(Error::new(Code(code), format!("$densify cannot partition '{path}' by '{other}'")));
        }
        Ok(Densify {
            path: path.to_owned(),
            partition_paths: partition_paths.into_iter().map(str::to_owned).collect(),
            collation: context.collation.clone(),
            step,
            unit,
            bounds,
            seen: None,
            open: Vec::new(),
            positions: HashMap::default(),
            bytes: 0,
            added: 0,
        })
    }

    /// The position of the document's partition, which is opened if it is new.
    fn partition_of(&mut self, document: &RawDocument, first: Point, sink: &mut Sink) -> Result<usize> {
        let values: Vec<_> = self.partition_paths.iter().map(|path| value_at(document, path)).collect();
        let mut key = Vec::new();
        values.iter().for_each(|value| self.collation.encode_key(value.unwrap_or(RawBsonRef::Null), &mut key));
        if let Some(position) = self.positions.get(&key) {
            return Ok(*position);
        }
        if !matches!(self.bounds, Bounds::Full) {
            self.close(sink)?;
        }
        let mut fields = Doc::default();
        for (path, value) in self.partition_paths.iter().zip(values).filter(|(_, value)| value.is_some()) {
            fields = with(&fields, path, value.into())?;
        }
        self.bytes += size_of::<(Doc, Point, Vec<u8>, usize)>() + key.len() + fields.as_bytes().len();
        check_memory("$densify", self.bytes)?;
        self.positions.insert(key, self.open.len());
        self.open.push((fields, first));
        Ok(self.open.len() - 1)
    }

    /// Adds the steps of a partition that come before `end`, or with `last` equal those up to it.
    fn add_until(&mut self, position: usize, end: Point, last: Ordering, sink: &mut Sink) -> Result<()> {
        let (fields, next) = &mut self.open[position];
        while next.compare(end) <= last {
            self.added += 1;
            if self.added > ADDED_MAX {
                bail!(5897900, "$densify may add at most {ADDED_MAX} documents");
            }
            sink(&with(fields, &self.path, RawBsonRef::from(*next).into())?)?;
            *next = next.plus(self.step, self.unit)?;
        }
        Ok(())
    }

    /// Completes the open partitions.
    fn close(&mut self, sink: &mut Sink) -> Result<()> {
        for position in 0..self.open.len() {
            match (self.bounds, self.seen) {
                (Bounds::Between(_, upper), _) => self.add_until(position, upper, Ordering::Less, sink)?,
                (Bounds::Full, Some((_, greatest))) => self.add_until(position, greatest, Ordering::Equal, sink)?,
                _ => {}
            }
        }
        self.open.clear();
        self.positions.clear();
        self.bytes = 0;
        Ok(())
    }
}

fn parse_bounds(bounds: RawBsonRef, step: Number, unit: Option<Unit>) -> Result<Bounds> {
    let ends: Vec<_> = match bounds {
        RawBsonRef::String("full") => return Ok(Bounds::Full),
        RawBsonRef::String("partition") => return Ok(Bounds::Partition),
        RawBsonRef::String(other) => bail!(5946802, "the bounds are 'full' or 'partition', not '{other}'"),
        RawBsonRef::Array(ends) => items(ends).take(3).collect(),
        _ => bail!(5733404, "the bounds must be a string or an array"),
    };
    let [lower, upper] = ends[..] else { bail!(5733403, "there must be two bounds") };
    let has_type_of_step = |end: RawBsonRef| end.element_type() == RawBsonRef::from(step).element_type();
    match (Point::of(lower), Point::of(upper)) {
        _ if compare(lower, upper).is_gt() => bail!(5733402, "the lower bound cannot exceed the upper"),
        (Some(Point::Number(_)), _) if unit.is_some() => bail!(5733409, "bounds that are numbers take no unit"),
        (Some(Point::Number(_)), None | Some(Point::Date(_))) => bail!(5733406, "both bounds must be numbers"),
        (Some(Point::Number(_)), _) if !has_type_of_step(lower) || !has_type_of_step(upper) => {
            bail!(5876900, "the bounds and the step must have one type")
        }
        (Some(Point::Date(_)), None) => bail!(5733405, "both bounds must be dates"),
        (Some(Point::Date(_)), _) if unit.is_none() => bail!(5733410, "bounds that are dates need a unit"),
        (Some(lower), Some(upper)) => Ok(Bounds::Between(lower, upper)),
        _ => bail!(5946800, "the bounds must be numbers or dates"),
    }
}

/// A path that runs into an array gives the array.
fn value_at<'a>(document: &'a RawDocument, path: &str) -> Option<RawBsonRef<'a>> {
    match follow(document, path) {
        Reached::Missing => None,
        Reached::Value(value) => Some(value),
        Reached::Array(array, _) => Some(array.into()),
    }
}

fn with(document: &RawDocument, path: &str, value: Value) -> Result<Doc> {
    let mut out = Builder::default();
    write_replacing(document, path, &value, &mut out)?;
    out.check_depth()?;
    Ok(out.into_document().into())
}

impl Stage for Densify {
    fn push(&mut self, document: &RawDocument, sink: &mut Sink) -> Result<()> {
        let Some(value) = value_at(document, &self.path).filter(|value| !is_nullish(*value)) else {
            return sink(document);
        };
        let point = Point::of(value).ok_or_else(|| error!(5733201, "'{}' must be a number or a date", self.path))?;
        if point.is_date() != self.unit.is_some() {
            bail!(6053600, "$densify takes a unit for dates, and none for numbers");
        }
        let (least, _) = *self.seen.insert((self.seen.map_or(point, |(least, _)| least), point));
        let (first, end) = match self.bounds {
            Bounds::Full => (least, point),
            Bounds::Partition => (point, point),
            Bounds::Between(lower, upper) => (lower, std::cmp::min_by(point, upper, |a, b| a.compare(*b))),
        };
        let position = self.partition_of(document, first, sink)?;
        self.add_until(position, end, Ordering::Less, sink)?;
        let (_, next) = &mut self.open[position];
        if next.compare(point).is_eq() {
            *next = next.plus(self.step, self.unit)?;
        }
        sink(document)
    }

    fn finish(&mut self, sink: &mut Sink) -> Result<()> {
        if let (Bounds::Between(lower, _), None, []) = (self.bounds, self.seen, &self.partition_paths[..]) {
            self.open.push((Doc::default(), lower));
        }
        self.close(sink)
    }

    fn is_blocking(&self) -> bool {
        true
    }
}
