//! A write to at most one document, and the probe that picks its shard when the filter does not.

use std::sync::Arc;

use bytes::Bytes;
use shardine_protocol::write::{Probe, Probed, Written};
use shardine_protocol::{Handle, Scope};
use shardine_replica::View;
use shardine_wire::Result;

use super::modify::Write;
use crate::read::{Criteria, First, FirstMatch, INLINE_KEYS, Progress, Reading, Selector, Source};
use crate::shard::{Deadline, Shard};
use crate::store::{Existing, Store, layout};

/// How a statement's document is found.
enum Search {
    /// In the same hold of the lock as the write, which makes the two atomic.
    Inline,
    /// That took too long, and a scan of committed data found this. It may have changed since.
    Done(Option<FirstMatch>),
}

impl Shard {
    pub(super) async fn modify_one(self: &Arc<Self>, write: &Write) -> Result<Written> {
        let (mut search, room) = (Search::Inline, self.tenure.wait_for_room().await);
        loop {
            let (written, commit) = self.write(|store| attempt(store, write, &room, search));
            if let Some(written) = written? {
                return Ok(written);
            }
            // The scan must see whatever spoiled the last find.
            commit.await?;
            search = Search::Done(Box::pin(self.find_first(&write.scope, &write.criteria, write.deadline)).await?);
        }
    }

    async fn find_first(
        self: &Arc<Self>,
        scope: &Scope,
        criteria: &Arc<Criteria>,
        deadline: Deadline,
    ) -> Result<Option<FirstMatch>> {
        let Reading { collection, ranges, snapshot } = self.read(scope)?;
        let plan = criteria.plan(&snapshot, &collection, &ranges, true)?;
        let selector = Selector::new(criteria.clone(), plan, ranges, None);
        Ok(selector.run(self, &collection, snapshot, deadline, First::default()).await?.1.0)
    }
}

/// `None` asks for a scan.
fn attempt(store: &mut Store, write: &Write, room: &Result<()>, search: Search) -> Result<Option<Written>> {
    if let Some(retry) = write.retry {
        if let Some(written) = store.sessions.recall(retry, write.statement.number)? {
            return Ok(Some(written));
        }
        if let Some(attempt) = write.statement.attempt {
            store.sessions.check_attempt(retry, write.statement.number, attempt)?;
        }
    }
    // Only now, so that a retry of what was applied is never told that it failed.
    room.clone()?;
    let collection = store.collections.get(write.scope.collection)?;
    let ranges = collection.resolve(&write.scope)?;
    let found = match search {
        Search::Inline => {
            let plan = write.criteria.plan(&store.writer, &collection, &ranges, true)?;
            let (mut selector, mut first) =
                (Selector::new(write.criteria.clone(), plan, ranges, None), First::default());
            if selector.advance(&store.writer, INLINE_KEYS, &mut first)? == Progress::OutOfKeys {
                return Ok(None);
            }
            first.0
        }
        Search::Done(Some(found)) => match store.writer.get(&collection.records.key(&found.position))? {
            Some(record)
                if record == found.record || write.criteria.filter.matches(layout::document_in(&record)?)? =>
            {
                Some(FirstMatch { record, ..found })
            }
            _ => return Ok(None),
        },
        Search::Done(None) => None,
    };
    match found {
        Some(found) => write.apply(store, &collection, Existing { position: &found.position, value: &found.record }),
        None => write.upsert(store, &collection),
    }
    .map(Some)
}

impl Handle<Probe> for Shard {
    async fn handle(self: &Arc<Self>, probe: Probe) -> Result<Probed> {
        if let Some((retry, number, attempt)) = probe.retry {
            let applied = self.commit(|store| {
                // Only while the shard owns its part of the scope is it sure to have that part's records.
                store.collections.get(probe.scope.collection)?.resolve(&probe.scope)?;
                store.sessions.begin_attempt(retry, number, attempt)?;
                store.sessions.recall(retry, number)
            });
            if let Some(written) = applied.await? {
                return Ok(Probed::Applied(written));
            }
        }
        let criteria = Criteria::compile(probe.selection)?;
        let found = self.find_first(&probe.scope, &criteria, Deadline::after(probe.time_limit)).await?;
        Ok(found.map_or(Probed::Nothing, |found| Probed::Candidate {
            shard_key: Bytes::copy_from_slice(layout::shard_key_at(&found.position)),
            merge_key: found.merge_key.into(),
        }))
    }
}
