//! The accumulators that also work as expressions, and measures of how alike two vectors are.

use std::cmp::Ordering;

use super::binary::vector_to_array;
use super::prelude::*;
use crate::expression::call::{MISSING_FIELD, Parameters, UNKNOWN_FIELD};
use crate::number::{Spread, Sum};
use crate::{Context, Expression, is_nan};

pub(super) const OPERATORS: &[Operator] = &[
    operator("$sum", Variadic, |call| Ok(gather(call, Sum::add)?.total().into())),
    operator("$avg", Variadic, |call| Ok(gather(call, Sum::add)?.mean().map_or(Value::NULL, Value::from))),
    operator("$stdDevPop", Variadic, |call| deviation(call, false)),
    operator("$stdDevSamp", Variadic, |call| deviation(call, true)),
    operator("$min", Variadic, |call| extreme(call, Ordering::Less)),
    operator("$max", Variadic, |call| extreme(call, Ordering::Greater)),
    operator("$median", Custom(parse_percentiles), percentiles),
    operator("$percentile", Custom(parse_percentiles), percentiles),
    operator("$similarityDotProduct", Custom(parse_similarity), |call| similarity(call, dot, |dot| (1.0 + dot) / 2.0)),
    operator("$similarityCosine", Custom(parse_similarity), |call| similarity(call, cosine, |cos| (1.0 + cos) / 2.0)),
    operator("$similarityEuclidean", Custom(parse_similarity), |call| {
        similarity(call, distance, |distance| 1.0 / (1.0 + distance))
    }),
];

pub(crate) const INPUT_AND_N: Parameters = parameters(5787900, 5787901, &[("input", 5787907), ("n", 5787906)]);

/// Visits the arguments, or the items of the only argument if that is an array.
fn for_each_term(call: &Call, mut visit: impl FnMut(RawBsonRef)) -> Result<()> {
    for value in call.values() {
        match value?.or_null() {
            RawBsonRef::Array(array) if call.arguments.len() == 1 => items(array).for_each(&mut visit),
            term => visit(term),
        }
    }
    Ok(())
}

fn gather<T: Default>(call: &Call, add: fn(&mut T, Number)) -> Result<T> {
    let mut state = T::default();
    for_each_term(call, |term| Number::of(term).into_iter().for_each(|number| add(&mut state, number)))?;
    Ok(state)
}

fn deviation(call: &Call, of_sample: bool) -> Result<Value<'static>> {
    Ok(gather(call, Spread::add)?.deviation(of_sample).map_or(Value::NULL, Value::from))
}

fn extreme(call: &Call, better: Ordering) -> Result<Value<'static>> {
    let mut best = Value::NULL;
    for_each_term(call, |term| best.keep_extreme(term, better, call.collation()))?;
    Ok(best)
}

/// What `$median` or `$percentile` asks for: a fraction, or an array of them.
pub(crate) struct Percentiles(Value<'static>);

impl Percentiles {
    /// Also returns the expression that gives the samples.
    pub fn parse<'a>(name: &str, argument: RawBsonRef<'a>, context: &Context) -> Result<(Self, RawBsonRef<'a>)> {
        const NAMES: &[(&str, i32)] = &[("input", MISSING_FIELD), ("method", MISSING_FIELD), ("p", MISSING_FIELD)];
        let (not_document, names) = if name == "$median" { (7436201, &NAMES[..2]) } else { (7436200, NAMES) };
        let given = parameters(not_document, UNKNOWN_FIELD, names).read_all(name, argument)?;
        let method = given[1].as_str().ok_or_else(|| error!(TypeMismatch, "the method of {name} must be a string"))?;
        let fractions = given.get(2).map_or(Ok(0.5.into()), |fractions| parse_fractions(*fractions, context))?;
        if method != "approximate" {
            bail!(BadValue, "the method of {name} must be 'approximate'");
        }
        Ok((Percentiles(fractions), given[0]))
    }

    pub fn sample(value: RawBsonRef) -> Option<f64> {
        Number::of(value).filter(|_| !is_nan(value)).map(Number::to_f64)
    }

    pub fn of(&self, mut samples: Vec<f64>) -> Result<Value<'static>> {
        self.of_ranked(samples.len(), |rank| *samples.select_nth_unstable_by(rank, f64::total_cmp).1)
    }

    /// Each is the least sample that at least its fraction of the samples do not exceed.
    pub fn of_ranked(&self, count: usize, mut at_rank: impl FnMut(usize) -> f64) -> Result<Value<'static>> {
        let mut percentile = |fraction| match Percentiles::sample(fraction) {
            Some(fraction) if count > 0 => {
                at_rank(((fraction * count as f64).ceil() as usize).clamp(1, count) - 1).into()
            }
            _ => RawBsonRef::Null,
        };
        match self.0.or_null() {
            RawBsonRef::Array(fractions) => Builder::array_of(items(fractions).map(percentile)),
            fraction => Ok(Value::copy_of(percentile(fraction))),
        }
    }
}

