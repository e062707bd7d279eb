//! Arithmetic.

use std::cmp::Ordering;

use bson::DateTime;
use dec::{Context, Rounding};

use super::prelude::*;
use crate::number::Promoted;
use crate::number::decimal::{self, Wide};
use crate::value::truncate;
use crate::{is_nan, is_truthy};

pub(super) const OPERATORS: &[Operator] = &[
    operator("$add", Variadic, add),
    operator("$subtract", Exactly(2), subtract),
    operator("$multiply", Variadic, multiply),
    operator("$divide", Exactly(2), |call| {
        binary(call, [TYPE_MISMATCH; 2], |call, a, b| divide(call, a, b, BAD_VALUE))
    }),
    operator("$mod", Exactly(2), |call| binary(call, [16611; 2], |call, a, b| remainder(call, a, b, [16610, 5733415]))),
    operator("$pow", Exactly(2), |call| binary(call, [28762, 28763], power)),
    operator("$log", Exactly(2), |call| binary(call, [28756, 28757], logarithm)),
    operator("$abs", Exactly(1), |call| unary(call, |number| absolute(call, number))),
    operator("$ceil", Exactly(1), |call| unary(call, |number| Ok(to_whole(number, f64::ceil, Rounding::Ceiling)))),
    operator("$floor", Exactly(1), |call| unary(call, |number| Ok(to_whole(number, f64::floor, Rounding::Floor)))),
    operator("$round", Between(1, 2), |call| round(call, Rounding::HalfEven)),
    operator("$trunc", Between(1, 2), |call| round(call, Rounding::Down)),
    operator("$exp", Exactly(1), |call| unary(call, |number| Ok(real(number, f64::exp, Context::<Wide>::exp)))),
    operator("$sqrt", Exactly(1), |call| unary(call, |number| square_root(call, number))),
    operator("$ln", Exactly(1), |call| unary(call, |number| Ok(natural_log(positive(call, number, 28766)?)))),
    operator("$log10", Exactly(1), |call| {
        unary(call, |number| Ok(real(positive(call, number, 28761)?, f64::log10, Context::<Wide>::log10)))
    }),
    operator("$sigmoid", Custom(|parser, _, argument| Ok(vec![parser.parse(argument)?])), sigmoid),
    operator("$rand", Custom(|_, name, argument| Parser::parse_nothing(name, argument, 10065, 3040501)), |_| {
        Ok(rand::random::<f64>().into())
    }),
    operator("$bitAnd", Commutative, |call| bitwise(call, -1, |left, right| left & right)),
    operator("$bitOr", Commutative, |call| bitwise(call, 0, |left, right| left | right)),
    operator("$bitXor", Commutative, |call| bitwise(call, 0, |left, right| left ^ right)),
    operator("$bitNot", Exactly(1), |call| unary(call, |number| bits(call, number, Number::Int32(-1), |a, b| a ^ b))),
];

pub(super) fn unary(call: &Call, function: impl FnOnce(Number) -> Result<Number>) -> Result<Value<'static>> {
    let value = call.value(0)?;
    Ok(function(call.number(or_return_null!(value), 28765)?)?.into())
}

pub(super) fn binary(
    call: &Call,
    codes: [i32; 2],
    function: fn(&Call, Number, Number) -> Result<Number>,
) -> Result<Value<'static>> {
    let (left, right) = (call.value(0)?, call.value(1)?);
    let (left, right) = (or_return_null!(left), or_return_null!(right));
    Ok(function(call, call.number(left, codes[0])?, call.number(right, codes[1])?)?.into())
}

fn sign(number: Number) -> Option<Ordering> {
    (!is_nan(number.into())).then(|| compare(number.into(), RawBsonRef::Int32(0)))
}

fn add<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let mut total = Number::Int32(0);
    let mut date = None;
    for value in call.values() {
        let value = value?;
        match (or_return_null!(value), date) {
            (RawBsonRef::DateTime(_), Some(_)) => return Err(call.error(16612, "takes at most one date")),
            (RawBsonRef::DateTime(first), None) => date = Some(shift(call, first, total, 1)?),
            (term, Some(start)) => date = Some(shift(call, start, call.number(term, TYPE_MISMATCH)?, 1)?),
            (term, None) => total = total.widening_add(call.number(term, TYPE_MISMATCH)?),
        }
    }
    Ok(date.map_or(total.into(), Value::from))
}

