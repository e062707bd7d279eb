//! A cluster under test: its collections, and the CPU time of its processes.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bson::{Document, RawDocumentBuf, doc};
use mongodb::{Client, Collection};

const DATABASE: &str = "shardine_bench";

/// A cluster counts as settled once it uses under a quarter of a core for this long. An idle MongoDB uses an eighth.
const SETTLE_INTERVAL: Duration = Duration::from_millis(250);

/// A cluster that has other work never settles.
const MAX_SETTLE_INTERVALS: usize = 40;

pub type Orders = Collection<RawDocumentBuf>;

pub struct Cluster {
    pub name: String,
    /// The first is the primary shard of the database.
    pub shards: Vec<String>,
    client: Client,
    pids: Vec<u32>,
}

impl Cluster {
    pub async fn connect(uri: &str, pids: &[u32]) -> Result<Cluster> {
        let client = Client::with_uri_str(uri).await?;
        let admin = client.database("admin");
        let build = admin.run_command(doc! {"buildInfo": 1}).await?;
        let is_shardine = build.keys().any(|field| field.starts_with("shardine"));
        let name = if is_shardine { "Shardine".into() } else { format!("MongoDB {}", build.get_str("version")?) };
        let listed = admin.run_command(doc! {"listShards": 1}).await?;
        let names = listed.get_array("shards")?.iter().filter_map(|shard| shard.as_document()?.get_str("_id").ok());
        let cluster = Cluster { name, shards: names.map(String::from).collect(), client, pids: pids.to_vec() };
        ensure!(!cluster.shards.is_empty(), "the cluster has no shards");
        cluster.cpu_time()?;
        Ok(cluster)
    }

    pub async fn admin(&self, command: Document) -> Result<Document> {
        self.client.database("admin").run_command(command.clone()).await.context(command)
    }

    pub async fn drop_database(&self) -> Result<()> {
        Ok(self.client.database(DATABASE).drop().await?)
    }

    pub async fn reset_database(&self) -> Result<()> {
        self.drop_database().await?;
        self.admin(doc! {"enableSharding": DATABASE, "primaryShard": &self.shards[0]}).await.map(drop)
    }

    pub fn collection(&self, name: &str) -> Orders {
        self.client.database(DATABASE).collection(name)
    }

    /// Shards a new collection, whose chunks then stay where they are put. Its settings go when it is dropped.
    pub async fn shard(&self, name: &str, key: Document) -> Result<Orders> {
        let collection = self.collection(name);
        let namespace = collection.namespace().to_string();
        self.admin(doc! {"shardCollection": &namespace, "key": key}).await?;
        let settings = self.client.database("config").collection::<Document>("collections");
        for setting in [doc! {"noBalance": true}, doc! {"enableAutoMerge": false}] {
            let updated = settings.update_one(doc! {"_id": &namespace}, doc! {"$set": setting}).await?;
            ensure!(updated.matched_count == 1, "{namespace} is not in config.collections");
        }
        Ok(collection)
    }

    /// What its processes have used since they started, if they are known.
    pub fn cpu_time(&self) -> Result<Option<Duration>> {
        let mut ticks = 0;
        for pid in &self.pids {
            let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok();
            ticks += stat.as_deref().and_then(cpu_ticks).with_context(|| format!("there is no process {pid}"))?;
        }
        let seconds = ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
        Ok((!self.pids.is_empty()).then(|| Duration::from_secs_f64(seconds)))
    }

    /// Waits for background work such as compaction, which would slow whatever is measured next.
    pub async fn settle(&self) -> Result<()> {
        for _ in 0..MAX_SETTLE_INTERVALS {
            let before = self.cpu_time()?.unwrap_or_default();
            tokio::time::sleep(SETTLE_INTERVAL).await;
            if self.cpu_time()?.unwrap_or_default() < before + SETTLE_INTERVAL / 4 {
                break;
            }
        }
        Ok(())
    }
}

/// User plus system time. They are the 12th and 13th fields after the program's name, which may hold any character.
fn cpu_ticks(stat: &str) -> Option<u64> {
    let (_, fields) = stat.rsplit_once(')')?;
    fields.split_whitespace().skip(11).take(2).map(|ticks| ticks.parse::<u64>().ok()).sum()
}

#[test]
fn cpu_ticks_are_found_after_an_odd_name() {
    assert_eq!(cpu_ticks("7 (a) b) S 1 7 7 0 -1 4194560 500 0 3 0 120 34 9 9 20 0 5 0"), Some(154));
}
