//! The functions of `$setWindowFields`: every accumulator, and those that only make sense along a series.

use bson::raw::RawBsonRef;
use shardine_wire::{Code, Doc, Error, Result, bail, error, fields, items};

use super::Column;
use super::axis::Axis;
use super::calculus::Curve;
use super::frame::{Frame, Frames};
use super::moments::Covariance;
use super::sliding::{Rolling, Slider, Sorted};
use crate::expression::Value;
use crate::expression::call::{FAILED_TO_PARSE, OPTIONAL, parameters};
use crate::expression::operators::statistics::Percentiles;
use crate::pipeline::accumulator::Accumulator;
use crate::{Context, Expression, Number, Sort, as_i64, compare, is_nan, lookup};

pub(super) struct Function {
    kind: Kind,
    pub frame: Frame,
}

enum Kind {
    Accumulated(Accumulator),
    /// In a window that slides, MongoDB gives null for NaN, and an int32 for one term.
    Deviation(Accumulator),
    Covariance {
        pair: Expression,
        of_sample: bool,
    },
    Percentiles(Percentiles, Expression),
    Derivative(Curve),
    Integral(Curve),
    Scaled {
        input: Expression,
        extremes: Box<[Accumulator; 2]>,
        target: [Number; 2],
    },
    // The rest take no window.
    Position,
    Rank {
        sort: Sort,
        is_dense: bool,
    },
    Shift {
        output: Expression,
        by: i32,
        default: Value<'static>,
    },
    MovingAverage {
        input: Expression,
        weight: Number,
    },
    LastKnown(Expression),
    Interpolated(Curve),
}

const ONE: Number = Number::Int32(1);

impl Function {
    pub fn parse(specification: RawBsonRef, sort: &Sort, context: &Context) -> Result<Function> {
        let call = specification.as_document().ok_or_else(|| error!(FailedToParse, "an output must be a document"))?;
        let (window, mut others) = (lookup(call, "window"), fields(call).filter(|(name, _)| *name != "window"));
        let Some((name, argument)) = others.next() else { bail!(FailedToParse, "an output needs a window function") };
        let name = name.as_str();
        let is_rank = matches!(name, "$rank" | "$denseRank" | "$documentNumber");
        let is_whole = is_rank || matches!(name, "$shift" | "$expMovingAvg" | "$locf" | "$linearFill");
        if others.next().is_some() || (is_whole && window.is_some()) {
            let code = if is_rank { 5371601 } else { FAILED_TO_PARSE };
            return Err(Error::new(Code(code), format!("the output with {name} has a field that it cannot take")));
        }
        let frame = window.map_or(Ok(Frame::default()), |window| Frame::parse(window, sort, context))?;
        let kind = match name {
            _ if is_rank => parse_rank(name, argument, sort)?,
            "$shift" | "$expMovingAvg" if sort.fields().is_empty() => bail!(FailedToParse, "{name} needs a sortBy"),
            "$shift" => parse_shift(name, argument, context)?,
            "$expMovingAvg" => parse_moving_average(name, argument, context)?,
            "$locf" => Kind::LastKnown(Expression::parse(argument, context)?),
            "$linearFill" => Kind::Interpolated(Curve::with_gaps(argument, sort, context)?),
            "$derivative" if window.is_none() => bail!(FailedToParse, "{name} needs a window"),
            "$derivative" => Kind::Derivative(Curve::parse(name, argument, sort, context)?),
            "$integral" => Kind::Integral(Curve::parse(name, argument, sort, context)?),
            "$minMaxScaler" if !frame.holds_current() => bail!(FailedToParse, "{name} needs the current document"),
            "$minMaxScaler" => parse_scaled(name, argument, context)?,
            "$covariancePop" | "$covarianceSamp" => {
                Kind::Covariance { pair: Expression::parse(argument, context)?, of_sample: name == "$covarianceSamp" }
            }
            "$median" | "$percentile" if frame.is_bounded() => {
                let (wanted, input) = Percentiles::parse(name, argument, context)?;
                Kind::Percentiles(wanted, Expression::parse(input, context)?)
            }
            "$stdDevPop" | "$stdDevSamp" if frame.slides() => {
                Kind::Deviation(Accumulator::parse_for_window(name, argument, context)?)
            }
            _ => Kind::Accumulated(Accumulator::parse_for_window(name, argument, context).map_err(|error| {
                let is_malformed = error.code() == Code(15952) || name == "$count";
                if is_malformed { Error::new(Code::FailedToParse, error.message()) } else { error }
            })?),
        };
        Ok(Function { kind, frame })
    }

