//! A write to every matching document, exactly once.
//!
//! Documents are written in the order of their positions, which neither this write nor a move changes. So wherever a
//! move interrupts it, one position says what is done, and the router sends only the rest to the new owner.

use std::ops::ControlFlow;
use std::sync::Arc;

use shardine_protocol::Scope;
use shardine_protocol::write::Outcome;
use shardine_query::{KeyRange, RangeSet};
use shardine_replica::View;
use shardine_wire::link::Caller;
use shardine_wire::{ClusterTime, Result, error};

use super::modify::Write;
use crate::read::{Match, Reading, Selector, Source, Visitor};
use crate::shard::{STEP_BYTES, STEP_DOCUMENTS, Shard};
use crate::store::{Existing, Store, layout};

/// Bounds the positions held at once. An index that leads to more gives way to a scan, which needs no sorting.
const POSITIONS_MAX: usize = 256 * 1024;

/// A match's position, and the commit time of the version that matched.
type Found = (Vec<u8>, Option<ClusterTime>);

struct Positions(Vec<Found>);

fn commit_time(record: &[u8]) -> Option<ClusterTime> {
    record.first_chunk().map(|time| ClusterTime(u64::from_be_bytes(*time)))
}

impl Visitor for Positions {
    fn visit(&mut self, found: &Match) -> Result<ControlFlow<()>> {
        self.0.push((found.position.to_vec(), commit_time(found.record)));
        Ok(if self.0.len() < POSITIONS_MAX { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }
}

impl Shard {
    pub(super) async fn modify_many(self: &Arc<Self>, write: &Write, outcome: &mut Outcome) -> Result<()> {
        // An earlier statement of the same batch may still be in flight, and a scan sees only what is committed.
        self.barrier().await?;
        let mut reading = self.read(&write.scope)?;
        let in_progress = reading.collection.multi_writes.clone().try_read_owned();
        let _in_progress = in_progress.map_err(|_| error!(WriteConflict, "the collection's key is being changed"))?;
        let mut remaining = Scope { ranges: reading.ranges.clone(), sole: true, ..write.scope };
        let mut may_use_index = true;
        loop {
            let Reading { collection, ranges, snapshot } = reading;
            let plan = match may_use_index {
                true => write.criteria.plan(&snapshot, &collection, &ranges, false)?,
                false => write.criteria.planner(&collection, &ranges, false).by_records(),
            };
            let is_in_order = plan.is_in_position_order();
            let selector = Selector::new(write.criteria.clone(), plan, ranges, None);
            let search = selector.run(self, &collection, snapshot, write.deadline, Positions(Vec::new()));
            let (_, Positions(mut positions), is_last) = search.await?;
            if is_last || is_in_order {
                positions.sort_unstable();
                positions.dedup_by(|a, b| a.0 == b.0);
                self.modify_each(write, &positions, outcome).await?;
            }
            if is_last {
                break;
            }
            let done = KeyRange { start: Vec::new(), end: outcome.done_below.to_vec() };
            remaining.ranges = remaining.ranges.subtract(&RangeSet::from(done));
            (reading, may_use_index) = (self.read(&remaining)?, false);
        }
        if outcome.written.matched == 0 {
            outcome.done_below.clear();
            self.tenure.wait_for_room().await?;
            let upsert = |store: &mut Store| write.upsert(store, &*store.collections.get(write.scope.collection)?);
            outcome.written = self.write(upsert).0?;
        }
        Ok(())
    }

    async fn modify_each(&self, write: &Write, positions: &[Found], outcome: &mut Outcome) -> Result<()> {
        let mut pending = positions.iter().peekable();
        while pending.peek().is_some() {
            write.deadline.check().and(Caller::current().check())?;
            self.tenure.wait_for_room().await?;
            self.write(|store| modify_some(store, write, &mut pending, outcome)).0?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}

fn modify_some<'a>(
    store: &mut Store,
    write: &Write,
    pending: &mut impl Iterator<Item = &'a Found>,
    outcome: &mut Outcome,
) -> Result<()> {
    let collection = store.collections.get(write.scope.collection)?;
    let mut bytes = 0;
    for (position, time) in pending.take(STEP_DOCUMENTS) {
        // First, since a document that is missing may only have moved.
        collection.check_writable(position)?;
        // A filter may be random, so only a newer version is tried again.
        if let Some(record) = store.writer.get(&collection.records.key(position))?
            && (commit_time(&record) == *time || write.criteria.filter.matches(layout::document_in(&record)?)?)
        {
            let written = write.apply(store, &collection, Existing { position, value: &record })?;
            outcome.written.matched += written.matched;
            outcome.written.modified += written.modified;
            bytes += record.len();
        }
        outcome.done_below = layout::successor(position).into();
        if bytes >= STEP_BYTES {
            break;
        }
    }
    Ok(())
}
