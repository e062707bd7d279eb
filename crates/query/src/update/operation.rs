//! What each update operator does to the one field that it names.

use std::cmp::Ordering;

use bson::DateTime;
use bson::raw::{RawBson, RawBsonRef};
use shardine_wire::{Result, bail, error, fields};

use super::array::ArrayOperation;
use crate::display::display;
use crate::number::Number;
use crate::storable::next_timestamp;
use crate::value::{compare, type_name};
use crate::writer::Writer;
use crate::{Collation, Context};

#[derive(Debug)]
pub(super) enum Operation {
    Set(RawBson),
    SetOnInsert(RawBson),
    Unset,
    /// A `$rename` is two operations, one on each of its paths.
    RenameTo(String),
    RenameFrom(String),
    Add(Number),
    Multiply(Number),
    /// `$min` and `$max` set the value if it compares with the old one in this way.
    SetIf(Ordering, RawBson),
    CurrentDate,
    CurrentTimestamp,
    Bit(Vec<(Bitwise, RawBson)>),
    Array(ArrayOperation),
}

type Bitwise = fn(i64, i64) -> i64;

pub(super) enum Outcome {
    Keep,
    Remove,
    Written,
}

impl Operation {
    /// The function that parses an operand of `operator`.
    pub fn parser(operator: &str) -> Result<fn(RawBsonRef, &Context) -> Result<Operation>> {
        Ok(match operator {
            "$set" => |operand, _| Ok(Operation::Set(operand.into())),
            "$setOnInsert" => |operand, _| Ok(Operation::SetOnInsert(operand.into())),
            "$unset" => |_, _| Ok(Operation::Unset),
            "$inc" => |operand, _| number(operand).map(Operation::Add),
            "$mul" => |operand, _| number(operand).map(Operation::Multiply),
            "$min" => |operand, _| Ok(Operation::SetIf(Ordering::Less, operand.into())),
            "$max" => |operand, _| Ok(Operation::SetIf(Ordering::Greater, operand.into())),
            "$rename" => |operand, _| parse_rename(operand),
            "$currentDate" => |operand, _| parse_current_date(operand),
            "$bit" => |operand, _| parse_bit(operand),
            "$push" => |operand, _| ArrayOperation::push(operand).map(Operation::Array),
            "$addToSet" => |operand, _| ArrayOperation::add_to_set(operand).map(Operation::Array),
            "$pop" => |operand, _| ArrayOperation::pop(operand).map(Operation::Array),
            "$pull" => |operand, context| ArrayOperation::pull(operand, context).map(Operation::Array),
            "$pullAll" => {
                |operand, context| ArrayOperation::pull_all(operand, &context.collation).map(Operation::Array)
            }
            _ => bail!(FailedToParse, "unknown update operator: {operator}"),
        })
    }

    /// Writes the field's new value under `name`, unless the outcome is to keep or remove the old one.
    pub fn apply(
        &self,
        old: Option<RawBsonRef>,
        name: &[u8],
        collation: &Collation,
        out: &mut Writer,
    ) -> Result<Outcome> {
        let new = match self {
            Operation::Set(value) | Operation::SetOnInsert(value) => value.as_raw_bson_ref(),
            Operation::Unset | Operation::RenameTo(_) => return Ok(Outcome::Remove),
            Operation::RenameFrom(_) => unreachable!("the walk reads a $rename's source, which is elsewhere"),
            Operation::Add(operand) => match old {
                Some(old) => arithmetic(old, *operand, Number::checked_add)?,
                None => (*operand).into(),
            },
            Operation::Multiply(operand) => {
                arithmetic(old.unwrap_or(RawBsonRef::Int32(0)), *operand, Number::checked_mul)?
            }
            Operation::SetIf(order, value) => match old {
                Some(old) if collation.compare(value.as_raw_bson_ref(), old) != *order => return Ok(Outcome::Keep),
                _ => value.as_raw_bson_ref(),
            },
            Operation::CurrentDate => DateTime::now().into(),
            Operation::CurrentTimestamp => next_timestamp().into(),
            Operation::Bit(steps) => steps.iter().try_fold(old.unwrap_or(RawBsonRef::Int32(0)), apply_bit)?,
            Operation::Array(operation) => return operation.apply(old, name, collation, out),
        };
        // Arithmetic that changes only the sign of a zero or the precision of a decimal is not a modification.
        if matches!(self, Operation::Add(_) | Operation::Multiply(_))
            && old.is_some_and(|old| old.element_type() == new.element_type() && compare(old, new).is_eq())
        {
            return Ok(Outcome::Keep);
        }
        out.value(name, new);
        Ok(Outcome::Written)
    }
}

