//! Every command that the router answers. Each reads its arguments, has the work done, and shapes the reply.

mod aggregate;
mod balancer;
mod chunks;
mod collections;
mod contents;
mod cursors;
mod explain;
mod find;
mod handshake;
mod indexes;
mod members;
mod server;
mod sessions;
mod shards;
mod stable_api;
mod statistics;
mod writes;

use bson::raw::RawDocumentBuf;
use futures_util::future::BoxFuture;
use shardine_wire::Result;

use super::call::Call;
use super::reply::number;
pub use indexes::{settings_stage, statistics_stage as index_statistics, steered_hint};
pub use stable_api::check_stable;

/// A reply without its `ok`.
type Reply = Result<RawDocumentBuf>;

type Run = for<'a> fn(Call<'a>) -> BoxFuture<'a, Reply>;

#[derive(Clone, Copy)]
pub struct Command {
    pub name: &'static str,
    pub run: Run,
    pub is_admin_only: bool,
    pub is_in_stable_api: bool,
}

impl Command {
    /// Whether it may change documents or the catalog.
    pub fn writes(&self) -> bool {
        match self.name {
            "insert" | "update" | "delete" | "findAndModify" | "aggregate" | "explain" | "create" | "drop"
            | "dropDatabase" | "collMod" | "convertToCapped" | "createIndexes" | "dropIndexes" => true,
            "currentOp" | "killOp" | "setParameter" => false,
            name => self.is_admin_only && !name.starts_with("list") && !name.starts_with("get"),
        }
    }
}

/// Lists commands, after whether they are only for `admin` and whether they are in the stable API.
macro_rules! commands {
    ($is_admin_only:literal, $is_in_stable_api:literal: $($name:literal $(| $alias:literal)* => $run:path,)*) => {
        [$({
            let run: $crate::router::commands::Run = |call| Box::pin($run(call));
            let command = Command { name: $name, run, is_admin_only: $is_admin_only, is_in_stable_api: $is_in_stable_api };
            vec![($name, command) $(, ($alias, command))*]
        }),*].into_iter().flatten()
    };
}
use commands;

/// Each command under each of its names.
pub fn all() -> impl Iterator<Item = (&'static str, Command)> {
    let stable = commands! { false, true:
        "aggregate" => aggregate::aggregate,
        "count" => find::count,
        "delete" => writes::delete,
        "explain" => explain::explain,
        "find" => find::find,
        "findAndModify" | "findandmodify" => writes::find_and_modify,
        "getMore" => cursors::get_more,
        "hello" => handshake::hello,
        "insert" => writes::insert,
        "killCursors" => cursors::kill_cursors,
        "ping" => handshake::ping,
        "update" => writes::update,
    };
    let stable_admin = commands! { true, true:
        "bulkWrite" => writes::bulk_write,
        "listDatabases" => statistics::list_databases,
    };
    let other = commands! { false, false:
        "buildInfo" | "buildinfo" => handshake::build_info,
        "collStats" | "collstats" => statistics::collection_statistics,
        "connectionStatus" => handshake::connection_status,
        "dataSize" | "datasize" => contents::data_size,
        "filemd5" => contents::file_digest,
        "validateDBMetadata" => stable_api::validate_metadata,
        "dbStats" | "dbstats" => statistics::database_statistics,
        "distinct" => find::distinct,
        "isMaster" | "ismaster" => handshake::hello,
        "isdbgrid" => handshake::is_db_grid,
        "whatsmyuri" => handshake::whats_my_uri,
    };
    let admin = commands! { true, false:
        "addMember" => members::add,
        "addShard" | "addshard" => shards::add_shard,
        "addShardToZone" => balancer::add_shard_to_zone,
        "balancerCollectionStatus" => balancer::collection_status,
        "balancerStart" => balancer::start,
        "balancerStatus" => balancer::status,
        "balancerStop" => balancer::stop,
        "clearJumboFlag" => chunks::clear_jumbo_flag,
        "configureCollectionBalancing" => balancer::configure_collection,
        "enableSharding" | "enablesharding" => shards::enable_sharding,
        "listMembers" => members::list,
        "listShards" | "listshards" => shards::list_shards,
        "mergeAllChunksOnShard" => chunks::merge_all_on_shard,
        "mergeChunks" => chunks::merge,
        "moveChunk" | "movechunk" => chunks::move_chunk,
        "moveCollection" => chunks::move_collection,
        "movePrimary" | "moveprimary" => shards::move_primary,
        "moveRange" => chunks::move_range,
        "removeMember" => members::remove,
        "removeShard" | "removeshard" => shards::remove_shard,
        "removeShardFromZone" => balancer::remove_shard_from_zone,
        "shardCollection" | "shardcollection" => chunks::shard_collection,
        "split" => chunks::split,
        "transferLeadership" => members::transfer,
        "updateZoneKeyRange" => balancer::update_zone_key_range,
    };
    stable
        .chain(stable_admin)
        .chain(other)
        .chain(admin)
        .chain(collections::all())
        .chain(indexes::all())
        .chain(server::all())
        .chain(sessions::all())
}
