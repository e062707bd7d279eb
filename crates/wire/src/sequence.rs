//! Values encoded end to end in one buffer, which are read back without a copy or an allocation each.

use std::convert::Infallible;

use bytes::BufMut;
use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize, Serializer};

/// An encoder that a rare large sequence has grown past this gives the memory back.
const KEPT_BYTES_MAX: usize = 1 << 20;

/// Serializes in one copy, where a plain slice would go byte by byte.
#[derive(Deserialize)]
pub struct Raw<'a>(pub &'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

/// Appends whole slices, where `postcard::to_extend` would go byte by byte.
struct Appending<B>(B);

impl<B: BufMut> Flavor for Appending<B> {
    type Output = ();
    type PushError = Infallible;
    type FinalizeError = Infallible;

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> Result<(), Infallible> {
        self.0.put_slice(bytes);
        Ok(())
    }

    #[inline]
    fn try_push(&mut self, byte: u8) -> Result<(), Infallible> {
        self.try_extend(&[byte])
    }

    fn finalize(self) -> Result<(), Infallible> {
        Ok(())
    }
}

#[inline]
pub fn encode_into(value: &impl Serialize, buffer: impl BufMut) {
    postcard::serialize_with_flavor(value, Appending(buffer)).expect("our types encode without error");
}

#[derive(Default)]
pub struct Encoder(Vec<u8>);

impl Encoder {
    #[inline]
    pub fn append<T: Serialize>(&mut self, value: T) {
        encode_into(&value, &mut self.0);
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn finish(self) -> bytes::Bytes {
        self.0.into()
    }

    /// The sequence, unless it is empty. The encoder keeps its memory for the next.
    pub fn take(&mut self) -> Option<Vec<u8>> {
        let kept = (!self.0.is_empty()).then(|| self.0.clone());
        self.0.clear();
        self.0.shrink_to(KEPT_BYTES_MAX);
        kept
    }
}

/// The values that an [`Encoder`] was given. Its bytes come from our own checksummed files or links, so a fault in
/// them is a bug, and must not pass for their end.
#[inline]
pub fn decode_each<'a, T: Deserialize<'a>>(mut bytes: &'a [u8]) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        let value;
        (value, bytes) = (!bytes.is_empty()).then(|| postcard::take_from_bytes(bytes))?.expect("a sequence is whole");
        Some(value)
    })
}
