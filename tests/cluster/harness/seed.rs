//! The seed and the length of a random test.

use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;

pub struct Seeded {
    pub rng: StdRng,
    seed: u64,
    step: u64,
    end: Option<Instant>,
}

pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

impl Seeded {
    pub fn from_environment() -> Seeded {
        let seed = setting("SHARDINE_TEST_SEED").unwrap_or(1);
        let end = setting("SHARDINE_TEST_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
        Seeded { rng: StdRng::seed_from_u64(seed), seed, step: 0, end }
    }

    /// Whether to take another step. A long run takes the usual ones, and goes on until its time is up.
    pub fn next_step(&mut self, usual_steps: u64) -> bool {
        self.step += 1;
        self.step <= usual_steps || self.end.is_some_and(|end| Instant::now() < end)
    }
}

impl Drop for Seeded {
    fn drop(&mut self) {
        let outcome = if std::thread::panicking() { "failed at" } else { "ended before" };
        eprintln!("SHARDINE_TEST_SEED={} {outcome} step {}", self.seed, self.step);
    }
}
