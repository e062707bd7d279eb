//! A queue of documents, each with a key, that keeps its front in memory and the rest on disk.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;

use bson::raw::RawDocument;
use bytes::{Buf, Bytes};
use shardine_wire::{Doc, Result};

/// One read or write of the file. Each of many runs holds a block while they are merged.
const BLOCK_BYTES: usize = 256 << 10;

/// Most results are smaller, and never touch the disk.
const MEMORY_BYTES_MAX: usize = 32 << 20;

pub struct Spool {
    reading: Bytes,
    blocks: VecDeque<Block>,
    writing: Vec<u8>,
    /// How much more of `blocks` may be in memory.
    room: usize,
    file: Option<File>,
    file_bytes: u64,
}

enum Block {
    Memory(Bytes),
    Disk { offset: u64, length: usize },
}

impl Default for Spool {
    fn default() -> Spool {
        Spool::with_memory(MEMORY_BYTES_MAX)
    }
}

/// An entry is the length of its key, the key, and the document.
#[inline]
pub(super) fn write_entry(key: &[u8], document: &RawDocument, out: &mut Vec<u8>) {
    out.reserve(size_of::<u32>() + key.len() + document.as_bytes().len());
    out.extend((key.len() as u32).to_le_bytes());
    out.extend_from_slice(key);
    out.extend_from_slice(document.as_bytes());
}

/// The key and the document of the entry that `bytes` begins with.
#[inline]
pub(super) fn read_entry(mut bytes: &[u8]) -> (&[u8], &RawDocument) {
    let key_bytes = bytes.get_u32_le() as usize;
    let (key, rest) = bytes.split_at(key_bytes);
    let document = &rest[..{ rest }.get_u32_le() as usize];
    (key, RawDocument::from_bytes(document).expect("it was a document when it was written"))
}

impl Spool {
    pub(super) fn with_memory(room: usize) -> Spool {
        let (reading, blocks, writing) = Default::default();
        Spool { reading, blocks, writing, room, file: None, file_bytes: 0 }
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], document: &RawDocument) -> Result<()> {
        write_entry(key, document, &mut self.writing);
        if self.writing.len() >= BLOCK_BYTES { self.seal() } else { Ok(()) }
    }

    fn seal(&mut self) -> Result<()> {
        let length = self.writing.len();
        if let Some(room) = self.room.checked_sub(length) {
            self.room = room;
            let block = std::mem::replace(&mut self.writing, Vec::with_capacity(BLOCK_BYTES + BLOCK_BYTES / 8));
            self.blocks.push_back(Block::Memory(block.into()));
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all_at(&self.writing, self.file_bytes)?;
        self.blocks.push_back(Block::Disk { offset: self.file_bytes, length });
        self.file_bytes += length as u64;
        self.writing.clear();
        Ok(())
    }

    /// The first entry, which stays.
    #[inline]
    pub(super) fn front(&mut self) -> Result<Option<(&[u8], &RawDocument)>> {
        if self.reading.is_empty() {
            self.load()?;
        }
        Ok(self.loaded())
    }

    /// What [`Spool::front`] last gave.
    #[inline]
    pub(super) fn loaded(&self) -> Option<(&[u8], &RawDocument)> {
        (!self.reading.is_empty()).then(|| read_entry(&self.reading))
    }

    /// Drops the entry that [`Spool::front`] gave.
    #[inline]
    pub(super) fn advance(&mut self) {
        let length =
            self.loaded().map_or(0, |(key, document)| size_of::<u32>() + key.len() + document.as_bytes().len());
        self.reading.advance(length);
    }

    /// Takes the first document, without a copy.
    #[inline]
    pub fn pop(&mut self) -> Result<Option<Doc>> {
        let Some((key, document)) = self.front()? else { return Ok(None) };
        let (skipped, length) = (size_of::<u32>() + key.len(), document.as_bytes().len());
        self.reading.advance(skipped);
        Doc::try_from(self.reading.split_to(length)).map(Some)
    }

    fn load(&mut self) -> Result<()> {
        self.reading = match self.blocks.pop_front() {
            None => {
                self.file_bytes = 0;
                std::mem::take(&mut self.writing).into()
            }
            Some(Block::Memory(bytes)) => {
                self.room += bytes.len();
                bytes
            }
            Some(Block::Disk { offset, length }) => {
                let mut bytes = vec![0; length];
                self.file.as_ref().expect("a block was written to it").read_exact_at(&mut bytes, offset)?;
                bytes.into()
            }
        };
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.reading.is_empty() && self.blocks.is_empty() && self.writing.is_empty()
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let held = |block: &Block| if let Block::Memory(bytes) = block { bytes.len() } else { 0 };
        self.reading.len() + self.blocks.iter().map(held).sum::<usize>() + self.writing.len()
    }
}
