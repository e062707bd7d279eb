//! Inserts a batch of documents.

use std::sync::Arc;

use bson::raw::RawDocument;
use bytes::Bytes;
use shardine_catalog::shard_key_of;
use shardine_protocol::Handle;
use shardine_protocol::control::{AppliedStatement, SessionRecord};
use shardine_protocol::write::{Failure, Insert, Recall, Reservation};
use shardine_replica::Origin;
use shardine_wire::{Doc, Result};

use super::capped::evict;
use super::validation::{DetailBudget, check_valid};
use crate::shard::{STEP_BYTES, STEP_DOCUMENTS, Shard};
use crate::store::{Collection, Placed, Store, layout};

/// An insert's attempts are of the whole batch, so they go by a number that no statement has.
const WHOLE_BATCH: u32 = u32::MAX;

impl Handle<Recall> for Shard {
    async fn handle(self: &Arc<Self>, Recall { scope, retry, attempt }: Recall) -> Result<Vec<u32>> {
        self.commit(|store| {
            store.collections.get(scope.collection)?.resolve(&scope)?;
            store.sessions.begin_attempt(retry, WHOLE_BATCH, attempt)?;
            Ok(store.sessions.applied(retry)?.keys().copied().collect())
        })
        .await
    }
}

impl Handle<Insert> for Shard {
    async fn handle(self: &Arc<Self>, request: Insert) -> Result<Vec<Failure>> {
        let mut pending = request.numbers.iter().copied().zip(request.documents.clone()).peekable();
        let (mut failures, mut budget, mut is_over_cap) = (Vec::new(), DetailBudget::default(), false);
        let _admitted = self.tenure.admit_write()?;
        loop {
            let room = self.tenure.wait_for_room().await;
            let (is_last, commit) = self.write(|store| {
                let used = match request.reservation {
                    Some(Reservation::Use(token)) => Some(token),
                    _ => None,
                };
                store.reservations.exempt(used);
                is_over_cap |= insert_some(store, &request, &room, &mut pending, &mut failures, &mut budget);
                store.reservations.exempt(None);
                let is_last = pending.peek().is_none() || request.ordered && !failures.is_empty();
                if let Some(token) = used.filter(|_| is_last) {
                    store.reservations.release(token);
                }
                is_last
            });
            if is_last {
                commit.await?;
                if is_over_cap {
                    _ = Box::pin(self.trim(request.collection)).await;
                }
                return Ok(failures);
            }
            tokio::task::yield_now().await;
        }
    }
}

/// Returns whether a capped collection is left beyond its limits.
fn insert_some(
    store: &mut Store,
    request: &Insert,
    room: &Result<()>,
    pending: &mut impl Iterator<Item = (u32, Doc)>,
    failures: &mut Vec<Failure>,
    budget: &mut DetailBudget,
) -> bool {
    let mut collection = store.collections.get(request.collection);
    if let Some((retry, attempt)) = request.retry.zip(request.attempt) {
        collection = store.sessions.check_attempt(retry, WHOLE_BATCH, attempt).and(collection);
    }
    let is_retry = request.retry.map_or(Ok(false), |retry| store.sessions.applied(retry).map(|done| !done.is_empty()));
    let (mut statements, mut bytes, mut is_over_cap) = (Vec::new(), 0, false);
    for (number, document) in pending.take(STEP_DOCUMENTS) {
        let mut insert = || {
            let collection = collection.as_ref().map_err(Clone::clone)?;
            if let Some(retry) = request.retry.filter(|_| !matches!(is_retry, Ok(false)))
                && store.sessions.applied(retry)?.contains_key(&number)
            {
                return Ok(());
            }
            room.clone()?;
            let position = place(store, collection, &document)?;
            if !request.bypasses_validation {
                check_valid(&collection.spec, None, &document)?;
            }
            let new = Placed { position: &position, document: &document };
            if let Some(Reservation::Take(token)) = request.reservation {
                return store.reserve(collection, new, token);
            }
            store.put(collection, None, Some(new), Origin::Client)?;
            is_over_cap = is_over_cap || evict(store, collection).unwrap_or(true);
            if request.retry.is_some() {
                let shard_key = Bytes::copy_from_slice(layout::shard_key_at(&position));
                statements.push(AppliedStatement { number, shard_key, written: None });
            }
            Ok(())
        };
        failures.extend(insert().err().map(|error| Failure { number, error: budget.admit(error) }));
        bytes += document.size();
        if bytes >= STEP_BYTES || request.ordered && !failures.is_empty() {
            break;
        }
    }
    if let Some((retry, collection)) = request.retry.zip(collection.ok()) {
        store.sessions.record(SessionRecord { retry, collection: collection.spec.uuid, statements });
    }
    is_over_cap
}

fn place(store: &Store, collection: &Collection, document: &RawDocument) -> Result<Vec<u8>> {
    let position = store.new_position(shard_key_of(&collection.spec.key, document)?)?;
    collection.check_writable(&position)?;
    Ok(position)
}
