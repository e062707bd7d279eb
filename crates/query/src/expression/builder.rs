//! Writes documents and arrays as bytes, and bounds the size and depth of everything that a query computes.

use bson::raw::{RawBsonRef, RawDocument, RawDocumentBuf};
use bson::spec::ElementType;
use shardine_wire::{Result, bail};

use super::Value;
use crate::element::{Element, elements, with_payload};

/// A value between stages may be larger than a stored document, as long as a later stage cuts it down.
const VALUE_BYTES_MAX: usize = 64 * 1024 * 1024;

/// As deep as a message may nest, so that what recurses safely over an input does so over a result.
const DEPTH_MAX: usize = 200;

/// What one level of nesting costs at least: a type, an empty name, a length and a terminator.
const LEVEL_BYTES_MIN: usize = 7;

/// Enough for most computed values, so that few grow.
const INITIAL_BYTES: usize = 128;

pub(crate) const DOCUMENT: u8 = ElementType::EmbeddedDocument as u8;
pub(crate) const ARRAY: u8 = ElementType::Array as u8;

pub(crate) fn check_size(bytes: usize) -> Result<()> {
    if bytes > VALUE_BYTES_MAX {
        bail!(ExceededMemoryLimit, "a computed value may take at most {VALUE_BYTES_MAX} bytes");
    }
    Ok(())
}

fn is_deeper(document: &RawDocument, depth: usize) -> bool {
    if document.as_bytes().len() < depth * LEVEL_BYTES_MIN {
        return false;
    }
    depth == 0 || elements(document).filter_map(container).any(|nested| is_deeper(nested, depth - 1))
}

/// The contents of an element that is a document or an array.
#[inline]
pub(crate) fn container(element: Element<'_>) -> Option<&RawDocument> {
    matches!(element.kind, DOCUMENT | ARRAY).then(|| RawDocument::from_bytes(element.payload).ok())?
}

/// A document or array that has been opened and not yet closed.
#[derive(Clone, Copy)]
struct Level {
    start: usize,
    /// The next index, in an array.
    index: Option<u32>,
}

/// The level to return to when a nested one is closed.
#[must_use]
pub(crate) struct Parent(Level);

/// In an array, the names that are given are replaced by indexes.
pub(crate) struct Builder {
    bytes: Vec<u8>,
    level: Level,
}

impl Default for Builder {
    fn default() -> Builder {
        Builder::with_capacity(INITIAL_BYTES)
    }
}

impl Builder {
    const TOP: Level = Level { start: 0, index: None };

    /// Starts a document, for [`Builder::finish`] or [`Builder::into_document`].
    pub fn with_capacity(bytes: usize) -> Builder {
        let mut bytes = Vec::with_capacity(bytes);
        bytes.extend([0; 4]);
        Builder { bytes, level: Builder::TOP }
    }

    /// Starts a [`DOCUMENT`] or an [`ARRAY`], for [`Builder::into_value`].
    pub fn value(kind: u8) -> Builder {
        let mut builder = Builder::default();
        let _top = builder.open(kind, b"");
        builder
    }

