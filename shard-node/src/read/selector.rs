//! Runs a plan: visits each matching document once, in steps that can stop anywhere and go on in a later snapshot.

use std::ops::ControlFlow;
use std::sync::Arc;

use bson::raw::{RawBsonRef, RawDocument};
use foldhash::HashSet;
use shardine_protocol::read::{Examined, Resume, Selection};
use shardine_query::{Context, Direction, Filter, IndexKeys, RangeSet, Sort, encode_key};
use shardine_replica::{Snapshot, View, blocking};
use shardine_wire::{Result, field};

use super::Source;
use super::plan::{Plan, Planner};
use crate::shard::Deadline;
use crate::store::{Collection, layout};

/// A request that needs no more keys than this runs where it arrives; a longer one leaves the reactor.
pub const INLINE_KEYS: u64 = 256;
/// How many keys a long scan reads between looks at its deadline and at a newer snapshot.
const BACKGROUND_KEYS: u64 = 16 * 1024;
/// Bounds the memory of [`Selector::seen`], which only saves work.
const SEEN_MAX: usize = 64 * 1024;

/// A selection, compiled.
pub struct Criteria {
    pub filter: Filter,
    pub sort: Option<Sort>,
    selection: Selection,
}

impl Criteria {
    pub fn compile(selection: Selection) -> Result<Arc<Criteria>> {
        let sort = selection.sort.as_deref().map(|sort| Sort::parse(sort, &selection.context)).transpose()?;
        Ok(Arc::new(Criteria { filter: Filter::parse(&selection.filter, &selection.context)?, sort, selection }))
    }

    pub fn context(&self) -> &Context {
        &self.selection.context
    }

    pub fn planner<'a>(&'a self, collection: &'a Collection, scope: &'a RangeSet, is_limited: bool) -> Planner<'a> {
        Planner { collection, scope, filter: &self.filter, sort: self.sort.as_ref(), is_limited }
    }

    pub fn plan(&self, view: &impl View, collection: &Collection, scope: &RangeSet, is_limited: bool) -> Result<Plan> {
        self.planner(collection, scope, is_limited).choose(view, self.selection.hint)
    }
}

pub struct Selector {
    criteria: Arc<Criteria>,
    pub plan: Plan,
    scope: RangeSet,
    /// The last key visited, without its table.
    after: Option<Vec<u8>>,
    /// Positions that a multikey index has already led to.
    seen: HashSet<Vec<u8>>,
    pub examined: Examined,
}

pub struct Match<'a> {
    pub position: &'a [u8],
    /// The stored value, which holds `document`.
    pub record: &'a shardine_replica::Slice,
    pub document: &'a RawDocument,
    key: &'a [u8],
    selector: &'a Selector,
}

pub trait Visitor: Send + 'static {
    fn visit(&mut self, found: &Match) -> Result<ControlFlow<()>>;

    /// Called after the last match, unless a visit stopped the scan.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Finished,
    Stopped,
    OutOfKeys,
}

impl Selector {
    pub fn new(criteria: Arc<Criteria>, plan: Plan, scope: RangeSet, after: Option<Vec<u8>>) -> Selector {
        Selector { criteria, plan, scope, after, seen: HashSet::default(), examined: Examined::default() }
    }

    /// Where a scan that a visit stopped would go on.
    pub fn resume(self) -> Resume {
        let Plan { index, multikey, direction, is_sorted, .. } = self.plan;
        Resume {
            index: index.map(|stored| stored.index.id),
            multikey,
            direction,
            is_sorted_in_memory: !is_sorted,
            after: self.after.unwrap_or_default().into(),
        }
    }

    /// Reads up to `keys_max` more keys.
    pub fn advance(&mut self, view: &impl View, keys_max: u64, visitor: &mut impl Visitor) -> Result<Progress> {
        let (after, mut seen, mut examined) = (self.after.take(), std::mem::take(&mut self.seen), self.examined);
        let mut stop = None;
        for (stored, count) in self.plan.scan(view, after.as_deref()).zip(1..) {
            let (key, value) = stored?;
            let key = layout::suffix(&key);
            let flow = self.examine(view, (key, value), &mut seen, &mut examined, visitor)?;
            if flow.is_break() || count >= keys_max {
                stop = Some((key.to_vec(), if flow.is_break() { Progress::Stopped } else { Progress::OutOfKeys }));
                break;
            }
        }
        (self.seen, self.examined) = (seen, examined);
        let Some((key, progress)) = stop else { return visitor.finish().map(|()| Progress::Finished) };
        self.after = Some(key);
        Ok(progress)
    }

