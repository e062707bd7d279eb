//! Moves a chunk from its donor to a recipient, while both serve.
//!
//! The recipient copies the range and follows its changes. The donor then fences writes to it, the recipient takes the
//! last changes, and the catalog commits. Settling lifts the fence, and tells both shards who owns the range.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bson::raw::cstr;
use bson::rawdoc;
use shardine_catalog::{Bound, ShardId, Span};
use shardine_protocol::Handle;
use shardine_protocol::admin::{MigrationTimes, Move, MoveInProgress, Target, WhichChunk, WhichToMove};
use shardine_protocol::control::{ChangeId, Fence, Phase, Receive, Size};
use shardine_wire::{Result, bail, error};

use super::Cause;
use super::chunks::Claimed;
use super::shards::check_open;
use crate::change::participants;
use crate::node::{Node, now_millis};

/// Enough for a router that is scraped once a minute to time every migration.
const TIMES_KEPT: usize = 1000;

/// A recipient that has gone silent holds up the donor's writes no longer than this.
const FENCE_PATIENCE: Duration = Duration::from_secs(10);

impl Handle<Move> for Node {
    async fn handle(self: &Arc<Self>, Move { target, which, to }: Move) -> Result<()> {
        let to = self.catalog().cluster.shard_named(&to)?;
        match which {
            WhichToMove::Chunk(which) => self.move_chunk(&target, &which, to, Cause::User).await,
            WhichToMove::Range { min, max } => self.move_range(&target, min, max, to).await,
        }
    }
}

impl Node {
    pub async fn move_chunk(
        self: &Arc<Self>,
        target: &Target,
        which: &WhichChunk,
        to: ShardId,
        cause: Cause,
    ) -> Result<()> {
        self.migrate(&self.claim_chunk(target, which, Some(to)).await?, to, cause).await
    }

    async fn move_range(
        self: &Arc<Self>,
        target: &Target,
        min: Option<Bound>,
        max: Option<Bound>,
        to: ShardId,
    ) -> Result<()> {
        let inside = match (&min, &max) {
            (Some(min), _) => min.key.clone(),
            (None, Some(max)) => {
                let collection = self.targeted(target)?;
                let chunks = collection.chunks.chunks();
                chunks[chunks.partition_point(|chunk| chunk.min.key < max.key).saturating_sub(1)].min.key.clone()
            }
            (None, None) => bail!(InvalidOptions, "moveRange needs min, max or both"),
        };
        let mut chunk = self.claim_chunk(target, &WhichChunk::Holding(inside), Some(to)).await?;
        let whole = chunk.span();
        let span = Span::new(min.unwrap_or_else(|| whole.min.clone()), max.unwrap_or_else(|| whole.max.clone()))?;
        if span.max.key > whole.max.key {
            bail!(11089203, "{span} is not within one chunk: it reaches beyond {whole}");
        }
        if chunk.shard() != to {
            check_open(&self.catalog().cluster, to)?;
            self.split(&chunk, vec![span.min.clone(), span.max], Cause::User).await?;
            chunk.collection = self.targeted(target)?;
            chunk.position = chunk.collection.chunks.position_of(&span.min.key);
        }
        self.migrate(&chunk, to, Cause::User).await
    }

    async fn migrate(self: &Arc<Self>, chunk: &Claimed, recipient: ShardId, cause: Cause) -> Result<()> {
        let (cluster, donor, span) = (self.catalog().cluster.clone(), chunk.shard(), chunk.span());
        let spec = &chunk.collection.spec;
        if donor == recipient {
            return Ok(());
        }
        check_open(&cluster, recipient)?;
        let (from, to) = (cluster.shard_name(donor), cluster.shard_name(recipient));
        let (min, max) = (&span.min.document, &span.max.document);
        let mut details = rawdoc! { "min": min, "max": max, "from": from, "to": to };
        self.log("moveChunk.start", &spec.namespace, details.clone());
        self.activity.lock().moves.push(MoveInProgress {
            namespace: spec.namespace.clone(),
            span: span.clone(),
            donor: from.to_owned(),
            recipient: to.to_owned(),
            started_millis: now_millis(),
            by_balancer: cause == Cause::Balancer,
        });

        let started = Instant::now();
        let both = participants([donor, recipient], spec.id, Some(span.range()));
        let outcome = self.change(&chunk.held, both, |change| self.hand_over(change, chunk, recipient)).await;

        let mut activity = self.activity.lock();
        activity.moves.retain(|other| other.namespace != spec.namespace || other.span != span);
        match &outcome {
            Ok((size, fenced_at)) => {
                activity.migrations += 1;
                activity.migrated_bytes += size.bytes as u64;
                let times = &mut activity.latest_migrations;
                times.push(MigrationTimes { total: started.elapsed(), fenced: fenced_at.elapsed() });
                times.drain(..times.len().saturating_sub(TIMES_KEPT));
                details.append(cstr!("counts"), rawdoc! { "cloned": size.documents, "clonedBytes": size.bytes });
                details.append(cstr!("fencedMillis"), fenced_at.elapsed().as_secs_f64() * 1000.0);
                self.log("moveChunk.commit", &spec.namespace, details.clone());
            }
            Err(error) => {
                activity.failed_migrations += 1;
                details.append(cstr!("errmsg"), error.message());
            }
        }
        details.append(cstr!("note"), if outcome.is_ok() { "success" } else { "aborted" });
        self.log("moveChunk.from", &spec.namespace, details);
        outcome.map(drop)
    }

    /// Returns what was moved, and when the fence went up.
    async fn hand_over(&self, change: ChangeId, chunk: &Claimed, recipient: ShardId) -> Result<(Size, Instant)> {
        let (spec, range) = (&chunk.collection.spec, chunk.span().range());
        let donor = self.catalog().cluster.shard(chunk.shard())?.clone();
        let mut receive = Receive { change, spec: spec.clone(), range: range.clone(), donor, phase: Phase::Copy };
        self.call(recipient, &receive).await?;
        let fenced_at = Instant::now();
        receive.phase = Phase::Finish;
        let finish = async {
            self.call(chunk.shard(), &Fence { change, collection: spec.id, range }).await?;
            self.call(recipient, &receive).await
        };
        let size = tokio::time::timeout(FENCE_PATIENCE, finish).await;
        let size = size.map_err(|_| error!(ExceededTimeLimit, "a shard did not answer while writes were held"))??;
        self.edit_collection(&spec.namespace, |collection, cluster| {
            check_open(cluster, recipient)?;
            let position = collection.chunks.position_of(&receive.range.start);
            collection.chunks.reassign(position, recipient, self.clock.tick());
            Ok(())
        })
        .await?;
        Ok((size, fenced_at))
    }
}
