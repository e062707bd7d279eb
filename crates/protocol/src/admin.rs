//! What a router asks of the config node.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shardine_catalog::{Bound, Collection, CollectionId, Namespace, Policy, Settings, Span};
use shardine_query::KeyPattern;
use shardine_wire::{ClusterTime, Doc};

#[derive(Debug, Serialize, Deserialize)]
pub struct ReadCatalog {
    pub since: ClusterTime,
    /// Makes this a router's standing watch: the reply waits a while for a change, and the router counts as alive.
    pub watcher: Option<RouterInfo>,
    /// The temporary collections that the watcher is still filling.
    pub temporaries: Vec<Namespace>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RouterInfo {
    pub address: String,
    pub started_millis: i64,
}

/// Asks what the config node is doing, and has done since it took the lead.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadActivity;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    /// Each router that has been heard from lately, and when.
    pub routers: Vec<(RouterInfo, i64)>,
    pub moves: Vec<MoveInProgress>,
    pub balancer_rounds: u64,
    pub splits: u64,
    pub merges: u64,
    pub migrations: u64,
    pub failed_migrations: u64,
    pub migrated_bytes: u64,
    /// The last few of `migrations`, oldest first.
    pub latest_migrations: Vec<MigrationTimes>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MoveInProgress {
    pub namespace: Namespace,
    pub span: Span,
    pub donor: String,
    pub recipient: String,
    pub started_millis: i64,
    pub by_balancer: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MigrationTimes {
    pub total: Duration,
    pub fenced: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReadEvents;

/// An entry of `config.changelog` or `config.actionlog`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub time: ClusterTime,
    pub millis: i64,
    pub what: String,
    pub namespace: String,
    pub details: Doc,
}

impl Event {
    /// The one kind of event that belongs to the action log.
    pub const BALANCER_ROUND: &str = "balancer.round";
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ExplainBalance {
    pub namespace: Namespace,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Compliance {
    /// MongoDB's word for the first thing that is out of place.
    pub violation: Option<String>,
    /// What the balancer will do next, or why nothing.
    pub explanation: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddShard {
    pub name: Option<String>,
    /// Nodes that are in no group yet found one, or join that of the others.
    pub members: Vec<String>,
}

impl std::str::FromStr for AddShard {
    type Err = shardine_wire::Error;

    /// Reads `host:port,host:port`, which may come after `name/`.
    fn from_str(host: &str) -> shardine_wire::Result<AddShard> {
        let (name, members) = host.split_once('/').map_or((None, host), |(name, members)| (Some(name), members));
        let members = members.split(',').map(shardine_wire::group::parse_address).collect::<Result<_, _>>()?;
        Ok(AddShard { name: name.map(str::to_owned), members })
    }
}

/// Starts draining a shard, reports how far that has come, and removes the shard once it is empty.
#[derive(Debug, Serialize, Deserialize)]
pub struct RemoveShard {
    pub shard: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Removal {
    Started(Remaining),
    Ongoing(Remaining),
    Completed,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Remaining {
    pub chunks: u64,
    pub jumbo_chunks: u64,
    pub unsharded_collections: Vec<Namespace>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CreateDatabase {
    pub name: String,
    pub primary: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DropDatabase {
    pub name: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MovePrimary {
    pub database: String,
    pub to: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ShardCollection {
    pub namespace: Namespace,
    pub key: KeyPattern,
    pub unique: bool,
    pub initial_chunks: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CreateIndexes {
    pub namespace: Namespace,
    pub specifications: Vec<Doc>,
    pub ignore_unknown_options: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DropIndexes {
    pub namespace: Namespace,
    pub which: WhichIndexes,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum WhichIndexes {
    All,
    Named(Vec<String>),
    WithKey(Doc),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct IndexCounts {
    pub before: u32,
    pub after: u32,
    pub created_collection: bool,
}

/// A collection under the shard key that the bounds beside it were encoded with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub namespace: Namespace,
    pub id: CollectionId,
}

impl Target {
    pub fn of(collection: &Collection) -> Target {
        Target { namespace: collection.spec.namespace.clone(), id: collection.spec.id }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WhichChunk {
    Holding(bytes::Bytes),
    Exactly(Span),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Split {
    pub target: Target,
    pub at: SplitAt,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SplitAt {
    Point(Bound),
    Median(WhichChunk),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Merge {
    pub target: Target,
    pub which: WhichToMerge,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum WhichToMerge {
    Span(Span),
    AllOnShard(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Move {
    pub target: Target,
    pub which: WhichToMove,
    pub to: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum WhichToMove {
    Chunk(WhichChunk),
    /// Part of one chunk, which is split first. A bound that is left out is the chunk's own.
    Range {
        min: Option<Bound>,
        max: Option<Bound>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ClearJumbo {
    pub target: Target,
    pub which: WhichChunk,
}

/// Replaces the settings if they are still `from`; otherwise the router reads them and tries again.
#[derive(Debug, Serialize, Deserialize)]
pub struct SetSettings {
    pub from: Settings,
    pub to: Settings,
}

/// Like [`SetSettings`], for one collection.
#[derive(Debug, Serialize, Deserialize)]
pub struct SetPolicy {
    pub namespace: Namespace,
    pub from: Policy,
    pub to: Policy,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SetShardZone {
    pub shard: String,
    pub zone: String,
    pub member: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SetZoneRange {
    pub namespace: Namespace,
    pub min: Doc,
    pub max: Doc,
    /// `None` removes the range.
    pub zone: Option<String>,
}
