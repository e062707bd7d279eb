//! Unique keys that an ordered insert holds between checking its batch on every shard and writing it.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use shardine_replica::Slice;
use shardine_wire::{Result, bail};

/// How long a router that has died keeps other writers from its keys.
const LIFETIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Reservations {
    holders: HashMap<Slice, u64>,
    held: HashMap<u64, (Instant, Vec<Slice>)>,
    exempt: Option<u64>,
}

impl Reservations {
    pub(super) fn check_free(&mut self, keys: &[Slice]) -> Result<()> {
        if self.held.is_empty() {
            return Ok(());
        }
        let now = Instant::now();
        for (_, (_, keys)) in self.held.extract_if(|_, (taken, _)| now - *taken > LIFETIME) {
            keys.iter().for_each(|key| _ = self.holders.remove(key));
        }
        if keys.iter().any(|key| self.holders.get(key).is_some_and(|holder| Some(*holder) != self.exempt)) {
            bail!(WriteConflict, "an insert in progress holds the same unique key");
        }
        Ok(())
    }

    /// A batch that repeats a key meets its own reservation, and so goes the serial way, which finds the duplicate.
    pub(super) fn take(&mut self, keys: Vec<Slice>, token: u64) -> Result<()> {
        self.check_free(&keys)?;
        self.holders.extend(keys.iter().map(|key| (key.clone(), token)));
        self.held.entry(token).or_insert_with(|| (Instant::now(), Vec::new())).1.extend(keys);
        Ok(())
    }

    pub fn release(&mut self, token: u64) {
        for key in self.held.remove(&token).into_iter().flat_map(|(_, keys)| keys) {
            self.holders.remove(&key);
        }
    }

    /// Lets `token`'s own writes through, or with `None` ends that.
    pub fn exempt(&mut self, token: Option<u64>) {
        self.exempt = token;
    }
}
