//! What an operator declares, and how it reads its arguments. They are evaluated on demand, and a wrong type is
//! reported here, under the code that the operator names.

use std::fmt;

use bson::raw::{RawArray, RawBsonRef, RawDocument};
use shardine_wire::{Code, Error, Result};

use super::parser::Parser;
use super::{Frame, Node, Scope, Value};
use crate::number::decimal;
use crate::value::truncate;
use crate::{Collation, Number, as_i64, display, type_name};

pub(super) type Evaluate = for<'a> fn(&Call<'a>) -> Result<Value<'a>>;

/// Runs once, if only some arguments are [constant](Call::constant), to check those. It may compile one more.
pub(super) type Prepare = fn(&Call) -> Result<Option<Node>>;

pub(super) struct Operator {
    pub name: &'static str,
    pub signature: Signature,
    pub evaluate: Evaluate,
    pub prepare: Prepare,
}

impl Operator {
    pub const fn prepared(self, prepare: Prepare) -> Operator {
        Operator { prepare, ..self }
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

pub(super) const fn operator(name: &'static str, signature: Signature, evaluate: Evaluate) -> Operator {
    Operator { name, signature, evaluate, prepare: |_| Ok(None) }
}

pub(super) enum Signature {
    Exactly(usize),
    Between(usize, usize),
    Variadic,
    /// Variadic, with its constants taken last as MongoDB takes them: a null operand hides one of the wrong type.
    Commutative,
    Named(Parameters),
    /// A syntax of its own, or one that binds variables.
    Custom(fn(&mut Parser, &'static str, RawBsonRef) -> Result<Vec<Node>>),
}

/// The fields of an operator that takes a document, with the codes for getting them wrong.
pub(crate) struct Parameters {
    pub not_document: i32,
    pub unknown: i32,
    /// Each name, with the code for leaving it out, or [`OPTIONAL`].
    pub names: &'static [(&'static str, i32)],
}

pub(crate) const OPTIONAL: i32 = 0;
pub(crate) const BAD_VALUE: i32 = Code::BadValue.0;
pub(crate) const FAILED_TO_PARSE: i32 = Code::FailedToParse.0;
pub(crate) const TYPE_MISMATCH: i32 = Code::TypeMismatch.0;
pub(crate) const UNKNOWN_FIELD: i32 = Code::IDLUnknownField.0;
pub(crate) const MISSING_FIELD: i32 = Code::IDLFailedToParse.0;

pub(crate) const fn parameters(not_document: i32, unknown: i32, names: &'static [(&'static str, i32)]) -> Parameters {
    Parameters { not_document, unknown, names }
}

/// The value of an argument. If that is null or missing, the operator returns null.
macro_rules! or_return_null {
    ($value:expr) => {
        match $value.present() {
            Some(value) => value,
            None => return Ok(Value::NULL),
        }
    };
}
pub(super) use or_return_null;

