//! The circular and hyperbolic functions of decimals, which `dec` lacks. They are computed with enough spare digits
//! that rounding the result to 34 hides the errors on the way.

use std::ops::{Add, Div, Mul, Neg, Sub};
use std::sync::LazyLock;

use dec::{Context, Decimal, Decimal128};

use super::decimal::{context, padded};

/// A unit holds three digits.
const UNITS: usize = 40;

/// Enough digits of pi to reduce the greatest decimal, near 10^6145, to an angle that has all of its own.
const LONG_UNITS: usize = 2100;

/// Below this power of ten, an odd function differs from its argument only beyond the 34th digit.
const NEGLIGIBLE: i32 = -20;

/// Up to this power of ten, the short form of pi leaves a reduced angle enough digits.
const SHORT_ANGLE_MAX: i32 = 20;

static PI: LazyLock<Decimal<UNITS>> = LazyLock::new(machin);
static LONG_PI: LazyLock<Decimal<LONG_UNITS>> = LazyLock::new(machin);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Real(Decimal<UNITS>);

pub(crate) fn pi() -> Real {
    Real(*PI)
}

/// 16 atan(1/5) - 4 atan(1/239).
fn machin<const N: usize>() -> Decimal<N> {
    let mut context = context::<N>(3 * N);
    let mut sum = Decimal::zero();
    for (factor, inverse) in [(16, 5), (-4, 239)] {
        let mut power = Decimal::<N>::from(factor);
        context.div(&mut power, &Decimal::<N>::from(inverse));
        for divisor in (1..).step_by(2) {
            let mut term = power;
            context.div(&mut term, &Decimal::<N>::from(divisor));
            if magnitude(&term) < -3 * N as i32 {
                break;
            }
            context.add(&mut sum, &term);
            context.div(&mut power, &Decimal::<N>::from(-inverse * inverse));
        }
    }
    sum
}

/// The least power of ten that is above the number.
fn magnitude<const N: usize>(number: &Decimal<N>) -> i32 {
    number.exponent() + number.digits() as i32
}

/// The angle from -pi to pi that has the same direction.
fn reduced<const N: usize>(angle: Real, pi: &Decimal<N>) -> Real {
    let mut long = context::<N>(3 * N);
    let (mut angle, mut turn) = (long.to_width(angle.0), *pi);
    long.add(&mut turn, pi);
    long.rem_near(&mut angle, &turn);
    Real(context::<UNITS>(3 * UNITS).to_width(angle))
}

impl Real {
    /// To a decimal128 with all 34 digits, unless it is zero.
    pub fn rounded(self) -> Decimal128 {
        if self.0.is_zero() { self.signed(Real::from(0)).0.to_decimal128() } else { padded(self.0.to_decimal128()) }
    }

    pub fn sin(self) -> Real {
        let angle = self.reduced();
        series(angle, |term, index| -term * angle * angle / Real::from(2 * index * (2 * index + 1)))
    }

    pub fn cos(self) -> Real {
        let angle = self.reduced();
        series(Real::from(1), |term, index| -term * angle * angle / Real::from(2 * index * (2 * index - 1)))
    }

    pub fn asin(self) -> Real {
        self.atan2(self.complement())
    }

    pub fn acos(self) -> Real {
        self.complement().atan2(self)
    }

    pub fn atan(self) -> Real {
        let one = Real::from(1);
        if self.abs() > one {
            return self.signed(pi() / Real::from(2) - (one / self.abs()).atan());
        }
        // The series is slow near one, so the angle is halved three times.
        let small = (0..3).fold(self, |tangent, _| tangent / (one + (one + tangent * tangent).sqrt()));
        let next = |term: Real, index| -term * small * small * Real::from(2 * index - 1) / Real::from(2 * index + 1);
        series(small, next) * Real::from(8)
    }

    pub fn atan2(self, x: Real) -> Real {
        let slope = match (self.0.is_infinite() && x.0.is_infinite(), self.0.is_zero() && x.0.is_zero()) {
            _ if self.0.is_nan() || x.0.is_nan() => return self + x,
            (true, _) => Real::from(1),
            (_, true) => Real::from(0),
            _ => (self / x).abs(),
        };
        self.signed(if x.is_signed() { pi() - slope.atan() } else { slope.atan() })
    }

    pub fn sinh(self) -> Real {
        self.odd(|x| (x.exp() - (-x).exp()) / Real::from(2))
    }

    pub fn cosh(self) -> Real {
        (self.exp() + (-self).exp()) / Real::from(2)
    }

    pub fn tanh(self) -> Real {
        self.odd(|x| Real::from(1) - Real::from(2) / ((x + x).exp() + Real::from(1)))
    }

    pub fn asinh(self) -> Real {
        self.odd(|x| (x + (x * x + Real::from(1)).sqrt()).ln())
    }

    pub fn acosh(self) -> Real {
        (self + (self * self - Real::from(1)).sqrt()).ln()
    }

    pub fn atanh(self) -> Real {
        self.odd(|x| ((Real::from(1) + x) / (Real::from(1) - x)).ln() / Real::from(2))
    }

    /// Extends a function of positive numbers whose slope at zero is one.
    fn odd(self, function: impl FnOnce(Real) -> Real) -> Real {
        if self.0.is_zero() || magnitude(&self.0) < NEGLIGIBLE { self } else { self.signed(function(self.abs())) }
    }

    fn reduced(self) -> Real {
        match magnitude(&self.0) {
            ..=0 => self,
            1..=SHORT_ANGLE_MAX => reduced(self, &PI),
            _ => reduced(self, &LONG_PI),
        }
    }

    /// The cosine of the angle that has this sine.
    fn complement(self) -> Real {
        (Real::from(1) - self * self).sqrt()
    }

    /// Whether it is negative or negative zero.
    fn is_signed(self) -> bool {
        self.0.to_decimal128().is_signed()
    }

    fn signed(self, magnitude: Real) -> Real {
        if self.is_signed() { -magnitude } else { magnitude }
    }

    fn abs(self) -> Real {
        self.map(Context::<Decimal<UNITS>>::abs)
    }

    fn sqrt(self) -> Real {
        self.map(Context::<Decimal<UNITS>>::sqrt)
    }

    fn exp(self) -> Real {
        self.map(Context::<Decimal<UNITS>>::exp)
    }

    fn ln(self) -> Real {
        self.map(Context::<Decimal<UNITS>>::ln)
    }

    fn map(mut self, function: impl FnOnce(&mut Context<Decimal<UNITS>>, &mut Decimal<UNITS>)) -> Real {
        function(&mut context(3 * UNITS), &mut self.0);
        self
    }
}

/// Adds terms, each made of the one before and its own index, until they no longer count.
fn series(first: Real, next: impl Fn(Real, i32) -> Real) -> Real {
    let (mut sum, mut term) = (first, first);
    for index in 1.. {
        term = next(term, index);
        if !term.0.is_finite() || sum + term == sum {
            break;
        }
        sum = sum + term;
    }
    sum
}

impl From<i32> for Real {
    fn from(number: i32) -> Real {
        Real(number.into())
    }
}

impl From<Decimal128> for Real {
    fn from(number: Decimal128) -> Real {
        Real(number.into())
    }
}

impl Neg for Real {
    type Output = Real;

    fn neg(self) -> Real {
        self * Real::from(-1)
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator for Real {
            type Output = Real;

            fn $method(self, other: Real) -> Real {
                self.map(|context, left| context.$method(left, &other.0))
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);