fn number(value: RawBsonRef) -> Result<Number> {
    Number::of(value).ok_or_else(|| error!(TypeMismatch, "$inc and $mul need numbers, not type {}", type_name(value)))
}

fn arithmetic(
    old: RawBsonRef,
    operand: Number,
    combine: fn(Number, Number) -> Option<Number>,
) -> Result<RawBsonRef<'static>> {
    let new = combine(number(old)?, operand).map(RawBsonRef::from);
    new.ok_or_else(|| error!(BadValue, "the result for {} does not fit a 64-bit integer", display(old)))
}

fn parse_rename(target: RawBsonRef) -> Result<Operation> {
    match target.as_str() {
        Some(target) if !target.contains('\0') => Ok(Operation::RenameTo(target.to_owned())),
        Some(_) => bail!(9867600, "the new path of $rename cannot have a NUL byte"),
        None => bail!(BadValue, "$rename takes the new path as a string"),
    }
}

fn parse_current_date(operand: RawBsonRef) -> Result<Operation> {
    let options: Vec<_> = operand.as_document().into_iter().flat_map(fields).collect();
    match (operand, &options[..]) {
        (RawBsonRef::Boolean(_), _) => Ok(Operation::CurrentDate),
        (_, [(name, RawBsonRef::String("date"))]) if *name == "$type" => Ok(Operation::CurrentDate),
        (_, [(name, RawBsonRef::String("timestamp"))]) if *name == "$type" => Ok(Operation::CurrentTimestamp),
        _ => bail!(BadValue, "$currentDate takes true, {{$type: \"date\"}} or {{$type: \"timestamp\"}}"),
    }
}

fn parse_bit(operand: RawBsonRef) -> Result<Operation> {
    let usage = || error!(BadValue, "$bit takes a document that gives an integer for 'and', 'or' or 'xor'");
    let steps =
        fields(operand.as_document().filter(|steps| !steps.is_empty()).ok_or_else(usage)?).map(|(name, mask)| {
            let bitwise: Bitwise = match name.as_str() {
                "and" => |a, b| a & b,
                "or" => |a, b| a | b,
                "xor" => |a, b| a ^ b,
                _ => return Err(usage()),
            };
            integer(mask).map(|_| (bitwise, mask.into())).ok_or_else(usage)
        });
    Ok(Operation::Bit(steps.collect::<Result<_>>()?))
}

fn integer(value: RawBsonRef) -> Option<i64> {
    value.as_i64().or(value.as_i32().map(i64::from))
}

fn apply_bit<'a>(old: RawBsonRef<'a>, (bitwise, mask): &(Bitwise, RawBson)) -> Result<RawBsonRef<'a>> {
    let mask = mask.as_raw_bson_ref();
    let Some(new) = integer(old).zip(integer(mask)).map(|(old, mask)| bitwise(old, mask)) else {
        bail!(BadValue, "$bit needs an integer, not type {}", type_name(old));
    };
    Ok(if old.as_i32().and(mask.as_i32()).is_some() { RawBsonRef::Int32(new as i32) } else { RawBsonRef::Int64(new) })
}
