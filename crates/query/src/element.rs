//! Steps over the elements of a validated document without decoding them. The `bson` crate checks the UTF-8 of every
//! name that it passes, which is most of the cost of a filter in a scan.

use bson::oid::ObjectId;
use bson::raw::{RawArray, RawBsonRef, RawDocument, RawDocumentBuf};
use bson::{DateTime, Decimal128, spec::ElementType};
use shardine_wire::{field, fields};

use crate::writer::Writer;

/// One field of a document, undecoded.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Element<'a> {
    pub kind: u8,
    pub name: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Element<'a> {
    /// The value, which for some types is read from a copy kept in `holder`.
    pub fn value(self, holder: &'a mut Option<RawDocumentBuf>) -> RawBsonRef<'a> {
        match self.common_value() {
            Some(value) => value,
            None => field(holder.insert(self.alone(b"")), "").expect("the document was validated"),
        }
    }

    /// A document with only this field, renamed.
    pub fn alone(self, name: &[u8]) -> RawDocumentBuf {
        let mut writer = Writer::with_capacity(name.len() + self.payload.len() + 7);
        writer.copy(Element { name, ..self });
        writer.finish()
    }

    /// The value, unless it is of a rare type or an array, which only the `bson` crate can construct.
    #[inline]
    fn common_value(self) -> Option<RawBsonRef<'a>> {
        let payload = self.payload;
        Some(match ElementType::from(self.kind)? {
            ElementType::Double => RawBsonRef::Double(f64::from_le_bytes(*payload.first_chunk()?)),
            ElementType::String => RawBsonRef::String(str::from_utf8(payload.get(4..payload.len() - 1)?).ok()?),
            ElementType::EmbeddedDocument => RawBsonRef::Document(RawDocument::from_bytes(payload).ok()?),
            ElementType::ObjectId => RawBsonRef::ObjectId(ObjectId::from_bytes(*payload.first_chunk()?)),
            ElementType::Boolean => RawBsonRef::Boolean(*payload.first()? != 0),
            ElementType::DateTime => DateTime::from_millis(i64::from_le_bytes(*payload.first_chunk()?)).into(),
            ElementType::Null => RawBsonRef::Null,
            ElementType::Int32 => RawBsonRef::Int32(i32::from_le_bytes(*payload.first_chunk()?)),
            ElementType::Int64 => RawBsonRef::Int64(i64::from_le_bytes(*payload.first_chunk()?)),
            ElementType::Decimal128 => RawBsonRef::Decimal128(Decimal128::from_bytes(*payload.first_chunk()?)),
            _ => return None,
        })
    }
}

pub(crate) struct Elements<'a>(&'a [u8]);

impl<'a> Iterator for Elements<'a> {
    type Item = Element<'a>;

    #[inline]
    fn next(&mut self) -> Option<Element<'a>> {
        let (&kind, rest) = self.0.split_first()?;
        let (name, rest) = rest.split_at(rest.iter().position(|&byte| byte == 0)?);
        let rest = &rest[1..];
        let (payload, rest) = rest.split_at_checked(payload_size(kind, rest)?)?;
        self.0 = rest;
        Some(Element { kind, name, payload })
    }
}

#[inline]
fn payload_size(kind: u8, bytes: &[u8]) -> Option<usize> {
    use ElementType::*;
    let length = || bytes.first_chunk().map(|length| u32::from_le_bytes(*length) as usize);
    Some(match ElementType::from(kind)? {
        Undefined | Null | MinKey | MaxKey => 0,
        Boolean => 1,
        Int32 => 4,
        Double | DateTime | Timestamp | Int64 => 8,
        ObjectId => 12,
        Decimal128 => 16,
        String | JavaScriptCode | Symbol => length()? + 4,
        EmbeddedDocument | Array | JavaScriptCodeWithScope => length()?,
        Binary => length()? + 5,
        DbPointer => length()? + 16,
        RegularExpression => bytes.iter().enumerate().filter(|(_, byte)| **byte == 0).nth(1)?.0 + 1,
    })
}

#[inline]
pub(crate) fn elements(document: &RawDocument) -> Elements<'_> {
    Elements(&document.as_bytes()[4..])
}

/// The first field called `name`, which is not a dotted path. A faster [`field`].
#[inline]
pub fn lookup<'a>(document: &'a RawDocument, name: &str) -> Option<RawBsonRef<'a>> {
    let element = elements(document).find(|element| element.name == name.as_bytes())?;
    element.common_value().or_else(|| field(document, name))
}

/// An array as the document that it is stored as, whose names are its indexes.
pub fn array_as_document(array: &RawArray) -> &RawDocument {
    RawDocument::from_bytes(array.as_bytes()).expect("an array is framed as a document is")
}

/// Whether a field at any depth passes `test`.
pub(crate) fn mentions(document: &RawDocument, test: &dyn Fn(&str, RawBsonRef) -> bool) -> bool {
    fields(document).any(|(name, value)| {
        let nested = value.as_document().or(value.as_array().map(array_as_document));
        test(name.as_str(), value) || nested.is_some_and(|nested| mentions(nested, test))
    })
}

/// Calls `read` with the bytes that follow the name when `value` is stored in a document.
pub(crate) fn with_payload<T>(value: RawBsonRef, read: impl FnOnce(&[u8]) -> T) -> T {
    let mut holder = RawDocumentBuf::new();
    holder.append(bson::raw::cstr!(""), value);
    let bytes = holder.as_bytes();
    read(&bytes[6..bytes.len() - 1])
}
