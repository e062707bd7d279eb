//! Runs a plan: visits each matching document once, in steps that can stop anywhere and go on in a later snapshot.

use std::ops::ControlFlow;
use std::sync::Arc;

use bson::raw::{RawBsonRef, RawDocument, RawDocumentBuf, cstr};
use bson::rawdoc;
use foldhash::HashSet;
use shardine_protocol::read::{Examined, Resume};
use shardine_query::{Decoder, Direction, IndexKeys, RangeSet, encode_key, metadata};
use shardine_replica::{Slice, Snapshot, View, blocking};
use shardine_wire::link::Caller;
use shardine_wire::{Result, field};

use super::plan::{Entries, Entry, Plan, Walk, write_distance_key};
use super::{Criteria, Source};
use crate::shard::Deadline;
use crate::store::{Collection, layout};

/// A request that needs no more keys than this runs where it arrives; a longer one leaves the reactor.
pub const INLINE_KEYS: u64 = 256;
/// How many keys a long scan reads between looks at its deadline and at a newer snapshot.
const BACKGROUND_KEYS: u64 = 16 * 1024;
/// Bounds the memory of [`Selector::seen`], which only saves work.
const SEEN_MAX: usize = 64 * 1024;

pub struct Selector {
    criteria: Arc<Criteria>,
    pub plan: Plan,
    scope: RangeSet,
    /// The place of the last entry visited.
    after: Option<Vec<u8>>,
    memory: Memory,
    pub examined: Examined,
}

#[derive(Default)]
struct Memory {
    /// Positions that the plan has already led to.
    seen: HashSet<Vec<u8>>,
    keys: IndexKeys,
    decoder: Option<Decoder>,
}

