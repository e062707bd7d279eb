//! `shardine router`, `shardine shard` and `shardine config`: one role in one process.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use shardine_catalog::Settings;
use shardine_protocol::admin::AddShard;
use shardine_replica::{Limits, Replica};
use shardine_wire::group::parse_address;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::lifeline::Lifeline;
use super::{CONFIG_PORT, HTTP_PORT, MEMTABLE_MB, ROUTER_PORT, SHARD_PORT, parse_chunk_size_mb, process};
use crate::node_metrics::Recorded;

/// A member's HTTP port is this far above its own, so that several on one machine need only `--port`.
const HTTP_PORT_OFFSET: u16 = 1000;

#[derive(Args)]
pub struct Router {
    /// The members of the config group, separated by commas
    #[arg(long, env = "SHARDINE_CONFIG", value_name = "HOST:PORT", value_delimiter = ',', value_parser = parse_address)]
    #[arg(default_values_t = [format!("127.0.0.1:{CONFIG_PORT}")])]
    config: Vec<String>,
    /// The port for clients; 0 takes any free one
    #[arg(long, env = "SHARDINE_PORT", default_value_t = ROUTER_PORT)]
    port: u16,
    /// The port for /metrics and /health; 0 takes any free one
    #[arg(long, env = "SHARDINE_HTTP_PORT", default_value_t = HTTP_PORT)]
    http_port: u16,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Shard {
    /// The port for other nodes; 0 takes any free one
    #[arg(long, env = "SHARDINE_PORT", default_value_t = SHARD_PORT)]
    port: u16,
    #[command(flatten)]
    member: Member,
}

#[derive(Args)]
pub struct Config {
    /// The port for other nodes; 0 takes any free one
    #[arg(long, env = "SHARDINE_PORT", default_value_t = CONFIG_PORT)]
    port: u16,
    /// Shards to add, or whose addresses have changed, as in a/host1:27018,host2:27018,b/host3:27018
    #[arg(long, env = "SHARDINE_SHARDS", value_name = "NAME/HOST:PORT", value_delimiter = ',')]
    shards: Vec<AddShard>,
    /// Set the size at which chunks split
    #[arg(long, env = "SHARDINE_CHUNK_SIZE_MB", value_parser = parse_chunk_size_mb)]
    chunk_size_mb: Option<i64>,
    #[command(flatten)]
    member: Member,
}

#[derive(Args)]
struct Member {
    /// The folder for this member's data
    #[arg(long, env = "SHARDINE_DATA_DIR")]
    data_dir: PathBuf,
    /// The members of this node's group, itself among them, separated by commas. New nodes found it or join it
    #[arg(long, env = "SHARDINE_MEMBERS", value_name = "HOST:PORT", value_delimiter = ',', value_parser = parse_address)]
    members: Vec<String>,
    /// Tags that read preferences choose by, separated by commas
    #[arg(long, env = "SHARDINE_TAGS", value_name = "NAME=VALUE", value_delimiter = ',', value_parser = parse_tag)]
    tags: Vec<(String, String)>,
    /// The port for /metrics and /health; 0 takes any free one [default: 1000 above --port]
    #[arg(long, env = "SHARDINE_HTTP_PORT")]
    http_port: Option<u16>,
    /// How much is written to memory before it is flushed to tables. Up to three times this is in use
    #[arg(long, env = "SHARDINE_MEMTABLE_MB", default_value_t = MEMTABLE_MB, value_parser = value_parser!(u16).range(1..=1024))]
    memtable_mb: u16,
    #[command(flatten)]
    common: Common,
}

fn parse_tag(tag: &str) -> Result<(String, String)> {
    let (name, value) = tag.split_once('=').filter(|(name, _)| !name.is_empty()).context("a tag is NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

#[derive(Args)]
struct Common {
    /// The address to listen on. There is no authentication: whoever can connect can do anything
    #[arg(long, env = "SHARDINE_BIND", default_value_t = Ipv4Addr::LOCALHOST.into())]
    bind: IpAddr,
    /// Threads that serve requests [default: one for each core]
    #[arg(long, env = "SHARDINE_THREADS")]
    threads: Option<NonZeroUsize>,
    /// What goes to standard error: off, error, warn or info
    #[arg(long, env = "SHARDINE_LOG_LEVEL", default_value_t = LevelFilter::INFO)]
    log_level: LevelFilter,
    /// Take the listeners from `shardine up`, and end when it does
    #[arg(long, hide = true)]
    supervised: bool,
}

impl Router {
    pub fn run(self) -> Result<()> {
        self.common.serve([self.port, self.http_port], async |[listener, http], shutdown| {
            crate::router::run(listener, http, &self.config, shutdown).await
        })
    }
}

impl Shard {
    pub fn run(self) -> Result<()> {
        self.member.serve("shard", self.port, shardine_shard::run)
    }
}

impl Config {
    pub fn run(self) -> Result<()> {
        let chunk_bytes = self.chunk_size_mb.map(Settings::chunk_bytes_from).transpose()?;
        let mut shards: Vec<AddShard> = Vec::new();
        for item in self.shards {
            match shards.last_mut() {
                Some(shard) if item.name.is_none() => shard.members.extend(item.members),
                _ => shards.push(item),
            }
        }
        ensure!(
            shards.iter().all(|shard| shard.name.is_some()),
            "--shards must begin with a shard's name: NAME/HOST:PORT"
        );
        let options = shardine_config::Options { shards, chunk_bytes };
        self.member.serve("config", self.port, async |replica, listener, shutdown| {
            shardine_config::run(replica, listener, options, shutdown).await
        })
    }
}

impl Member {
    fn serve(
        self,
        role: &'static str,
        port: u16,
        run: impl AsyncFnOnce(Arc<Replica>, TcpListener, CancellationToken) -> shardine_wire::Result<()>,
    ) -> Result<()> {
        let Member { data_dir, members, tags, http_port, memtable_mb, common } = self;
        let usual_http_port = port.checked_add(HTTP_PORT_OFFSET).filter(|_| port != 0).unwrap_or(0);
        common.serve([port, http_port.unwrap_or(usual_http_port)], async |[listener, http], shutdown| {
            let settings = shardine_replica::Settings {
                role,
                members,
                // A shard waits to be added to a cluster or to a group. Nobody would come for a config node.
                founds_alone: role == "config",
                tags: tags.into_iter().collect(),
                http_port: http.local_addr()?.port(),
                limits: Limits { memtable_bytes: usize::from(memtable_mb) << 20 },
            };
            let recorded = Recorded::install();
            let replica = Replica::open(&data_dir, settings).await?;
            // Sorts and groups spill to the disk that is meant for data. Their files have no names, so none is left.
            _ = tempfile::env::override_temp_dir(&data_dir);
            tokio::spawn(recorded.serve(http, replica.clone()));
            run(replica, listener, shutdown).await
        })
    }
}

impl Common {
    /// Runs a role with a listener on its own port and one on its HTTP port.
    fn serve(
        self,
        ports: [u16; 2],
        role: impl AsyncFnOnce([TcpListener; 2], CancellationToken) -> shardine_wire::Result<()>,
    ) -> Result<()> {
        self.start_logging();
        process::raise_open_file_limit();
        let (lifeline, inherited) = self.supervised.then(Lifeline::accept).transpose()?.unzip();
        let mut inherited = inherited.into_iter().flatten();
        // Holding it keeps another `up` out of the folder until this process has gone too.
        let _cluster_lock = inherited.next();
        let outcome = process::block_on(self.threads.map_or_else(process::cores, usize::from), async {
            let shutdown = process::shutdown_signal()?;
            let mut listeners = Vec::new();
            for (port, flag) in ports.into_iter().zip(["--port", "--http-port"]) {
                listeners.push(match inherited.next() {
                    Some(descriptor) => TcpListener::from_std(descriptor.into())?,
                    None => process::listen(SocketAddr::new(self.bind, port), flag)?,
                });
            }
            let (address, http) = (listeners[0].local_addr()?, listeners[1].local_addr()?);
            process::say(io::stdout(), &format!("listening: {address}\nmetrics: http://{http}/metrics"));
            Ok(role(listeners.try_into().ok().context("a listener is missing")?, shutdown).await?)
        });
        if let (Err(error), Some(mut lifeline)) = (&outcome, lifeline) {
            lifeline.report(error);
        }
        outcome
    }

    fn start_logging(&self) {
        // These narrate every table, and every message that a member which is down does not answer.
        let libraries = [("openraft", LevelFilter::OFF), ("lsm_tree", self.log_level.min(LevelFilter::WARN))];
        let filter = Targets::new().with_default(self.log_level).with_targets(libraries);
        tracing_subscriber::registry()
            .with(tracing_subscriber::fmt::layer().with_writer(io::stderr))
            .with(filter)
            .init();
    }
}
