//! Extended JSON as values rather than text: a type that JSON lacks becomes a document such as `{$oid: "..."}`.

use bson::raw::{RawDocument, RawJavaScriptCodeWithScopeRef, RawRegexRef};
use bson::spec::{BinarySubtype, ElementType};
use bson::{DateTime, Timestamp, rawdoc};

use super::binary::Format;
use super::conversion::number;
use super::conversion::text::to_text;
use super::prelude::*;
use crate::expression::calendar::{Zone, format::to_iso, parse};
use crate::type_name;

pub(super) const OPERATORS: &[Operator] = &[
    operator("$serializeEJSON", signature(&[INPUT, ON_ERROR, ("relaxed", OPTIONAL)]), |call| {
        let (input, relaxed) = (call.value(0)?, call.value_or(2, true)?);
        let relaxed = relaxed.or_null().as_bool().ok_or_else(|| call.error(BAD_VALUE, "takes a boolean as relaxed"))?;
        call.or_on_error(serialize(or_return_null!(input), relaxed), 1)
    }),
    operator("$deserializeEJSON", signature(&[INPUT, ON_ERROR]), |call| {
        let input = call.value(0)?;
        call.or_on_error(deserialize(or_return_null!(input)), 1)
    }),
];

const INPUT: (&str, i32) = ("input", FAILED_TO_PARSE);
const ON_ERROR: (&str, i32) = ("onError", OPTIONAL);

const WRAPPERS: &str = "$oid $symbol $numberInt $numberLong $numberDouble $numberDecimal $binary $uuid $code $scope \
    $timestamp $regularExpression $dbPointer $date $minKey $maxKey $undefined";

const fn signature(names: &'static [(&'static str, i32)]) -> Signature {
    Named(parameters(FAILED_TO_PARSE, FAILED_TO_PARSE, names))
}

/// Applies `change` to what a document or an array holds, and keeps any other value.
fn map_children(value: RawBsonRef, change: &dyn Fn(RawBsonRef) -> Result<Value<'static>>) -> Result<Value<'static>> {
    let (kind, children) = match value {
        RawBsonRef::Document(document) => (DOCUMENT, document),
        RawBsonRef::Array(array) => (ARRAY, crate::array_as_document(array)),
        _ => return Ok(Value::copy_of(value)),
    };
    let mut changed = Builder::value(kind);
    fields(children).try_for_each(|(name, child)| changed.append_value(name.as_str(), &change(child)?))?;
    changed.into_value()
}

fn serialize(value: RawBsonRef, relaxed: bool) -> Result<Value<'static>> {
    use RawBsonRef::*;
    let wrapped = |name, inner: RawBsonRef<'_>| Builder::document_of([(name, inner)]);
    let as_text = |name| wrapped(name, String(&to_text(value)?));
    match value {
        Int32(_) if !relaxed => as_text("$numberInt"),
        Int64(_) if !relaxed => as_text("$numberLong"),
        Double(number) if !relaxed || !number.is_finite() => as_text("$numberDouble"),
        Decimal128(_) => as_text("$numberDecimal"),
        ObjectId(_) => as_text("$oid"),
        Symbol(_) => as_text("$symbol"),
        JavaScriptCode(_) => as_text("$code"),
        JavaScriptCodeWithScope(code) => {
            let scope = serialize(code.scope.into(), relaxed)?;
            Builder::document_of([("$code", code.code.into()), ("$scope", scope.or_null())])
        }
        DateTime(date) => match to_iso(date) {
            Ok(text) if relaxed && date.timestamp_millis() >= 0 => wrapped("$date", String(&text)),
            _ => wrapped("$date", serialize(date.timestamp_millis().into(), false)?.or_null()),
        },
        Binary(binary) => {
            let (bytes, subtype) = (Format::Base64.encode(binary).unwrap_or_default(), u8::from(binary.subtype));
            wrapped("$binary", Document(&rawdoc! {"base64": bytes, "subType": format!("{subtype:x}")}))
        }
        RegularExpression(regex) => {
            let parts = rawdoc! {"pattern": regex.pattern.as_str(), "options": regex.options.as_str()};
            wrapped("$regularExpression", Document(&parts))
        }
        Timestamp(at) => {
            wrapped("$timestamp", Document(&rawdoc! {"t": i64::from(at.time), "i": i64::from(at.increment)}))
        }
        MinKey => wrapped("$minKey", Int32(1)),
        MaxKey => wrapped("$maxKey", Int32(1)),
        Undefined => wrapped("$undefined", Boolean(true)),
        DbPointer(_) => Err(Error::unsupported("a dbPointer in extended JSON")),
        _ => map_children(value, &|child| serialize(child, relaxed)),
    }
}

