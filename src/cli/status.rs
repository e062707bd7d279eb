//! `shardine status`: the members, the shards, how each sharded collection is spread over them, and the moves in progress.

use std::collections::BTreeMap;

use anyhow::Result;
use bson::{DateTime, Document, Uuid, doc};
use clap::Args;
use futures_util::TryStreamExt;
use mongodb::action::Aggregate;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::client::{Client, Target};
use super::table::table;
use super::{member, process};

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    target: Target,
}

#[derive(Deserialize)]
struct Collection {
    #[serde(rename = "_id")]
    namespace: String,
    uuid: Uuid,
    key: Document,
}

#[derive(Deserialize)]
struct ChunkCount {
    uuid: Uuid,
    shard: String,
    chunks: u64,
}

#[derive(Deserialize)]
struct Distribution {
    ns: String,
    shards: Vec<Share>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Share {
    shard_name: String,
    num_owned_documents: u64,
    owned_size_bytes: u64,
}

#[derive(Deserialize)]
struct Balancer {
    mode: String,
    #[serde(default)]
    moves: Vec<Move>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Move {
    ns: String,
    min: Document,
    max: Document,
    from: String,
    to: String,
    started_at: DateTime,
    by_balancer: bool,
}

impl Status {
    pub async fn run(self) -> Result<()> {
        let client = Client::new(&self.target.uri).await?;
        // Each part is printed as it comes, as the sizes cannot be had while a shard is down.
        process::say(std::io::stdout(), &member::listing(&client, None).await?);
        process::say(std::io::stdout(), &shards(&client).await?);
        process::say(std::io::stdout(), &balancer(&client).await?);
        process::say(std::io::stdout(), collections(&client).await?.trim_end());
        Ok(())
    }
}

async fn shards(client: &Client) -> Result<String> {
    let rows = client.list_shards().await?.into_iter().map(|shard| {
        let state = if shard.draining { "draining" } else { "active" };
        [shard.name.clone(), shard.address().into(), state.into(), shard.zones.join(", ")]
    });
    Ok(table(["SHARD", "ADDRESS", "STATE", "ZONES"], rows))
}

async fn balancer(client: &Client) -> Result<String> {
    let Balancer { mode, moves } = client.admin(doc! {"balancerStatus": 1}).await?;
    let summary = format!("The balancer is {}.", if mode == "off" { "off" } else { "on" });
    if moves.is_empty() {
        return Ok(format!("{summary} No chunk is moving.\n"));
    }
    let rows = moves.into_iter().map(|Move { ns, min, max, from, to, started_at, by_balancer }| {
        let running = DateTime::now().saturating_duration_since(started_at).as_secs_f64();
        let started_by = if by_balancer { "balancer" } else { "command" };
        [ns, format!("{min} to {max}"), from, to, format!("{running:.1} s"), started_by.into()]
    });
    Ok(format!("{summary}\n{}", table(["MOVING", "RANGE", "FROM", "TO", "RUNNING", "STARTED BY"], rows)))
}

async fn collections(client: &Client) -> Result<String> {
    let config = |name| client.driver.database("config").collection::<Document>(name);
    let sharded = [doc! {"$match": {"unsplittable": {"$ne": true}}}, doc! {"$sort": {"_id": 1}}];
    let collections: Vec<Collection> = collect(client, config("collections").aggregate(sharded)).await?;
    if collections.is_empty() {
        return Ok("No collection is sharded.".into());
    }
    let count_chunks = [
        doc! {"$group": {"_id": {"uuid": "$uuid", "shard": "$shard"}, "chunks": {"$sum": 1}}},
        doc! {"$project": {"uuid": "$_id.uuid", "shard": "$_id.shard", "chunks": 1}},
    ];
    let counts: Vec<ChunkCount> = collect(client, config("chunks").aggregate(count_chunks)).await?;
    let measure = [doc! {"$shardedDataDistribution": {}}];
    let sizes: Vec<Distribution> = collect(client, client.driver.database("admin").aggregate(measure)).await?;

    let mut rows = Vec::new();
    for Collection { namespace, uuid, key } in collections {
        let mut shards = BTreeMap::<&str, [u64; 3]>::new();
        for count in counts.iter().filter(|count| count.uuid == uuid) {
            shards.entry(&count.shard).or_default()[0] = count.chunks;
        }
        for share in sizes.iter().filter(|sizes| sizes.ns == namespace).flat_map(|sizes| &sizes.shards) {
            let [_, documents, bytes] = shards.entry(&share.shard_name).or_default();
            (*documents, *bytes) = (share.num_owned_documents, share.owned_size_bytes);
        }
        for (shard, figures) in shards {
            let [chunks, documents, bytes] = figures.map(|figure| figure.to_string());
            rows.push([namespace.clone(), key.to_string(), shard.into(), chunks, documents, bytes]);
        }
    }
    Ok(table(["COLLECTION", "KEY", "SHARD", "CHUNKS", "DOCUMENTS", "BYTES"], rows))
}

async fn collect<T: DeserializeOwned + Send + Sync>(client: &Client, aggregate: Aggregate<'_>) -> Result<Vec<T>> {
    let all = async { aggregate.with_type().await?.try_collect().await };
    all.await.map_err(|error| client.explain(error))
}
