//! The sizes at which files turn over, which all follow from that of a memtable.

#[derive(Clone, Copy)]
pub struct Limits {
    /// Larger memtables mean less compaction, but more memory and a longer replay after a crash.
    pub memtable_bytes: usize,
}

impl Limits {
    /// The log is freed in whole segments, so up to one of them is kept, and read at start, needlessly.
    pub(crate) const SEGMENTS_PER_MEMTABLE: usize = 4;

    pub(crate) fn segment_bytes(self) -> u64 {
        (self.memtable_bytes / Limits::SEGMENTS_PER_MEMTABLE) as u64
    }

    /// How many segments a leader keeps for a member that is behind. Past the size of the data, a snapshot is cheaper.
    pub(crate) fn kept_segments(self, data_bytes: u64) -> usize {
        ((data_bytes / self.segment_bytes()) as usize).clamp(16, 256)
    }
}
