//! Splitting and merging chunks. Neither moves a document, or makes any router's map stale.

use std::ops::Range;
use std::sync::Arc;

use bson::rawdoc;
use shardine_catalog::{Bound, ChunkMap, Collection, ShardId, Span, Zones};
use shardine_protocol::Handle;
use shardine_protocol::admin::{ClearJumbo, Merge, Split, SplitAt, Target, WhichChunk, WhichToMerge};
use shardine_protocol::control::FindSplitPoints;
use shardine_query::{KeyPattern, KeyRange};
use shardine_wire::{Doc, Result, bail, error};

use crate::change::participants;
use crate::locks::{Claim, Held};
use crate::node::Node;

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    User,
    Balancer,
}

/// One chunk, which nothing else changes while this lives.
pub struct Claimed {
    pub held: Held,
    pub collection: Arc<Collection>,
    pub position: usize,
}

impl Claimed {
    pub fn shard(&self) -> ShardId {
        self.collection.chunks.chunks()[self.position].shard
    }

    pub fn span(&self) -> Span {
        self.collection.chunks.span_of(self.position)
    }
}

fn locate(map: &ChunkMap, which: &WhichChunk) -> Result<usize> {
    match which {
        WhichChunk::Holding(key) => Ok(map.position_of(key)),
        WhichChunk::Exactly(span) => {
            let positions = map.exactly(span).filter(|positions| positions.len() == 1);
            positions
                .map(|positions| positions.start)
                .ok_or_else(|| error!(NoSuchChunk, "no chunk has the bounds {span}"))
        }
    }
}

/// The points that a shard found, but for any that counts as an end of the key space.
pub fn inner_bounds(key: &KeyPattern, points: &[Doc]) -> Result<Vec<Bound>> {
    let mut bounds = points.iter().map(|point| Bound::new(key, point)).collect::<Result<Vec<_>>>()?;
    bounds.retain(|bound| *bound != Bound::lowest(key) && *bound != Bound::highest(key));
    Ok(bounds)
}

impl Node {
    pub fn targeted(&self, target: &Target) -> Result<Arc<Collection>> {
        let found =
            self.catalog().collections.get(&target.namespace).filter(|found| found.spec.id == target.id).cloned();
        found.ok_or_else(|| error!(StaleConfig, "{} was dropped or given another key meanwhile", target.namespace))
    }

    /// Claims the chunk's shard, and `also`.
    pub async fn claim_chunk(&self, target: &Target, which: &WhichChunk, also: Option<ShardId>) -> Result<Claimed> {
        let find = || {
            let collection = self.targeted(target)?;
            let position = locate(&collection.chunks, which)?;
            Result::<_>::Ok((collection.chunks.chunks()[position].shard, collection, position))
        };
        loop {
            let (shard, ..) = find()?;
            let held =
                self.locks.claim(&target.namespace, Claim::Shards([shard].into_iter().chain(also).collect())).await;
            let (owner, collection, position) = find()?;
            if owner == shard {
                return Ok(Claimed { held, collection, position });
            }
        }
    }

    /// Cuts the chunk at those of `points` that are inside it.
    pub async fn split(self: &Arc<Self>, chunk: &Claimed, mut points: Vec<Bound>, cause: Cause) -> Result<()> {
        let (span, spec) = (chunk.span(), &chunk.collection.spec);
        points.retain(|point| span.min.key < point.key && point.key < span.max.key);
        if points.is_empty() {
            return Ok(());
        }
        let count = points.len();
        let commit = self.edit_collection(&spec.namespace, |collection, _| {
            collection.chunks.split(points, (cause == Cause::User).then(|| self.clock.tick()));
            Ok(())
        });
        self.change(&chunk.held, participants([chunk.shard()], spec.id, Some(span.range())), |_| commit).await?;
        self.activity.lock().splits += count as u64;
        let before = rawdoc! { "min": &span.min.document, "max": &span.max.document };
        self.log("split", &spec.namespace, rawdoc! { "before": before, "pieces": count as i32 + 1 });
        Ok(())
    }

    /// Empty if the chunk has no two key values.
    pub async fn find_split_points(&self, chunk: &Claimed, pieces: u64) -> Result<Vec<Bound>> {
        let spec = &chunk.collection.spec;
        let request = FindSplitPoints { collection: spec.id, range: chunk.span().range(), pieces };
        inner_bounds(&spec.key, &self.call(chunk.shard(), &request).await?)
    }

