//! The series of preferred numbers that `$bucketAuto` can round its boundaries to.

use bson::raw::RawBsonRef;
use shardine_wire::{Result, bail, error};

use crate::{Number, is_nan};

const R40: [u16; 40] = [
    100, 106, 112, 118, 125, 132, 140, 150, 160, 170, 180, 190, 200, 212, 224, 236, 250, 265, 280, 300, 315, 335, 355,
    375, 400, 425, 450, 475, 500, 530, 560, 600, 630, 670, 710, 750, 800, 850, 900, 950,
];
/// What R80 adds to R40, which is all that MongoDB means by it.
const R80: [u16; 40] = [
    103, 109, 115, 122, 128, 136, 145, 155, 165, 175, 185, 195, 206, 218, 230, 243, 258, 272, 290, 307, 325, 345, 365,
    387, 412, 437, 462, 487, 515, 545, 575, 615, 650, 690, 730, 775, 825, 875, 925, 975,
];
const E24: [u16; 24] = [10, 11, 12, 13, 15, 16, 18, 20, 22, 24, 27, 30, 33, 36, 39, 43, 47, 51, 56, 62, 68, 75, 82, 91];

pub(super) enum Granularity {
    PowersOfTwo,
    /// The numbers of one decade.
    Series(Vec<u16>),
}

impl Granularity {
    pub fn parse(name: &str) -> Result<Granularity> {
        let every = |series: &[u16], step| series.iter().copied().step_by(step).collect();
        // The standard has 920 where its formula gives 919.
        let e192 = || (0..192).map(|step| (100.0 * 10f64.powf(f64::from(step) / 192.0)).round() as u16);
        let e192 = || e192().map(|number| if number == 919 { 920 } else { number }).collect::<Vec<_>>();
        Ok(Granularity::Series(match name {
            "POWERSOF2" => return Ok(Granularity::PowersOfTwo),
            "1-2-5" => vec![10, 20, 50],
            "R5" => R40.iter().step_by(8).map(|number| number / 10).collect(),
            "R10" => every(&R40, 4),
            "R20" => every(&R40, 2),
            "R40" => every(&R40, 1),
            "R80" => every(&R80, 1),
            "E6" => every(&E24, 4),
            "E12" => every(&E24, 2),
            "E24" => every(&E24, 1),
            "E48" => every(&e192(), 4),
            "E96" => every(&e192(), 2),
            "E192" => e192(),
            _ => bail!(40257, "{name:?} is not a granularity"),
        }))
    }

    /// The next number of the series above `value`, or else below it. Zero and infinity stay as they are.
    pub fn round(&self, value: RawBsonRef, upward: bool) -> Result<Number> {
        let number = Number::of(value).ok_or_else(|| error!(40258, "a granularity needs numbers to round"))?;
        let double = number.to_f64();
        if is_nan(value) {
            bail!(40259, "a granularity cannot round NaN");
        } else if double < 0.0 {
            bail!(40260, "a granularity cannot round a negative number");
        } else if double == 0.0 || double.is_infinite() {
            return Ok(number);
        }
        let rounded = match self {
            Granularity::PowersOfTwo if upward => (double.log2().floor() + 1.0).exp2(),
            Granularity::PowersOfTwo => (double.log2().ceil() - 1.0).exp2(),
            Granularity::Series(series) => round_to_series(series, double, upward),
        };
        let is_whole = matches!(self, Granularity::PowersOfTwo) && (1.0..i64::MAX as f64).contains(&rounded);
        let typed = match value {
            RawBsonRef::Decimal128(_) => format!("{rounded}").parse().map_or(rounded.into(), RawBsonRef::Decimal128),
            RawBsonRef::Int32(_) if is_whole && rounded <= i32::MAX.into() => RawBsonRef::Int32(rounded as i32),
            RawBsonRef::Int32(_) | RawBsonRef::Int64(_) if is_whole => RawBsonRef::Int64(rounded as i64),
            _ => rounded.into(),
        };
        Ok(Number::of(typed).unwrap_or(number))
    }
}

/// The scale is reached a step at a time, since that decides the last digits of the result.
fn round_to_series(series: &[u16], value: f64, upward: bool) -> f64 {
    let scaled = |scale: f64| series.iter().map(move |number| f64::from(*number) * scale);
    let mut scale = 1.0;
    while value > f64::from(series[series.len() - 1]) * scale {
        scale *= 10.0;
    }
    while value < f64::from(series[0]) * scale {
        scale /= 10.0;
    }
    let mut around = scaled(scale / 10.0).chain(scaled(scale)).chain(scaled(scale * 10.0));
    if upward { around.find(|number| *number > value) } else { around.rfind(|number| *number < value) }.unwrap_or(value)
}
