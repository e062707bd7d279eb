//! Types, and conversions between them. A failure that `onError` can catch has the code `ConversionFailure`.

pub(super) mod number;
pub(super) mod text;

use bson::DateTime;
use bson::oid::ObjectId;
use bson::spec::{BinarySubtype, ElementType};

use super::binary::{self, Format};
use super::prelude::*;
use crate::expression::calendar::{Zone, instant_of, parse};
use crate::value::{element_type_name, truncate};
use crate::{hash_value, is_number, is_truthy};

pub(super) const OPERATORS: &[Operator] = &[
    operator("$type", Exactly(1), |call| Ok(RawBsonRef::String(call.value(0)?.type_name()).into())),
    operator("$isNumber", Exactly(1), |call| Ok(is_number(call.value(0)?.or_null()).into())),
    operator("$toBool", ONE, |call| shorthand(call, ElementType::Boolean)),
    operator("$toInt", ONE, |call| shorthand(call, ElementType::Int32)),
    operator("$toLong", ONE, |call| shorthand(call, ElementType::Int64)),
    operator("$toDouble", ONE, |call| shorthand(call, ElementType::Double)),
    operator("$toDecimal", ONE, |call| shorthand(call, ElementType::Decimal128)),
    operator("$toString", ONE, |call| shorthand(call, ElementType::String)),
    operator("$toDate", ONE, |call| shorthand(call, ElementType::DateTime)),
    operator("$toObjectId", ONE, |call| shorthand(call, ElementType::ObjectId)),
    operator("$toArray", ONE, |call| shorthand(call, ARRAY)),
    operator("$toObject", ONE, |call| shorthand(call, DOCUMENT)),
    operator("$toUUID", ONE, |call| {
        let (value, options) = (call.value(0)?, Options::with_format(BinarySubtype::Uuid, Format::Uuid));
        convert(or_return_null!(value), Some(ElementType::Binary), &options)
    }),
    operator("$convert", CONVERT, evaluate_convert),
    operator("$toHashedIndexKey", Custom(|parser, _, argument| Ok(vec![parser.parse(argument)?])), |call| {
        Ok(hash_value(call.value(0)?.or_null()).into())
    }),
];

const ONE: Signature = Custom(parse_one);
const CONVERT: Signature = Named(parameters(
    FAILED_TO_PARSE,
    FAILED_TO_PARSE,
    &[
        ("input", FAILED_TO_PARSE),
        ("to", FAILED_TO_PARSE),
        ("onError", OPTIONAL),
        ("onNull", OPTIONAL),
        ("format", OPTIONAL),
        ("byteOrder", OPTIONAL),
        ("base", OPTIONAL),
    ],
));

struct Options {
    subtype: BinarySubtype,
    format: Option<Format>,
    is_big_endian: bool,
    base: Option<u32>,
}

impl Options {
    fn with_format(subtype: BinarySubtype, format: Format) -> Options {
        Options { subtype, format: Some(format), is_big_endian: false, base: None }
    }

    fn format(&self) -> Result<Format> {
        self.format.ok_or_else(|| error!(4341115, "converting between a string and binary data needs a format"))
    }
}

fn parse_one(parser: &mut Parser, name: &str, argument: RawBsonRef) -> Result<Vec<Node>> {
    let nodes = parser.parse_list(argument)?;
    if nodes.len() != 1 {
        bail!(50723, "{name} takes one argument, not {}", nodes.len());
    }
    Ok(nodes)
}

fn shorthand(call: &Call, target: ElementType) -> Result<Value<'static>> {
    let value = call.value(0)?;
    convert(or_return_null!(value), Some(target), &Options::with_format(BinarySubtype::Generic, Format::Auto))
}

fn evaluate_convert<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (to, input) = (call.value(1)?, call.value(0)?);
    let (kind, subtype) = match to.present() {
        Some(RawBsonRef::Document(to)) => (Some(lookup(to, "type").unwrap_or(RawBsonRef::Null)), lookup(to, "subtype")),
        kind => (kind, None),
    };
    let target = kind.map(|kind| target_type(call, kind)).transpose()?;
    let Some(input) = input.present() else { return call.value_or(3, RawBsonRef::Null) };
    let Some(target) = target else { return Ok(Value::NULL) };
    let options = options(call, subtype.filter(|_| target == Some(ElementType::Binary)))?;
    call.or_on_error(convert(input, target, &options), 2)
}