fn parse_fractions(specification: RawBsonRef, context: &Context) -> Result<Value<'static>> {
    let expression = Expression::parse(specification, context)?;
    let fractions = expression.constant().ok_or_else(|| error!(7750300, "p must be constant"))?;
    let Some(array) = fractions.or_null().as_array().filter(|array| !array.is_empty()) else {
        bail!(7750301, "p must be an array of numbers");
    };
    for fraction in items(array) {
        match Number::of(fraction) {
            None => bail!(7750302, "p must hold only numbers"),
            Some(number) if !(0.0..=1.0).contains(&number.to_f64()) => bail!(7750303, "p must be from 0 to 1"),
            Some(_) => {}
        }
    }
    Ok(fractions.clone())
}

fn parse_percentiles(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let (Percentiles(fractions), input) = Percentiles::parse(name, argument, parser.context)?;
    Ok(vec![parser.parse(input)?, Node::Constant(fractions)])
}

fn percentiles<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let samples = match call.value(0)?.or_null() {
        RawBsonRef::Array(array) => items(array).filter_map(Percentiles::sample).collect(),
        lone => Percentiles::sample(lone).into_iter().collect(),
    };
    Percentiles(call.value(1)?.into_owned()).of(samples)
}

/// The arguments are two vectors, and whether to scale the result to a score.
fn parse_similarity(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let given = match argument {
        RawBsonRef::Array(_) => vec![Some(argument), None],
        _ => parameters(10413208, 10413207, &[("vectors", 10413209), ("score", OPTIONAL)]).read(name, argument)?,
    };
    let Some(vectors @ RawBsonRef::Array(_)) = given[0] else { bail!(10413205, "{name} takes an array of vectors") };
    let Some(scores) = given[1].map_or(Some(false), RawBsonRef::as_bool) else {
        bail!(10413206, "{name} takes a boolean as score");
    };
    let mut nodes = parser.parse_list(vectors)?;
    if nodes.len() != 2 {
        bail!(10413209, "{name} takes two vectors");
    }
    nodes.push(Node::Constant(scores.into()));
    Ok(nodes)
}

fn similarity(call: &Call, measure: fn(&[f64], &[f64]) -> f64, score: fn(f64) -> f64) -> Result<Value<'static>> {
    let (left, right) = (call.value(0)?, call.value(1)?);
    let (left, right) = (or_return_null!(left), or_return_null!(right));
    let (left, right) = (vector(call, left, [10413200, 10413203])?, vector(call, right, [10413201, 10413204])?);
    if left.len() != right.len() {
        return Err(call.error(10413202, "takes vectors of one length"));
    }
    let similarity = measure(&left, &right);
    Ok(if call.value(2)?.is_true() { score(similarity) } else { similarity }.into())
}

fn vector(call: &Call, value: RawBsonRef, [not_array, not_number]: [i32; 2]) -> Result<Vec<f64>> {
    let array = if let RawBsonRef::Binary(binary) = value { vector_to_array(binary)? } else { value.into() };
    let coordinate = |item: RawBsonRef| match item {
        RawBsonRef::Boolean(bit) => Ok(u8::from(bit).into()),
        _ => call.number(item, not_number).map(Number::to_f64),
    };
    items(call.array(array.or_null(), not_array)?).map(coordinate).collect()
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).fold(0.0, |sum, (left, right)| sum + left * right)
}

fn cosine(left: &[f64], right: &[f64]) -> f64 {
    let lengths = dot(left, left).sqrt() * dot(right, right).sqrt();
    if lengths == 0.0 { 0.0 } else { dot(left, right) / lengths }
}

fn distance(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).fold(0.0, |sum, (left, right)| sum + (left - right).powi(2)).sqrt()
}
