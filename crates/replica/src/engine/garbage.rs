//! The keys that go without a delete of their own: discarded prefixes, and history behind the horizon.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;

use lsm_tree::compaction::filter::Context;
use lsm_tree::compaction::{CompactionFilter, Factory, ItemAccessor, Verdict};
use parking_lot::Mutex;
use shardine_wire::ClusterTime;

use super::trickle::Trickle;
use crate::{Slice, keys};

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

struct Filter(Garbage, Trickle);

impl CompactionFilter for Filter {
    fn filter_item(&mut self, item: ItemAccessor<'_>, _: &Context) -> lsm_tree::Result<Verdict> {
        // No tombstone is needed: an older version that comes back into view is never read, and is garbage too.
        let is_garbage = self.0.covers(item.key(), item.key());
        self.1.step(if is_garbage { 0 } else { item.key().len() + item.value()?.len() })?;
        Ok(if is_garbage { Verdict::Destroy } else { Verdict::Keep })
    }
}

/// Each compaction of the tree at this path works with a copy, as of its start.
pub(super) struct SharedGarbage(AssertUnwindSafe<Mutex<Garbage>>, PathBuf);

impl SharedGarbage {
    pub fn new(tree: PathBuf) -> SharedGarbage {
        SharedGarbage(AssertUnwindSafe(Mutex::default()), tree)
    }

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
        Box::new(Filter(self.copy(), Trickle::new(&self.1)))
    }
}
