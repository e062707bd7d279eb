//! `shardine router`, `shardine shard` and `shardine config`: one role in one process.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use shardine_catalog::Settings;
use shardine_protocol::admin::AddShard;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::lifeline::Lifeline;
use super::{CONFIG_PORT, HTTP_PORT, ROUTER_PORT, SHARD_PORT, parse_chunk_size_mb, process};

#[derive(Args)]
pub struct Router {
    /// The config node's address
    #[arg(long, env = "SHARDINE_CONFIG", value_name = "HOST:PORT")]
    #[arg(default_value_t = format!("127.0.0.1:{CONFIG_PORT}"))]
    config: String,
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
    /// The folder for the shard's data
    #[arg(long, env = "SHARDINE_DATA_DIR")]
    data_dir: PathBuf,
    /// The port for other nodes; 0 takes any free one
    #[arg(long, env = "SHARDINE_PORT", default_value_t = SHARD_PORT)]
    port: u16,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Config {
    /// The folder for the catalog
    #[arg(long, env = "SHARDINE_DATA_DIR")]
    data_dir: PathBuf,
    /// The port for other nodes; 0 takes any free one
    #[arg(long, env = "SHARDINE_PORT", default_value_t = CONFIG_PORT)]
    port: u16,
    /// Shards to add, or whose address has changed, separated by commas
    #[arg(long, env = "SHARDINE_SHARDS", value_name = "NAME/HOST:PORT", value_delimiter = ',')]
    shards: Vec<AddShard>,
    /// Set the size at which chunks split
    #[arg(long, env = "SHARDINE_CHUNK_SIZE_MB", value_parser = parse_chunk_size_mb)]
    chunk_size_mb: Option<i64>,
    #[command(flatten)]
    common: Common,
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
        let ports = [(self.port, "--port"), (self.http_port, "--http-port")];
        self.common.serve(ports, async |[listener, http], shutdown| {
            process::say(io::stdout(), &format!("metrics: http://{}/metrics", http.local_addr()?));
            crate::router::run(listener, http, self.config, shutdown).await
        })
    }
}

impl Shard {
    pub fn run(self) -> Result<()> {
        self.common.serve([(self.port, "--port")], async |[listener], shutdown| {
            shardine_shard::run(listener, &self.data_dir, shutdown).await
        })
    }
}

impl Config {
    pub fn run(self) -> Result<()> {
        let chunk_bytes = self.chunk_size_mb.map(Settings::chunk_bytes_from).transpose()?;
        let options = shardine_config::Options { shards: self.shards, chunk_bytes };
        self.common.serve([(self.port, "--port")], async |[listener], shutdown| {
            shardine_config::run(listener, &self.data_dir, options, shutdown).await
        })
    }
}

impl Common {
    /// Runs a role with a listener for each port, which comes with the flag that chose it.
    fn serve<const N: usize>(
        self,
        ports: [(u16, &str); N],
        role: impl AsyncFnOnce([TcpListener; N], CancellationToken) -> shardine_wire::Result<()>,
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
            for (port, flag) in ports {
                listeners.push(match inherited.next() {
                    Some(descriptor) => TcpListener::from_std(descriptor.into())?,
                    None => process::listen(SocketAddr::new(self.bind, port), flag)?,
                });
            }
            process::say(io::stdout(), &format!("listening: {}", listeners[0].local_addr()?));
            Ok(role(listeners.try_into().ok().context("a listener is missing")?, shutdown).await?)
        });
        if let (Err(error), Some(mut lifeline)) = (&outcome, lifeline) {
            lifeline.report(error);
        }
        outcome
    }

    fn start_logging(&self) {
        // These narrate every entry and table.
        let libraries = ["openraft", "lsm_tree"].map(|library| (library, self.log_level.min(LevelFilter::WARN)));
        let filter = Targets::new().with_default(self.log_level).with_targets(libraries);
        tracing_subscriber::registry()
            .with(tracing_subscriber::fmt::layer().with_writer(io::stderr))
            .with(filter)
            .init();
    }
}
