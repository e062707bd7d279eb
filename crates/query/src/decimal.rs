//! A decimal128 taken apart, so that it can be compared with integers and doubles without rounding either.

use std::cmp::Ordering;

use bson::Decimal128;

const DIGITS_MAX: u32 = 34;

/// Added to an exponent, this makes the least one zero.
pub(crate) const EXPONENT_BIAS: i32 = 6176;

#[derive(Clone, Copy)]
pub(crate) enum Decimal {
    NaN,
    Infinite { negative: bool },
    Finite { negative: bool, magnitude: Magnitude },
}

/// `coefficient * 10^exponent`.
#[derive(Clone, Copy)]
pub(crate) struct Magnitude {
    pub coefficient: u128,
    pub exponent: i32,
}

impl From<Decimal128> for Decimal {
    fn from(decimal: Decimal128) -> Decimal {
        let bits = u128::from_le_bytes(decimal.bytes());
        let negative = bits >> 127 == 1;
        let coefficient = bits & ((1 << 113) - 1);
        let magnitude = match (bits >> 122) & 0b11111 {
            0b11111 => return Decimal::NaN,
            0b11110 => return Decimal::Infinite { negative },
            0..0b11000 if coefficient < 10u128.pow(DIGITS_MAX) => {
                Magnitude { coefficient, exponent: ((bits >> 113) & 0x3FFF) as i32 - EXPONENT_BIAS }
            }
            // IEEE 754 reads a coefficient of more than 34 digits as zero.
            _ => Magnitude { coefficient: 0, exponent: 0 },
        };
        Decimal::Finite { negative, magnitude }
    }
}

/// The magnitude must be one that a decimal128 can have.
impl From<Decimal> for Decimal128 {
    fn from(decimal: Decimal) -> Decimal128 {
        let (negative, bits) = match decimal {
            Decimal::NaN => (false, 0b11111 << 122),
            Decimal::Infinite { negative } => (negative, 0b11110 << 122),
            Decimal::Finite { negative, magnitude } => {
                (negative, ((magnitude.exponent + EXPONENT_BIAS) as u128) << 113 | magnitude.coefficient)
            }
        };
        Decimal128::from_bytes((u128::from(negative) << 127 | bits).to_le_bytes())
    }
}

impl Magnitude {
    pub fn is_zero(self) -> bool {
        self.coefficient == 0
    }

    /// The whole part and whether a fraction follows it, unless the whole part is 2^64 or more.
    pub fn whole(self) -> Option<(u64, bool)> {
        if self.is_zero() {
            return Some((0, false));
        }
        let scale = 10u128.checked_pow(self.exponent.unsigned_abs());
        if self.exponent >= 0 {
            return Some((self.coefficient.checked_mul(scale?)?.try_into().ok()?, false));
        }
        let Some(scale) = scale else { return Some((0, true)) };
        Some(((self.coefficient / scale).try_into().ok()?, !self.coefficient.is_multiple_of(scale)))
    }

    /// The nearest integer, with ties going to the even one, unless it is 2^64 or more.
    pub fn rounded(self) -> Option<u64> {
        let (whole, has_fraction) = self.whole()?;
        let (true, Some(scale)) = (has_fraction, 10u128.checked_pow(self.exponent.unsigned_abs())) else {
            return Some(whole);
        };
        let against_half = (self.coefficient % scale * 2).cmp(&scale);
        whole.checked_add(u64::from(against_half.is_gt() || (against_half.is_eq() && whole % 2 == 1)))
    }

    /// The exponent and coefficient once the latter has all 34 digits. Such pairs order as their values do.
    pub fn normalized(self) -> (i32, u128) {
        let Some(log) = self.coefficient.checked_ilog10() else { return (i32::MIN, 0) };
        let padding = DIGITS_MAX - 1 - log;
        (self.exponent - padding as i32, self.coefficient * 10u128.pow(padding))
    }

    /// The greatest double that is not above this magnitude, which is not zero, and whether it is equal.
    pub fn floor_double(self) -> (f64, bool) {
        let text = format!("{}e{}", self.coefficient, self.exponent);
        let nearest: f64 = text.parse().expect("digits and an exponent make a float");
        if nearest == 0.0 || nearest.is_infinite() {
            return (nearest.min(f64::MAX), false);
        }
        match self.compare_with_double(nearest) {
            Ordering::Less => (nearest.next_down(), false),
            order => (nearest, order.is_eq()),
        }
    }

    /// Scales both sides to integers. The double is positive, finite and near, which bounds their size.
    fn compare_with_double(self, double: f64) -> Ordering {
        let (biased, fraction) = ((double.to_bits() >> 52) as i32, double.to_bits() & ((1 << 52) - 1));
        let (mantissa, twos) = if biased == 0 { (fraction, -1074) } else { (fraction | 1 << 52, biased - 1075) };
        let left = big_product(self.coefficient, self.exponent - twos, self.exponent);
        let right = big_product(mantissa.into(), twos - self.exponent, -self.exponent);
        left.len().cmp(&right.len()).then_with(|| left.iter().rev().cmp(right.iter().rev()))
    }
}

/// `factor * 2^twos * 5^fives` as little-endian limbs, where a negative power counts as zero.
fn big_product(factor: u128, twos: i32, fives: i32) -> Vec<u64> {
    /// 5^27 is the last power of five that fits a limb.
    const STEP: i32 = 27;
    let mut limbs = vec![factor as u64];
    limbs.extend(Some((factor >> 64) as u64).filter(|high| *high != 0));
    for (base, mut power) in [(2u128, twos), (5, fives)] {
        while power > 0 {
            let multiplier = base.pow(power.min(STEP) as u32);
            let mut carry = 0;
            for limb in &mut limbs {
                let product = u128::from(*limb) * multiplier + carry;
                (*limb, carry) = (product as u64, product >> 64);
            }
            limbs.extend(Some(carry as u64).filter(|carry| *carry != 0));
            power -= STEP;
        }
    }
    limbs
}
