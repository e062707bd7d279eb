//! Keeps background work from delaying clients when every core is busy.

use std::time::{Duration, Instant};

/// The system would let a thread run for milliseconds while one that has just woken waits for its core.
const TURN: Duration = Duration::from_micros(100);
const STEPS_PER_LOOK: u32 = 32;

/// Offers the thread's core to others between turns. A low priority would do the same, but would also starve a thread
/// that holds a lock, so call this while holding none.
pub struct Pacer {
    turn_began: Instant,
    steps: u32,
}

impl Default for Pacer {
    fn default() -> Pacer {
        Pacer { turn_began: Instant::now(), steps: 0 }
    }
}

impl Pacer {
    /// For steps of a microsecond or so, such as one key.
    #[inline]
    pub fn step(&mut self) {
        self.steps += 1;
        if self.steps >= STEPS_PER_LOOK {
            self.pause();
        }
    }

    /// For longer steps.
    pub fn pause(&mut self) {
        self.steps = 0;
        if self.turn_began.elapsed() >= TURN {
            std::thread::yield_now();
            self.turn_began = Instant::now();
        }
    }
}
