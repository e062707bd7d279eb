//! Sums that are exact until they are read, so that neither the order of the terms nor their spread over shards can
//! change a result.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::{Number, decimal};
use crate::decimal::{Decimal as Parts, EXPONENT_BIAS};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Sum {
    count: u64,
    integers: i128,
    has_int64: bool,
    doubles: Option<DoubleSum>,
    decimals: Option<Box<DecimalSum>>,
}

impl Sum {
    #[inline]
    pub fn add(&mut self, number: Number) {
        self.count += 1;
        match number {
            Number::Int32(number) => self.integers += i128::from(number),
            Number::Int64(number) => {
                self.integers += i128::from(number);
                self.has_int64 = true;
            }
            Number::Double(number) => self.doubles.get_or_insert_default().add(number),
            Number::Decimal(number) => self.decimals.get_or_insert_default().add(number),
        }
    }

    pub fn merge(&mut self, other: &Sum) {
        self.count += other.count;
        self.integers += other.integers;
        self.has_int64 |= other.has_int64;
        if let Some(doubles) = &other.doubles {
            self.doubles.get_or_insert_default().merge(doubles);
        }
        if let Some(decimals) = &other.decimals {
            self.decimals.get_or_insert_default().merge(decimals);
        }
    }

    pub fn total(&self) -> Number {
        let Some(mut decimals) = self.decimals.clone() else { return self.binary_total() };
        decimals.add(decimal::to_bson(decimal::from_text(&self.integers.to_string())));
        for part in self.doubles.iter().flat_map(DoubleSum::leading_parts) {
            // Padding to 34 digits must not show in the result, so the zeros go again.
            let padded = decimal::from_double(part, decimal::DIGITS_MAX);
            decimals.add(decimal::to_bson(dec::Context::<dec::Decimal128>::default().reduce(padded)));
        }
        decimals.rounded().into()
    }

    /// `None` if nothing was added.
    pub fn mean(&self) -> Option<Number> {
        (self.count > 0).then(|| self.total().divide(Number::Int64(self.count as i64)))
    }

    /// The memory held outside the struct.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        let doubles = self.doubles.as_ref().map_or(0, |sum| sum.limbs.values.len());
        let decimals = self.decimals.as_ref().map_or(0, |sum| sum.limbs.values.len());
        (doubles + decimals) * size_of::<i128>()
    }

    /// The total of everything but the decimals.
    fn binary_total(&self) -> Number {
        let Some(mut doubles) = self.doubles.clone() else {
            return Number::integer(self.integers, self.has_int64).unwrap_or(Number::Double(self.integers as f64));
        };
        if self.integers != 0 {
            doubles.add_scaled(self.integers as u64 as i128, UNITS_BIT);
            doubles.add_scaled(self.integers >> 64, UNITS_BIT + 64);
        }
        Number::Double(doubles.rounded())
    }
}

/// What a standard deviation needs: the exact sums of the terms and of their squares.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Spread {
    count: u64,
    terms: DoubleSum,
    squares: DoubleSum,
    /// The first term, and whether another differs. They decide the result if the squares overflow.
    first: Option<f64>,
    varies: bool,
}

impl Spread {
    pub fn add(&mut self, number: Number) {
        let number = number.to_f64();
        self.count += 1;
        self.varies |= *self.first.get_or_insert(number) != number;
        self.terms.add(number);
        self.squares.add_product(number, number);
    }

    pub fn merge(&mut self, other: &Spread) {
        self.count += other.count;
        self.varies |= other.varies || other.first.is_some_and(|first| *self.first.get_or_insert(first) != first);
        self.first = self.first.or(other.first);
        self.terms.merge(&other.terms);
        self.squares.merge(&other.squares);
    }

    /// `None` with too few terms: a population needs one, and a sample two.
    pub fn deviation(&self, of_sample: bool) -> Option<f64> {
        let freedom = self.count.checked_sub(of_sample.into()).filter(|freedom| *freedom > 0)?;
        // n·Σx² − (Σx)² cancels nearly all of its digits, so it too is summed exactly.
        let mut scatter = DoubleSum::default();
        for part in self.squares.leading_parts() {
            scatter.add_product(self.count as f64, part);
        }
        let parts = self.terms.leading_parts();
        for left in parts {
            parts.iter().for_each(|right| scatter.add_product(-left, *right));
        }
        let variance = scatter.rounded() / self.count as f64 / freedom as f64;
        if !variance.is_finite() && self.terms.special == 0.0 {
            // The terms are finite, and their squares overflowed.
            return Some(if self.varies { f64::INFINITY } else { 0.0 });
        }
        Some(if variance < 0.0 { 0.0 } else { variance.sqrt() })
    }

    pub fn heap_bytes(&self) -> usize {
        (self.terms.limbs.values.len() + self.squares.limbs.values.len()) * size_of::<i128>()
    }
}

/// The part of a very long fixed-point number that has been touched. A term has at most 85 bits, which leaves a limb
/// room for 2^42 of them, so carries wait until the number is read.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Limbs {
    first: usize,
    values: Vec<i128>,
}

