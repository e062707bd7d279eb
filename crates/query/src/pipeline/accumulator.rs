//! What a `$group` keeps for one field of one group. A shard sends it as a *partial* value, and merging partial values
//! gives what accumulating all of their documents would have.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use bson::raw::{RawBinaryRef, RawBsonRef, RawDocument};
use bson::spec::BinarySubtype;
use serde::{Serialize, de::DeserializeOwned};
use shardine_wire::{Error, Result, bail, error, items};

use crate::expression::Value;
use crate::expression::builder::Builder;
use crate::expression::merged::Merged;
use crate::number::{Spread, Sum};
use crate::{Collation, Context, Expression, Number, type_name};

/// MongoDB's other accumulators.
const UNSUPPORTED: &str = "$accumulator $bottom $bottomN $firstN $lastN $maxN $median $minN $percentile $top $topN";

#[derive(Clone, Copy, PartialEq)]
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
        let kind = match name {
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
            _ if UNSUPPORTED.split(' ').any(|known| known == name) => {
                return Err(Error::unsupported(format_args!("the accumulator {name}")));
            }
            _ => bail!(15952, "there is no accumulator {name}"),
        };
        Ok(Accumulator { kind, input: Expression::parse(argument, context)?, collation: context.collation.clone() })
    }

    pub fn is_count(&self) -> bool {
        self.kind == Kind::Count
    }

    pub fn depends_on_order(&self) -> bool {
        matches!(self.kind, Kind::First | Kind::Last | Kind::List { .. } | Kind::MergeObjects)
    }

    /// Visits each path that it reads of a document, or `None` for the whole of it.
    pub fn for_each_path<'a>(&'a self, visit: &mut dyn FnMut(Option<&'a str>)) {
        self.input.for_each_path(visit);
    }

    /// The state of the group with this `_id`, before its first document.
    pub fn start(&self, _id: RawBsonRef) -> Result<State> {
        Ok(match self.kind {
            Kind::Count => State::Count(0),
            Kind::Sum | Kind::Average => State::Sum(Sum::default()),
            Kind::Deviation { .. } => State::Spread(Box::default()),
            Kind::Extreme(better) => State::Extreme(Value::NULL, better),
            Kind::First => State::First(Value::Missing),
            Kind::Last => State::Last(Value::Missing),
            Kind::List { .. } => State::List(Vec::new(), 0),
            Kind::Set { .. } => State::Set(BTreeMap::new(), 0),
            Kind::MergeObjects => State::Merged(Merged::default()),
        })
    }

    /// Adds what [`State::partial`] gave.
    pub fn merge(&self, state: &mut State, partial: RawBsonRef) -> Result<()> {
        state.merge(partial, &self.collation)
    }

    #[inline]
    pub fn add(&self, state: &mut State, document: &RawDocument) -> Result<()> {
        match (self.kind, self.input.evaluate(document)?.get()) {
            (Kind::List { .. } | Kind::Set { .. }, None) => Ok(()),
            (Kind::List { of_arrays: true } | Kind::Set { of_arrays: true }, Some(array)) => self.merge(state, array),
            (_, value) => state.add(value.unwrap_or(RawBsonRef::Null), &self.collation),
        }
    }

    pub fn result<'a>(&self, state: &'a State) -> Result<Value<'a>> {
        Ok(match (self.kind, state) {
            (_, State::Count(count)) => i32::try_from(*count).map_or((*count).into(), Value::from),
            (Kind::Average, State::Sum(sum)) => sum.mean().map_or(Value::NULL, Value::from),
            (_, State::Sum(sum)) => sum.total().into(),
            (Kind::Deviation { of_sample }, State::Spread(spread)) => {
                spread.deviation(of_sample).map_or(Value::NULL, Value::from)
            }
            _ => state.partial()?,
        })
    }
}

