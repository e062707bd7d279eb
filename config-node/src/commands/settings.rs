//! What the owner tells the balancer: settings, policies and zones.

use std::sync::Arc;

use shardine_catalog::{Bound, Cluster, Span};
use shardine_protocol::Handle;
use shardine_protocol::admin::{SetPolicy, SetSettings, SetShardZone, SetZoneRange};
use shardine_query::KeyPattern;
use shardine_wire::{Result, bail, fields};

use crate::node::Node;

fn swap<T: PartialEq>(current: &mut T, from: T, to: T) -> Result<()> {
    if *current != from {
        bail!(StaleConfig, "the setting was changed meanwhile");
    }
    *current = to;
    Ok(())
}

impl Handle<SetSettings> for Node {
    async fn handle(self: &Arc<Self>, SetSettings { from, to }: SetSettings) -> Result<()> {
        self.edit_cluster(|cluster| swap(&mut cluster.settings, from, to)).await?;
        if to.balancer_stopped == Some(true) {
            drop(self.balancing.write().await);
        }
        Ok(())
    }
}

impl Handle<SetPolicy> for Node {
    async fn handle(self: &Arc<Self>, SetPolicy { namespace, from, to }: SetPolicy) -> Result<()> {
        self.edit_collection(&namespace, |collection, _| swap(&mut collection.policy, from, to)).await?;
        if to.no_balance && !from.no_balance {
            drop(self.balancing.write().await);
        }
        Ok(())
    }
}

impl Handle<SetShardZone> for Node {
    async fn handle(self: &Arc<Self>, SetShardZone { shard, zone, member }: SetShardZone) -> Result<()> {
        self.edit_cluster(|cluster| {
            cluster.shards.entry(cluster.shard_named(&shard)?).and_modify(|shard| {
                _ = if member { shard.zones.insert(zone) } else { shard.zones.remove(&zone) };
            });
            check_zones_have_shards(cluster)
        })
        .await
    }
}

pub fn check_zones_have_shards(cluster: &Cluster) -> Result<()> {
    for (namespace, zones) in &cluster.zones {
        if let Some((_, zone)) = zones.ranges().iter().find(|(_, zone)| cluster.open_shards(Some(zone)).is_empty()) {
            bail!(ZoneStillInUse, "that would leave no shard in the zone {zone}, which {namespace} uses");
        }
    }
    Ok(())
}

impl Handle<SetZoneRange> for Node {
    async fn handle(self: &Arc<Self>, SetZoneRange { namespace, min, max, zone }: SetZoneRange) -> Result<()> {
        self.edit(|catalog| {
            // Before the collection is sharded, the bounds' own fields stand in for its key.
            let key = match catalog.sharded(&namespace) {
                Ok(collection) => collection.spec.key.clone(),
                Err(_) => {
                    KeyPattern::parse(&fields(&min).map(|(name, _)| (name, 1)).collect::<bson::RawDocumentBuf>())?
                }
            };
            let span = Span::new(Bound::padded(&key, &min)?, Bound::padded(&key, &max)?)?;
            let cluster = Arc::make_mut(&mut catalog.cluster);
            if let Some(zone) = zone.as_ref().filter(|zone| cluster.open_shards(Some(zone)).is_empty()) {
                bail!(ZoneNotFound, "no shard is in the zone {zone}: add one with addShardToZone");
            }
            let zones = cluster.zones.entry(namespace).or_default();
            match &zone {
                Some(zone) => zones.assign(span, zone)?,
                None => zones.remove(&span),
            }
            cluster.zones.retain(|_, zones| !zones.ranges().is_empty());
            Ok(())
        })
        .await
    }
}
