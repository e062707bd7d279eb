//! How far a member's data is behind, measured with its own clock alone.

use std::time::{Duration, Instant};

#[derive(Default)]
pub(crate) struct Freshness {
    /// The last moment at which all that was committed by then is known to be applied by now.
    current_as_of: Option<Instant>,
    /// A commit index that is not applied yet, and when the leader told of it.
    awaited: Option<(u64, Instant)>,
}

impl Freshness {
    pub fn note_commit(&mut self, committed: u64, as_of: Instant, applied: u64) {
        self.settle(applied);
        self.awaited.get_or_insert((committed, as_of));
    }

    pub fn lag(&mut self, applied: u64) -> Option<Duration> {
        self.settle(applied);
        self.current_as_of.map(|as_of| as_of.elapsed())
    }

    fn settle(&mut self, applied: u64) {
        if let Some((_, as_of)) = self.awaited.take_if(|(committed, _)| *committed <= applied) {
            self.current_as_of = self.current_as_of.max(Some(as_of));
        }
    }
}