/// Moves a date by a number of milliseconds, rounded, in the direction of `sign`.
fn shift(call: &Call, date: DateTime, millis: Number, sign: i64) -> Result<DateTime> {
    let millis = truncate(to_whole(millis, f64::round, Rounding::HalfEven).into());
    let moved = millis.and_then(|(millis, _)| date.timestamp_millis().checked_add(millis.checked_mul(sign)?));
    moved.map(DateTime::from_millis).ok_or_else(|| call.error(Code::Overflow.0, "overflows a date"))
}

fn subtract<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (left, right) = (call.value(0)?, call.value(1)?);
    Ok(match (or_return_null!(left), or_return_null!(right)) {
        (RawBsonRef::DateTime(end), RawBsonRef::DateTime(start)) => {
            end.timestamp_millis().wrapping_sub(start.timestamp_millis()).into()
        }
        (RawBsonRef::DateTime(date), millis) => shift(call, date, call.number(millis, TYPE_MISMATCH)?, -1)?.into(),
        (left, right) => call.number(left, TYPE_MISMATCH)?.widening_sub(call.number(right, TYPE_MISMATCH)?).into(),
    })
}

fn multiply<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let mut product = Number::Int32(1);
    for value in call.values() {
        let value = value?;
        product = product.widening_mul(call.number(or_return_null!(value), TYPE_MISMATCH)?);
    }
    Ok(product.into())
}

fn divide(call: &Call, dividend: Number, divisor: Number, by_zero: i32) -> Result<Number> {
    if is_truthy(divisor.into()) {
        Ok(dividend.divide(divisor))
    } else {
        Err(call.error(by_zero, "cannot divide by zero"))
    }
}

fn remainder(call: &Call, dividend: Number, divisor: Number, [by_zero, by_decimal_zero]: [i32; 2]) -> Result<Number> {
    match (dividend.promote(divisor), is_truthy(divisor.into())) {
        (Promoted::Decimals(..), false) => Err(call.error(by_decimal_zero, "cannot divide by zero")),
        (_, false) => Err(call.error(by_zero, "cannot divide by zero")),
        (Promoted::Integers { left, right, wide }, _) => {
            Ok(Number::integer(left % right, wide).expect("a remainder is nearer zero than its divisor"))
        }
        (Promoted::Doubles(left, right), _) => Ok(Number::Double(left % right)),
        (Promoted::Decimals(left, right), _) => Ok(decimal::remainder(left, right).into()),
    }
}

fn power(call: &Call, base: Number, exponent: Number) -> Result<Number> {
    if sign(base) == Some(Ordering::Equal) && sign(exponent) == Some(Ordering::Less) {
        return Err(call.error(28764, "cannot raise zero to a negative power"));
    }
    let inexact = || Number::Double(base.to_f64().powf(exponent.to_f64()));
    Ok(match base.promote(exponent) {
        Promoted::Integers { left, right, wide } => {
            // Powers of 0, 1 and -1 repeat, so they are integers for any exponent.
            let right = if left.abs() <= 1 && right != 0 { 2 - right.abs() % 2 } else { right };
            let exact = u32::try_from(right).ok().and_then(|right| left.checked_pow(right));
            exact.and_then(|exact| Number::integer(exact, wide)).unwrap_or_else(inexact)
        }
        Promoted::Doubles(..) => inexact(),
        Promoted::Decimals(left, right) => decimal::power(left, right).into(),
    })
}

fn logarithm(call: &Call, number: Number, base: Number) -> Result<Number> {
    let (number, base) = (positive(call, number, 28758)?, positive(call, base, 28759)?);
    if as_i64(base.into()) == Some(1) {
        return Err(call.error(28759, "cannot take the base 1"));
    }
    Ok(match number.promote(base) {
        Promoted::Decimals(number, base) => natural_log(number.into()).divide(natural_log(base.into())),
        _ => natural_log(number).divide(natural_log(base)),
    })
}

fn natural_log(number: Number) -> Number {
    real(number, f64::ln, Context::<Wide>::ln)
}

fn square_root(call: &Call, number: Number) -> Result<Number> {
    if sign(number) == Some(Ordering::Less) {
        return Err(call.error(28714, "cannot take a negative number"));
    }
    Ok(real(number, f64::sqrt, Context::<Wide>::sqrt))
}

/// Lets NaN through.
fn positive(call: &Call, number: Number, code: i32) -> Result<Number> {
    if sign(number).is_some_and(Ordering::is_le) {
        Err(call.error(code, "takes a positive number"))
    } else {
        Ok(number)
    }
}

