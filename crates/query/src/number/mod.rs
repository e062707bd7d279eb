//! Arithmetic over BSON's four numeric types. A result has the wider type of its operands, and an int32 that overflows
//! becomes an int64. An int64 that overflows is an error in an update and a double in an expression.

pub(crate) mod decimal;
pub(crate) mod real;
mod sum;

use bson::Decimal128;
use bson::raw::RawBsonRef;

pub(crate) use sum::{Spread, Sum};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int32(i32),
    Int64(i64),
    Double(f64),
    Decimal(Decimal128),
}

/// Two numbers promoted to a common type.
pub(crate) enum Promoted {
    /// Wide enough that a sum, difference or product cannot overflow.
    Integers {
        left: i128,
        right: i128,
        wide: bool,
    },
    Doubles(f64, f64),
    Decimals(dec::Decimal128, dec::Decimal128),
}

impl Number {
    /// `None` for a value that is not a number.
    #[inline]
    pub fn of(value: RawBsonRef) -> Option<Number> {
        match value {
            RawBsonRef::Int32(number) => Some(Number::Int32(number)),
            RawBsonRef::Int64(number) => Some(Number::Int64(number)),
            RawBsonRef::Double(number) => Some(Number::Double(number)),
            RawBsonRef::Decimal128(number) => Some(Number::Decimal(number)),
            _ => None,
        }
    }

    /// The sum, or `None` if it overflows an int64.
    pub fn checked_add(self, other: Number) -> Option<Number> {
        self.combine(other, |a, b| a + b, |a, b| a + b, |a, b| a + b)
    }

    /// The difference, or `None` if it overflows an int64.
    pub fn checked_sub(self, other: Number) -> Option<Number> {
        self.combine(other, |a, b| a - b, |a, b| a - b, |a, b| a - b)
    }

    /// The product, or `None` if it overflows an int64.
    pub fn checked_mul(self, other: Number) -> Option<Number> {
        self.combine(other, |a, b| a * b, |a, b| a * b, |a, b| a * b)
    }

    pub(crate) fn widening_add(self, other: Number) -> Number {
        self.checked_add(other).unwrap_or_else(|| Number::Double(self.to_f64() + other.to_f64()))
    }

    pub(crate) fn widening_sub(self, other: Number) -> Number {
        self.checked_sub(other).unwrap_or_else(|| Number::Double(self.to_f64() - other.to_f64()))
    }

    pub(crate) fn widening_mul(self, other: Number) -> Number {
        self.checked_mul(other).unwrap_or_else(|| Number::Double(self.to_f64() * other.to_f64()))
    }

    /// A quotient is never an integer.
    pub(crate) fn divide(self, divisor: Number) -> Number {
        match self.promote(divisor) {
            Promoted::Decimals(left, right) => (left / right).into(),
            _ => Number::Double(self.to_f64() / divisor.to_f64()),
        }
    }

    #[inline]
    fn combine(
        self,
        other: Number,
        integers: impl FnOnce(i128, i128) -> i128,
        doubles: impl FnOnce(f64, f64) -> f64,
        decimals: impl FnOnce(dec::Decimal128, dec::Decimal128) -> dec::Decimal128,
    ) -> Option<Number> {
        match self.promote(other) {
            Promoted::Integers { left, right, wide } => Number::integer(integers(left, right), wide),
            Promoted::Doubles(left, right) => Some(Number::Double(doubles(left, right))),
            Promoted::Decimals(left, right) => Some(decimals(left, right).into()),
        }
    }

    #[inline]
    pub(crate) fn promote(self, other: Number) -> Promoted {
        if let (Some(left), Some(right)) = (self.as_integer(), other.as_integer()) {
            let wide = !matches!((self, other), (Number::Int32(_), Number::Int32(_)));
            Promoted::Integers { left: left.into(), right: right.into(), wide }
        } else if matches!(self, Number::Decimal(_)) || matches!(other, Number::Decimal(_)) {
            Promoted::Decimals(self.to_decimal(), other.to_decimal())
        } else {
            Promoted::Doubles(self.to_f64(), other.to_f64())
        }
    }

    /// An int32 if it fits and `wide` is false, else an int64 if it fits.
    #[inline]
    pub(crate) fn integer(value: i128, wide: bool) -> Option<Number> {
        match i32::try_from(value) {
            Ok(narrow) if !wide => Some(Number::Int32(narrow)),
            _ => i64::try_from(value).ok().map(Number::Int64),
        }
    }

    /// The value of an int32 or an int64.
    #[inline]
    pub(crate) fn as_integer(self) -> Option<i64> {
        match self {
            Number::Int32(number) => Some(number.into()),
            Number::Int64(number) => Some(number),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn is_finite(self) -> bool {
        match self {
            Number::Double(number) => number.is_finite(),
            Number::Decimal(number) => matches!(number.into(), crate::decimal::Decimal::Finite { .. }),
            _ => true,
        }
    }

    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Number::Int32(number) => number.into(),
            Number::Int64(number) => number as f64,
            Number::Double(number) => number,
            Number::Decimal(number) => number.to_string().parse().unwrap_or(f64::NAN),
        }
    }

    pub(crate) fn to_decimal(self) -> dec::Decimal128 {
        match self {
            Number::Int32(number) => number.into(),
            Number::Int64(number) => decimal::from_text(&number.to_string()),
            Number::Double(number) => decimal::from_double(number, decimal::DOUBLE_DIGITS),
            Number::Decimal(number) => decimal::from_bson(number),
        }
    }
}

impl From<dec::Decimal128> for Number {
    fn from(number: dec::Decimal128) -> Number {
        Number::Decimal(decimal::to_bson(number))
    }
}

impl From<Number> for RawBsonRef<'_> {
    #[inline]
    fn from(number: Number) -> Self {
        match number {
            Number::Int32(number) => RawBsonRef::Int32(number),
            Number::Int64(number) => RawBsonRef::Int64(number),
            Number::Double(number) => RawBsonRef::Double(number),
            Number::Decimal(number) => RawBsonRef::Decimal128(number),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Number::{self, *};

    #[test]
    fn results_widen_and_int64_overflow_is_reported() {
        assert_eq!(Int32(i32::MAX).checked_add(Int32(1)), Some(Int64(1 << 31)));
        assert_eq!(Int64(1).checked_mul(Int32(2)), Some(Int64(2)));
        assert_eq!(Int64(i64::MAX).checked_add(Int32(1)), None);
        assert_eq!(Int64(i64::MAX).widening_mul(Int32(2)), Double(2f64.powi(64)));
        assert_eq!(Int32(1).checked_sub(Double(0.5)), Some(Double(0.5)));
    }

    #[test]
    fn a_decimal_survives_the_bridge() {
        for text in
            ["0", "-0E-6176", "1.50", "-9.999999999999999999999999999999999E+6144", "1E-6176", "-Infinity", "NaN"]
        {
            let number = Decimal(text.parse().unwrap());
            assert_eq!(Number::from(number.to_decimal()), number, "{text}");
        }
    }

    #[test]
    fn a_double_joins_a_decimal_with_fifteen_digits() {
        let decimal = |text: &str| Number::Decimal(text.parse().unwrap());
        assert_eq!(decimal("1.0").checked_add(Double(0.1)), Some(decimal("1.100000000000000")));
        assert_eq!(decimal("1.10").checked_mul(Int64(i64::MIN)), Some(decimal("-10145709240540253388.80")));
    }
}
