//! `shardine up`: a whole cluster on loopback, as child processes of this one.
//!
//! The supervisor binds every listener and keeps it open. So a child that is restarted has the same port, and
//! connections to it wait in the meantime.

mod child;
mod cluster;
mod folder;
mod roster;

use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};

use super::{HTTP_PORT, ROUTER_PORT, parse_chunk_size_mb, process};
use cluster::{Cluster, Ports};
use folder::Folder;

const DEFAULT_SHARDS: usize = 3;

/// Each is a process with its own caches, so more than this on one machine is a typing mistake.
const MAX_SHARDS: i64 = 128;
const MAX_REPLICAS: i64 = 7;

#[derive(Args)]
pub struct Up {
    /// How many shards to run [default: those that the folder has, or 3]
    #[arg(long, value_parser = value_parser!(u16).range(1..=MAX_SHARDS))]
    shards: Option<u16>,
    /// Members of each shard and of the config group; 3 outlive the loss of one [default: what the folder has, or 1]
    #[arg(long, value_parser = value_parser!(u16).range(1..=MAX_REPLICAS))]
    replicas: Option<u16>,
    /// The port for clients; 0 takes any free one
    #[arg(long, default_value_t = ROUTER_PORT)]
    port: u16,
    /// The port for /metrics and /health; 0 takes any free one
    #[arg(long, default_value_t = HTTP_PORT)]
    http_port: u16,
    /// The folder for data and logs. The same folder resumes the same cluster
    #[arg(long, default_value = "shardine-data")]
    data_dir: PathBuf,
    /// Set the size at which chunks split [default: what the cluster has, or 64]
    #[arg(long, value_parser = parse_chunk_size_mb)]
    chunk_size_mb: Option<i64>,
    /// Threads that serve requests in each process [default: one for every two cores]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
}

impl Up {
    pub async fn run(self) -> Result<()> {
        let shutdown = process::shutdown_signal()?;
        let folder = Folder::lock(&self.data_dir).await?;
        let ports = Ports::bind(self.port, self.http_port)?;
        let mut cluster = Cluster::default();
        let serve = async {
            self.start(&mut cluster, &folder, &ports).await?;
            let (uri, http) = (format!("mongodb://{}", ports.clients.address), ports.http.address);
            let lines = format!("ready: {uri}\nmetrics: http://{http}/metrics\nconnect: mongosh {uri}");
            process::say(io::stdout(), &lines);
            cluster.keep_running().await
        };
        let outcome = shutdown.run_until_cancelled(serve).await.unwrap_or(Ok(()));
        outcome.and(cluster.stop().await)
    }

    /// Returns once the cluster serves, with the shards that were asked for.
    async fn start(&self, cluster: &mut Cluster, folder: &Folder, ports: &Ports) -> Result<()> {
        let mut roster = folder.read_roster()?;
        let replicas = self.replicas.unwrap_or(roster.replicas.max(1));
        ensure!(
            replicas >= roster.replicas,
            "the cluster in {} has {} members in each group, and --replicas cannot lower that",
            self.data_dir.display(),
            roster.replicas
        );
        roster.replicas = replicas;
        let wanted = self.shards.map(usize::from).or(roster.is_empty().then_some(DEFAULT_SHARDS));
        loop {
            roster.grow_to(wanted.unwrap_or(0));
            folder.write_roster(&roster)?;
            let listed = cluster.start(self, folder, ports, &roster).await?;
            let any_removed = roster.reconcile(&listed);
            folder.write_roster(&roster)?;
            if !any_removed {
                break;
            }
            // Only the catalog knows that a shard was removed, so that is found out after it has been started.
            cluster.stop().await?;
        }
        let count = roster.running().count();
        ensure!(
            wanted.is_none_or(|wanted| wanted == count),
            "the cluster in {} has {count} shards: to have fewer, start it without --shards and run removeShard",
            self.data_dir.display()
        );
        Ok(())
    }
}
