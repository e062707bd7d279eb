//! What BSON values mean to the query language: their order, their truth and their names.

use std::cmp::Ordering;

use bson::raw::{RawBinaryRef, RawBsonRef, RawDocument};
use bson::spec::{BinarySubtype, ElementType};
use shardine_wire::{fields, items};

use crate::Number;
use crate::decimal::Decimal;
use crate::element::with_payload;
use crate::key::encode_key;

/// 2^63, the first double above every `i64`.
pub(crate) const I64_END: f64 = 9_223_372_036_854_775_808.0;

/// Types whose values compare with each other, in BSON's order. The numbers are those that MongoDB hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TypeClass {
    MinKey = -1,
    Undefined = 0,
    Null = 5,
    Number = 10,
    String = 15,
    Document = 20,
    Array = 25,
    Binary = 30,
    ObjectId = 35,
    Boolean = 40,
    Date = 45,
    Timestamp = 47,
    Regex = 50,
    DbPointer = 55,
    Code = 60,
    CodeWithScope = 65,
    MaxKey = 127,
}

impl TypeClass {
    #[inline]
    pub fn of(value: RawBsonRef) -> TypeClass {
        use RawBsonRef::*;
        match value {
            MinKey => TypeClass::MinKey,
            Undefined => TypeClass::Undefined,
            Null => TypeClass::Null,
            Int32(_) | Int64(_) | Double(_) | Decimal128(_) => TypeClass::Number,
            String(_) | Symbol(_) => TypeClass::String,
            Document(_) => TypeClass::Document,
            Array(_) => TypeClass::Array,
            Binary(_) => TypeClass::Binary,
            ObjectId(_) => TypeClass::ObjectId,
            Boolean(_) => TypeClass::Boolean,
            DateTime(_) => TypeClass::Date,
            Timestamp(_) => TypeClass::Timestamp,
            RegularExpression(_) => TypeClass::Regex,
            DbPointer(_) => TypeClass::DbPointer,
            JavaScriptCode(_) => TypeClass::Code,
            JavaScriptCodeWithScope(_) => TypeClass::CodeWithScope,
            MaxKey => TypeClass::MaxKey,
        }
    }
}

/// BSON's total order. Numbers of different types compare exactly, and NaN is the least of them.
#[inline]
pub fn compare(a: RawBsonRef, b: RawBsonRef) -> Ordering {
    use RawBsonRef::*;
    match (a, b) {
        (Int32(a), Int32(b)) => a.cmp(&b),
        (Int32(a), Int64(b)) => i64::from(a).cmp(&b),
        (Int64(a), Int32(b)) => a.cmp(&b.into()),
        (Int64(a), Int64(b)) => a.cmp(&b),
        (Double(a), Double(b)) => compare_doubles(a, b),
        (Int32(a), Double(b)) => compare_doubles(a.into(), b),
        (Double(a), Int32(b)) => compare_doubles(a, b.into()),
        (String(a) | Symbol(a), String(b) | Symbol(b)) => a.cmp(b),
        (ObjectId(a), ObjectId(b)) => a.bytes().cmp(&b.bytes()),
        (DateTime(a), DateTime(b)) => a.cmp(&b),
        (Boolean(a), Boolean(b)) => a.cmp(&b),
        _ => TypeClass::of(a).cmp(&TypeClass::of(b)).then_with(|| compare_within_class(a, b)),
    }
}

/// [`compare`], with another order for strings.
pub(crate) fn compare_with(a: RawBsonRef, b: RawBsonRef, strings: &dyn Fn(&str, &str) -> Ordering) -> Ordering {
    use RawBsonRef::*;
    match (a, b) {
        (String(a) | Symbol(a), String(b) | Symbol(b)) => strings(a, b),
        (Document(a), Document(b)) => compare_documents(a, b, |a, b| compare_with(a, b, strings)),
        (Array(a), Array(b)) => compare_sequences(items(a), items(b), |a, b| compare_with(a, b, strings)),
        _ => compare(a, b),
    }
}

fn compare_within_class(a: RawBsonRef, b: RawBsonRef) -> Ordering {
    use RawBsonRef::*;
    match (a, b) {
        (Int64(a), Double(b)) => compare_integer_with_double(a, b),
        (Double(a), Int64(b)) => compare_integer_with_double(b, a).reverse(),
        (Decimal128(_), _) | (_, Decimal128(_)) => compare_with_decimal(a, b),
        (Document(a), Document(b)) => compare_documents(a, b, compare),
        (Array(a), Array(b)) => compare_sequences(items(a), items(b), compare),
        (Binary(a), Binary(b)) => binary_rank(a).cmp(&binary_rank(b)),
        (Timestamp(a), Timestamp(b)) => (a.time, a.increment).cmp(&(b.time, b.increment)),
        (RegularExpression(a), RegularExpression(b)) => (a.pattern, a.options).cmp(&(b.pattern, b.options)),
        (DbPointer(_), DbPointer(_)) => with_payload(a, |a| with_payload(b, |b| (a.len(), a).cmp(&(b.len(), b)))),
        (JavaScriptCode(a), JavaScriptCode(b)) => a.cmp(b),
        (JavaScriptCodeWithScope(a), JavaScriptCodeWithScope(b)) => {
            a.code.cmp(b.code).then_with(|| compare_documents(a.scope, b.scope, compare))
        }
        // The remaining classes have one value each.
        _ => Ordering::Equal,
    }
}

fn compare_doubles(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| b.is_nan().cmp(&a.is_nan()))
}

