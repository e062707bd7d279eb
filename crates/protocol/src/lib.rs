//! The requests that routers, shards and the config node send each other, and their replies.
//!
//! Two error codes are refusals, which promise that nothing was done and ask the router to try again: `StaleConfig`
//! (the shard's chunks are not what the router took them for) and `WriteConflict` (writes there are held for a moment).

pub mod admin;
pub mod collections;
pub mod control;
mod links;
pub mod read;
pub mod tail;
pub mod write;

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use shardine_catalog::{CatalogUpdate, CollectionId};
use shardine_query::RangeSet;
use shardine_wire::link::{Request, decode, encode};
use shardine_wire::{Doc, Result, error};

pub use links::{ShardLinks, group_of};

/// The keys that a request is about: those of `ranges` that the shard owns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scope {
    pub collection: CollectionId,
    pub ranges: RangeSet,
    /// The shard's version in the chunk map that the request was routed by.
    pub version: u32,
    /// No other shard was asked about `ranges`. One that owns them all may then answer whatever its version, so that a
    /// move does not disturb requests for other chunks.
    pub sole: bool,
}

/// A node's answer to one kind of request.
pub trait Handle<R: Request> {
    fn handle(self: &Arc<Self>, request: R) -> impl Future<Output = Result<R::Reply>> + Send;
}

macro_rules! requests {
    ($(#[$doc:meta])* $answer:ident { $($tag:literal: $request:ty => $reply:ty,)* }) => {
        $(impl Request for $request {
            const TAG: u8 = $tag;
            type Reply = $reply;
        })*

        answers! { $(#[$doc])* $answer { $($request,)* } }
    };
}

macro_rules! answers {
    ($(#[$doc:meta])* $answer:ident { $($request:ty,)* }) => {
        $(#[$doc])*
        pub async fn $answer<Node: $(Handle<$request> +)*>(node: Arc<Node>, tag: u8, request: Bytes) -> Vec<u8> {
            match tag {
                $(<$request>::TAG => match decode::<$request>(&request) {
                    // Boxed, so that a point read does not pay for the size of a migration's future.
                    Ok(request) => encode(&Box::pin(node.handle(request)).await),
                    Err(error) => encode(&Result::<()>::Err(error)),
                },)*
                _ => encode(&Result::<()>::Err(error!(ProtocolError, "the request is for another kind of node"))),
            }
        }
    };
}

requests! {
    /// Decodes a request to a shard's leader, and encodes its answer.
    answer_as_shard {
        1: read::Query => read::Batch,
        9: tail::Tail => tail::Tailed,
        4: read::Explain => Doc,
        5: read::Measure => read::Measurements,
        10: write::Insert => Vec<write::Failure>,
        11: write::Modify => Vec<write::Outcome>,
        12: write::Probe => write::Probed,
        13: write::Recall => Vec<u32>,
        14: write::Trim => (),
        15: collections::Audit => collections::Findings,
        19: control::Identify => Option<control::Join>,
        20: control::Join => (),
        21: control::Settle => (),
        22: control::BuildIndexes => (),
        23: control::ChangeKey => u64,
        24: control::FindSplitPoints => Vec<Doc>,
        25: control::WatchSizes => control::Sizes,
        30: control::Receive => control::Size,
        31: control::Fence => (),
        32: control::CopyRange => control::Records,
        33: control::FollowRange => control::Records,
        34: control::CopyRetries => Vec<control::SessionRecord>,
    }
}

impl Request for read::ReadHeld {
    const TAG: u8 = 2;
    type Reply = read::Batch;
}

impl Request for read::ReleaseHeld {
    const TAG: u8 = 3;
    type Reply = ();
}

answers! {
    /// Decodes a request that any member of a shard may answer, and encodes its answer.
    answer_as_member { read::Query, read::ReadHeld, read::ReleaseHeld, }
}

requests! {
    /// Decodes a request to the config node, and encodes its answer.
    answer_as_config {
        100: admin::ReadCatalog => CatalogUpdate,
        101: admin::ReadActivity => admin::Activity,
        102: admin::ReadEvents => Vec<admin::Event>,
        103: admin::ExplainBalance => admin::Compliance,
        110: admin::AddShard => String,
        111: admin::RemoveShard => admin::Removal,
        112: admin::CreateDatabase => (),
        113: admin::DropDatabase => (),
        114: admin::MovePrimary => (),
        120: collections::CreateCollection => (),
        121: collections::DropCollection => (),
        122: admin::ShardCollection => (),
        123: admin::CreateIndexes => admin::IndexCounts,
        124: admin::DropIndexes => admin::IndexCounts,
        126: collections::CreateTemporary => (),
        127: collections::RenameCollection => (),
        128: collections::ModifyCollection => Doc,
        129: collections::ConvertToCapped => (),
        130: admin::Split => (),
        131: admin::Merge => (),
        132: admin::Move => (),
        133: admin::ClearJumbo => (),
        139: read::Steer => (),
        140: admin::SetSettings => (),
        141: admin::SetPolicy => (),
        142: admin::SetShardZone => (),
        143: admin::SetZoneRange => (),
    }
}
