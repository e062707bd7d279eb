//! The command line, which is the only part that knows all three roles.

mod client;
mod health;
mod lifeline;
mod member;
mod process;
mod role;
mod status;
mod table;
mod up;

use anyhow::Result;
use clap::Parser;
use shardine_catalog::Settings;

const ROUTER_PORT: u16 = 27017;
const SHARD_PORT: u16 = 27018;
const CONFIG_PORT: u16 = 27019;
const HTTP_PORT: u16 = 9216;

const MEMTABLE_MB: u16 = 64;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Start a whole cluster on this machine
    Up(up::Up),
    /// Run a router, which clients connect to
    Router(role::Router),
    /// Run a member of a shard, which holds documents
    Shard(role::Shard),
    /// Run a member of the config group, which holds the catalog and balances the shards
    Config(role::Config),
    /// Show the shards and their members, how each collection is spread over them, and the moves in progress
    Status(status::Status),
    /// List or change the members of a shard or of the config group
    Member(member::Member),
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
        Command::Member(member) => process::block_on(1, member.run()),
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