/// A function whose result is a decimal for a decimal, and otherwise a double.
fn real(number: Number, of_double: fn(f64) -> f64, of_decimal: fn(&mut Context<Wide>, &mut Wide)) -> Number {
    match number {
        Number::Decimal(_) => decimal::apply(number.to_decimal(), of_decimal).into(),
        _ => Number::Double(of_double(number.to_f64())),
    }
}

fn absolute(call: &Call, number: Number) -> Result<Number> {
    match number {
        Number::Double(number) => Ok(Number::Double(number.abs())),
        Number::Decimal(_) => Ok(Context::<dec::Decimal128>::default().abs(number.to_decimal()).into()),
        _ if sign(number) != Some(Ordering::Less) => Ok(number),
        _ => Number::Int32(0).checked_sub(number).ok_or_else(|| call.error(28680, "overflows an int64")),
    }
}

fn to_whole(number: Number, of_double: fn(f64) -> f64, rounding: Rounding) -> Number {
    match number {
        Number::Double(number) => Number::Double(of_double(number)),
        Number::Decimal(_) => decimal::quantize(number.to_decimal(), 0, rounding).into(),
        integer => integer,
    }
}

fn round(call: &Call, rounding: Rounding) -> Result<Value<'static>> {
    let (number, places) = (call.value(0)?, call.value_or(1, 0)?);
    let number = call.number(or_return_null!(number), 51081)?;
    let places = or_return_null!(places);
    call.coerce_to_int64(places, 16004)?;
    let places = match as_i64(places) {
        Some(places @ -20..=100) => places as i32,
        Some(_) => return Err(call.error(51083, "takes from -20 to 100 places")),
        None => return Err(call.error(51082, "takes a whole number of places")),
    };
    // A number that has too few digits to be padded to the place needs no rounding.
    let quantize = |exact| Some(decimal::quantize(exact, -places, rounding)).filter(|rounded| !rounded.is_nan());
    Ok(Value::from(match number {
        Number::Double(double) if places == 0 => {
            Number::Double(if rounding == Rounding::Down { double.trunc() } else { double.round_ties_even() })
        }
        Number::Double(double) => quantize(decimal::from_double(double, decimal::DIGITS_MAX))
            .map_or(number, |rounded| Number::Double(Number::from(rounded).to_f64())),
        Number::Decimal(_) => {
            let exact = number.to_decimal();
            quantize(exact).unwrap_or_else(|| decimal::padded(exact)).into()
        }
        _ if places >= 0 => number,
        _ => quantize(number.to_decimal())
            .and_then(|rounded| as_i64(Number::from(rounded).into()))
            .and_then(|rounded| Number::integer(rounded.into(), matches!(number, Number::Int64(_))))
            .ok_or_else(|| call.error(51080, "overflows an int64"))?,
    }))
}

/// MongoDB runs a `$group` in another engine, which has its own codes for dividing by zero.
pub(super) const IN_GROUP: &[Operator] = &[
    operator("$divide", Exactly(2), |call| binary(call, [TYPE_MISMATCH; 2], |call, a, b| divide(call, a, b, 4848401))),
    operator("$mod", Exactly(2), |call| binary(call, [16611; 2], |call, a, b| remainder(call, a, b, [4848403; 2]))),
];

fn sigmoid<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (value, one) = (call.value(0)?, Number::Int32(1));
    let negated = call.number(or_return_null!(value), TYPE_MISMATCH)?.widening_mul(Number::Int32(-1));
    Ok(one.divide(one.widening_add(real(negated, f64::exp, Context::<Wide>::exp))).into())
}

fn bitwise(call: &Call, identity: i32, combine: fn(i128, i128) -> i128) -> Result<Value<'static>> {
    let mut result = Number::Int32(identity);
    for value in call.values() {
        let value = value?;
        result = bits(call, result, call.number(or_return_null!(value), TYPE_MISMATCH)?, combine)?;
    }
    Ok(result.into())
}

fn bits(call: &Call, left: Number, right: Number, combine: fn(i128, i128) -> i128) -> Result<Number> {
    let Promoted::Integers { left, right, wide } = left.promote(right) else {
        return Err(call.error(TYPE_MISMATCH, "takes only int32 and int64"));
    };
    Ok(Number::integer(combine(left, right), wide).expect("combining bits adds none"))
}
