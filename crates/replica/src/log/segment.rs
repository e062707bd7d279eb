//! One file of the log: a header, then frames, then zeros.
//!
//! A frame holds the records of one sync, and the next is written only after that sync. So a crash can damage only
//! the last frame, in any way and in any order of sectors. A bad frame with a frame after it is corruption.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crc32c::{crc32c, crc32c_append};
use shardine_wire::{Error, Result, bail, encode_into, error};

use super::Record;
use crate::folder::{check_version, write_atomically};

const MAGIC: &[u8; 8] = b"SHRDNLOG";

/// Covers frames, records and the entries in them.
const SEGMENT_VERSION: u32 = 1;

/// The magic, the version and the salt.
const HEADER_BYTES: usize = 16;

/// The length and checksum of the records, and a checksum of those two.
const FRAME_HEADER_BYTES: usize = 12;

/// A sync that neither grows the file nor allocates blocks skips the file system's journal. So a small frame that
/// passes the end brings zeros for those after it: as many as the file has bytes, within these bounds.
const MIN_PADDING_BYTES: u64 = 32 << 10;
const MAX_PADDING_BYTES: u64 = 1 << 20;

/// For larger frames, writing every block twice costs more than the journal does.
const MAX_PADDED_FRAME_BYTES: usize = 32 << 10;

/// The buffer is kept between frames, unless a rare large one has grown it beyond this.
const MAX_KEPT_BUFFER_BYTES: usize = 4 << 20;

pub(super) struct Segment {
    file: File,
    end: End,
    file_bytes: u64,
    buffer: Vec<u8>,
}

/// Where the next frame goes.
#[derive(Clone, Copy)]
pub(super) struct End {
    pub bytes: u64,
    /// Random for each file. With the offset it seeds a frame's checksum, so stored data cannot pass for a frame.
    salt: u32,
}

impl Segment {
    pub fn create(path: &Path, opening: &[Record]) -> Result<Segment> {
        let salt = RandomState::new().hash_one(path) as u32;
        let mut contents = [&MAGIC[..], &SEGMENT_VERSION.to_le_bytes(), &salt.to_le_bytes()].concat();
        encode_frame(opening, End { bytes: HEADER_BYTES as u64, salt }, &mut contents)?;
        write_atomically(path, &contents)?;
        Segment::resume(path, End { bytes: contents.len() as u64, salt })
    }

    /// Cuts off what follows the last frame. It also syncs that frame, which a killed process may not have done.
    pub fn resume(path: &Path, end: End) -> Result<Segment> {
        let file = File::options().write(true).open(path)?;
        let mut segment = Segment { file, end, file_bytes: end.bytes, buffer: Vec::new() };
        segment.trim()?;
        Ok(segment)
    }

    pub fn append(&mut self, records: &[Record]) -> Result<()> {
        self.buffer.clear();
        encode_frame(records, self.end, &mut self.buffer)?;
        let frame_bytes = self.buffer.len();
        let frame_end = self.end.bytes + frame_bytes as u64;
        if frame_end > self.file_bytes && frame_bytes <= MAX_PADDED_FRAME_BYTES {
            self.buffer.resize(frame_bytes + frame_end.clamp(MIN_PADDING_BYTES, MAX_PADDING_BYTES) as usize, 0);
        }
        self.file.write_all_at(&self.buffer, self.end.bytes)?;
        self.file.sync_data().map_err(failed_sync)?;
        self.file_bytes = self.file_bytes.max(self.end.bytes + self.buffer.len() as u64);
        self.end.bytes = frame_end;
        self.buffer.clear();
        self.buffer.shrink_to(MAX_KEPT_BUFFER_BYTES);
        Ok(())
    }

    /// Makes the file end with its last frame.
    pub fn trim(&mut self) -> Result<()> {
        self.file.set_len(self.end.bytes)?;
        self.file_bytes = self.end.bytes;
        self.file.sync_all().map_err(failed_sync)
    }

    pub fn used_bytes(&self) -> u64 {
        self.end.bytes
    }

    pub fn file_bytes(&self) -> u64 {
        self.file_bytes
    }
}

/// Never taken for a full disk: the system may have dropped the data, so a second sync could succeed without it.
fn failed_sync(cause: std::io::Error) -> Error {
    error!(InternalError, "a sync failed: {cause}")
}

/// Passes on each record. Only the last segment may have anything after its frames.
pub(super) fn read(path: &Path, is_last: bool, mut each: impl FnMut(Record)) -> Result<End> {
    let contents = fs::read(path)?;
    if contents.len() < HEADER_BYTES || !contents.starts_with(MAGIC) {
        bail!(InternalError, "the log is corrupt: this is not a segment");
    }
    check_version("the segment", word(&contents, MAGIC.len()), SEGMENT_VERSION)?;
    let salt = word(&contents, MAGIC.len() + 4);
    let mut offset = HEADER_BYTES;
    while let Some(mut records) = frame_at(&contents, offset, salt) {
        offset += FRAME_HEADER_BYTES + records.len();
        while !records.is_empty() {
            let (record, rest) = postcard::take_from_bytes(records)?;
            each(record);
            records = rest;
        }
    }
    // The first frame is written with the header, atomically, so it is never torn.
    let may_be_torn = is_last && offset > HEADER_BYTES;
    let corrupt = if may_be_torn {
        (offset + 1..contents.len()).any(|later| frame_at(&contents, later, salt).is_some())
    } else {
        offset < contents.len() || offset == HEADER_BYTES
    };
    if corrupt {
        bail!(InternalError, "the log is corrupt at byte {offset}");
    }
    Ok(End { bytes: offset as u64, salt })
}

fn encode_frame(records: &[Record], at: End, buffer: &mut Vec<u8>) -> Result<()> {
    let start = buffer.len();
    buffer.extend([0; FRAME_HEADER_BYTES]);
    for record in records {
        encode_into(record, &mut *buffer);
    }
    let (header, body) = buffer[start..].split_at_mut(FRAME_HEADER_BYTES);
    let frame_bytes = u32::try_from(FRAME_HEADER_BYTES + body.len());
    let frame_bytes = frame_bytes.map_err(|_| error!(InternalError, "a log frame is over 4 GiB"))?;
    header[..4].copy_from_slice(&frame_bytes.to_le_bytes());
    header[4..8].copy_from_slice(&crc32c(body).to_le_bytes());
    let checksum = header_checksum(header, at);
    header[8..].copy_from_slice(&checksum.to_le_bytes());
    Ok(())
}

/// The records of the frame at `offset`, if a whole and sound one is there.
fn frame_at(contents: &[u8], offset: usize, salt: u32) -> Option<&[u8]> {
    let header = contents.get(offset..offset + FRAME_HEADER_BYTES)?;
    // The length includes the header, so zeros are never a frame.
    let body = contents.get(offset + FRAME_HEADER_BYTES..offset + word(header, 0) as usize)?;
    let sound = word(header, 8) == header_checksum(header, End { bytes: offset as u64, salt });
    (sound && word(header, 4) == crc32c(body)).then_some(body)
}

fn header_checksum(header: &[u8], at: End) -> u32 {
    crc32c_append(crc32c_append(at.salt, &at.bytes.to_le_bytes()), &header[..8])
}

fn word(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|index| bytes[offset + index]))
}
