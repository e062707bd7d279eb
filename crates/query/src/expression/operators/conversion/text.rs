//! Values as text. Documents and arrays are written, and read, as plain JSON.

use bson::raw::RawBsonRef;
use serde_json::Value as Json;
use shardine_wire::{Result, bail, fields, items};

use crate::expression::Value;
use crate::expression::builder::{ARRAY, Builder, DOCUMENT, check_text_size};
use crate::expression::calendar::format::to_iso;
use crate::expression::operators::binary::Format;
use crate::{Number, display};

pub fn to_text(value: RawBsonRef) -> Result<String> {
    use RawBsonRef::*;
    Ok(match value {
        String(text) | Symbol(text) | JavaScriptCode(text) => text.to_owned(),
        Double(number) => double_text(number, 16),
        ObjectId(id) => id.to_hex(),
        DateTime(date) => to_iso(date)?,
        Binary(binary) => Format::Auto.encode(binary).unwrap_or_default(),
        RegularExpression(regex) => format!("/{}/{}", regex.pattern, regex.options),
        JavaScriptCodeWithScope(code) => format!("CodeWScope(\"{}\", {})", code.code, display(code.scope.into())),
        Document(_) | Array(_) => {
            let mut json = Default::default();
            write_json(value, &mut json)?;
            json
        }
        _ => display(value),
    })
}

/// The shortest digits that read back as `number`, with an exponent from `10^plain_digits_max` up and below `10^-4`.
pub fn double_text(number: f64, plain_digits_max: i32) -> String {
    let scientific = format!("{number:e}");
    let parts = scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)));
    match parts {
        None => scientific.replace("inf", "Infinity"),
        Some((_, exponent)) if (-4..plain_digits_max).contains(&exponent) => number.to_string(),
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
    }
}

/// What JSON has no form for is written as a string.
fn write_json(value: RawBsonRef, json: &mut String) -> Result<()> {
    let quoted = |text: &str| Json::from(text).to_string();
    match value {
        RawBsonRef::Document(document) => {
            json.push('{');
            for (index, (name, value)) in fields(document).enumerate() {
                json.extend([if index == 0 { "" } else { "," }, &quoted(name.as_str()), ":"]);
                write_json(value, json)?;
            }
            json.push('}');
        }
        RawBsonRef::Array(array) => {
            json.push('[');
            for (index, item) in items(array).enumerate() {
                json.push_str(if index == 0 { "" } else { "," });
                write_json(item, json)?;
            }
            json.push(']');
        }
        RawBsonRef::Null | RawBsonRef::Undefined => json.push_str("null"),
        RawBsonRef::Boolean(_) => json.push_str(&to_text(value)?),
        _ if Number::of(value).is_some_and(Number::is_finite) => json.push_str(&to_text(value)?),
        _ => json.push_str(&quoted(&to_text(value)?)),
    }
    check_text_size(json.len())
}

/// `None` unless the text is a JSON object or array.
pub fn from_json(text: &str) -> Result<Option<Value<'static>>> {
    let Ok(json @ (Json::Array(_) | Json::Object(_))) = serde_json::from_str(text) else { return Ok(None) };
    let mut out = Builder::value(if json.is_array() { ARRAY } else { DOCUMENT });
    append_children(&json, &mut out)?;
    out.into_value().map(Some)
}

fn append_children(json: &Json, out: &mut Builder) -> Result<()> {
    let named = json.as_object().into_iter().flatten().map(|(name, child)| (name.as_str(), child));
    for (name, child) in named.chain(json.as_array().into_iter().flatten().map(|item| ("", item))) {
        if name.contains('\0') {
            bail!(ConversionFailure, "a field name cannot have a NUL");
        }
        match child {
            Json::Null => out.append(name, RawBsonRef::Null)?,
            Json::Bool(truth) => out.append(name, (*truth).into())?,
            Json::String(text) => out.append(name, text.as_str().into())?,
            Json::Number(number) => {
                let whole = number.as_i64().and_then(|whole| Number::integer(whole.into(), false));
                out.append(name, whole.unwrap_or(Number::Double(number.as_f64().unwrap_or_default())).into())?;
            }
            Json::Array(_) | Json::Object(_) => {
                let parent = out.open(if child.is_array() { ARRAY } else { DOCUMENT }, name.as_bytes());
                append_children(child, out)?;
                out.close(parent);
            }
        }
    }
    Ok(())
}
