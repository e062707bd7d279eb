//! Builds a document from parts of others, copying untouched fields as bytes.

use bson::raw::{RawBsonRef, RawDocument, RawDocumentBuf};
use bson::spec::ElementType;

use crate::element::{Element, with_payload};

pub(crate) struct Writer(Vec<u8>);

/// A nested document or array whose length is still to be written.
pub(crate) struct Open {
    element_start: usize,
    payload_start: usize,
}

impl Writer {
    pub fn with_capacity(bytes: usize) -> Writer {
        let mut buffer = Vec::with_capacity(bytes);
        buffer.extend([0; 4]);
        Writer(buffer)
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Starts another document in the same memory.
    pub fn clear(&mut self) {
        self.0.truncate(4);
    }

    #[inline]
    fn header(&mut self, kind: u8, name: &[u8]) {
        self.0.push(kind);
        self.0.extend_from_slice(name);
        self.0.push(0);
    }

    #[inline]
    pub fn copy(&mut self, element: Element) {
        self.header(element.kind, element.name);
        self.0.extend_from_slice(element.payload);
    }

    pub fn copy_all(&mut self, document: &RawDocument) {
        let bytes = document.as_bytes();
        self.0.extend_from_slice(&bytes[4..bytes.len() - 1]);
    }

    pub fn value(&mut self, name: &[u8], value: RawBsonRef) {
        self.header(value.element_type() as u8, name);
        match value {
            RawBsonRef::Null => {}
            RawBsonRef::Boolean(boolean) => self.0.push(boolean.into()),
            RawBsonRef::Int32(integer) => self.0.extend(integer.to_le_bytes()),
            RawBsonRef::Int64(integer) => self.0.extend(integer.to_le_bytes()),
            RawBsonRef::Double(double) => self.0.extend(double.to_le_bytes()),
            RawBsonRef::DateTime(date) => self.0.extend(date.timestamp_millis().to_le_bytes()),
            RawBsonRef::ObjectId(id) => self.0.extend(id.bytes()),
            RawBsonRef::String(text) => {
                self.0.extend((text.len() as u32 + 1).to_le_bytes());
                self.0.extend_from_slice(text.as_bytes());
                self.0.push(0);
            }
            RawBsonRef::Document(document) => self.0.extend_from_slice(document.as_bytes()),
            RawBsonRef::Array(array) => self.0.extend_from_slice(array.as_bytes()),
            _ => with_payload(value, |payload| self.0.extend_from_slice(payload)),
        }
    }

    pub fn array<'a>(&mut self, name: &[u8], items: impl IntoIterator<Item = RawBsonRef<'a>>) {
        let open = self.open(ElementType::Array, name);
        for (index, item) in items.into_iter().enumerate() {
            self.value(IndexName::new(index).as_bytes(), item);
        }
        self.close(open);
    }

    pub fn open(&mut self, kind: ElementType, name: &[u8]) -> Open {
        let element_start = self.0.len();
        self.header(kind as u8, name);
        let payload_start = self.0.len();
        self.0.extend([0; 4]);
        Open { element_start, payload_start }
    }

    pub fn close(&mut self, open: Open) {
        self.0.push(0);
        let length = (self.0.len() - open.payload_start) as u32;
        self.0[open.payload_start..][..4].copy_from_slice(&length.to_le_bytes());
    }

    /// Closes it, or takes it back if nothing was written into it.
    pub fn close_unless_empty(&mut self, open: Open) {
        if self.0.len() == open.payload_start + 4 { self.0.truncate(open.element_start) } else { self.close(open) }
    }

    /// Moves the element that was written when [`Writer::size`] was `start` behind those written since.
    pub fn move_to_end(&mut self, start: usize, element_bytes: usize) {
        self.0[start..].rotate_left(element_bytes);
    }

    /// Ends the document and lends it. [`Writer::clear`] or [`Writer::reopen`] must come before any other use.
    pub fn end(&mut self) -> &RawDocument {
        self.close(Open { element_start: 0, payload_start: 0 });
        RawDocument::from_bytes(&self.0).expect("its length and terminator were just written")
    }

    /// Takes back [`Writer::end`].
    pub fn reopen(&mut self) {
        self.0.pop();
    }

    pub fn finish(mut self) -> RawDocumentBuf {
        self.end();
        RawDocumentBuf::from_bytes(self.0).expect("its length and terminator were just written")
    }
}

/// The name of an array's item, without an allocation.
pub(crate) struct IndexName {
    digits: [u8; 20],
    start: usize,
}

impl IndexName {
    pub fn new(mut index: usize) -> IndexName {
        let mut name = IndexName { digits: [0; 20], start: 20 };
        loop {
            name.start -= 1;
            name.digits[name.start] = b'0' + (index % 10) as u8;
            index /= 10;
            if index == 0 {
                return name;
            }
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.digits[self.start..]
    }
}