    pub async fn mark_jumbo(&self, chunk: &Claimed, jumbo: bool) -> Result<()> {
        let marked = &chunk.collection.chunks.chunks()[chunk.position];
        if marked.jumbo == jumbo {
            return Ok(());
        }
        self.edit_collection(&chunk.held.namespace, |collection, _| {
            collection.chunks.mark_jumbo(collection.chunks.position_of(&marked.min.key), jumbo);
            Ok(())
        })
        .await
    }

    pub async fn merge(self: &Arc<Self>, target: &Target, span: &Span) -> Result<()> {
        let first = self.claim_chunk(target, &WhichChunk::Holding(span.min.key.clone()), None).await?;
        let exactly = |map: &ChunkMap| {
            map.exactly(span).ok_or_else(|| error!(IllegalOperation, "{span} is not made of whole chunks"))
        };
        let merged = &first.collection.chunks.chunks()[exactly(&first.collection.chunks)?];
        if merged.iter().any(|chunk| chunk.shard != first.shard()) {
            bail!(IllegalOperation, "the chunks of {span} are not all on one shard");
        }
        if merged.len() == 1 {
            return Ok(());
        }
        let commit = self.edit_collection(&target.namespace, |collection, _| {
            exactly(&collection.chunks).map(|positions| collection.chunks.merge(positions))
        });
        self.change(&first.held, participants([first.shard()], target.id, Some(span.range())), |_| commit).await?;
        self.activity.lock().merges += merged.len() as u64 - 1;
        let (min, max) = (&span.min.document, &span.max.document);
        self.log("merge", &target.namespace, rawdoc! { "min": min, "max": max, "numChunks": merged.len() as i32 });
        Ok(())
    }
}

impl Handle<Split> for Node {
    async fn handle(self: &Arc<Self>, Split { target, at }: Split) -> Result<()> {
        match at {
            SplitAt::Point(point) => {
                let chunk = self.claim_chunk(&target, &WhichChunk::Holding(point.key.clone()), None).await?;
                self.split(&chunk, vec![point], Cause::User).await
            }
            SplitAt::Median(which) => {
                let chunk = self.claim_chunk(&target, &which, None).await?;
                let points = self.find_split_points(&chunk, 2).await?;
                if points.is_empty() {
                    bail!(InvalidOptions, "{} has no median: it holds fewer than two key values", chunk.span());
                }
                self.split(&chunk, points, Cause::User).await
            }
        }
    }
}

impl Handle<Merge> for Node {
    async fn handle(self: &Arc<Self>, Merge { target, which }: Merge) -> Result<()> {
        let spans = match which {
            WhichToMerge::Span(span) => vec![span],
            WhichToMerge::AllOnShard(name) => {
                let (cluster, collection) = (self.catalog().cluster.clone(), self.targeted(&target)?);
                let (shard, map) = (cluster.shard_named(&name)?, &collection.chunks);
                let zones = cluster.zones.get(&target.namespace).cloned().unwrap_or_default();
                let runs = mergeable_runs(map, &zones, |run| map.chunks()[run.start].shard == shard);
                runs.into_iter().map(|(span, _)| span).collect()
            }
        };
        for span in &spans {
            self.merge(&target, span).await?;
        }
        Ok(())
    }
}

/// Runs of two or more neighbours on one shard and in one zone, each as long as `accepts` lets it grow.
pub fn mergeable_runs(
    map: &ChunkMap,
    zones: &Zones,
    mut accepts: impl FnMut(Range<usize>) -> bool,
) -> Vec<(Span, ShardId)> {
    let chunks = map.chunks();
    let (mut runs, mut start) = (Vec::new(), 0);
    for end in 1..=chunks.len() {
        let joins = chunks.get(end).is_some_and(|next| {
            let range = KeyRange { start: chunks[start].min.key.to_vec(), end: map.max_of(end).key.to_vec() };
            next.shard == chunks[start].shard && zones.edges_inside(&range).next().is_none() && accepts(start..end + 1)
        });
        if !joins {
            if end - start > 1 {
                runs.push((
                    Span { min: chunks[start].min.clone(), max: map.max_of(end - 1).clone() },
                    chunks[start].shard,
                ));
            }
            start = end;
        }
    }
    runs
}

impl Handle<ClearJumbo> for Node {
    async fn handle(self: &Arc<Self>, ClearJumbo { target, which }: ClearJumbo) -> Result<()> {
        self.mark_jumbo(&self.claim_chunk(&target, &which, None).await?, false).await
    }
}