fn deserialize(value: RawBsonRef) -> Result<Value<'static>> {
    use RawBsonRef::*;
    let is_wrapper = |name: &str| name.starts_with('$') && WRAPPERS.split(' ').any(|known| known == name);
    match value {
        Document(document) if fields(document).any(|(name, _)| is_wrapper(name.as_str())) => {
            unwrap(document)?.ok_or_else(|| error!(ConversionFailure, "{} is not extended JSON", display(value)))
        }
        Document(_) | Array(_) | Null | Boolean(_) | String(_) | Int32(_) | Int64(_) | Double(_) => {
            map_children(value, &deserialize)
        }
        _ => bail!(ConversionFailure, "JSON has no {}", type_name(value)),
    }
}

/// The values of a document that has just these two fields.
fn pair<'v>(value: RawBsonRef<'v>, first: &str, second: &str) -> Option<(RawBsonRef<'v>, RawBsonRef<'v>)> {
    let document = value.as_document().filter(|document| fields(document).count() == 2)?;
    lookup(document, first).zip(lookup(document, second))
}

fn unwrap(wrapper: &RawDocument) -> Result<Option<Value<'static>>> {
    if let Some((RawBsonRef::String(code), scope)) = pair(wrapper.into(), "$code", "$scope") {
        let scope = deserialize(scope)?;
        let code = scope.as_document().map(|scope| RawJavaScriptCodeWithScopeRef { code, scope });
        return Ok(code.map(|code| Value::copy_of(RawBsonRef::JavaScriptCodeWithScope(code))));
    }
    Ok(match fields(wrapper).take(2).collect::<Vec<_>>()[..] {
        [(name, _)] if name.as_str() == "$dbPointer" => return Err(Error::unsupported("a dbPointer in extended JSON")),
        [(name, inner)] => unwrap_field(name.as_str(), inner),
        _ => None,
    })
}

fn unwrap_field(name: &str, inner: RawBsonRef) -> Option<Value<'static>> {
    let number = |target| number::parse(inner.as_str()?, target, None).map(RawBsonRef::from);
    Some(Value::copy_of(match name {
        "$numberInt" => number(ElementType::Int32)?,
        "$numberLong" => number(ElementType::Int64)?,
        "$numberDouble" => number(ElementType::Double)?,
        "$numberDecimal" => number(ElementType::Decimal128)?,
        "$oid" => RawBsonRef::ObjectId(inner.as_str()?.parse().ok()?),
        "$symbol" => RawBsonRef::Symbol(inner.as_str()?),
        "$code" => RawBsonRef::JavaScriptCode(inner.as_str()?),
        "$uuid" => return Format::Uuid.decode(inner.as_str()?, BinarySubtype::Uuid),
        "$binary" => {
            let (bytes, subtype) = pair(inner, "base64", "subType")?;
            let decoded = Format::Base64.decode(bytes.as_str()?, BinarySubtype::Generic)?;
            let subtype = u8::from_str_radix(subtype.as_str()?, 16).ok()?;
            return Some(Value::binary(subtype.into(), decoded.get()?.as_binary()?.bytes));
        }
        "$date" => RawBsonRef::DateTime(match inner {
            RawBsonRef::String(text) => parse::in_any_form(text, &Zone::UTC).ok()?,
            RawBsonRef::Document(_) => DateTime::from_millis(deserialize(inner).ok()?.get()?.as_i64()?),
            _ => DateTime::from_millis(inner.as_i64()?),
        }),
        "$timestamp" => {
            let (time, increment) = pair(inner, "t", "i")?;
            let (time, increment) = (as_i64(time)?.try_into().ok()?, as_i64(increment)?.try_into().ok()?);
            RawBsonRef::Timestamp(Timestamp { time, increment })
        }
        "$regularExpression" => {
            let (pattern, options) = pair(inner, "pattern", "options")?;
            let (pattern, options) = (pattern.as_str()?.try_into().ok()?, options.as_str()?.try_into().ok()?);
            RawBsonRef::RegularExpression(RawRegexRef { pattern, options })
        }
        "$minKey" if as_i64(inner) == Some(1) => RawBsonRef::MinKey,
        "$maxKey" if as_i64(inner) == Some(1) => RawBsonRef::MaxKey,
        "$undefined" if inner.as_bool() == Some(true) => RawBsonRef::Undefined,
        _ => return None,
    }))
}
