//! Sums and covariances from which terms can be removed.

use super::sliding::Reversible;
use crate::number::Sum;
use crate::{Number, is_nan};

/// An exact sum. What is not finite is only counted, since subtracting would not take it back.
#[derive(Default)]
pub(super) struct Total {
    finite: Sum,
    count: i64,
    decimals: i64,
    /// The counts of NaN, infinity and minus infinity.
    special: [i64; 3],
}

const SPECIAL: [f64; 3] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

impl Total {
    fn change(&mut self, term: Number, times: i32) {
        self.count += i64::from(times);
        self.decimals += i64::from(times) * i64::from(matches!(term, Number::Decimal(_)));
        if term.is_finite() {
            self.finite.add(term.widening_mul(Number::Int32(times)));
        } else {
            self.special[if is_nan(term.into()) { 0 } else { 1 + usize::from(term.to_f64() < 0.0) }] +=
                i64::from(times);
        }
    }

    /// A decimal while one of the terms is, and otherwise a double.
    pub fn value(&self) -> Number {
        let special = SPECIAL.into_iter().zip(self.special).filter(|(_, count)| *count > 0).map(|(value, _)| value);
        let total = special.reduce(|sum, value| sum + value).map_or_else(|| self.finite.total(), Number::Double);
        if self.decimals > 0 { total.to_decimal().into() } else { Number::Double(total.to_f64()) }
    }

    /// How far a number is above the mean of the terms.
    fn deviation_of(&self, number: Number) -> Number {
        number.widening_sub(self.value().divide(Number::Int64(self.count)))
    }
}

impl Reversible for Total {
    type Term = Number;

    fn add(&mut self, term: Number) {
        self.change(term, 1);
    }

    fn remove(&mut self, term: Number) {
        self.change(term, -1);
    }
}

/// Welford's method, which sums products of deviations from the running means, and so avoids cancellation.
#[derive(Default)]
pub(super) struct Covariance {
    xs: Total,
    ys: Total,
    products: Total,
}

impl Covariance {
    pub fn value(&self, of_sample: bool) -> Option<Number> {
        match (self.xs.count, self.xs.count - i64::from(of_sample)) {
            (_, ..=0) => None,
            (1, _) => Some(Number::Double(0.0)),
            (_, freedom) => Some(self.products.value().divide(Number::Double(freedom as f64))),
        }
    }
}

/// What a pair that is not finite adds to the products.
fn special(x: Number, y: Number) -> Option<Number> {
    (!x.is_finite() || !y.is_finite()).then(|| x.widening_add(y))
}

impl Reversible for Covariance {
    type Term = (Number, Number);

    fn add(&mut self, (x, y): Self::Term) {
        if let Some(special) = special(x, y) {
            return self.products.add(special);
        }
        self.ys.add(y);
        if self.xs.count > 0 {
            self.products.add(self.xs.deviation_of(x).widening_mul(self.ys.deviation_of(y)));
        }
        self.xs.add(x);
    }

    fn remove(&mut self, (x, y): Self::Term) {
        if let Some(special) = special(x, y) {
            return self.products.remove(special);
        }
        self.xs.remove(x);
        if self.xs.count > 0 {
            self.products.remove(self.xs.deviation_of(x).widening_mul(self.ys.deviation_of(y)));
        }
        self.ys.remove(y);
    }
}
