//! What a `$group` keeps for one field of one group. A shard sends it as a *partial* value, and merging partial values
//! gives what accumulating all of their documents would have.

mod ranked;
mod state;

use std::cmp::Ordering;
use std::collections::BTreeMap;

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Doc, Error, Result, bail};

use self::ranked::{End, Ranked};
pub(super) use self::state::{State, malformed_partial};
use crate::expression::builder::Builder;
use crate::expression::call::{Parameters, parameters};
use crate::expression::merged::Merged;
use crate::expression::operators::statistics::{INPUT_AND_N, Percentiles};
use crate::expression::{Value, is_nullish};
use crate::number::Sum;
use crate::{Collation, Context, Expression, Sort, as_i64, display, type_name};

enum Kind {
    Count,
    Sum,
    Average,
    Deviation {
        of_sample: bool,
    },
    Extreme(Ordering),
    First,
    Last,
    /// With `of_arrays`, each input is an array of the items to add.
    List {
        of_arrays: bool,
    },
    Set {
        of_arrays: bool,
    },
    MergeObjects,
    /// Without a count, the result is one value rather than an array.
    Ranked {
        order: Order,
        end: End,
        count: Option<Box<Expression>>,
    },
    Percentiles(Percentiles),
}

enum Order {
    Arrival,
    Ascending,
    Descending,
    Documents(Sort),
}

pub(super) struct Accumulator {
    kind: Kind,
    input: Expression,
    collation: Collation,
}

impl Accumulator {
    pub fn parse(name: &str, argument: RawBsonRef, context: &Context) -> Result<Accumulator> {
        if argument.as_array().is_some() {
            bail!(40237, "the accumulator {name} takes one argument, not an array");
        }
        let mut accumulator = Accumulator::parse_for_window(name, argument, context)?;
        accumulator.input.use_codes_of_group();
        Ok(accumulator)
    }

    /// In a window, an array is an expression like any other.
    pub fn parse_for_window(name: &str, argument: RawBsonRef, context: &Context) -> Result<Accumulator> {
        let (kind, input) = match name {
            "$firstN" | "$lastN" | "$minN" | "$maxN" => parse_some(name, argument, context)?,
            "$top" | "$topN" | "$bottom" | "$bottomN" => parse_sorted(name, argument, context)?,
            "$median" | "$percentile" => {
                Percentiles::parse(name, argument, context).map(|(wanted, input)| (Kind::Percentiles(wanted), input))?
            }
            _ => (plain_kind(name, argument)?, argument),
        };
        Ok(Accumulator { kind, input: Expression::parse(input, context)?, collation: context.collation.clone() })
    }

    pub fn is_count(&self) -> bool {
        matches!(self.kind, Kind::Count)
    }

    pub fn depends_on_order(&self) -> bool {
        matches!(self.kind, Kind::First | Kind::Last | Kind::List { .. } | Kind::MergeObjects | Kind::Ranked { .. })
    }

    /// Whether its state may grow with every document.
    pub fn grows(&self) -> bool {
        matches!(self.kind, Kind::List { .. } | Kind::Set { .. } | Kind::MergeObjects | Kind::Percentiles(_))
    }

    /// The state of the group with this `_id`, before its first document.
    pub fn start(&self, id: RawBsonRef) -> Result<State> {
        Ok(match &self.kind {
            Kind::Count => State::Count(0),
            Kind::Sum | Kind::Average => State::Sum(Sum::default()),
            Kind::Deviation { .. } => State::Spread(Box::default()),
            Kind::Extreme(better) => State::Extreme(Value::NULL, *better),
            Kind::First => State::First(Value::Missing),
            Kind::Last => State::Last(Value::Missing),
            Kind::List { .. } => State::List(Vec::new(), 0),
            Kind::Set { .. } => State::Set(BTreeMap::new(), 0),
            Kind::MergeObjects => State::Merged(Merged::default()),
            Kind::Ranked { end, count: None, .. } => State::Ranked(Ranked::new(*end, 1).into()),
            Kind::Ranked { end, count: Some(count), .. } => {
                let count = count_of(count.evaluate(id.as_document().unwrap_or(&Doc::default()))?.or_null())?;
                State::Ranked(Ranked::new(*end, count).into())
            }
            Kind::Percentiles(_) => State::Samples(Vec::new()),
        })
    }

    /// Adds what [`State::partial`] gave.
    pub fn merge(&self, state: &mut State, partial: RawBsonRef) -> Result<()> {
        state.merge(partial, &self.collation)
    }

    #[inline]
    pub fn add(&self, state: &mut State, document: &RawDocument) -> Result<()> {
        match (&self.kind, self.input.evaluate(document)?.get()) {
            (Kind::List { .. } | Kind::Set { .. }, None) => Ok(()),
            (Kind::List { of_arrays: true } | Kind::Set { of_arrays: true }, Some(array)) => self.merge(state, array),
            (Kind::MergeObjects, Some(value)) if !is_nullish(value) && value.as_document().is_none() => {
                bail!(5911200, "$mergeObjects accumulates documents, not {}", type_name(value))
            }
            (Kind::Ranked { order, .. }, value) if let State::Ranked(ranked) = state => {
                self.rank(order, value.unwrap_or(RawBsonRef::Null), document, ranked)
            }
            (_, value) => state.add(value.unwrap_or(RawBsonRef::Null), &self.collation),
        }
    }

