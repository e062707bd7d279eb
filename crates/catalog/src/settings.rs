//! The cluster-wide settings behind `config.settings`. `None` is a setting that nobody has made.

use serde::{Deserialize, Serialize};
use shardine_wire::{Result, bail};

use crate::Policy;

const MEGABYTE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub balancer_stopped: Option<bool>,
    pub active_window: Option<ActiveWindow>,
    pub auto_merge: Option<bool>,
    pub auto_split: Option<bool>,
    pub chunk_bytes: Option<u64>,
}

impl Settings {
    /// Small enough to move in a second or two, and large enough that a terabyte is a small map.
    pub const DEFAULT_CHUNK_BYTES: u64 = 64 * MEGABYTE;

    /// Checks a chunk size that a user gave in megabytes, against MongoDB's limits.
    pub fn chunk_bytes_from(megabytes: i64) -> Result<u64> {
        if !(1..=1024).contains(&megabytes) {
            bail!(InvalidOptions, "the chunk size must be from 1 to 1024 MB, not {megabytes}");
        }
        Ok(megabytes as u64 * MEGABYTE)
    }

    pub fn chunk_bytes_for(&self, policy: &Policy) -> u64 {
        policy.chunk_bytes.or(self.chunk_bytes).unwrap_or(Settings::DEFAULT_CHUNK_BYTES)
    }
}

/// The part of each day in which the balancer may move chunks, in minutes after midnight UTC.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActiveWindow {
    pub start: u16,
    pub stop: u16,
}

impl ActiveWindow {
    /// A window that stops before it starts runs over midnight.
    pub fn contains(&self, minute: u16) -> bool {
        if self.start <= self.stop {
            (self.start..self.stop).contains(&minute)
        } else {
            !(self.stop..self.start).contains(&minute)
        }
    }
}
