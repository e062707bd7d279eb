//! Keeps background work from delaying clients when every core is busy.

use std::thread;
use std::time::{Duration, Instant};

/// The system would let a thread run for milliseconds while one that has just woken waits for its core.
const TURN: Duration = Duration::from_micros(50);
const STEPS_PER_LOOK: u32 = 32;

/// An offer of the core that took longer than this was taken up, so cores are scarce.
const TAKEN_OFFER: Duration = Duration::from_micros(10);
const REST: Duration = Duration::from_micros(300);
const RESTS_PER_TAKEN_OFFER: u32 = 32;

/// Offers the thread's core to others between turns. A low priority would do the same, but would also starve a thread
/// that holds a lock, so call this while holding none.
pub struct Pacer {
    /// For work that can wait: while cores are scarce it also rests between turns, and so takes a fraction of one.
    pub is_gentle: bool,
    turn_began: Instant,
    steps: u32,
    rests_due: u32,
}

impl Default for Pacer {
    fn default() -> Pacer {
        Pacer { is_gentle: false, turn_began: Instant::now(), steps: 0, rests_due: 0 }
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
        let now = Instant::now();
        if now - self.turn_began < TURN {
            return;
        }
        if self.is_gentle && self.rests_due > 0 {
            self.rests_due -= 1;
            thread::sleep(REST);
        } else {
            thread::yield_now();
            self.rests_due = if now.elapsed() > TAKEN_OFFER { RESTS_PER_TAKEN_OFFER } else { 0 };
        }
        self.turn_began = Instant::now();
    }
}
