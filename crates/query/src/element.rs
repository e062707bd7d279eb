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
    #[inline(always)]
    pub fn common_value(self) -> Option<RawBsonRef<'a>> {
        let (payload, is) = (self.payload, |kind: ElementType| self.kind == kind as u8);
        Some(match () {
            () if is(ElementType::Int32) => RawBsonRef::Int32(i32::from_le_bytes(*payload.first_chunk()?)),
            () if is(ElementType::Int64) => RawBsonRef::Int64(i64::from_le_bytes(*payload.first_chunk()?)),
            () if is(ElementType::Double) => RawBsonRef::Double(f64::from_le_bytes(*payload.first_chunk()?)),
            () if is(ElementType::String) => {
                RawBsonRef::String(str::from_utf8(payload.get(4..payload.len() - 1)?).ok()?)
            }
            () if is(ElementType::EmbeddedDocument) => RawBsonRef::Document(RawDocument::from_bytes(payload).ok()?),
            () if is(ElementType::ObjectId) => RawBsonRef::ObjectId(ObjectId::from_bytes(*payload.first_chunk()?)),
            () if is(ElementType::Boolean) => RawBsonRef::Boolean(*payload.first()? != 0),
            () if is(ElementType::DateTime) => {
                DateTime::from_millis(i64::from_le_bytes(*payload.first_chunk()?)).into()
            }
            () if is(ElementType::Null) => RawBsonRef::Null,
            () if is(ElementType::Decimal128) => {
                RawBsonRef::Decimal128(Decimal128::from_bytes(*payload.first_chunk()?))
            }
            () => return None,
        })
    }
}

pub(crate) struct Elements<'a>(&'a [u8]);

impl<'a> Iterator for Elements<'a> {
    type Item = Element<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Element<'a>> {
        let (&kind, rest) = self.0.split_first()?;
        let (name, rest) = rest.split_at_checked(text_length(rest)?)?;
        let rest = rest.get(1..)?;
        let (payload, rest) = rest.split_at_checked(payload_size(kind, rest)?)?;
        self.0 = rest;
        Some(Element { kind, name, payload })
    }
}

/// The place of the first NUL, found eight bytes at a time.
#[inline(always)]
fn text_length(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let (words, rest) = bytes.as_chunks();
    for (place, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        let zeros = word.wrapping_sub(ONES) & !word & ONES << 7;
        if zeros != 0 {
            return Some(8 * place + zeros.trailing_zeros() as usize / 8);
        }
    }
    Some(8 * words.len() + rest.iter().position(|byte| *byte == 0)?)
}

/// For each type, the bytes that its payload always has, and whether it begins with the number of its others. A table
/// spares a scan the mispredicted jump that a `match` would make for each field.
static SIZES: [(u8, bool); 256] = {
    use ElementType::*;
    let mut sizes = [(0, false); 256];
    (sizes[Boolean as usize], sizes[Int32 as usize]) = ((1, false), (4, false));
    (sizes[Double as usize], sizes[Int64 as usize]) = ((8, false), (8, false));
    (sizes[DateTime as usize], sizes[Timestamp as usize]) = ((8, false), (8, false));
    (sizes[ObjectId as usize], sizes[Decimal128 as usize]) = ((12, false), (16, false));
    (sizes[String as usize], sizes[Symbol as usize], sizes[JavaScriptCode as usize]) =
        ((4, true), (4, true), (4, true));
    (sizes[EmbeddedDocument as usize], sizes[Array as usize]) = ((0, true), (0, true));
    (sizes[JavaScriptCodeWithScope as usize], sizes[Binary as usize]) = ((0, true), (5, true));
    sizes[DbPointer as usize] = (16, true);
    sizes
};

#[inline(always)]
fn payload_size(kind: u8, bytes: &[u8]) -> Option<usize> {
    match SIZES[usize::from(kind)] {
        (fixed, true) => Some(usize::from(fixed) + u32::from_le_bytes(*bytes.first_chunk()?) as usize),
        _ if kind == ElementType::RegularExpression as u8 => regex_size(bytes),
        (fixed, false) => Some(fixed.into()),
    }
}

#[cold]
fn regex_size(bytes: &[u8]) -> Option<usize> {
    let pattern = text_length(bytes)? + 1;
    Some(pattern + text_length(&bytes[pattern..])? + 1)
}

#[inline]
pub(crate) fn elements(document: &RawDocument) -> Elements<'_> {
    Elements(&document.as_bytes()[4..])
}

/// The first field called `name`, which is not a dotted path. A faster [`field`].
#[inline]
pub fn lookup<'a>(document: &'a RawDocument, name: &str) -> Option<RawBsonRef<'a>> {
    find(document.as_bytes(), name)?.common_value().or_else(|| field(document, name))
}

/// The first element called `name`, in the bytes of a document.
#[inline(always)]
pub(crate) fn find<'a>(document: &'a [u8], name: &str) -> Option<Element<'a>> {
    // Names are short, so a loop beats a call to compare them.
    let is_named = |own: &[u8]| own.len() == name.len() && own.iter().zip(name.bytes()).all(|(a, b)| *a == b);
    Elements(document.get(4..)?).find(|element| is_named(element.name))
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
