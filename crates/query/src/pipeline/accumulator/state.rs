//! The state of one accumulator for one group, and its partial form.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use bson::raw::{RawBinaryRef, RawBsonRef};
use bson::spec::BinarySubtype;
use serde::{Serialize, de::DeserializeOwned};
use shardine_wire::{Error, Result, bail, error, items};

use super::ranked::Ranked;
use crate::expression::Value;
use crate::expression::builder::Builder;
use crate::expression::merged::Merged;
use crate::expression::operators::statistics::Percentiles;
use crate::number::{Spread, Sum};
use crate::{Collation, Number, type_name};

/// A list or a set carries the bytes that its items hold.
pub(in crate::pipeline) enum State {
    Count(i64),
    Sum(Sum),
    Spread(Box<Spread>),
    Extreme(Value<'static>, Ordering),
    First(Value<'static>),
    Last(Value<'static>),
    List(Vec<Value<'static>>, usize),
    Set(BTreeMap<Vec<u8>, Value<'static>>, usize),
    Merged(Merged),
    Ranked(Box<Ranked>),
    /// Every sample is kept, so that a percentile is exact and does not depend on their order.
    Samples(Vec<f64>),
}

impl State {
    #[inline]
    pub(super) fn add(&mut self, value: RawBsonRef, collation: &Collation) -> Result<()> {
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
            State::Ranked(ranked) => ranked.add(Vec::new(), value),
            State::Samples(samples) => samples.extend(Percentiles::sample(value)),
        }
        Ok(())
    }

    pub(super) fn merge(&mut self, partial: RawBsonRef, collation: &Collation) -> Result<()> {
        match (&mut *self, partial) {
            (State::Count(count), RawBsonRef::Int64(more)) => *count = count.saturating_add(more),
            (State::Sum(sum), RawBsonRef::Binary(binary)) => sum.merge(&decode(binary)?),
            (State::Spread(spread), RawBsonRef::Binary(binary)) => spread.merge(&decode(binary)?),
            (State::Samples(samples), RawBsonRef::Binary(binary)) => samples.append(&mut decode(binary)?),
            (State::Ranked(ranked), RawBsonRef::Array(entries)) => ranked.merge(entries)?,
            (State::Count(_) | State::Sum(_) | State::Spread(_) | State::Samples(_) | State::Ranked(_), _) => {
                return Err(malformed_partial());
            }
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
            State::Ranked(ranked) => ranked.partial(),
            State::Samples(samples) => encode(samples),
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
            State::Ranked(ranked) => ranked.heap_bytes(),
            State::Samples(samples) => size_of_val(&samples[..]),
        }
    }
}

pub(in crate::pipeline) fn malformed_partial() -> Error {
    error!(InternalError, "a shard's partial group is malformed")
}

fn encode(state: &impl Serialize) -> Result<Value<'static>> {
    Ok(Value::binary(BinarySubtype::Generic, &shardine_wire::link::encode(state)))
}

fn decode<T: DeserializeOwned>(binary: RawBinaryRef) -> Result<T> {
    shardine_wire::link::decode(binary.bytes)
}
