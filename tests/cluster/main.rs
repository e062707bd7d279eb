//! Drives real `shardine` processes, as a client would.
//!
//! `SHARDINE_TEST_SEED` chooses another seed for the random tests, and `SHARDINE_TEST_SECONDS` a long run of each.

mod harness;
mod model;
