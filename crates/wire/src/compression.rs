//! OP_COMPRESSED, which wraps another message. A reply is compressed as its request was.

use std::io::{self, Read, Write};

use bytes::{Buf, BufMut};

use crate::message::{Frame, HEADER_BYTES, MAX_MESSAGE_BYTES, write_header};

const OP_COMPRESSED: i32 = 2012;

/// What comes between the header and the compressed bytes: the inner opcode, the inner size and the compressor.
const PREAMBLE_BYTES: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compressor {
    None = 0,
    Snappy = 1,
    Zlib = 2,
    Zstd = 3,
}

impl Compressor {
    /// As clients offer them in `hello`.
    pub const NAMES: [&str; 3] = ["snappy", "zlib", "zstd"];

    /// Wraps one whole message. The fastest levels are used, since a router's time is dearer than its bytes.
    pub fn compress(self, message: &[u8]) -> io::Result<Vec<u8>> {
        let (mut header, payload) = (&message[4..HEADER_BYTES], &message[HEADER_BYTES..]);
        let compressed = match self {
            Compressor::None => payload.to_vec(),
            Compressor::Snappy => snap::raw::Encoder::new().compress_vec(payload)?,
            Compressor::Zlib => {
                let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(payload)?;
                encoder.finish()?
            }
            Compressor::Zstd => zstd::bulk::compress(payload, 1)?,
        };
        let (mut out, id, response_to) = (Vec::new(), header.get_i32_le(), header.get_i32_le());
        write_header(&mut out, PREAMBLE_BYTES + compressed.len(), id, response_to, OP_COMPRESSED);
        out.put_i32_le(header.get_i32_le());
        out.put_i32_le(payload.len() as i32);
        out.put_u8(self as u8);
        out.put_slice(&compressed);
        Ok(out)
    }
}

impl Frame {
    /// For a compressed message, the size that it claims to have within.
    pub fn inner_size(&self) -> Option<usize> {
        let size = self.0.get(HEADER_BYTES + 4..).filter(|_| self.opcode() == OP_COMPRESSED)?.try_get_u32_le();
        size.ok().map(|size| size as usize)
    }

    /// The message within, which is never allowed to be larger than it claims, or than any other message.
    pub fn decompress(&self) -> io::Result<(Frame, Compressor)> {
        let invalid = |what| io::Error::new(io::ErrorKind::InvalidData, format!("a compressed message {what}"));
        let mut rest = &self.0[HEADER_BYTES..];
        let (opcode, size, id) = (rest.try_get_i32_le()?, rest.try_get_u32_le()? as usize, rest.try_get_u8()?);
        if size > MAX_MESSAGE_BYTES - HEADER_BYTES {
            return Err(invalid("is too large"));
        }
        let mut out = Vec::new();
        write_header(&mut out, size, self.request_id(), self.response_to(), opcode);
        let mut fill = |from: &mut dyn Read| from.take(size as u64 + 1).read_to_end(&mut out);
        let (compressor, filled) = match id {
            0 => (Compressor::None, fill(&mut rest)?),
            1 if snap::raw::decompress_len(rest)? != size => return Err(invalid("misstates its size")),
            1 => (Compressor::Snappy, fill(&mut &*snap::raw::Decoder::new().decompress_vec(rest)?)?),
            2 => (Compressor::Zlib, fill(&mut flate2::bufread::ZlibDecoder::new(rest))?),
            3 => (Compressor::Zstd, fill(&mut zstd::Decoder::with_buffer(rest)?)?),
            _ => return Err(invalid("names an unknown compressor")),
        };
        if filled == size { Ok((Frame(out.into()), compressor)) } else { Err(invalid("misstates its size")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::write_message;

    const ALL: [Compressor; 4] = [Compressor::None, Compressor::Snappy, Compressor::Zlib, Compressor::Zstd];

    fn message() -> Vec<u8> {
        let mut message = Vec::new();
        write_message(&mut message, 7, 3, &bson::rawdoc! { "text": "again and ".repeat(1000) });
        message
    }

    #[test]
    fn a_message_comes_back_whole() {
        for compressor in ALL {
            let (inner, used) = Frame(compressor.compress(&message()).unwrap().into()).decompress().unwrap();
            assert_eq!((inner.0.to_vec(), used), (message(), compressor));
        }
    }

    #[test]
    fn a_wrong_size_or_a_cut_is_refused() {
        for compressor in ALL {
            let (whole, size) = (compressor.compress(&message()).unwrap(), (message().len() - HEADER_BYTES) as u32);
            for claimed in [0, size - 1, size + 1, u32::MAX] {
                let mut wrong = whole.clone();
                wrong[HEADER_BYTES + 4..][..4].copy_from_slice(&claimed.to_le_bytes());
                assert!(Frame(wrong.into()).decompress().is_err(), "{compressor:?} of {claimed} bytes");
            }
            for kept in HEADER_BYTES..HEADER_BYTES + PREAMBLE_BYTES + 8 {
                assert!(Frame(whole[..kept].to_vec().into()).decompress().is_err(), "{compressor:?} cut at {kept}");
            }
        }
    }
}
