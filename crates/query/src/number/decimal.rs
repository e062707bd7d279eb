//! The bridge to the `dec` crate. It packs digits differently from BSON, so values enter it as text.

use dec::{Context, Decimal, Decimal128, Rounding};

use crate::decimal::{Decimal as Parts, Magnitude};

/// The digits of a double that survive a round trip, which are those that MongoDB keeps when it promotes one.
pub(crate) const DOUBLE_DIGITS: usize = 15;
pub(crate) const DIGITS_MAX: usize = 34;

/// The arbitrary-precision form, which has the transcendental functions. Twelve units hold 36 digits.
pub(crate) type Wide = Decimal<12>;

/// Rounds to 34 digits. What is not a number becomes NaN.
pub(crate) fn from_text(text: &str) -> Decimal128 {
    text.parse().unwrap_or(Decimal128::NAN)
}

/// Drops the digits after the 34th. `None` for a number that is too great.
pub(crate) fn truncated(text: &str) -> Option<Decimal128> {
    let mut context = Context::<Decimal128>::default();
    context.set_rounding(Rounding::Down);
    context.parse(text).ok().filter(|_| !context.status().overflow())
}

pub(crate) fn from_double(number: f64, digits: usize) -> Decimal128 {
    if number == 0.0 { from_text(&number.to_string()) } else { from_text(&format!("{number:.*e}", digits - 1)) }
}

/// The `bson` crate prints a NaN without its sign.
pub(crate) fn from_bson(number: bson::Decimal128) -> Decimal128 {
    match number.into() {
        Parts::NaN if number.bytes()[15] >= 0x80 => from_text("-NaN"),
        _ => from_text(&number.to_string()),
    }
}

pub(crate) fn to_bson(number: Decimal128) -> bson::Decimal128 {
    let negative = number.is_signed();
    if number.is_nan() {
        return bson::Decimal128::from_bytes(u128::to_le_bytes(if negative { 0xFC } else { 0x7C } << 120));
    }
    if number.is_infinite() {
        return Parts::Infinite { negative }.into();
    }
    let magnitude = Magnitude { coefficient: number.coefficient().unsigned_abs(), exponent: number.exponent() };
    Parts::Finite { negative, magnitude }.into()
}

/// Rounds to a multiple of `10^exponent`. The result is NaN if that needs more than 34 digits.
pub(crate) fn quantize(number: Decimal128, exponent: i32, rounding: Rounding) -> Decimal128 {
    let mut context = Context::<Decimal128>::default();
    context.set_rounding(rounding);
    if number.is_finite() { context.quantize(number, from_text(&format!("1e{exponent}"))) } else { number }
}

/// `dec` gives up on a quotient of more than 34 digits, so a large dividend is reduced in steps.
pub(crate) fn remainder(mut dividend: Decimal128, divisor: Decimal128) -> Decimal128 {
    if dividend.is_finite() && divisor.is_finite() {
        let magnitude = |number: Decimal128| number.exponent() + number.digits() as i32;
        for scale in (1..magnitude(dividend) - magnitude(divisor)).rev().step_by(DIGITS_MAX - 2) {
            dividend %= from_text(&format!("{}e{}", divisor.coefficient(), divisor.exponent() + scale));
        }
    }
    dividend % divisor
}

/// The same value with all 34 digits, as MongoDB gives the results of its inexact functions.
pub(crate) fn padded(number: Decimal128) -> Decimal128 {
    number + from_text("0e-6176")
}

pub(crate) fn power(base: Decimal128, exponent: Decimal128) -> Decimal128 {
    let one = Decimal128::ONE;
    // These are one even where the other operand is NaN, infinite or zero.
    let is_one = exponent.is_zero() || base == one || (base == -one && exponent.is_infinite());
    padded(if is_one { one } else { apply(base, |context, base| context.pow(base, &Wide::from(exponent))) })
}

/// Applies a function that only the wide form has, at the precision of a decimal128.
pub(crate) fn apply(number: Decimal128, function: impl FnOnce(&mut Context<Wide>, &mut Wide)) -> Decimal128 {
    let mut wide = Wide::from(number);
    function(&mut context(DIGITS_MAX), &mut wide);
    wide.to_decimal128()
}

/// Its range holds the square of any decimal128, and is within what the transcendental functions accept.
pub(super) fn context<const UNITS: usize>(digits: usize) -> Context<Decimal<UNITS>> {
    const EXPONENT_MAX: isize = 99_999;
    let mut context = Context::<Decimal<UNITS>>::default();
    context.set_rounding(Rounding::HalfEven);
    context.set_precision(digits).expect("a unit holds three digits");
    context.set_max_exponent(EXPONENT_MAX).expect("the range is within the wide form's");
    context.set_min_exponent(-EXPONENT_MAX).expect("the range is within the wide form's");
    context
}
