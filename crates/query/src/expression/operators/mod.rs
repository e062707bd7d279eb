//! The expression operators, a file to a family. Each file opens with a table of names, signatures and functions.

mod arithmetic;
mod array;
mod binding;
mod conversion;
mod date;
mod date_format;
mod logic;
mod object;
mod set;
mod string;

use shardine_wire::{Error, Result, bail};

use super::call::Operator;

/// What every family needs.
mod prelude {
    pub(super) use bson::raw::RawBsonRef;
    pub(super) use shardine_wire::{Code, Error, Result, bail, fields, items};

    pub(super) use crate::expression::builder::{ARRAY, Builder, DOCUMENT, check_size};
    pub(super) use crate::expression::call::Signature::{Between, Custom, Exactly, Named, Variadic};
    pub(super) use crate::expression::call::{Call, OPTIONAL, Operator, operator, or_return_null, parameters};
    pub(super) use crate::expression::parser::Parser;
    pub(super) use crate::expression::{Node, Value, is_nullish};
    pub(super) use crate::{Number, as_i64, compare};

    pub(super) const BAD_VALUE: i32 = Code::BadValue.0;
    pub(super) const FAILED_TO_PARSE: i32 = Code::FailedToParse.0;
    pub(super) const TYPE_MISMATCH: i32 = Code::TypeMismatch.0;
}

const FAMILIES: &[&[Operator]] = &[
    logic::OPERATORS,
    arithmetic::OPERATORS,
    array::OPERATORS,
    binding::OPERATORS,
    conversion::OPERATORS,
    date::OPERATORS,
    object::OPERATORS,
    set::OPERATORS,
    string::OPERATORS,
];

/// MongoDB's other operators.
const UNSUPPORTED: &str = "$acos $acosh $asin $asinh $atan $atan2 $atanh $binarySize $bitAnd $bitNot $bitOr $bitXor \
    $bottom $bottomN $cos $cosh $createObjectId $createUUID $currentDate $dateFromParts $dateFromString \
    $degreesToRadians $deserializeEJSON $encStrContains $encStrEndsWith $encStrNormalizedEq $encStrStartsWith $firstN \
    $function $hash $hexHash $lastN $maxN $median $minN $percentile $radiansToDegrees $regexFind $regexFindAll \
    $regexMatch $serializeEJSON $setField $sigmoid $similarityCosine $similarityDotProduct $similarityEuclidean $sin \
    $sinh $sortArray $subtype $tan $tanh $toArray $toObject $toUUID $top $topN $tsIncrement $tsSecond $unsetField $zip";

pub(super) fn find(name: &str) -> Result<&'static Operator> {
    match FAMILIES.iter().copied().flatten().find(|operator| operator.name == name) {
        Some(operator) => Ok(operator),
        None if UNSUPPORTED.split(' ').any(|known| known == name) => {
            Err(Error::unsupported(format_args!("the expression operator {name}")))
        }
        None => bail!(InvalidPipelineOperator, "there is no expression operator {name}"),
    }
}