    pub fn over<'a>(&'a self, partition: &'a [Doc]) -> Result<Column<'a>> {
        let frames = self.frame.over(partition)?;
        Ok(match &self.kind {
            Kind::Accumulated(accumulator) => {
                let mut slider = Slider::new(accumulator, partition)?;
                Box::new(move |position| slider.result_for(frames(position)?))
            }
            Kind::Deviation(accumulator) => {
                let mut slider = Slider::new(accumulator, partition)?;
                Box::new(move |position| {
                    let window = frames(position)?;
                    Ok(match slider.result_for(window.clone())? {
                        deviation if deviation.present().is_none_or(is_nan) => Value::NULL,
                        _ if window.len() == 1 => 0.into(),
                        deviation => deviation,
                    })
                })
            }
            Kind::Covariance { pair, of_sample } => covariance(pair, *of_sample, partition, frames)?,
            Kind::Percentiles(wanted, input) => {
                let samples =
                    partition.iter().map(|document| Ok(Percentiles::sample(input.evaluate(document)?.or_null())));
                let mut rolling = Rolling::<Sorted>::new(samples)?;
                Box::new(move |position| {
                    let Sorted(samples) = rolling.state_for(frames(position)?);
                    wanted.of_ranked(samples.len(), |rank| samples[rank])
                })
            }
            Kind::Derivative(curve) => curve.derivative(partition, frames),
            Kind::Integral(curve) => curve.integral(partition, frames)?,
            Kind::Interpolated(curve) => curve.interpolation(partition)?,
            Kind::Scaled { input, extremes, target } => scaled(input, extremes, *target, partition, frames)?,
            Kind::Position => Box::new(|position| Ok((position as i32 + 1).into())),
            Kind::Rank { sort, is_dense } => rank(sort, *is_dense, partition),
            Kind::Shift { output, by, default } => Box::new(move |position| {
                let other = position.checked_add_signed(*by as isize).and_then(|position| partition.get(position));
                let value = other.map(|other| output.evaluate(other)).transpose()?;
                Ok(Value::copy_of(value.as_ref().and_then(Value::get).unwrap_or(default.or_null())))
            }),
            Kind::MovingAverage { input, weight } => moving_average(input, *weight, partition),
            Kind::LastKnown(input) => {
                let mut last = Value::NULL;
                Box::new(move |position| {
                    if let Some(known) = input.evaluate(&partition[position])?.present() {
                        last = Value::copy_of(known);
                    }
                    Ok(last.clone())
                })
            }
        })
    }
}

fn read<'a>(
    name: &str,
    argument: RawBsonRef<'a>,
    names: &'static [(&str, i32)],
) -> Result<Vec<Option<RawBsonRef<'a>>>> {
    parameters(FAILED_TO_PARSE, FAILED_TO_PARSE, names).read(name, argument)
}

fn constant(specification: RawBsonRef, parameter: &str, context: &Context) -> Result<Value<'static>> {
    let constant = Expression::parse(specification, context)?.constant().cloned();
    constant.ok_or_else(|| error!(FailedToParse, "'{parameter}' must be constant"))
}

fn parse_rank(name: &str, argument: RawBsonRef, sort: &Sort) -> Result<Kind> {
    parameters(5371603, 5371603, &[]).read(name, argument)?;
    Axis::of(sort, name, 5371602)?;
    Ok(match name {
        "$documentNumber" => Kind::Position,
        _ => Kind::Rank { sort: sort.clone(), is_dense: name == "$denseRank" },
    })
}

fn rank<'a>(sort: &'a Sort, is_dense: bool, partition: &'a [Doc]) -> Column<'a> {
    let (mut previous, mut rank) = (Vec::new(), 0);
    Box::new(move |position| {
        let mut key = Vec::new();
        sort.write_key(&partition[position], &mut key)?;
        if key != previous {
            (previous, rank) = (key, 1 + if is_dense { rank } else { position as i32 });
        }
        Ok(rank.into())
    })
}

fn parse_shift(name: &str, argument: RawBsonRef, context: &Context) -> Result<Kind> {
    let given = read(name, argument, &[("output", FAILED_TO_PARSE), ("by", FAILED_TO_PARSE), ("default", OPTIONAL)])?;
    let [output, by, default] = [0, 1, 2].map(|index| given[index].unwrap_or(RawBsonRef::Null));
    let by = as_i64(by).and_then(|by| by.try_into().ok());
    let by = by.ok_or_else(|| error!(FailedToParse, "{name} moves by a 32-bit integer"))?;
    Ok(Kind::Shift { output: Expression::parse(output, context)?, by, default: constant(default, "default", context)? })
}