pub struct Match<'a> {
    pub position: &'a [u8],
    /// The stored value, which is empty if the selector is [covering](Selector::covering).
    pub record: &'a Slice,
    /// With its metadata, if the context keeps that.
    pub document: &'a RawDocument,
    entry: &'a Entry,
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
        Selector { criteria, plan, scope, after, memory: Memory::default(), examined: Examined::default() }
    }

    /// Gives visitors documents that are made from index keys, where it can. They read no other fields than `needed`.
    pub fn covering<'n>(mut self, needed: impl FnOnce() -> Option<Vec<&'n str>>) -> Selector {
        self.memory.decoder = self.decoder(needed);
        self
    }

    pub fn is_covering(&self) -> bool {
        self.memory.decoder.is_some()
    }

    fn decoder<'n>(&self, needed: impl FnOnce() -> Option<Vec<&'n str>>) -> Option<Decoder> {
        let (Selector { criteria, plan, .. }, mut is_whole) = (self, false);
        let stored =
            plan.strands.first()?.index.as_ref().filter(|_| !plan.may_repeat && !criteria.context().keeps_metadata)?;
        let mut needed: Vec<&str> = needed()?;
        criteria.filter.for_each_path(&mut |path| match path {
            Some(path) => needed.push(path),
            None => is_whole = true,
        });
        needed.extend(criteria.sort.iter().flat_map(|sort| sort.fields()).map(|field| &*field.path));
        needed.extend((!plan.is_sorted).then_some("_id"));
        needed.sort_unstable();
        needed.dedup();
        stored.index.indexer.decoder(&needed, stored.shape).filter(|_| !is_whole)
    }

    /// Where a scan that a visit stopped would go on.
    pub fn resume(self) -> Resume {
        let Plan { route, direction, is_sorted, .. } = self.plan;
        Resume { route, direction, is_sorted_in_memory: !is_sorted, after: self.after.unwrap_or_default().into() }
    }

    /// Reads up to `keys_max` more keys.
    pub fn advance(&mut self, view: &impl View, keys_max: u64, visitor: &mut impl Visitor) -> Result<Progress> {
        let (after, mut memory, mut examined) = (self.after.take(), std::mem::take(&mut self.memory), self.examined);
        let mut stop = None;
        for (entry, count) in self.entries(view, after.as_deref())?.zip(1..) {
            let entry = entry?;
            let flow = self.examine(view, &entry, &mut memory, &mut examined, visitor)?;
            if flow.is_break() || count >= keys_max {
                let progress = if flow.is_break() { Progress::Stopped } else { Progress::OutOfKeys };
                stop = Some((self.plan.place_of(entry.strand, &entry.key), progress));
                break;
            }
        }
        (self.memory, self.examined) = (memory, examined);
        let Some((place, progress)) = stop else { return visitor.finish().map(|()| Progress::Finished) };
        self.after = Some(place);
        Ok(progress)
    }

    fn entries<'a>(&'a self, view: &'a impl View, after: Option<&'a [u8]>) -> Result<Entries<'a>> {
        let index = self.plan.strands.first().and_then(|strand| strand.index.as_ref());
        let search = index.zip(self.criteria.filter.near());
        Ok(match search.map(|(stored, near)| stored.index.indexer.tiles_near(near)).transpose()?.flatten() {
            Some(tiles) if self.plan.walk == Walk::Nearest => self.plan.nearest(view, &self.scope, tiles, after),
            _ => self.plan.entries(view, after),
        })
    }

    #[inline]
    fn examine(
        &self,
        view: &impl View,
        entry: &Entry,
        Memory { seen, keys, decoder }: &mut Memory,
        examined: &mut Examined,
        visitor: &mut impl Visitor,
    ) -> Result<ControlFlow<()>> {
        let (plan, strand) = (&self.plan, &self.plan.strands[entry.strand]);
        let (position, fetched, mut record) = (strand.position_in(&entry.key), &mut None, &entry.value);
        examined.keys += u64::from(strand.is_keyed);
        if strand.index.is_some() && !self.scope.contains(position) || plan.may_repeat && seen.contains(position) {
            return Ok(ControlFlow::Continue(()));
        }
        let mut document = match decoder.as_mut().and_then(|decoder| decoder.decode(index_key_of(entry))) {
            Some(decoded) => decoded,
            None => {
                if record.is_empty() {
                    record = fetched.insert(plan.fetch(view, position)?);
                }
                examined.documents += 1;
                layout::document_in(record)?
            }
        };
        if plan.may_repeat {
            if self.has_earlier_entry(entry, position, document, keys)? {
                return Ok(ControlFlow::Continue(()));
            }
            if seen.len() == SEEN_MAX {
                seen.clear();
            }
            seen.insert(position.to_vec());
        }
        if !self.criteria.filter.matches(document)? {
            return Ok(ControlFlow::Continue(()));
        }
        let described;
        if self.criteria.context().keeps_metadata {
            described = metadata::attached(document, &self.metadata(entry, position, document)?);
            document = &described;
        }
        visitor.visit(&Match { position, record, document, entry, selector: self })
    }

    /// A document is visited in the first strand that has it, at the first of its keys that the scan passes. That rule
    /// needs no memory of earlier batches, which may have run on another shard.
    fn has_earlier_entry(
        &self,
        entry: &Entry,
        position: &[u8],
        document: &RawDocument,
        keys: &mut IndexKeys,
    ) -> Result<bool> {
        let mut keyed_table = None;
        for (number, strand) in self.plan.strands[..=entry.strand].iter().enumerate() {
            let is_earlier = |key: &[u8]| match self.plan.direction {
                _ if number < entry.strand => true,
                Direction::Forward => key < index_key_of(entry),
                Direction::Backward => key > index_key_of(entry),
            };
            let has_earlier = match &strand.index {
                None => number < entry.strand && strand.ranges.contains(position),
                Some(stored)
                    if number == entry.strand && stored.shape.multikey == 0 && stored.index.pattern.is_plain() =>
                {
                    false
                }
                Some(stored) => {
                    if keyed_table.replace(strand.table) != Some(strand.table) {
                        stored.index.keys(document, keys)?;
                    }
                    keys.iter()
                        .map(layout::stored_index_key)
                        .any(|key| is_earlier(&key) && strand.ranges.contains(&key))
                }
            };
            if has_earlier {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn metadata(&self, entry: &Entry, position: &[u8], document: &RawDocument) -> Result<RawDocumentBuf> {
        let (filter, strand) = (&self.criteria.filter, &self.plan.strands[entry.strand]);
        let mut metadata = rawdoc! { "recordId": layout::record_number(position) };
        if let Some(search) = filter.text().filter(|_| self.criteria.has_text) {
            metadata.append(cstr!("textScore"), search.score(document)?);
        } else if let Some(near) = filter.near()
            && let Some((distance, place)) = near.nearest(document)?
        {
            metadata.append(cstr!("geoNearDistance"), near.reported(distance));
            metadata.append(cstr!("geoNearPoint"), place);
        } else if let Some(stored) = &strand.index {
            let is_scanned = |key: &[u8]| *layout::stored_index_key(key) == *index_key_of(entry);
            metadata.append(cstr!("indexKey"), stored.index.indexer.key_values(document, is_scanned));
        } else if let Some(key) = self.plan.shard_key.as_ref().filter(|_| strand.is_keyed) {
            metadata.append(cstr!("indexKey"), key.bound_of(document)?);
        }
        Ok(metadata)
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
        let (source, id, caller) = (source.clone(), collection.spec.id, Caller::current());
        blocking(move || {
            loop {
                deadline.check().and_then(|()| caller.check())?;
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
            && self.plan.strands.iter().flat_map(|strand| &strand.index).all(is_unchanged)
    }
}

fn index_key_of(entry: &Entry) -> &[u8] {
    layout::split_entry(layout::suffix(&entry.key)).0
}

impl Match<'_> {
    /// Whether no later match comes before this one in the sort.
    pub fn is_in_order(&self) -> bool {
        self.selector.plan.is_sorted
    }

    /// Appends the key to sort and merge by, if there is an order. Ties are broken by what is the same on any shard.
    pub fn write_merge_key(&self, out: &mut Vec<u8>) -> Result<()> {
        let Selector { criteria, plan, .. } = self.selector;
        let Some(sort) = &criteria.sort else {
            if let Some((distance, _)) =
                criteria.filter.near().map(|near| near.nearest(self.document)).transpose()?.flatten()
            {
                write_distance_key(distance, self.document, out);
                out.extend_from_slice(self.position);
            }
            return Ok(());
        };
        let rank = plan.rank_of(self.entry.strand, &self.entry.key);
        sort.write_key(self.document, out)?;
        match plan.direction {
            _ if !plan.is_sorted => encode_key(field(self.document, "_id").unwrap_or(RawBsonRef::Null), out),
            Direction::Forward => out.extend_from_slice(rank),
            Direction::Backward => out.extend(rank.iter().map(|byte| !byte)),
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
    pub record: Slice,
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
