//! Writes what a query computes: numbers the items of its arrays, and bounds its size and depth.

use bson::raw::{RawBsonRef, RawDocument, RawDocumentBuf};
use bson::spec::ElementType;
use shardine_wire::{Result, bail};

use super::Value;
use crate::element::{Element, elements};
use crate::writer::{IndexName, Open, Writer};

/// A value between stages may be larger than a stored document, as long as a later stage cuts it down.
const VALUE_BYTES_MAX: usize = 64 * 1024 * 1024;

/// MongoDB's limit, which applies between stages too.
const TEXT_BYTES_END: usize = 16 * 1024 * 1024;

/// As deep as a message may nest, so that what recurses safely over an input does so over a result.
const DEPTH_MAX: usize = 200;

/// What one level of nesting costs at least: a type, an empty name, a length and a terminator.
const LEVEL_BYTES_MIN: usize = 7;

/// Enough for most computed values, so that few grow.
const INITIAL_BYTES: usize = 128;

pub(crate) const DOCUMENT: ElementType = ElementType::EmbeddedDocument;
pub(crate) const ARRAY: ElementType = ElementType::Array;

pub(crate) fn check_size(bytes: usize) -> Result<()> {
    if bytes > VALUE_BYTES_MAX {
        bail!(ExceededMemoryLimit, "a computed value may take at most {VALUE_BYTES_MAX} bytes");
    }
    Ok(())
}

pub(crate) fn check_text_size(bytes: usize) -> Result<()> {
    if bytes >= TEXT_BYTES_END {
        bail!(16493, "a string must be shorter than {TEXT_BYTES_END} bytes");
    }
    Ok(())
}

fn is_deeper(document: &RawDocument, depth: usize) -> bool {
    if document.as_bytes().len() < depth * LEVEL_BYTES_MIN {
        return false;
    }
    depth == 0
        || elements(document)
            .filter_map(|element| contents(element, DOCUMENT).or(contents(element, ARRAY)))
            .any(|nested| is_deeper(nested, depth - 1))
}

/// What is in an element, if it is of this kind: a [`DOCUMENT`] or an [`ARRAY`].
#[inline]
pub(crate) fn contents(element: Element<'_>, kind: ElementType) -> Option<&RawDocument> {
    (element.kind == kind as u8).then(|| RawDocument::from_bytes(element.payload).ok())?
}

/// What to return to when a nested document or array is closed.
#[must_use]
pub(crate) struct Parent {
    open: Open,
    index: Option<usize>,
}

/// In an array, the names that are given are replaced by indexes.
pub(crate) struct Builder {
    writer: Writer,
    /// The next index, in an array.
    index: Option<usize>,
    /// The holder of what [`Builder::value`] started.
    holder: Option<Parent>,
}

impl Default for Builder {
    fn default() -> Builder {
        Builder::with_capacity(INITIAL_BYTES)
    }
}

impl Builder {
    /// Starts a document, for [`Builder::finish`] or [`Builder::into_document`].
    pub fn with_capacity(bytes: usize) -> Builder {
        Builder { writer: Writer::with_capacity(bytes), index: None, holder: None }
    }

    /// Starts a [`DOCUMENT`] or an [`ARRAY`], for [`Builder::into_value`].
    pub fn value(kind: ElementType) -> Builder {
        let mut builder = Builder::default();
        builder.holder = Some(builder.open(kind, b""));
        builder
    }

    pub fn array_of<'v>(items: impl IntoIterator<Item = RawBsonRef<'v>>) -> Result<Value<'static>> {
        let mut array = Builder::value(ARRAY);
        items.into_iter().try_for_each(|item| array.push(item))?;
        array.into_value()
    }

    pub fn document_of<'v>(fields: impl IntoIterator<Item = (&'v str, RawBsonRef<'v>)>) -> Result<Value<'static>> {
        let mut document = Builder::value(DOCUMENT);
        fields.into_iter().try_for_each(|(name, value)| document.append(name, value))?;
        document.into_value()
    }

    pub(super) fn holder_of(value: RawBsonRef) -> RawDocumentBuf {
        let mut holder = Writer::with_capacity(32);
        holder.value(b"", value);
        holder.finish()
    }

    /// Starts another document in the same memory.
    pub fn clear(&mut self) {
        self.writer.clear();
        self.index = None;
    }

    #[inline]
    pub fn append(&mut self, name: impl AsRef<[u8]>, value: RawBsonRef) -> Result<()> {
        self.named(name.as_ref(), |writer, name| writer.value(name, value));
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
        self.named(element.name, |writer, name| writer.copy(Element { name, ..element }));
    }

    /// Appends every field of an existing document. Not for an array, whose names it would not renumber.
    pub fn copy_all(&mut self, document: &RawDocument) {
        self.writer.copy_all(document);
    }

    #[inline]
    pub fn check_size(&self) -> Result<()> {
        check_size(self.writer.size())
    }

    /// Checks the document so far, in which nothing nested may be open.
    pub fn check_depth(&mut self) -> Result<()> {
        let is_too_deep = is_deeper(self.writer.end(), DEPTH_MAX);
        self.writer.reopen();
        if is_too_deep {
            bail!(Overflow, "a computed value may nest at most {DEPTH_MAX} deep");
        }
        Ok(())
    }

    pub fn open(&mut self, kind: ElementType, name: &[u8]) -> Parent {
        let open = self.named(name, |writer, name| writer.open(kind, name));
        Parent { open, index: std::mem::replace(&mut self.index, (kind == ARRAY).then_some(0)) }
    }

    pub fn close(&mut self, parent: Parent) {
        self.writer.close(parent.open);
        self.index = parent.index;
    }

    /// Ends the document. The builder must be cleared before it is used again.
    pub fn finish(&mut self) -> &RawDocument {
        self.writer.end()
    }

    pub fn into_document(self) -> RawDocumentBuf {
        self.writer.finish()
    }

    pub fn into_value(mut self) -> Result<Value<'static>> {
        let holder = self.holder.take().expect("the builder was started as a value");
        self.close(holder);
        self.check_size()?;
        self.check_depth()?;
        Ok(Value::Owned(self.into_document()))
    }

    #[inline]
    fn named<T>(&mut self, name: &[u8], write: impl FnOnce(&mut Writer, &[u8]) -> T) -> T {
        let Some(index) = self.index else { return write(&mut self.writer, name) };
        self.index = Some(index + 1);
        write(&mut self.writer, IndexName::new(index).as_bytes())
    }
}