fn parse_moving_average(name: &str, argument: RawBsonRef, context: &Context) -> Result<Kind> {
    let decimal = |number: Number| Number::from(number.to_decimal());
    let (input, weight) = match read(name, argument, &[("input", OPTIONAL), ("N", OPTIONAL), ("alpha", OPTIONAL)])?[..]
    {
        [Some(input), Some(count), None] if let Some(count @ 1..) = as_i64(count) => {
            (input, Number::Int32(2).divide(decimal(Number::Int64(count)).widening_add(ONE)))
        }
        [Some(input), None, Some(alpha)]
            if let Some(alpha) = Number::of(alpha).filter(|alpha| 0.0 < alpha.to_f64() && alpha.to_f64() < 1.0) =>
        {
            (input, decimal(alpha))
        }
        _ => bail!(FailedToParse, "{name} takes an input, and either a positive whole N or an alpha between 0 and 1"),
    };
    Ok(Kind::MovingAverage { input: Expression::parse(input, context)?, weight })
}

/// It is kept as a decimal, and given as one once an input has been.
fn moving_average<'a>(input: &'a Expression, weight: Number, partition: &'a [Doc]) -> Column<'a> {
    let (mut average, mut is_decimal, rest) = (None::<Number>, false, ONE.widening_sub(weight));
    Box::new(move |position| {
        if let Some(term) = Number::of(input.evaluate(&partition[position])?.or_null()) {
            is_decimal |= matches!(term, Number::Decimal(_));
            average = Some(average.map_or(term, |old| term.widening_mul(weight).widening_add(old.widening_mul(rest))));
        }
        Ok(average.map_or(Value::NULL, |average| if is_decimal { average.into() } else { average.to_f64().into() }))
    })
}

fn covariance<'a>(pair: &Expression, of_sample: bool, partition: &[Doc], frames: Frames<'a>) -> Result<Column<'a>> {
    let mut rolling = Rolling::<Covariance>::new(partition.iter().map(|document| {
        let pair = pair.evaluate(document)?;
        let mut numbers = pair.or_null().as_array().into_iter().flat_map(items).map(Number::of);
        Ok(numbers.next().flatten().zip(numbers.next().flatten()).filter(|_| numbers.next().is_none()))
    }))?;
    Ok(Box::new(move |position| {
        Ok(rolling.state_for(frames(position)?).value(of_sample).map_or(Value::NULL, Value::from))
    }))
}

fn parse_scaled(name: &str, argument: RawBsonRef, context: &Context) -> Result<Kind> {
    let given = read(name, argument, &[("input", FAILED_TO_PARSE), ("min", OPTIONAL), ("max", OPTIONAL)])?;
    let bound = |index: usize, name| given[index].map(|bound| constant(bound, name, context)).transpose();
    let target = match [bound(1, "min")?, bound(2, "max")?].map(|bound| bound.map(|bound| Number::of(bound.or_null())))
    {
        [None, None] => [Number::Int32(0), ONE],
        [Some(Some(min)), Some(Some(max))] if compare(min.into(), max.into()).is_lt() => [min, max],
        _ => bail!(FailedToParse, "{name} takes numbers as min and max, in that order, or neither"),
    };
    let input = given[0].unwrap_or(RawBsonRef::Null);
    let extreme = |name| Accumulator::parse_for_window(name, input, context);
    Ok(Kind::Scaled {
        input: Expression::parse(input, context)?,
        extremes: [extreme("$min")?, extreme("$max")?].into(),
        target,
    })
}

/// Maps the range of each window onto the target.
fn scaled<'a>(
    input: &'a Expression,
    [least, greatest]: &'a [Accumulator; 2],
    [min, max]: [Number; 2],
    partition: &'a [Doc],
    frames: Frames<'a>,
) -> Result<Column<'a>> {
    let (mut least, mut greatest) = (Slider::new(least, partition)?, Slider::new(greatest, partition)?);
    let number =
        |value: Value| Number::of(value.or_null()).ok_or_else(|| error!(10487001, "$minMaxScaler takes numbers"));
    Ok(Box::new(move |position| {
        let (value, window) = (number(input.evaluate(&partition[position])?)?, frames(position)?);
        let (low, high) = (number(least.result_for(window.clone())?)?, number(greatest.result_for(window)?)?);
        if compare(low.into(), high.into()).is_eq() {
            return Ok(min.into());
        }
        let fraction = value.widening_sub(low).divide(high.widening_sub(low));
        Ok(fraction.widening_mul(max.widening_sub(min)).widening_add(min).into())
    }))
}
