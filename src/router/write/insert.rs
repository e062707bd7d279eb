//! Inserts a batch on all of its shards at once, even when it is ordered.
//!
//! An ordered batch takes two rounds. In the first, each shard finds the first of its documents that would fail, and
//! holds the unique keys of those before it. The second writes everything that comes before the earliest failure.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::{join_all, try_join_all};
use shardine_catalog::{Collection, ShardId, shard_key_of};
use shardine_protocol::write::{Failure, Insert, Recall, Reservation, Retry};
use shardine_query::{RangeSet, check_storable, prepare_insert};
use shardine_wire::{ClusterTime, Code, Doc, DocListBuilder, Error, Result};

use super::Writing;
use crate::router::routing::{Lane, Patience, may_resend, route};

/// A larger request goes by the bulk connection.
const QUICK_BYTES_MAX: usize = 64 * 1024;

#[derive(Default)]
pub struct Inserted {
    pub count: usize,
    pub failures: Vec<Failure>,
}

/// A document, its place in the client's batch, and its owner in this round.
struct Routed {
    number: u32,
    document: Doc,
    shard: ShardId,
}

/// What the requests of one round share.
#[derive(Clone, Copy)]
struct Round<'a> {
    collection: &'a Collection,
    attempt: Option<ClusterTime>,
}

