//! Drives real `shardine` processes, as a client would.
//!
//! `SHARDINE_TEST_SEED` chooses another seed for the random tests, and `SHARDINE_TEST_SECONDS` a long run of each.
//! `SHARDINE_TEST_REFERENCE`, the `host:port` of a MongoDB, adds that to what the differential test compares.

mod answers;
mod balancer;
mod collections;
mod concerns;
mod crashes;
mod differential;
mod failover;
mod faults;
mod harness;
mod indexes;
mod members;
mod metrics;
mod migrations;
mod model;
mod pipelines;
mod properties;
mod protocol;
mod up;
