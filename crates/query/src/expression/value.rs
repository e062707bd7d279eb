//! What an expression yields.

use std::cmp::Ordering;

use bson::raw::{RawBinaryRef, RawBsonRef, RawDocument, RawDocumentBuf};
use bson::spec::BinarySubtype;
use shardine_wire::{Result, field};

use super::builder::Builder;
use crate::{Collation, Number, is_truthy, type_name};

#[derive(Clone, Debug, Default)]
pub(crate) enum Value<'a> {
    /// No value, which differs from null: a field that is set to it is left out.
    #[default]
    Missing,
    Borrowed(RawBsonRef<'a>),
    /// A document whose one field, with an empty name, is the value. That is the only way to own a `RawArray` that
    /// was written as bytes.
    Owned(RawDocumentBuf),
}

impl<'a> Value<'a> {
    pub const NULL: Value<'static> = Value::Borrowed(RawBsonRef::Null);

    /// A copy that borrows nothing. Only values of varying size allocate.
    pub fn copy_of(value: RawBsonRef) -> Value<'static> {
        use RawBsonRef::*;
        Value::Borrowed(match value {
            Null => Null,
            Boolean(value) => Boolean(value),
            Int32(value) => Int32(value),
            Int64(value) => Int64(value),
            Double(value) => Double(value),
            Decimal128(value) => Decimal128(value),
            DateTime(value) => DateTime(value),
            ObjectId(value) => ObjectId(value),
            _ => return Value::Owned(Builder::holder_of(value)),
        })
    }

    pub fn text(text: &str) -> Result<Value<'static>> {
        super::builder::check_text_size(text.len())?;
        Ok(Value::copy_of(RawBsonRef::String(text)))
    }

    pub fn binary(subtype: BinarySubtype, bytes: &[u8]) -> Value<'static> {
        Value::copy_of(RawBsonRef::Binary(RawBinaryRef { subtype, bytes }))
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Value::Missing => Value::Missing,
            Value::Borrowed(value) => Value::copy_of(value),
            Value::Owned(holder) => Value::Owned(holder),
        }
    }

    #[inline]
    pub fn get(&self) -> Option<RawBsonRef<'_>> {
        match self {
            Value::Missing => None,
            Value::Borrowed(value) => Some(*value),
            Value::Owned(holder) => field(holder, ""),
        }
    }

    /// The value, unless it is missing, null or undefined, which most operators treat alike.
    #[inline]
    pub fn present(&self) -> Option<RawBsonRef<'_>> {
        self.get().filter(|value| !is_nullish(*value))
    }

    #[inline]
    pub fn or_null(&self) -> RawBsonRef<'_> {
        self.get().unwrap_or(RawBsonRef::Null)
    }

    /// The value as comparisons see it: a missing one is below null and above MinKey, as undefined is.
    #[inline]
    pub fn comparable(&self) -> RawBsonRef<'_> {
        self.get().unwrap_or(RawBsonRef::Undefined)
    }

    pub fn as_document(&self) -> Option<&RawDocument> {
        self.get()?.as_document()
    }

    #[inline]
    pub fn is_true(&self) -> bool {
        self.get().is_some_and(is_truthy)
    }

    pub fn type_name(&self) -> &'static str {
        self.get().map_or("missing", type_name)
    }

    /// The memory held outside the enum.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        if let Value::Owned(holder) = self { holder.as_bytes().len() } else { 0 }
    }

    /// One step of `$min` or `$max`, which pass over null.
    #[inline]
    pub fn keep_extreme(&mut self, candidate: RawBsonRef, better: Ordering, collation: &Collation) {
        if !is_nullish(candidate) && self.present().is_none_or(|best| collation.compare(candidate, best) == better) {
            *self = Value::copy_of(candidate);
        }
    }

    /// A part of this value, which is copied only if the whole is owned.
    pub fn narrow(self, part: impl for<'v> FnOnce(RawBsonRef<'v>) -> Result<Value<'v>>) -> Result<Value<'a>> {
        match self {
            Value::Borrowed(value) => part(value),
            other => Ok(part(other.or_null())?.into_owned()),
        }
    }
}

#[inline]
pub(crate) fn is_nullish(value: RawBsonRef) -> bool {
    matches!(value, RawBsonRef::Null | RawBsonRef::Undefined)
}

impl<'a> From<RawBsonRef<'a>> for Value<'a> {
    #[inline]
    fn from(value: RawBsonRef<'a>) -> Self {
        Value::Borrowed(value)
    }
}

impl<'a> From<Option<RawBsonRef<'a>>> for Value<'a> {
    #[inline]
    fn from(value: Option<RawBsonRef<'a>>) -> Self {
        value.map_or(Value::Missing, Value::Borrowed)
    }
}

macro_rules! from_scalars {
    ($($scalar:ty),*) => {$(
        impl From<$scalar> for Value<'_> {
            #[inline]
            fn from(scalar: $scalar) -> Self {
                Value::Borrowed(scalar.into())
            }
        }
    )*};
}

from_scalars!(bool, i32, i64, f64, Number, bson::DateTime);
