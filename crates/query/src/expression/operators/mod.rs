//! The expression operators, a file to a family. Each file opens with a table of names, signatures and functions.

mod arithmetic;
mod array;
mod binary;
mod binding;
mod conversion;
mod date;
mod date_arithmetic;
mod extended_json;
mod logic;
mod object;
mod ordering;
mod pattern;
mod set;
pub(crate) mod statistics;
mod string;
mod trigonometry;

use std::sync::LazyLock;

use foldhash::HashMap;
use shardine_wire::{Error, Result, bail};

use super::call::Operator;

/// What every family needs.
mod prelude {
    pub(super) use bson::raw::RawBsonRef;
    pub(super) use shardine_wire::{Code, Error, Result, bail, error, fields, items};

    pub(super) use crate::expression::builder::{ARRAY, Builder, DOCUMENT, check_size, check_text_size};
    pub(super) use crate::expression::call::Signature::{self, Between, Commutative, Custom, Exactly, Named, Variadic};
    pub(super) use crate::expression::call::{
        BAD_VALUE, Call, FAILED_TO_PARSE, OPTIONAL, Operator, TYPE_MISMATCH, operator, or_return_null, parameters,
    };
    pub(super) use crate::expression::parser::Parser;
    pub(super) use crate::expression::{Node, Value, is_nullish};
    pub(super) use crate::{Number, as_i64, compare, display, lookup};
}

const FAMILIES: &[&[Operator]] = &[
    arithmetic::OPERATORS,
    array::OPERATORS,
    binary::OPERATORS,
    binding::OPERATORS,
    conversion::OPERATORS,
    date::OPERATORS,
    date_arithmetic::OPERATORS,
    extended_json::OPERATORS,
    logic::OPERATORS,
    object::OPERATORS,
    ordering::OPERATORS,
    pattern::OPERATORS,
    set::OPERATORS,
    statistics::OPERATORS,
    string::OPERATORS,
    trigonometry::OPERATORS,
];

static BY_NAME: LazyLock<HashMap<&str, &Operator>> =
    LazyLock::new(|| FAMILIES.iter().copied().flatten().map(|operator| (operator.name, operator)).collect());

/// These need JavaScript or queryable encryption.
const UNSUPPORTED: [&str; 5] =
    ["$function", "$encStrContains", "$encStrEndsWith", "$encStrNormalizedEq", "$encStrStartsWith"];

pub(crate) fn exists(name: &str) -> bool {
    BY_NAME.contains_key(name) || UNSUPPORTED.contains(&name)
}

/// The operator as an accumulator's input has it.
pub(super) fn in_group(operator: &'static Operator) -> &'static Operator {
    arithmetic::IN_GROUP.iter().find(|other| other.name == operator.name).unwrap_or(operator)
}

pub(super) fn find(name: &str) -> Result<&'static Operator> {
    match BY_NAME.get(name) {
        Some(operator) => Ok(operator),
        None if UNSUPPORTED.contains(&name) => Err(Error::unsupported(format_args!("the expression operator {name}"))),
        None => bail!(InvalidPipelineOperator, "there is no expression operator {name}"),
    }
}