/// `None` is the type of a missing value, which has a name although nothing converts to it.
fn target_type(call: &Call, target: RawBsonRef) -> Result<Option<ElementType>> {
    let mut types = (0..=u8::MAX).filter_map(ElementType::from);
    let (found, code) = match target {
        _ if target.as_str() == Some("missing") || as_i64(target) == Some(0) => return Ok(None),
        RawBsonRef::String(name) => (types.find(|kind| element_type_name(*kind) == name), BAD_VALUE),
        number => (types.find(|kind| Some(i64::from(*kind as i8)) == as_i64(number)), FAILED_TO_PARSE),
    };
    found.map(Some).ok_or_else(|| call.error(code, format_args!("knows no type {}", display(target))))
}

fn options(call: &Call, subtype: Option<RawBsonRef>) -> Result<Options> {
    let format = call.value(4)?.present().map(|name| Format::parse(call.string(name, 4341114)?)).transpose()?;
    let is_big_endian = match call.value(5)?.present().map(|order| call.string(order, 9130001)).transpose()? {
        None | Some("little") => false,
        Some("big") => true,
        Some(other) => return Err(call.error(9130002, format_args!("knows no byte order '{other}'"))),
    };
    let base = match call.value(6)?.present().map(|base| call.int32(base, 3501300, 3501300)).transpose()? {
        base @ (None | Some(2 | 8 | 10 | 16)) => base.map(|base| base as u32),
        Some(_) => return Err(call.error(3501301, "takes the base 2, 8, 10 or 16")),
    };
    let subtype = match subtype.map_or(Ok(0), |subtype| call.int32(subtype, 4341108, 4341106))? {
        subtype @ (0..=9 | 128..=255) => BinarySubtype::from(subtype as u8),
        other => return Err(call.error(4341107, format_args!("knows no subtype {other}"))),
    };
    Ok(Options { subtype, format, is_big_endian, base })
}

fn convert(value: RawBsonRef, target: Option<ElementType>, options: &Options) -> Result<Value<'static>> {
    let converted = target.map_or(Ok(None), |target| try_convert(value, target, options))?;
    let name = target.map_or("missing", element_type_name);
    converted.ok_or_else(|| error!(ConversionFailure, "cannot convert {} to {name}", display(value)))
}

fn try_convert(value: RawBsonRef, target: ElementType, options: &Options) -> Result<Option<Value<'static>>> {
    use ElementType as To;
    use RawBsonRef as From;
    let &Options { subtype, is_big_endian, base, .. } = options;
    let text = |text: Option<String>| text.and_then(|text| Value::text(&text).ok());
    Ok(match (value, target) {
        (_, To::Boolean) => Some(is_truthy(value).into()),
        (From::Binary(binary), To::Binary) => (binary.subtype == subtype).then(|| Value::copy_of(value)),
        (From::Binary(binary), To::String) => text(options.format()?.encode(binary)),
        (From::Binary(binary), To::Array) => Some(binary::vector_to_array(binary)?),
        (From::Binary(binary), _) => number::from_bytes(binary.bytes, target, is_big_endian).map(Value::from),
        (From::String(text), To::Binary) => options.format()?.decode(text, subtype),
        (From::Array(array), To::Binary) => binary::array_to_vector(array),
        (_, To::Binary) => number::to_bytes(value, is_big_endian).map(|bytes| Value::binary(subtype, &bytes)),
        (_, To::String) if let Some(base) = base.filter(|_| is_number(value)) => text(number::in_base(value, base)),
        (_, To::String) => text(Some(text::to_text(value)?)),
        (From::String(text), To::Array | To::EmbeddedDocument) => {
            text::from_json(text)?.filter(|parsed| parsed.or_null().element_type() == target)
        }
        (From::String(text), To::ObjectId) => ObjectId::parse_str(text).ok().map(|id| From::ObjectId(id).into()),
        (From::ObjectId(_), To::ObjectId) => Some(Value::copy_of(value)),
        (From::String(text), To::DateTime) => Some(parse::in_any_form(text, &Zone::UTC)?.into()),
        (From::Int64(_) | From::Double(_) | From::Decimal128(_), To::DateTime) => {
            truncate(value).map(|(millis, _)| DateTime::from_millis(millis).into())
        }
        (_, To::DateTime) => instant_of(value).map(Value::from),
        (From::DateTime(_), To::Int32) => None,
        (From::DateTime(date), _) => number::cast(Number::Int64(date.timestamp_millis()), target).map(Value::from),
        (From::Boolean(truth), _) => number::cast(Number::Int32(truth.into()), target).map(Value::from),
        (From::String(text), _) => number::parse(text, target, base).map(Value::from),
        _ => Number::of(value).and_then(|number| number::cast(number, target)).map(Value::from),
    })
}
