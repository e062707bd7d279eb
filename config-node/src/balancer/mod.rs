//! Splits, moves and merges chunks by itself. It wakes when a size or the catalog changes, or when a job ends.

mod policy;
mod sizes;
mod survey;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bson::rawdoc;
use bytes::Bytes;
use shardine_catalog::{CollectionId, ShardId, Span};
use shardine_protocol::Handle;
use shardine_protocol::admin::{Compliance, Event, ExplainBalance, Target, WhichChunk};
use shardine_wire::{ClusterTime, Code, Error, Result};
use tokio::sync::OwnedRwLockReadGuard;
use tokio::task::JoinSet;

use crate::commands::Cause;
use crate::node::Node;
pub use sizes::Sizes;
use survey::{Survey, Upkeep};

/// Nothing announces that the active window has opened, or that a cut made by hand may now be merged away.
const IDLE_WAKE: Duration = Duration::from_secs(10);
/// How long the shards of a failed job are left alone, so that one that is down does not fill the log.
const FAILURE_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Slot {
    /// A shard takes part in one of the balancer's moves at a time.
    Moving(ShardId),
    Upkeep(CollectionId, ShardId),
}

struct Finished {
    slots: Vec<Slot>,
    outcome: Result<()>,
}

#[derive(Default)]
struct Balancer {
    jobs: JoinSet<Finished>,
    /// Each slot that is in use, or that is paused until some time.
    taken: HashMap<Slot, Option<Instant>>,
    /// The size at which each jumbo chunk was last examined.
    jumbo_bytes: HashMap<(CollectionId, Bytes), u64>,
    /// When the present run of moves began, and how many it has made.
    round: Option<(Instant, i32)>,
}

impl Node {
    pub async fn balance(self: &Arc<Self>) {
        let (mut balancer, mut catalog) = (Balancer::default(), self.watch_catalog());
        loop {
            let permit = Arc::new(self.balancing.clone().read_owned().await);
            balancer.start_jobs(self, &permit);
            drop(permit);
            let is_paused = balancer.taken.values().any(Option::is_some);
            tokio::select! {
                Some(Ok(finished)) = balancer.jobs.join_next() => balancer.finish(self, finished),
                () = self.sizes.changed.notified() => {}
                _ = catalog.changed() => {}
                () = tokio::time::sleep(if is_paused { FAILURE_PAUSE } else { IDLE_WAKE }) => {}
            }
        }
    }

    async fn keep_up(self: &Arc<Self>, target: &Target, upkeep: Upkeep) -> Result<()> {
        let claim = async |span: Span| self.claim_chunk(target, &WhichChunk::Exactly(span), None).await;
        match upkeep {
            Upkeep::SplitAtZoneEdges(span, edges) => self.split(&claim(span).await?, edges, Cause::Balancer).await,
            Upkeep::Split(span, pieces) => {
                let chunk = claim(span).await?;
                let points = self.find_split_points(&chunk, pieces).await?;
                match points.is_empty() {
                    true => self.mark_jumbo(&chunk, true).await,
                    false => self.split(&chunk, points, Cause::Balancer).await,
                }
            }
            Upkeep::ClearJumbo(span) => self.mark_jumbo(&claim(span).await?, false).await,
            Upkeep::Merge(span) => self.merge(target, &span).await,
        }
    }
}