fn compare_integer_with_double(integer: i64, double: f64) -> Ordering {
    // Rounding the integer keeps a strict order; only a tie needs a closer look, and then the double is whole.
    compare_doubles(integer as f64, double).then_with(|| i128::from(integer).cmp(&(double as i128)))
}

fn compare_with_decimal(a: RawBsonRef, b: RawBsonRef) -> Ordering {
    if let (RawBsonRef::Decimal128(a), RawBsonRef::Decimal128(b)) = (a, b)
        && let Decimal::Finite { negative: false, magnitude: a } = a.into()
        && let Decimal::Finite { negative: false, magnitude: b } = b.into()
    {
        return a.normalized().cmp(&b.normalized());
    }
    let mut keys = Vec::with_capacity(72);
    encode_key(a, &mut keys);
    let middle = keys.len();
    encode_key(b, &mut keys);
    keys[..middle].cmp(&keys[middle..])
}

fn compare_documents(
    a: &RawDocument,
    b: &RawDocument,
    compare: impl Fn(RawBsonRef, RawBsonRef) -> Ordering,
) -> Ordering {
    compare_sequences(fields(a), fields(b), |(a_name, a), (b_name, b)| {
        (TypeClass::of(a), a_name).cmp(&(TypeClass::of(b), b_name)).then_with(|| compare(a, b))
    })
}

fn compare_sequences<T>(
    mut a: impl Iterator<Item = T>,
    mut b: impl Iterator<Item = T>,
    compare: impl Fn(T, T) -> Ordering,
) -> Ordering {
    loop {
        match (a.next(), b.next()) {
            (Some(a), Some(b)) => match compare(a, b) {
                Ordering::Equal => {}
                order => return order,
            },
            (a, b) => return a.is_some().cmp(&b.is_some()),
        }
    }
}

/// Binaries order by stored length, subtype and bytes. The old subtype stores its length a second time.
pub(crate) fn binary_rank(binary: RawBinaryRef<'_>) -> (u32, u8, &[u8]) {
    let inner_length = if binary.subtype == BinarySubtype::BinaryOld { 4 } else { 0 };
    (binary.bytes.len() as u32 + inner_length, binary.subtype.into(), binary.bytes)
}

pub fn is_number(value: RawBsonRef) -> bool {
    TypeClass::of(value) == TypeClass::Number
}

#[inline]
pub fn is_nan(value: RawBsonRef) -> bool {
    match value {
        RawBsonRef::Double(double) => double.is_nan(),
        RawBsonRef::Decimal128(decimal) => matches!(decimal.into(), Decimal::NaN),
        _ => false,
    }
}

/// A number of any type that is exactly an `i64`.
pub fn as_i64(value: RawBsonRef) -> Option<i64> {
    truncate(value).and_then(|(whole, has_fraction)| (!has_fraction).then_some(whole))
}

/// A number cut toward zero, if that fits an `i64`, and whether anything was cut.
pub(crate) fn truncate(value: RawBsonRef) -> Option<(i64, bool)> {
    match value {
        RawBsonRef::Int32(integer) => Some((integer.into(), false)),
        RawBsonRef::Int64(integer) => Some((integer, false)),
        RawBsonRef::Double(double) if (-I64_END..I64_END).contains(&double) => {
            Some((double as i64, double.fract() != 0.0))
        }
        RawBsonRef::Decimal128(decimal) => {
            let Decimal::Finite { negative, magnitude } = decimal.into() else { return None };
            let (whole, has_fraction) = magnitude.whole()?;
            let signed = if negative { -i128::from(whole) } else { whole.into() };
            Some((signed.try_into().ok()?, has_fraction))
        }
        _ => None,
    }
}

/// A number as MongoDB reads a count or a direction: a double is cut toward zero, a decimal is rounded, and NaN is 0.
pub fn rounded(value: RawBsonRef) -> Option<i64> {
    let nearest = || {
        // The nearest double may be a tie that the decimal is not.
        let double = Number::of(value)?.to_f64();
        let on_same_side = match compare(value, double.into()) {
            Ordering::Less if double.fract().abs() == 0.5 => double.floor(),
            Ordering::Greater if double.fract().abs() == 0.5 => double.ceil(),
            _ => double,
        };
        Some(on_same_side.round_ties_even())
    };
    as_i64(value).or_else(|| value.as_f64().or_else(nearest).map(|number| number as i64))
}

/// Everything is true except false, null, undefined and zero.
pub fn is_truthy(value: RawBsonRef) -> bool {
    match value {
        RawBsonRef::Boolean(boolean) => boolean,
        RawBsonRef::Null | RawBsonRef::Undefined => false,
        _ => as_i64(value) != Some(0),
    }
}

/// The name that `$type` uses.
pub fn type_name(value: RawBsonRef) -> &'static str {
    element_type_name(value.element_type())
}

pub(crate) fn element_type_name(element_type: ElementType) -> &'static str {
    use ElementType::*;
    match element_type {
        Double => "double",
        String => "string",
        EmbeddedDocument => "object",
        Array => "array",
        Binary => "binData",
        Undefined => "undefined",
        ObjectId => "objectId",
        Boolean => "bool",
        DateTime => "date",
        Null => "null",
        RegularExpression => "regex",
        DbPointer => "dbPointer",
        JavaScriptCode => "javascript",
        Symbol => "symbol",
        JavaScriptCodeWithScope => "javascriptWithScope",
        Int32 => "int",
        Timestamp => "timestamp",
        Int64 => "long",
        Decimal128 => "decimal",
        MinKey => "minKey",
        MaxKey => "maxKey",
    }
}
