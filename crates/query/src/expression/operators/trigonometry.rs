//! Circular and hyperbolic functions. The result is a decimal for a decimal, and otherwise a double.

use std::f64::consts::PI;
use std::ops::Bound::{self, Excluded, Included};
use std::ops::RangeBounds;

use super::arithmetic::{binary, unary};
use super::prelude::*;
use crate::is_nan;
use crate::number::Promoted;
use crate::number::real::{self, Real};

pub(super) const OPERATORS: &[Operator] = &[
    operator("$sin", Exactly(1), |call| apply(call, FINITE, f64::sin, Real::sin)),
    operator("$cos", Exactly(1), |call| apply(call, FINITE, f64::cos, Real::cos)),
    operator("$tan", Exactly(1), |call| apply(call, FINITE, f64::tan, |angle| angle.sin() / angle.cos())),
    operator("$asin", Exactly(1), |call| apply(call, UNIT, f64::asin, Real::asin)),
    operator("$acos", Exactly(1), |call| apply(call, UNIT, f64::acos, Real::acos)),
    operator("$atan", Exactly(1), |call| apply(call, ANY, f64::atan, Real::atan)),
    operator("$sinh", Exactly(1), |call| apply(call, ANY, f64::sinh, Real::sinh)),
    operator("$cosh", Exactly(1), |call| apply(call, ANY, f64::cosh, Real::cosh)),
    operator("$tanh", Exactly(1), |call| apply(call, ANY, f64::tanh, Real::tanh)),
    operator("$asinh", Exactly(1), |call| apply(call, ANY, f64::asinh, Real::asinh)),
    operator("$acosh", Exactly(1), |call| apply(call, (Included(1.0), ANY.1), f64::acosh, Real::acosh)),
    operator("$atanh", Exactly(1), |call| apply(call, UNIT, atanh, Real::atanh)),
    operator("$atan2", Exactly(2), |call| binary(call, [51044, 51045], angle_of)),
    operator("$degreesToRadians", Exactly(1), |call| scale(call, PI / 180.0, || real::pi() / Real::from(180))),
    operator("$radiansToDegrees", Exactly(1), |call| scale(call, 180.0 / PI, || Real::from(180) / real::pi())),
];

type Domain = (Bound<f64>, Bound<f64>);

const ANY: Domain = (Bound::Unbounded, Bound::Unbounded);
const FINITE: Domain = (Excluded(f64::NEG_INFINITY), Excluded(f64::INFINITY));
const UNIT: Domain = (Included(-1.0), Included(1.0));

fn apply(
    call: &Call,
    domain: Domain,
    of_double: fn(f64) -> f64,
    of_decimal: fn(Real) -> Real,
) -> Result<Value<'static>> {
    unary(call, |number| {
        // A decimal may be beyond a bound, or within it, and round to it as a double.
        let against = |bound: f64| compare(bound.into(), number.into()) as i8;
        let is_within = (domain.0.map(against), domain.1.map(against)).contains(&0);
        match number {
            _ if is_nan(number.into()) => Ok(number),
            _ if !is_within => Err(call.error(50989, format_args!("is not defined for {}", display(number.into())))),
            Number::Decimal(_) => Ok(of_decimal(number.to_decimal().into()).rounded().into()),
            _ => Ok(Number::Double(of_double(number.to_f64()))),
        }
    })
}

/// The standard function loses digits below zero.
fn atanh(number: f64) -> f64 {
    number.abs().atanh().copysign(number)
}

fn angle_of(_: &Call, y: Number, x: Number) -> Result<Number> {
    Ok(match y.promote(x) {
        Promoted::Decimals(y, x) => Real::from(y).atan2(x.into()).rounded().into(),
        _ => Number::Double(y.to_f64().atan2(x.to_f64())),
    })
}

fn scale(call: &Call, factor: f64, precise_factor: fn() -> Real) -> Result<Value<'static>> {
    unary(call, |number| {
        Ok(match number {
            Number::Decimal(_) => (number.to_decimal() * precise_factor().rounded()).into(),
            _ => Number::Double(number.to_f64() * factor),
        })
    })
}
