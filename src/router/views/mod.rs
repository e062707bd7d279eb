//! Documents that are stored nowhere, and are made on demand from the catalog and the shards' counters.

pub mod census;
pub mod config;
pub mod config_writes;
pub mod listing;
pub mod members;
pub mod sources;
pub mod statistics;

use bson::{Binary, Uuid};

/// The MongoDB release whose behaviour clients may expect.
pub const COMPATIBLE_VERSION: &str = "8.3.0";

pub fn uuid(bytes: [u8; 16]) -> Binary {
    Binary::from_uuid(Uuid::from_bytes(bytes))
}
