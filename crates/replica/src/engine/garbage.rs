//! The keys that go without a delete of their own: discarded prefixes, and history behind the horizon.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::panic::AssertUnwindSafe;

use lsm_tree::compaction::filter::Context;
use lsm_tree::compaction::{CompactionFilter, Factory, ItemAccessor, Verdict};
use parking_lot::Mutex;
use shardine_wire::ClusterTime;

use crate::{Pacer, Slice, keys};

#[derive(Clone, Default)]
pub(super) struct Garbage {
    /// None is a prefix of another, so only the last one at or before a key can cover it.
    prefixes: BTreeSet<Slice>,
    horizon: ClusterTime,
}

impl Garbage {
    fn prefix_covering(&self, key: &[u8]) -> Option<&Slice> {
        let before = self.prefixes.range::<[u8], _>((Bound::Unbounded, Bound::Included(key))).next_back();
        before.filter(|prefix| key.starts_with(prefix))
    }

    fn is_trimmed_history(&self, key: &[u8]) -> bool {
        keys::history_time(key).is_some_and(|time| time <= self.horizon)
    }

    /// Whether every key from `first` to `last` is garbage.
    pub fn covers(&self, first: &[u8], last: &[u8]) -> bool {
        self.is_trimmed_history(first) && self.is_trimmed_history(last)
            || self.prefix_covering(first).is_some_and(|prefix| last.starts_with(prefix))
    }
}

struct Filter(Garbage, Pacer);

impl CompactionFilter for Filter {
    fn filter_item(&mut self, item: ItemAccessor<'_>, _: &Context) -> lsm_tree::Result<Verdict> {
        self.1.step();
        // No tombstone is needed: an older version that comes back into view is never read, and is garbage too.
        Ok(if self.0.covers(item.key(), item.key()) { Verdict::Destroy } else { Verdict::Keep })
    }
}

/// Each compaction works with a copy, as of its start.
pub(super) struct SharedGarbage(AssertUnwindSafe<Mutex<Garbage>>);

impl Default for SharedGarbage {
    fn default() -> SharedGarbage {
        SharedGarbage(AssertUnwindSafe(Mutex::default()))
    }
}

impl SharedGarbage {
    pub fn add(&self, prefix: &[u8]) {
        let mut garbage = self.0.lock();
        if garbage.prefix_covering(prefix).is_none() {
            let longer = lsm_tree::range::prefix_to_range(prefix);
            garbage.prefixes.extract_if(longer, |_| true).for_each(drop);
            garbage.prefixes.insert(prefix.into());
        }
    }

    /// The horizon must be durable, or after a crash the gap would pass for a time without changes.
    pub fn trim_history(&self, horizon: ClusterTime) {
        self.0.lock().horizon = horizon;
    }

    pub fn copy(&self) -> Garbage {
        self.0.lock().clone()
    }
}

impl Factory for SharedGarbage {
    fn name(&self) -> &str {
        "garbage"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        Box::new(Filter(self.copy(), Pacer::default()))
    }
}