    fn rank(&self, order: &Order, value: RawBsonRef, document: &RawDocument, ranked: &mut Ranked) -> Result<()> {
        let mut key = Vec::new();
        match order {
            Order::Arrival => {}
            Order::Documents(sort) => sort.write_key(document, &mut key)?,
            _ if is_nullish(value) => return Ok(()),
            Order::Ascending => self.collation.encode_key(value, &mut key),
            Order::Descending => key.extend(self.collation.key_of(value).into_iter().map(|byte| !byte)),
        }
        ranked.add(key, value);
        Ok(())
    }

    pub fn result<'a>(&self, state: &'a State) -> Result<Value<'a>> {
        Ok(match (&self.kind, state) {
            (_, State::Count(count)) => i32::try_from(*count).map_or((*count).into(), Value::from),
            (Kind::Average, State::Sum(sum)) => sum.mean().map_or(Value::NULL, Value::from),
            (_, State::Sum(sum)) => sum.total().into(),
            (Kind::Deviation { of_sample }, State::Spread(spread)) => {
                spread.deviation(*of_sample).map_or(Value::NULL, Value::from)
            }
            (Kind::Ranked { count: None, .. }, State::Ranked(ranked)) => {
                ranked.values().next().map_or(Value::NULL, Value::from)
            }
            (_, State::Ranked(ranked)) => Builder::array_of(ranked.values())?,
            (Kind::Percentiles(wanted), State::Samples(samples)) => wanted.of(samples.clone())?,
            _ => state.partial()?,
        })
    }
}

/// An accumulator whose argument is its input.
fn plain_kind(name: &str, argument: RawBsonRef) -> Result<Kind> {
    Ok(match name {
        "$count" if argument.as_document().is_some_and(|options| options.is_empty()) => Kind::Count,
        "$count" => bail!(TypeMismatch, "the accumulator $count takes an empty document"),
        "$sum" if argument == RawBsonRef::Int32(1) => Kind::Count,
        "$sum" => Kind::Sum,
        "$avg" => Kind::Average,
        "$stdDevPop" => Kind::Deviation { of_sample: false },
        "$stdDevSamp" => Kind::Deviation { of_sample: true },
        "$min" => Kind::Extreme(Ordering::Less),
        "$max" => Kind::Extreme(Ordering::Greater),
        "$first" => Kind::First,
        "$last" => Kind::Last,
        "$push" => Kind::List { of_arrays: false },
        "$concatArrays" => Kind::List { of_arrays: true },
        "$addToSet" => Kind::Set { of_arrays: false },
        "$setUnion" => Kind::Set { of_arrays: true },
        "$mergeObjects" => Kind::MergeObjects,
        "$accumulator" => return Err(Error::unsupported("the accumulator $accumulator")),
        _ => bail!(15952, "there is no accumulator {name}"),
    })
}

fn parse_some<'a>(name: &str, argument: RawBsonRef<'a>, context: &Context) -> Result<(Kind, RawBsonRef<'a>)> {
    let (order, end, not_document) = match name {
        "$firstN" => (Order::Arrival, End::Front, 5787801),
        "$lastN" => (Order::Arrival, End::Back, 5787801),
        "$minN" => (Order::Ascending, End::Front, 5787900),
        _ => (Order::Descending, End::Front, 5787900),
    };
    let given = Parameters { not_document, ..INPUT_AND_N }.read_all(name, argument)?;
    Ok((Kind::Ranked { order, end, count: Some(parse_count(given[1], context)?) }, given[0]))
}

fn parse_sorted<'a>(name: &str, argument: RawBsonRef<'a>, context: &Context) -> Result<(Kind, RawBsonRef<'a>)> {
    const NAMES: &[(&str, i32)] = &[("n", 5788003), ("output", 5788004), ("sortBy", 5788005)];
    let names = if name.ends_with('N') { NAMES } else { &NAMES[1..] };
    let given = parameters(5788001, 5788002, names).read_all(name, argument)?;
    let [ref count @ .., output, RawBsonRef::Document(sort)] = given[..] else {
        bail!(10065, "{name} takes a document as sortBy");
    };
    if sort.is_empty() {
        bail!(9657900, "{name} needs a field to sort by");
    }
    let end = if name.starts_with("$top") { End::Front } else { End::Back };
    let count = count.first().map(|count| parse_count(*count, context)).transpose()?;
    Ok((Kind::Ranked { order: Order::Documents(Sort::parse(sort, context)?), end, count }, output))
}

/// It may read the `_id` of its group.
fn parse_count(specification: RawBsonRef, context: &Context) -> Result<Box<Expression>> {
    let count = Expression::parse(specification, context)?;
    count.constant().map(|count| count_of(count.or_null())).transpose()?;
    Ok(count.into())
}

fn count_of(value: RawBsonRef) -> Result<usize> {
    match as_i64(value) {
        Some(count @ 1..) => Ok(count as usize),
        _ => bail!(7548606, "n must be a positive whole number, not {}", display(value)),
    }
}
