//! The command line, which is the only part that knows all three roles.

mod client;
mod health;
mod lifeline;
mod process;
mod role;
mod status;
mod up;

use anyhow::Result;
use clap::Parser;
use shardine_catalog::Settings;

const ROUTER_PORT: u16 = 27017;
const SHARD_PORT: u16 = 27018;
const CONFIG_PORT: u16 = 27019;
const HTTP_PORT: u16 = 9216;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Start a whole cluster on this machine
    Up(up::Up),
    /// Run a router, which clients connect to
    Router(role::Router),
    /// Run a shard, which holds documents
    Shard(role::Shard),
    /// Run the config node, which holds the catalog and balances the shards
    Config(role::Config),
    /// Show the shards, how each collection is spread over them, and the moves in progress
    Status(status::Status),
    /// Succeed if a process is serving, for health checks
    Health(health::Health),
}

pub fn run() -> Result<()> {
    match Command::parse() {
        Command::Up(up) => process::block_on(1, up.run()),
        Command::Router(router) => router.run(),
        Command::Shard(shard) => shard.run(),
        Command::Config(config) => config.run(),
        Command::Status(status) => process::block_on(1, status.run()),
        Command::Health(health) => process::block_on(1, health.run()),
    }
}

fn parse_chunk_size_mb(text: &str) -> Result<i64> {
    let megabytes = text.parse()?;
    Settings::chunk_bytes_from(megabytes)?;
    Ok(megabytes)
}

#[test]
fn flags_are_consistent() {
    <Command as clap::CommandFactory>::command().debug_assert();
}