    #[inline]
    fn examine(
        &self,
        view: &impl View,
        (key, mut record): (&[u8], shardine_replica::Slice),
        seen: &mut HashSet<Vec<u8>>,
        examined: &mut Examined,
        visitor: &mut impl Visitor,
    ) -> Result<ControlFlow<()>> {
        let mut position = key;
        examined.keys += u64::from(self.plan.index.is_some() || self.plan.bounded_fields > 0);
        if let Some(stored) = &self.plan.index {
            let index_key;
            (index_key, position) = layout::split_entry(key);
            if !self.scope.contains(position) || stored.multikey != 0 && seen.contains(position) {
                return Ok(ControlFlow::Continue(()));
            }
            record = self.plan.fetch(view, position)?;
            if stored.multikey != 0 {
                if seen.len() == SEEN_MAX {
                    seen.clear();
                }
                seen.insert(position.to_vec());
                let mut keys = IndexKeys::default();
                stored.index.pattern.index_keys(layout::document_in(&record)?, &mut keys)?;
                if self.has_earlier_key(&keys, index_key) {
                    return Ok(ControlFlow::Continue(()));
                }
            }
        }
        examined.documents += 1;
        let document = layout::document_in(&record)?;
        if !self.criteria.filter.matches(document)? {
            return Ok(ControlFlow::Continue(()));
        }
        visitor.visit(&Match { position, record: &record, document, key, selector: self })
    }

    /// A document is visited at the first of its keys that the scan passes. That rule needs no memory of earlier
    /// batches, which may have run on another shard.
    fn has_earlier_key(&self, keys: &IndexKeys, current: &[u8]) -> bool {
        keys.iter().map(layout::stored_index_key).any(|key| {
            let is_earlier = if self.plan.direction == Direction::Forward { *key < *current } else { *key > *current };
            is_earlier && self.plan.ranges.contains(&key)
        })
    }

    /// Runs until the scan ends or a visit stops it. Returns whether it ended.
    pub async fn run<V: Visitor>(
        mut self,
        source: &Arc<impl Source>,
        collection: &Collection,
        mut snapshot: Snapshot,
        deadline: Deadline,
        mut visitor: V,
    ) -> Result<(Selector, V, bool)> {
        let progress = self.advance(&snapshot, INLINE_KEYS, &mut visitor)?;
        if progress != Progress::OutOfKeys {
            return Ok((self, visitor, progress == Progress::Finished));
        }
        let (source, id) = (source.clone(), collection.spec.id);
        blocking(move || {
            loop {
                deadline.check()?;
                match self.advance(&snapshot, BACKGROUND_KEYS, &mut visitor)? {
                    Progress::OutOfKeys => {}
                    progress => return Ok((self, visitor, progress == Progress::Finished)),
                }
                // An old snapshot retains memory, so it is kept only once the newer ones have lost what we read.
                if let Ok((current, latest)) = source.current(id)
                    && self.can_continue_in(&current)
                {
                    snapshot = latest;
                }
            }
        })
        .await
    }

    fn can_continue_in(&self, collection: &Collection) -> bool {
        let is_unchanged = |index| collection.indexes.iter().any(|current| Arc::ptr_eq(current, index));
        collection.records == self.plan.records
            && collection.owned.covers(&self.scope)
            && self.plan.index.as_ref().is_none_or(is_unchanged)
    }
}

impl Match<'_> {
    /// Whether no later match comes before this one in the sort.
    pub fn is_in_order(&self) -> bool {
        self.selector.plan.is_sorted
    }

    /// Appends the key to sort and merge by, if there is a sort. Ties are broken by what is the same on any shard.
    pub fn write_merge_key(&self, out: &mut Vec<u8>) -> Result<()> {
        let Selector { criteria, plan, .. } = self.selector;
        let Some(sort) = &criteria.sort else { return Ok(()) };
        sort.write_key(self.document, out)?;
        match plan.direction {
            _ if !plan.is_sorted => encode_key(field(self.document, "_id").unwrap_or(RawBsonRef::Null), out),
            Direction::Forward => out.extend_from_slice(self.key),
            Direction::Backward => out.extend(self.key.iter().map(|byte| !byte)),
        }
        Ok(())
    }
}

/// Finds the match that comes first in the sort, or without a sort any match.
#[derive(Default)]
pub struct First(pub Option<FirstMatch>);

pub struct FirstMatch {
    pub merge_key: Vec<u8>,
    pub position: Vec<u8>,
    pub record: shardine_replica::Slice,
}

impl Visitor for First {
    fn visit(&mut self, found: &Match) -> Result<ControlFlow<()>> {
        let mut merge_key = Vec::new();
        found.write_merge_key(&mut merge_key)?;
        if self.0.as_ref().is_none_or(|first| merge_key < first.merge_key) {
            self.0 = Some(FirstMatch { merge_key, position: found.position.to_vec(), record: found.record.clone() });
        }
        Ok(if found.is_in_order() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}