    pub fn array_of<'v>(items: impl IntoIterator<Item = RawBsonRef<'v>>) -> Result<Value<'static>> {
        let mut array = Builder::value(ARRAY);
        items.into_iter().try_for_each(|item| array.push(item))?;
        array.into_value()
    }

    pub(super) fn holder_of(value: RawBsonRef) -> RawDocumentBuf {
        let mut holder = Builder::with_capacity(32);
        holder.write(b"", value);
        holder.into_document()
    }

    /// Starts another document in the same memory.
    pub fn clear(&mut self) {
        self.bytes.truncate(4);
        self.level = Builder::TOP;
    }

    #[inline]
    pub fn append(&mut self, name: impl AsRef<[u8]>, value: RawBsonRef) -> Result<()> {
        self.write(name.as_ref(), value);
        self.check_size()
    }

    /// Appends a field, unless its value is missing.
    #[inline]
    pub fn append_value(&mut self, name: impl AsRef<[u8]>, value: &Value) -> Result<()> {
        value.get().map_or(Ok(()), |value| self.append(name, value))
    }

    /// Appends an item to an array.
    #[inline]
    pub fn push(&mut self, item: RawBsonRef) -> Result<()> {
        self.append(b"", item)
    }

    /// Appends an element of an existing document, whose size is therefore already bounded.
    #[inline]
    pub fn copy(&mut self, element: Element) {
        self.write_header(element.kind, element.name);
        self.bytes.extend_from_slice(element.payload);
    }

    /// Appends every field of an existing document. Not for an array, whose names it would not renumber.
    pub fn copy_all(&mut self, document: &RawDocument) {
        let bytes = document.as_bytes();
        self.bytes.extend_from_slice(&bytes[4..bytes.len() - 1]);
    }

    #[inline]
    pub fn check_size(&self) -> Result<()> {
        check_size(self.bytes.len())
    }

    /// Checks the document so far, in which nothing nested may be open.
    pub fn check_depth(&mut self) -> Result<()> {
        let is_too_deep = is_deeper(self.finish(), DEPTH_MAX);
        self.bytes.pop();
        if is_too_deep {
            bail!(Overflow, "a computed value may nest at most {DEPTH_MAX} deep");
        }
        Ok(())
    }

    pub fn open(&mut self, kind: u8, name: &[u8]) -> Parent {
        self.write_header(kind, name);
        let nested = Level { start: self.bytes.len(), index: (kind == ARRAY).then_some(0) };
        self.bytes.extend([0; 4]);
        Parent(std::mem::replace(&mut self.level, nested))
    }

    pub fn close(&mut self, parent: Parent) {
        self.bytes.push(0);
        let start = std::mem::replace(&mut self.level, parent.0).start;
        let length = (self.bytes.len() - start) as u32;
        self.bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }

    /// Ends the document. The builder must be cleared before it is used again.
    pub fn finish(&mut self) -> &RawDocument {
        self.close(Parent(Builder::TOP));
        RawDocument::from_bytes(&self.bytes).expect("the frame was just written")
    }

    pub fn into_document(mut self) -> RawDocumentBuf {
        self.finish();
        RawDocumentBuf::from_bytes(self.bytes).expect("the frame was just written")
    }

    pub fn into_value(mut self) -> Result<Value<'static>> {
        self.close(Parent(Builder::TOP));
        self.check_size()?;
        self.check_depth()?;
        Ok(Value::Owned(self.into_document()))
    }

    #[inline]
    fn write_header(&mut self, kind: u8, name: &[u8]) {
        self.bytes.push(kind);
        match &mut self.level.index {
            None => self.bytes.extend_from_slice(name),
            Some(index) => {
                write_digits(*index, &mut self.bytes);
                *index += 1;
            }
        }
        self.bytes.push(0);
    }

    fn write(&mut self, name: &[u8], value: RawBsonRef) {
        self.write_header(value.element_type() as u8, name);
        let bytes = &mut self.bytes;
        match value {
            RawBsonRef::Null => {}
            RawBsonRef::Boolean(value) => bytes.push(value.into()),
            RawBsonRef::Int32(value) => bytes.extend(value.to_le_bytes()),
            RawBsonRef::Int64(value) => bytes.extend(value.to_le_bytes()),
            RawBsonRef::Double(value) => bytes.extend(value.to_le_bytes()),
            RawBsonRef::DateTime(value) => bytes.extend(value.timestamp_millis().to_le_bytes()),
            RawBsonRef::ObjectId(value) => bytes.extend(value.bytes()),
            RawBsonRef::Document(value) => bytes.extend_from_slice(value.as_bytes()),
            RawBsonRef::Array(value) => bytes.extend_from_slice(value.as_bytes()),
            RawBsonRef::String(value) => {
                bytes.extend((value.len() as u32 + 1).to_le_bytes());
                bytes.extend_from_slice(value.as_bytes());
                bytes.push(0);
            }
            rare => with_payload(rare, |payload| bytes.extend_from_slice(payload)),
        }
    }
}

fn write_digits(number: u32, out: &mut Vec<u8>) {
    if number >= 10 {
        write_digits(number / 10, out);
    }
    out.push(b'0' + (number % 10) as u8);
}
