//! Raw BSON documents. A client's bytes pass [`validate`] once, in the router; everything after that reads them in
//! place through [`field`], [`fields`] and [`items`], which therefore have no errors to report.

use std::fmt;
use std::ops::Deref;

use bson::raw::{CStr, RawArray, RawBson, RawBsonRef, RawDocument, RawDocumentBuf};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Code, Error, Result, bail};

/// MongoDB's limit, which drivers learn from `hello`.
pub const MAX_DOCUMENT_BYTES: usize = 16 * 1024 * 1024;

/// MongoDB's limit on the nesting of a stored document. It also bounds our recursion over one.
pub const MAX_STORED_DEPTH: usize = 180;

/// An immutable document that is cheap to clone, usually a slice of the message that it arrived in.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Bytes")]
pub struct Doc(Bytes);

impl Doc {
    /// A document nested in this one, without a copy.
    pub fn nested(&self, document: &RawDocument) -> Doc {
        Doc(self.slice(document.as_bytes()))
    }

    /// Bytes that were borrowed from this document, without a copy.
    pub fn slice(&self, part: &[u8]) -> Bytes {
        self.0.slice_ref(part)
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }
}

impl Default for Doc {
    fn default() -> Doc {
        Doc(Bytes::from_static(&[5, 0, 0, 0, 0]))
    }
}

impl Deref for Doc {
    type Target = RawDocument;

    #[inline]
    fn deref(&self) -> &RawDocument {
        RawDocument::from_bytes(&self.0).expect("the frame was checked when the Doc was made")
    }
}

impl TryFrom<Bytes> for Doc {
    type Error = Error;

    fn try_from(bytes: Bytes) -> Result<Doc> {
        RawDocument::from_bytes(&bytes)?;
        Ok(Doc(bytes))
    }
}

impl From<RawDocumentBuf> for Doc {
    fn from(document: RawDocumentBuf) -> Doc {
        Doc(document.into_bytes().into())
    }
}

impl From<&RawDocument> for Doc {
    fn from(document: &RawDocument) -> Doc {
        Doc(Bytes::copy_from_slice(document.as_bytes()))
    }
}

impl<'a> From<&'a Doc> for RawBsonRef<'a> {
    fn from(document: &'a Doc) -> RawBsonRef<'a> {
        RawBsonRef::Document(document)
    }
}

impl From<&Doc> for RawBson {
    fn from(document: &Doc) -> RawBson {
        RawBsonRef::from(document).into()
    }
}

impl fmt::Debug for Doc {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match bson::Document::try_from(&**self) {
            Ok(document) => write!(formatter, "{document}"),
            Err(error) => write!(formatter, "<{error}>"),
        }
    }
}

/// Documents laid end to end in one buffer, so that a batch costs one allocation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DocList(Bytes);

impl Iterator for DocList {
    type Item = Doc;

    fn next(&mut self) -> Option<Doc> {
        if self.0.is_empty() { None } else { take_document(&mut self.0).ok() }
    }
}

#[derive(Default)]
pub struct DocListBuilder {
    bytes: Vec<u8>,
    count: usize,
}

impl DocListBuilder {
    pub fn push(&mut self, document: &RawDocument) {
        self.bytes.extend_from_slice(document.as_bytes());
        self.count += 1;
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn finish(self) -> DocList {
        DocList(self.bytes.into())
    }
}

/// An empty document that takes this many bytes without growing.
pub fn document_with_capacity(bytes: usize) -> RawDocumentBuf {
    let mut empty = Vec::with_capacity(bytes);
    empty.extend([5, 0, 0, 0, 0]);
    RawDocumentBuf::from_bytes(empty).expect("it is the empty document")
}

/// Splits the first document off `bytes`.
pub(crate) fn take_document(bytes: &mut Bytes) -> Result<Doc> {
    match bytes.first_chunk().map(|length| u32::from_le_bytes(*length) as usize) {
        Some(length) if length <= bytes.len() => Doc::try_from(bytes.split_to(length)),
        _ => Err(Error::new(Code::InvalidBSON, "a document is cut short")),
    }
}

/// The first field called `name`, which is not a dotted path.
#[inline]
pub fn field<'a>(document: &'a RawDocument, name: &str) -> Option<RawBsonRef<'a>> {
    document.get(name).ok().flatten()
}

#[inline]
pub fn fields(document: &RawDocument) -> impl Iterator<Item = (&CStr, RawBsonRef<'_>)> {
    document.iter().map_while(Result::ok)
}

#[inline]
pub fn items(array: &RawArray) -> impl Iterator<Item = RawBsonRef<'_>> {
    array.into_iter().map_while(Result::ok)
}

/// Checks every element, and that documents and arrays nest at most `depth_max` deep, counting this one.
pub fn validate(document: &RawDocument, depth_max: usize) -> Result<()> {
    if depth_max == 0 {
        bail!(Overflow, "BSON is nested too deeply");
    }
    for element in document {
        match element?.1 {
            RawBsonRef::Document(nested) => validate(nested, depth_max - 1)?,
            RawBsonRef::Array(array) => validate(RawDocument::from_bytes(array.as_bytes())?, depth_max - 1)?,
            RawBsonRef::JavaScriptCodeWithScope(code) => validate(code.scope, depth_max - 1)?,
            _ => {}
        }
    }
    Ok(())
}

/// A count as MongoDB sends it: an int32 while it fits.
pub fn number(count: impl TryInto<i64>) -> RawBson {
    let count = count.try_into().unwrap_or(i64::MAX);
    i32::try_from(count).map_or(count.into(), Into::into)
}
