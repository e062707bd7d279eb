//! Gives a collection its shard key and its first chunks.

use std::collections::BTreeMap;
use std::sync::Arc;

use bson::rawdoc;
use shardine_catalog::{
    Bound, ChunkMap, Cluster, CollectionId, CollectionSpec, Index, IndexId, ShardId, Zones, hash_split_points,
};
use shardine_protocol::Handle;
use shardine_protocol::admin::ShardCollection;
use shardine_protocol::control::{ChangeKey, FindSplitPoints};
use shardine_protocol::read::Measure;
use shardine_query::{KeyKind, KeyPattern, KeyRange, display};
use shardine_wire::{Error, Result, bail, error};

use super::indexes::missing_from;
use crate::change::participants;
use crate::locks::Claim;
use crate::node::Node;

/// Each chunk is sent to every router, and written in one batch.
const INITIAL_CHUNKS_MAX: u64 = 100_000;

impl Handle<ShardCollection> for Node {
    async fn handle(self: &Arc<Self>, request: ShardCollection) -> Result<()> {
        let ShardCollection { namespace, key, unique, initial_chunks } = &request;
        check_request(&request)?;
        let held = self.locks.claim(namespace, Claim::Collection).await;
        let primary = self.ensure_database(namespace.database(), None).await?;
        let catalog = self.catalog();
        catalog.refuse_view(namespace)?;
        let old = catalog.collections.get(namespace);
        if old.is_some_and(|old| old.spec.options.cap.is_some()) {
            bail!(InvalidOptions, "{namespace} is capped, so it cannot be sharded");
        }
        if let Some(old) = old.filter(|old| old.spec.is_sharded()) {
            if old.spec.key != *key || old.unique_key != *unique {
                let key = old.spec.key.to_document();
                bail!(
                    AlreadyInitialized,
                    "{namespace} is already sharded by {}, with unique: {}",
                    display((&key).into()),
                    old.unique_key
                );
            }
            return Ok(());
        }
        let base = old.map_or_else(|| self.new_spec(namespace), |old| old.spec.clone());
        let mut spec = CollectionSpec { id: CollectionId(self.clock.tick()), key: key.clone(), ..base };
        let had_index = self.ensure_key_index(&mut spec, *unique)?;
        let zones = catalog.cluster.zones.get(namespace).map(|zones| zones.under(key)).transpose();
        let zones =
            zones.map_err(|cause| error!(InvalidOptions, "the zones of {namespace} do not fit the key: {cause}"))?;
        let home = old.map_or(primary, |old| old.chunks.owner_of(&[]));
        let when_empty = spread(&catalog.cluster, key, &zones.unwrap_or_default(), *initial_chunks, home);

        let mut settled = Vec::new();
        if let Some(old) = old {
            let measure = Measure {
                collections: vec![(old.spec.id, old.chunks.shard_version(home).unwrap_or(0))],
                indexes: false,
            };
            // Only to fail before the copy. The count that decides is taken while writes are held.
            if !had_index && self.call(home, &measure).await?.collections.iter().any(|one| one.size.documents > 0) {
                return Err(needs_index(key));
            }
            settled = participants([home], old.spec.id, None);
        }
        let mut owners: Vec<ShardId> = when_empty.iter().flatten().map(|(_, shard)| *shard).chain([home]).collect();
        owners.sort();
        owners.dedup();
        settled.extend(participants(owners, spec.id, Some(KeyRange::all())));

        self.change(&held, settled, |change| async move {
            let documents = match old {
                Some(old) => self.call(home, &ChangeKey { change, from: old.spec.id, to: spec.clone() }).await?,
                None => 0,
            };
            let starts = match documents {
                0 => when_empty?,
                _ if had_index => self.cut_filled(&spec, home, initial_chunks.unwrap_or(1)).await?,
                _ => return Err(needs_index(key)),
            };
            self.install(spec, *unique, ChunkMap::new(starts, Bound::highest(key), self.clock.tick())).await
        })
        .await?;
        self.log("shardCollection.end", namespace, rawdoc! { "shardKey": key.to_document(), "unique": *unique });
        Ok(())
    }
}

fn check_request(ShardCollection { namespace, key, unique, initial_chunks }: &ShardCollection) -> Result<()> {
    namespace.check_creatable()?;
    if *unique && key.fields().iter().any(|field| field.kind == KeyKind::Hashed) {
        bail!(InvalidOptions, "a hashed shard key cannot be unique");
    }
    if initial_chunks.is_some_and(|count| count > INITIAL_CHUNKS_MAX) {
        bail!(InvalidOptions, "numInitialChunks may be at most {INITIAL_CHUNKS_MAX}");
    }
    Ok(())
}

fn needs_index(key: &KeyPattern) -> Error {
    let key = key.to_document();
    error!(
        InvalidOptions,
        "the collection has documents, so create an index that begins with {} first",
        display((&key).into())
    )
}

impl Node {
    /// Returns whether the index was there already.
    fn ensure_key_index(&self, spec: &mut CollectionSpec, unique: bool) -> Result<bool> {
        if let Some(index) = spec.indexes.iter().find(|index| !index.fits_shard_key(&spec.key)) {
            bail!(InvalidOptions, "the unique index {} does not begin with the shard key", index.name);
        }
        if spec.indexes.iter().any(|index| index.serves_shard_key(&spec.key, unique)) {
            return Ok(true);
        }
        let index = Index::for_shard_key(&spec.key, unique, IndexId(self.clock.tick().0))?;
        let missing = missing_from(spec, &[index]);
        spec.indexes.extend(missing.map_err(|cause| error!(InvalidOptions, "cannot index the shard key: {cause}"))?);
        Ok(false)
    }

    /// Chunks of like size, all where the documents are. The balancer takes it from there.
    async fn cut_filled(&self, spec: &CollectionSpec, home: ShardId, pieces: u64) -> Result<Vec<(Bound, ShardId)>> {
        let mut starts = vec![(Bound::lowest(&spec.key), home)];
        if pieces > 1 {
            let points =
                self.call(home, &FindSplitPoints { collection: spec.id, range: KeyRange::all(), pieces }).await?;
            starts.extend(super::chunks::inner_bounds(&spec.key, &points)?.into_iter().map(|point| (point, home)));
        }
        Ok(starts)
    }
}

/// The chunks of an empty collection, which can start on any shard.
fn spread(
    cluster: &Cluster,
    key: &KeyPattern,
    zones: &Zones,
    count: Option<u64>,
    home: ShardId,
) -> Result<Vec<(Bound, ShardId)>> {
    let hash_points =
        hash_split_points(key, count.map_or(cluster.open_shards(None).len(), |count| count as usize).max(1));
    if hash_points.is_none() && count.is_some_and(|count| count > 1) {
        bail!(
            InvalidOptions,
            "numInitialChunks needs a key that begins with a hashed field, or documents to cut between"
        );
    }
    let mut starts = hash_points.transpose()?.unwrap_or_default();
    starts.extend(zones.edges().cloned().chain([Bound::lowest(key)]).filter(|edge| *edge != Bound::highest(key)));
    starts.sort_by(|a, b| a.key.cmp(&b.key));
    starts.dedup();
    let mut turns = BTreeMap::new();
    let place = |start: Bound| {
        let zone = zones.zone_of(&start.key);
        let shards = turns.entry(zone).or_insert_with(|| {
            let mut shards = cluster.open_shards(zone);
            shards.sort_by_key(|shard| *shard != home);
            shards.into_iter().cycle()
        });
        (start, shards.next().unwrap_or(home))
    };
    Ok(starts.into_iter().map(place).collect())
}