impl Limbs {
    #[inline]
    fn add(&mut self, position: usize, term: i128) {
        match self.values.get_mut(position.wrapping_sub(self.first)) {
            Some(limb) => *limb += term,
            None => self.add_outside(position, term),
        }
    }

    #[cold]
    fn add_outside(&mut self, position: usize, term: i128) {
        if self.values.is_empty() {
            self.first = position;
        }
        if position < self.first {
            self.values.splice(..0, std::iter::repeat_n(0, self.first - position));
            self.first = position;
        } else {
            self.values.resize(position - self.first + 1, 0);
        }
        self.values[position - self.first] = term;
    }

    fn merge(&mut self, other: &Limbs) {
        for (offset, limb) in other.values.iter().enumerate() {
            self.add(other.first + offset, *limb);
        }
    }

    /// Whether the number is negative, and the digits of its magnitude from position `first` up to the last that is
    /// not zero.
    fn digits(&self, radix: i128) -> (bool, Vec<u32>) {
        let carry_through = |sign: i128| {
            let mut digits = Vec::with_capacity(self.values.len() + 4);
            let mut carry = 0;
            while digits.len() < self.values.len() || carry > 0 {
                carry += sign * self.values.get(digits.len()).unwrap_or(&0);
                digits.push(carry.rem_euclid(radix) as u32);
                carry = carry.div_euclid(radix);
            }
            digits.truncate(digits.iter().rposition(|digit| *digit != 0).map_or(0, |last| last + 1));
            (carry == 0).then_some(digits)
        };
        match carry_through(1) {
            Some(digits) => (false, digits),
            None => (true, carry_through(-1).expect("the opposite of a negative number is positive")),
        }
    }
}

/// The bit that is worth one, when bit zero is worth the least double.
const UNITS_BIT: usize = 1074;
const LIMB_BITS: usize = 32;
const FRACTION_BITS: usize = 52;

#[derive(Clone, Default, Serialize, Deserialize)]
struct DoubleSum {
    limbs: Limbs,
    /// The sum of the infinities and NaNs, or zero if there were none.
    special: f64,
}

impl DoubleSum {
    #[inline]
    fn add(&mut self, number: f64) {
        if !number.is_finite() {
            self.special += number;
        } else if number != 0.0 {
            let bits = number.abs().to_bits();
            let (exponent, fraction) = ((bits >> FRACTION_BITS) as usize, bits & ((1 << FRACTION_BITS) - 1));
            let mantissa = i128::from(fraction | u64::from(exponent > 0) << FRACTION_BITS);
            self.add_scaled(if number < 0.0 { -mantissa } else { mantissa }, exponent.saturating_sub(1));
        }
    }

    #[inline]
    fn add_scaled(&mut self, term: i128, bit: usize) {
        self.limbs.add(bit / LIMB_BITS, term << (bit % LIMB_BITS));
    }

    fn add_product(&mut self, left: f64, right: f64) {
        let product = left * right;
        self.add(product);
        self.add(left.mul_add(right, -product));
    }

    fn merge(&mut self, other: &DoubleSum) {
        self.limbs.merge(&other.limbs);
        self.special += other.special;
    }

    /// Three doubles that add up to the first 159 bits of the sum.
    fn leading_parts(&self) -> [f64; 3] {
        let mut rest = self.clone();
        std::array::from_fn(|_| {
            let part = rest.rounded();
            if part.is_finite() {
                rest.add(-part)
            } else {
                rest = DoubleSum::default()
            }
            part
        })
    }

    fn rounded(&self) -> f64 {
        if self.special != 0.0 {
            return if self.special.is_nan() { f64::NAN } else { self.special };
        }
        let (negative, digits) = self.limbs.digits(1 << LIMB_BITS);
        // Three digits are at least 65 bits, so the rest matter only to break a tie, which the lowest bit can do.
        let (low, high) = digits.split_at(digits.len().saturating_sub(3));
        let leading = high.iter().rev().fold(0, |bits, digit| bits << LIMB_BITS | u128::from(*digit));
        let leading = leading | u128::from(low.iter().any(|digit| *digit != 0));
        // The scale is applied in halves, since it may be beyond a double's range when the result is not.
        let scale = ((self.limbs.first + low.len()) * LIMB_BITS) as i64 - UNITS_BIT as i64;
        let power_of_two = |exponent: i64| f64::from_bits(((exponent + 1023) as u64) << FRACTION_BITS);
        let magnitude = leading as f64 * power_of_two(scale / 2) * power_of_two(scale - scale / 2);
        if negative { -magnitude } else { magnitude }
    }
}

const LIMB_DIGITS: usize = 9;
const LIMB_RADIX: i128 = 10i128.pow(LIMB_DIGITS as u32);

#[derive(Clone, Default, Serialize, Deserialize)]
struct DecimalSum {
    limbs: Limbs,
    /// The least exponent of the terms and of zero, which the sum keeps: 1.50 + 1 is 2.50.
    exponent: i32,
    special: f64,
    has_negative_nan: bool,
}

