//! The sizes at which files turn over. Tests shrink them, to reach flushes and purges with little data.

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub memtable_bytes: usize,
    pub segment_bytes: u64,
}

impl Limits {
    pub const STANDARD: Limits = Limits {
        // Larger memtables mean less compaction, but more memory and a longer replay after a crash.
        memtable_bytes: 64 << 20,
        // The log is freed in whole segments, so up to one of them is kept, and read at start, needlessly.
        segment_bytes: 16 << 20,
    };
}
