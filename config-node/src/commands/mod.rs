//! The config node's answers to routers, by subject.

mod chunks;
mod collections;
mod databases;
mod indexes;
mod migration;
mod reports;
mod settings;
mod sharding;
mod shards;

pub use chunks::{Cause, mergeable_runs};