impl Writing<'_> {
    pub async fn insert(&self, documents: Vec<Doc>, keeps_empty_timestamps: bool) -> Result<Inserted> {
        self.insert_numbered((0..).zip(documents).collect(), keeps_empty_timestamps).await
    }

    /// The numbers, which ascend, are the documents' places in the client's batch.
    pub async fn insert_numbered(&self, documents: Vec<(u32, Doc)>, keeps_empty_timestamps: bool) -> Result<Inserted> {
        let mut inserted = Inserted::default();
        let mut pending: Vec<(u32, Doc)> = Vec::with_capacity(documents.len());
        for &(number, ref document) in &documents {
            match storable(document, keeps_empty_timestamps) {
                Ok(document) => pending.push((number, document)),
                Err(error) => inserted.failures.push(Failure { number, error }),
            }
            if self.is_ordered && !inserted.failures.is_empty() {
                break;
            }
        }
        let (mut patience, mut is_contended) = (Patience::default(), false);
        while !pending.is_empty() {
            let before = inserted.count;
            let round = async {
                let collection = self.router.routing.collection_or_create(&self.namespace).await?;
                let has_new_key = |(number, stored): &(u32, Doc)| {
                    let place = documents.partition_point(|(other, _)| other < number);
                    let (given, key) = (&documents[place].1, &collection.spec.key);
                    given != stored && shard_key_of(key, given).ok() != shard_key_of(key, stored).ok()
                };
                let attempt = match self.retry.filter(|_| pending.iter().any(has_new_key)) {
                    Some(retry) => {
                        Box::pin(self.recall(&collection, retry, &mut pending, &mut inserted)).await.map(Some)
                    }
                    None => Ok(None),
                };
                let refusal = match attempt {
                    Ok(attempt) => {
                        let round = Round { collection: &collection, attempt };
                        self.insert_round(round, &mut pending, is_contended, &mut inserted).await
                    }
                    Err(error) if may_resend(&error, true) => Some(error),
                    Err(error) => return Err(error),
                };
                let Some(refusal) = refusal else { return Ok(false) };
                let is_stuck = inserted.count == before && refusal.code() == Code::WriteConflict;
                if inserted.count > before {
                    patience.renew();
                }
                Box::pin(patience.wait(&self.router.routing, refusal)).await.map(|()| is_stuck)
            };
            match round.await {
                Ok(is_stuck) => is_contended = is_stuck,
                Err(error) => {
                    let error = self.give_up(error)?;
                    inserted
                        .failures
                        .extend(pending.drain(..).map(|(number, _)| Failure { number, error: error.clone() }));
                }
            }
        }
        inserted.failures.sort_by_key(|failure| failure.number);
        if self.is_ordered {
            inserted.failures.truncate(1);
        }
        Ok(inserted)
    }

    /// Takes out of `pending` what an earlier attempt stored, on whichever shard. Returns the name of this attempt.
    async fn recall(
        &self,
        collection: &Collection,
        retry: Retry,
        pending: &mut Vec<(u32, Doc)>,
        inserted: &mut Inserted,
    ) -> Result<ClusterTime> {
        let attempt = self.router.clock.tick();
        let ask =
            |(shard, scope)| async move { self.ask_shard(shard, Lane::Quick, &Recall { scope, retry, attempt }).await };
        let asked: Vec<_> = route(collection, RangeSet::all()).into_iter().map(ask).collect();
        let stored: BTreeSet<u32> = try_join_all(asked).await?.into_iter().flatten().collect();
        inserted.count += pending.extract_if(.., |(number, _)| stored.contains(number)).count();
        Ok(attempt)
    }

    /// Leaves in `pending` what is still to be sent. Returns why, if a shard refused.
    async fn insert_round(
        &self,
        round: Round<'_>,
        pending: &mut Vec<(u32, Doc)>,
        is_contended: bool,
        inserted: &mut Inserted,
    ) -> Option<Error> {
        let collection = round.collection;
        let mut routed = Vec::with_capacity(pending.len());
        for (number, document) in pending.drain(..) {
            match shard_key_of(&collection.spec.key, &document) {
                Ok(key) => routed.push(Routed { number, document, shard: collection.chunks.owner_of(&key) }),
                Err(error) => {
                    inserted.failures.push(Failure { number, error });
                    if self.is_ordered {
                        break;
                    }
                }
            }
        }
        let first_run = routed.iter().take_while(|one| one.shard == routed[0].shard).count();
        self.router.metrics.count_routed(1 + usize::from(first_run < routed.len()));
        let (sent, mut failures) = if !self.is_ordered {
            (routed.len(), self.send(round, &routed, &routed, None).await)
        } else if first_run == routed.len() || is_contended {
            // Two batches can each hold a key that the other needs first. Going shard by shard holds none.
            let failures = self.send(round, &routed[..first_run], &routed[..first_run], None).await;
            (
                failures
                    .first()
                    .map_or(first_run, |failure| routed.partition_point(|one| one.number <= failure.number)),
                failures,
            )
        } else {
            Box::pin(self.send_reserved(round, &routed)).await
        };
        inserted.count += sent - failures.len();

        let (mut refusal, mut has_failed) = (None, false);
        failures.reverse();
        for (place, Routed { number, document, .. }) in routed.into_iter().enumerate() {
            match failures.pop_if(|failure| failure.number == number) {
                Some(failure) if may_resend(&failure.error, self.retry.is_some()) => {
                    refusal = Some(failure.error);
                    pending.push((number, document));
                }
                Some(failure) => {
                    has_failed = true;
                    inserted.failures.push(failure);
                }
                None if place >= sent && !has_failed => pending.push((number, document)),
                None => {}
            }
        }
        refusal
    }

    /// Returns how many documents, from the first, were written or failed, and the failures among them in order.
    async fn send_reserved(&self, round: Round<'_>, routed: &[Routed]) -> (usize, Vec<Failure>) {
        let token = rand::random();
        let mut foreseen = self.send(round, routed, routed, Some(Reservation::Take(token))).await;
        foreseen.truncate(1);
        let safe =
            foreseen.first().map_or(routed.len(), |failure| routed.partition_point(|one| one.number < failure.number));
        let failures = self.send(round, routed, &routed[..safe], Some(Reservation::Use(token))).await;
        // A move may refuse some after all. They are sent again, and the foreseen failure is then met again.
        if failures.is_empty() { (safe + foreseen.len(), foreseen) } else { (safe, failures) }
    }

    /// Sends each shard of `involved` its part of `documents`. Returns the failures in order.
    async fn send(
        &self,
        Round { collection, attempt }: Round<'_>,
        involved: &[Routed],
        documents: &[Routed],
        reservation: Option<Reservation>,
    ) -> Vec<Failure> {
        let mut parts: BTreeMap<ShardId, (Vec<u32>, DocListBuilder)> = BTreeMap::new();
        for (place, Routed { number, document, shard }) in involved.iter().enumerate() {
            let (numbers, list) = parts.entry(*shard).or_default();
            if place < documents.len() {
                numbers.push(*number);
                list.push(document);
            }
        }
        let ordered = self.is_ordered && !matches!(reservation, Some(Reservation::Use(_)));
        let send_part = async |(shard, (numbers, list)): (ShardId, (Vec<u32>, DocListBuilder))| {
            let lane = if list.size() > QUICK_BYTES_MAX { Lane::Bulk } else { Lane::Quick };
            let (collection, retry, documents) = (collection.spec.id, self.retry, list.finish());
            let bypasses_validation = self.bypasses_validation;
            let request =
                Insert { collection, retry, ordered, bypasses_validation, numbers, documents, reservation, attempt };
            self.ask_shard(shard, lane, &request).await.unwrap_or_else(|error| {
                let failed = request.numbers.iter().take(if ordered { 1 } else { usize::MAX });
                failed.map(|number| Failure { number: *number, error: error.clone() }).collect()
            })
        };
        let mut failures: Vec<Failure> =
            join_all(parts.into_iter().map(send_part)).await.into_iter().flatten().collect();
        failures.sort_by_key(|failure| failure.number);
        failures
    }
}

fn storable(document: &Doc, keeps_empty_timestamps: bool) -> Result<Doc> {
    let document = prepare_insert(document, keeps_empty_timestamps)?.map_or_else(|| document.clone(), Doc::from);
    check_storable(&document).map(|()| document)
}