/// One evaluation of an operator.
pub(super) struct Call<'a> {
    pub operator: &'static Operator,
    pub arguments: &'a [Node],
    pub scope: Scope<'a>,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn value(&self, index: usize) -> Result<Value<'a>> {
        self.arguments.get(index).map_or(Ok(Value::Missing), |node| node.evaluate(self.scope))
    }

    pub fn values(&self) -> impl Iterator<Item = Result<Value<'a>>> {
        self.arguments.iter().map(|node| node.evaluate(self.scope))
    }

    pub fn collation(&self) -> &'a Collation {
        self.scope.collation
    }

    pub fn is_given(&self, index: usize) -> bool {
        !matches!(self.arguments.get(index), None | Some(Node::Absent))
    }

    /// The value of an argument that is constant and not null.
    pub fn constant(&self, index: usize) -> Option<RawBsonRef<'a>> {
        self.arguments.get(index)?.constant()?.present()
    }

    /// An optional argument, or `default` if it was not written.
    pub fn value_or(&self, index: usize, default: impl Into<RawBsonRef<'a>>) -> Result<Value<'a>> {
        if self.is_given(index) { self.value(index) } else { Ok(default.into().into()) }
    }

    /// Evaluates an argument that was parsed with variables for `values`, in the same order.
    pub fn value_with(&self, index: usize, values: &[Value]) -> Result<Value<'static>> {
        let frame = Frame { values, outer: self.scope.innermost };
        let scope = Scope { innermost: Some(&frame), ..self.scope };
        self.arguments[index].evaluate(scope).map(Value::into_owned)
    }

    /// Replaces a failed conversion with an argument, if that was given.
    pub fn or_on_error(&self, outcome: Result<Value<'a>>, index: usize) -> Result<Value<'a>> {
        match outcome {
            Err(error) if error.code() == Code::ConversionFailure && self.is_given(index) => self.value(index),
            outcome => outcome,
        }
    }

    #[cold]
    pub fn error(&self, code: i32, complaint: impl fmt::Display) -> Error {
        Error::new(Code(code), format!("{} {complaint}", self.operator.name))
    }

    #[cold]
    pub fn wrong_type(&self, code: i32, wanted: &str, value: RawBsonRef) -> Error {
        self.error(code, format_args!("takes {wanted}, not {}", type_name(value)))
    }

    #[inline]
    pub fn number(&self, value: RawBsonRef, code: i32) -> Result<Number> {
        Number::of(value).ok_or_else(|| self.wrong_type(code, "a number", value))
    }

    pub fn string<'v>(&self, value: RawBsonRef<'v>, code: i32) -> Result<&'v str> {
        value.as_str().ok_or_else(|| self.wrong_type(code, "a string", value))
    }

    pub fn array<'v>(&self, value: RawBsonRef<'v>, code: i32) -> Result<&'v RawArray> {
        value.as_array().ok_or_else(|| self.wrong_type(code, "an array", value))
    }

    pub fn document<'v>(&self, value: RawBsonRef<'v>, code: i32) -> Result<&'v RawDocument> {
        value.as_document().ok_or_else(|| self.wrong_type(code, "a document", value))
    }

    /// A number of any type that is exactly an int32.
    pub fn int32(&self, value: RawBsonRef, not_number: i32, not_int32: i32) -> Result<i32> {
        self.number(value, not_number)?;
        let integer = as_i64(value).and_then(|integer| integer.try_into().ok());
        integer.ok_or_else(|| self.error(not_int32, format_args!("takes a 32-bit integer, not {}", display(value))))
    }

    /// A double is cut toward zero. A decimal is rounded, and counts as the least int64 if that does not fit.
    pub fn coerce_to_int64(&self, value: RawBsonRef, not_number: i32) -> Result<i64> {
        if let number @ Number::Decimal(_) = self.number(value, not_number)? {
            let whole = Number::from(decimal::quantize(number.to_decimal(), 0, dec::Rounding::HalfEven));
            return Ok(as_i64(whole.into()).unwrap_or(i64::MIN));
        }
        truncate(value).map(|(whole, _)| whole).ok_or_else(|| self.error(31109, "takes a number that fits an int64"))
    }

    /// An [`int32`](Call::int32) that is not negative.
    pub fn position(&self, value: RawBsonRef, [not_number, not_int32, negative]: [i32; 3]) -> Result<usize> {
        let integer = self.int32(value, not_number, not_int32)?;
        integer.try_into().map_err(|_| self.error(negative, format_args!("cannot take the negative {integer}")))
    }

    /// The optional start and end of a search, which follow its two operands.
    pub fn search_range(&self, codes: [i32; 3]) -> Result<std::ops::Range<usize>> {
        let start = self.position(self.value_or(2, 0)?.or_null(), codes)?;
        Ok(start..self.position(self.value_or(3, i32::MAX)?.or_null(), codes)?)
    }
}