impl Balancer {
    fn start_jobs(&mut self, node: &Arc<Node>, permit: &Arc<OwnedRwLockReadGuard<()>>) {
        let now = Instant::now();
        self.taken.retain(|_, paused_until| paused_until.is_none_or(|until| until > now));
        // In this order, a move that ends meanwhile is in one or in both.
        let in_progress = node.activity.lock().moves.clone();
        let catalog = node.catalog();
        let live: HashSet<CollectionId> = catalog.collections.values().map(|collection| collection.spec.id).collect();
        self.jumbo_bytes.retain(|(id, _), _| live.contains(id));

        for collection in catalog.collections.values() {
            let (id, map) = (collection.spec.id, &collection.chunks);
            let bytes = node.sizes.of(collection);
            let survey = Survey::new(&catalog.cluster, collection, bytes.clone(), ClusterTime::wall());
            let mut upkeep = survey.splits(|min, bytes| self.jumbo_bytes.get(&(id, min.key.clone())) == Some(&bytes));
            let moves = survey.why_paused().is_none().then(|| survey.moves(&in_progress)).flatten();
            if moves.as_ref().is_some_and(Vec::is_empty) && upkeep.is_empty() && in_progress.is_empty() {
                upkeep = survey.merges();
            }
            for (shard, upkeep) in upkeep {
                if !self.take(&[Slot::Upkeep(id, shard)]) {
                    continue;
                }
                if let Upkeep::Split(span, _) = &upkeep
                    && let position = map.position_of(&span.min.key)
                    && map.chunks()[position].jumbo
                {
                    self.jumbo_bytes.insert((id, span.min.key.clone()), bytes[position].unwrap_or(0));
                }
                let (node, target) = (node.clone(), Target::of(collection));
                let slots = vec![Slot::Upkeep(id, shard)];
                self.jobs.spawn(async move { Finished { slots, outcome: node.keep_up(&target, upkeep).await } });
            }
            for planned in moves.into_iter().flatten() {
                let (position, recipient) = (planned.position, planned.recipient);
                let slots = [Slot::Moving(map.chunks()[position].shard), Slot::Moving(recipient)];
                if survey.awaits_split(position) || !self.take(&slots) {
                    continue;
                }
                self.round.get_or_insert((now, 0));
                let (node, target, permit) = (node.clone(), Target::of(collection), permit.clone());
                let which = WhichChunk::Exactly(map.span_of(position));
                self.jobs.spawn(async move {
                    let outcome = node.move_chunk(&target, &which, recipient, Cause::Balancer).await;
                    drop(permit);
                    Finished { slots: slots.into(), outcome }
                });
            }
        }
        if !self.taken.keys().any(|slot| matches!(slot, Slot::Moving(_))) {
            self.end_round(node, None);
        }
    }

    fn take(&mut self, slots: &[Slot]) -> bool {
        let are_free = !slots.iter().any(|slot| self.taken.contains_key(slot));
        if are_free {
            self.taken.extend(slots.iter().map(|slot| (*slot, None)));
        }
        are_free
    }

    fn finish(&mut self, node: &Node, Finished { slots, outcome }: Finished) {
        let was_move = matches!(slots[0], Slot::Moving(_));
        if let Some((_, moved)) = self.round.as_mut().filter(|_| was_move && outcome.is_ok()) {
            *moved += 1;
        }
        // These say that the chunk changed while the job waited for its turn, so the next survey decides anew.
        match outcome.err().filter(|error| !matches!(error.code(), Code::StaleConfig | Code::NoSuchChunk)) {
            None => slots.iter().for_each(|slot| _ = self.taken.remove(slot)),
            Some(error) => {
                tracing::warn!(%error, "a job of the balancer failed");
                self.taken.extend(slots.iter().map(|slot| (*slot, Some(Instant::now() + FAILURE_PAUSE))));
                if was_move {
                    self.end_round(node, Some(error));
                }
            }
        }
    }

    fn end_round(&mut self, node: &Node, failure: Option<Error>) {
        let Some((started, moved)) = self.round.take() else { return };
        node.activity.lock().balancer_rounds += 1;
        let mut details = rawdoc! {
            "executionTimeMillis": started.elapsed().as_millis() as i64,
            "chunksMoved": moved,
            "errorOccurred": failure.is_some(),
            // The spelling that mongosh reads.
            "errorOccured": failure.is_some(),
        };
        if let Some(error) = failure {
            details.append(bson::raw::cstr!("errmsg"), error.message());
        }
        node.log(Event::BALANCER_ROUND, "", details);
    }
}

impl Handle<ExplainBalance> for Node {
    async fn handle(self: &Arc<Self>, ExplainBalance { namespace }: ExplainBalance) -> Result<Compliance> {
        let catalog = self.catalog();
        let collection = catalog.sharded(&namespace)?;
        let bytes = self.fresh_sizes(collection).await;
        Ok(Survey::new(&catalog.cluster, collection, bytes, ClusterTime::wall()).compliance())
    }
}
