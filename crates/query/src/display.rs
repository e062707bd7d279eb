//! Values as error messages show them. Some clients parse the key out of a duplicate key message.

use std::fmt::{self, Write};

use bson::raw::RawBsonRef;
use bson::spec::BinarySubtype;
use shardine_wire::{fields, items};

/// A reply may carry an error for every write of a batch, so none of them may quote a whole large document.
const DISPLAY_BYTES_MAX: usize = 2048;

/// For example `{ sku: "a", sizes: [ 1, 2.5 ] }`.
pub fn display(value: RawBsonRef) -> String {
    let mut text = Bounded(String::new());
    if write_value(value, &mut text).is_err() {
        text.0.push_str("...");
    }
    text.0
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fitting = text.floor_char_boundary(DISPLAY_BYTES_MAX - self.0.len());
        self.0.push_str(&text[..fitting]);
        if fitting == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

fn write_value(value: RawBsonRef, out: &mut Bounded) -> fmt::Result {
    use RawBsonRef::*;
    match value {
        Double(double) if double.is_nan() => out.write_str("nan"),
        Double(double) => write!(out, "{double:?}"),
        Int32(integer) => write!(out, "{integer}"),
        Int64(integer) => write!(out, "{integer}"),
        Decimal128(decimal) => write!(out, "{decimal}"),
        String(text) | Symbol(text) => write!(out, "\"{text}\""),
        Document(document) if document.is_empty() => out.write_str("{}"),
        Document(document) => {
            for (index, (name, value)) in fields(document).enumerate() {
                write!(out, "{} {name}: ", if index == 0 { '{' } else { ',' })?;
                write_value(value, out)?;
            }
            out.write_str(" }")
        }
        Array(array) if array.is_empty() => out.write_str("[]"),
        Array(array) => {
            for (index, item) in items(array).enumerate() {
                out.write_str(if index == 0 { "[ " } else { ", " })?;
                write_value(item, out)?;
            }
            out.write_str(" ]")
        }
        Binary(binary) => match (binary.subtype, binary.bytes.try_into()) {
            (BinarySubtype::Uuid, Ok(bytes)) => write!(out, "UUID(\"{}\")", bson::Uuid::from_bytes(bytes)),
            (subtype, _) => {
                write!(out, "BinData({}, ", u8::from(subtype))?;
                binary.bytes.iter().try_for_each(|byte| write!(out, "{byte:02X}"))?;
                out.write_str(")")
            }
        },
        ObjectId(id) => write!(out, "ObjectId('{id}')"),
        Boolean(boolean) => write!(out, "{boolean}"),
        DateTime(date) => write!(out, "new Date({})", date.timestamp_millis()),
        Timestamp(timestamp) => write!(out, "Timestamp({}, {})", timestamp.time, timestamp.increment),
        RegularExpression(regex) => write!(out, "/{}/{}", regex.pattern, regex.options),
        JavaScriptCode(code) => out.write_str(code),
        JavaScriptCodeWithScope(code) => write!(out, "CodeWScope({})", code.code),
        DbPointer(_) => out.write_str("DBRef"),
        Null => out.write_str("null"),
        Undefined => out.write_str("undefined"),
        MinKey => out.write_str("MinKey"),
        MaxKey => out.write_str("MaxKey"),
    }
}
