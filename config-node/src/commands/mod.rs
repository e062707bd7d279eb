//! The config node's answers to routers, by subject.

mod chunks;
mod collections;
mod databases;
mod indexes;
mod migration;
mod modification;
mod renaming;
mod reports;
mod settings;
mod sharding;
mod shards;
mod steering;
mod temporaries;

pub use chunks::{Cause, mergeable_runs};
pub use temporaries::Leases;
