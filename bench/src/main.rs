//! Drives a cluster through the official driver, checks every answer, and prints what it measured as Markdown.
//!
//! Each workload runs on the cluster and then on its peer, so that both meet the machine in the same state. All clients
//! share one thread, which leaves the other cores to the servers.

mod cluster;
mod failover;
mod measure;
mod orders;
mod report;
mod workloads;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::{Parser, ValueEnum, value_parser};

use cluster::Cluster;
use report::Report;
use workloads::{Scale, Workload};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures a sharded cluster. It works in the database `shardine_bench`, which it drops before and after.
#[derive(Parser)]
struct Arguments {
    /// The cluster to measure
    #[arg(long, default_value = "mongodb://127.0.0.1:27017")]
    uri: String,
    /// A second cluster to compare it with
    #[arg(long, value_name = "URI")]
    peer: Option<String>,
    /// The cluster's processes on this machine, for its CPU time
    #[arg(long, num_args = 1.., value_delimiter = ',')]
    pids: Vec<u32>,
    /// The same for the peer
    #[arg(long, num_args = 1.., value_delimiter = ',', requires = "peer")]
    peer_pids: Vec<u32>,
    /// How many documents to load
    #[arg(long, default_value_t = 300_000, value_parser = value_parser!(i64).range(1000..))]
    documents: i64,
    /// How long each timed workload runs
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u64).range(1..=86_400))]
    seconds: u64,
    /// Run only these workloads, after the load if they need it
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<Workload>,
    /// In place of the workloads, kill and freeze each member of the cluster that `shardine up` runs in this folder
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["peer", "pids", "only"])]
    failover: Option<PathBuf>,
}

impl Arguments {
    fn workloads(&self) -> impl Iterator<Item = Workload> {
        Workload::value_variants().iter().copied().filter(|workload| {
            self.only.is_empty()
                || self.only.contains(workload)
                || *workload == Workload::Load && self.only.iter().any(|chosen| *chosen != Workload::Migration)
        })
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut clusters = vec![Cluster::connect(&arguments.uri, &arguments.pids).await.context("--uri")?];
    if let Some(peer) = &arguments.peer {
        clusters.push(Cluster::connect(peer, &arguments.peer_pids).await.context("--peer")?);
    }
    let mut report = Report::new(clusters.iter().map(|cluster| cluster.name.clone()).collect());
    let mut outcome = tokio::select! {
        outcome = run(&arguments, &clusters, &mut report) => outcome,
        _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
    };
    print!("{report}");
    for cluster in &clusters {
        outcome = outcome.and(cluster.drop_database().await);
    }
    outcome
}

async fn run(arguments: &Arguments, clusters: &[Cluster], report: &mut Report) -> Result<()> {
    let scale = Scale { documents: arguments.documents, duration: Duration::from_secs(arguments.seconds) };
    for cluster in clusters {
        cluster.reset_database().await?;
    }
    if let Some(folder) = &arguments.failover {
        return failover::run(&clusters[0], folder).await.map(|table| print!("{table}"));
    }
    for workload in arguments.workloads() {
        let mut outcomes = Vec::new();
        for cluster in clusters {
            let step = format!("{} on {}", workload.title(), cluster.name);
            eprintln!("{step}");
            outcomes.push(workload.run(cluster, scale).await.context(step)?);
            cluster.settle().await?;
        }
        report.add(workload.title(), outcomes);
    }
    Ok(())
}