impl DecimalSum {
    fn add(&mut self, number: bson::Decimal128) {
        let Parts::Finite { negative, magnitude } = number.into() else {
            let special = decimal::from_bson(number);
            self.special += Number::Decimal(number).to_f64();
            self.has_negative_nan |= special.is_nan() && special.is_signed();
            return;
        };
        self.exponent = self.exponent.min(magnitude.exponent);
        let position = (magnitude.exponent + EXPONENT_BIAS) as usize;
        let scale = 10i128.pow((position % LIMB_DIGITS) as u32) * if negative { -1 } else { 1 };
        let mut coefficient = magnitude.coefficient as i128;
        for limb in (position / LIMB_DIGITS..).take(decimal::DIGITS_MAX.div_ceil(LIMB_DIGITS)) {
            self.limbs.add(limb, coefficient % LIMB_RADIX * scale);
            coefficient /= LIMB_RADIX;
        }
    }

    fn merge(&mut self, other: &DecimalSum) {
        self.limbs.merge(&other.limbs);
        self.exponent = self.exponent.min(other.exponent);
        self.has_negative_nan |= other.has_negative_nan;
        self.special += other.special;
    }

    fn rounded(&self) -> dec::Decimal128 {
        if self.has_negative_nan {
            return decimal::from_text("-NaN");
        }
        if self.special != 0.0 {
            return Number::Double(self.special).to_decimal();
        }
        let (negative, digits) = self.limbs.digits(LIMB_RADIX);
        let mut text = format!("{}{:LIMB_DIGITS$}", if negative { '-' } else { '+' }, "").replace(' ', "0");
        for digit in digits.iter().rev() {
            write!(text, "{digit:0LIMB_DIGITS$}").expect("a string takes any write");
        }
        let padding = ((self.exponent + EXPONENT_BIAS) as usize).saturating_sub(self.limbs.first * LIMB_DIGITS);
        let exponent = (self.limbs.first * LIMB_DIGITS + padding) as i32 - EXPONENT_BIAS;
        decimal::from_text(&format!("{}e{exponent}", &text[..text.len() - padding]))
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::Number::*;
    use super::*;

    fn sum(terms: &[Number]) -> Sum {
        let mut sum = Sum::default();
        terms.iter().for_each(|term| sum.add(*term));
        sum
    }

    fn decimal(text: &str) -> Number {
        Decimal(text.parse().unwrap())
    }

    #[test]
    fn a_total_is_exact_and_has_the_widest_type() {
        let cases: &[(&[Number], Number)] = &[
            (&[], Int32(0)),
            (&[Int32(i32::MAX), Int32(1)], Int64(1 << 31)),
            (&[Int64(i64::MAX), Int64(i64::MAX), Int64(-i64::MAX)], Int64(i64::MAX)),
            (&[Int64(i64::MAX), Int32(1)], Double(2f64.powi(63))),
            (&[Double(1e100), Int32(-3), Double(-1e100)], Double(-3.0)),
            (&[Double(f64::MAX), Double(f64::MAX), Double(-f64::MAX)], Double(f64::MAX)),
            (&[Double(f64::MAX), Double(f64::MAX)], Double(f64::INFINITY)),
            (&[Double(5e-324), Double(5e-324)], Double(1e-323)),
            (&[Double(2f64.powi(53)), Double(1.0), Double(1e-300)], Double(2f64.powi(53) + 2.0)),
            (&[decimal("1.50"), Int32(1)], decimal("2.50")),
            (&[decimal("1e40"), decimal("-0.1"), decimal("-1e40")], decimal("-0.1")),
            (&[decimal("0.10"), decimal("-0.1")], decimal("0.00")),
            (&[decimal("1"), Double(f64::NEG_INFINITY)], decimal("-Infinity")),
        ];
        for (terms, total) in cases {
            assert_eq!(sum(terms).total(), *total, "{terms:?}");
        }
    }

    #[test]
    fn two_doubles_round_as_the_processor_does() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let left = f64::from_bits(random.random());
            let right = left * random.random_range(-4.0..4.0) / 2f64.powi(random.random_range(0..70));
            if left.is_finite() {
                assert_eq!(sum(&[Double(left), Double(right)]).total(), Double(left + right), "{left:e} {right:e}");
            }
        }
    }

    #[test]
    fn order_and_partition_do_not_matter() {
        let mut random = StdRng::seed_from_u64(2);
        for _ in 0..200 {
            let mut terms: Vec<_> = (0..50)
                .map(|_| Double(random.random_range(-1.0..1.0) * 10f64.powi(random.random_range(-20..20))))
                .collect();
            let total = sum(&terms).total();
            terms.shuffle(&mut random);
            let mut merged = Sum::default();
            terms.chunks(random.random_range(1..50)).for_each(|part| merged.merge(&sum(part)));
            assert_eq!(merged.total(), total);
        }
    }

    #[test]
    fn a_small_deviation_survives_a_large_mean() {
        let mut spread = Spread::default();
        [1e15 + 1.0, 1e15 + 2.0, 1e15 + 3.0].into_iter().for_each(|term| spread.add(Double(term)));
        assert_eq!(spread.deviation(true), Some(1.0));
    }
}