/// A list or a set carries the bytes that its items hold.
pub(super) enum State {
    Count(i64),
    Sum(Sum),
    Spread(Box<Spread>),
    Extreme(Value<'static>, Ordering),
    First(Value<'static>),
    Last(Value<'static>),
    List(Vec<Value<'static>>, usize),
    Set(BTreeMap<Vec<u8>, Value<'static>>, usize),
    Merged(Merged),
}

impl State {
    #[inline]
    fn add(&mut self, value: RawBsonRef, collation: &Collation) -> Result<()> {
        match self {
            State::Count(count) => *count += 1,
            State::Sum(sum) => Number::of(value).into_iter().for_each(|number| sum.add(number)),
            State::Spread(spread) => Number::of(value).into_iter().for_each(|number| spread.add(number)),
            State::Extreme(best, better) => best.keep_extreme(value, *better, collation),
            State::First(kept @ Value::Missing) | State::Last(kept) => *kept = Value::copy_of(value),
            State::First(_) => {}
            State::List(list, bytes) => {
                let item = Value::copy_of(value);
                *bytes += size_of::<Value>() + item.heap_bytes();
                list.push(item);
            }
            State::Set(set, bytes) => {
                set.entry(collation.key_of(value)).or_insert_with_key(|key| {
                    let item = Value::copy_of(value);
                    *bytes += size_of::<(Vec<u8>, Value)>() + key.len() + item.heap_bytes();
                    item
                });
            }
            State::Merged(merged) => merged.merge(value)?,
        }
        Ok(())
    }

    fn merge(&mut self, partial: RawBsonRef, collation: &Collation) -> Result<()> {
        match (&mut *self, partial) {
            (State::Count(count), RawBsonRef::Int64(more)) => *count = count.saturating_add(more),
            (State::Sum(sum), RawBsonRef::Binary(binary)) => sum.merge(&decode(binary)?),
            (State::Spread(spread), RawBsonRef::Binary(binary)) => spread.merge(&decode(binary)?),
            (State::Count(_) | State::Sum(_) | State::Spread(_), _) => return Err(malformed_partial()),
            (State::List(..) | State::Set(..), RawBsonRef::Array(array)) => {
                items(array).try_for_each(|item| self.add(item, collation))?;
            }
            (State::List(..) | State::Set(..), _) => {
                bail!(TypeMismatch, "$concatArrays and $setUnion accumulate arrays, not {}", type_name(partial));
            }
            _ => self.add(partial, collation)?,
        }
        Ok(())
    }

    pub fn partial(&self) -> Result<Value<'_>> {
        match self {
            State::Count(count) => Ok((*count).into()),
            State::Sum(sum) => encode(sum),
            State::Spread(spread) => encode(spread),
            State::Extreme(value, _) | State::First(value) | State::Last(value) => Ok(value.or_null().into()),
            State::List(list, _) => Builder::array_of(list.iter().map(Value::or_null)),
            State::Set(set, _) => Builder::array_of(set.values().map(Value::or_null)),
            State::Merged(merged) => merged.to_value(),
        }
    }

    /// The memory held outside the enum.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            State::Count(_) => 0,
            State::Sum(sum) => sum.heap_bytes(),
            State::Spread(spread) => size_of::<Spread>() + spread.heap_bytes(),
            State::Extreme(value, _) | State::First(value) | State::Last(value) => value.heap_bytes(),
            State::List(_, bytes) | State::Set(_, bytes) => *bytes,
            State::Merged(merged) => merged.heap_bytes(),
        }
    }
}

pub(super) fn malformed_partial() -> Error {
    error!(InternalError, "a shard's partial group is malformed")
}

fn encode(state: &impl Serialize) -> Result<Value<'static>> {
    let bytes = &shardine_wire::link::encode(state);
    Ok(Value::copy_of(RawBsonRef::Binary(RawBinaryRef { subtype: BinarySubtype::Generic, bytes })))
}

fn decode<T: DeserializeOwned>(binary: RawBinaryRef) -> Result<T> {
    shardine_wire::link::decode(binary.bytes)
}
