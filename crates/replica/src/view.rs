//! Reading, alike for a snapshot and for the writer.

use shardine_wire::Result;

use crate::Slice;

/// Keys with their values, in the order asked for.
pub type Scan<'a> = Box<dyn Iterator<Item = Result<(Slice, Slice)>> + 'a>;

pub trait View {
    /// Consults the bloom filters, so a miss is far cheaper than an empty scan.
    fn get(&self, key: &[u8]) -> Result<Option<Slice>>;

    /// From `start` up to but not including `end`, ascending. Empty if `start >= end`.
    fn scan(&self, start: &[u8], end: &[u8]) -> Scan<'_>;

    /// The same range as [`View::scan`], descending.
    fn scan_back(&self, start: &[u8], end: &[u8]) -> Scan<'_>;
}
