//! The hybrid logical clock that orders events across the cluster.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Seconds since 1970 in the high half and a counter in the low half, as in a BSON timestamp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClusterTime(pub u64);

impl ClusterTime {
    /// The start of the present second on this machine.
    pub fn wall() -> ClusterTime {
        ClusterTime(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() << 32)
    }

    pub fn earlier_by(self, duration: Duration) -> ClusterTime {
        ClusterTime(self.0.saturating_sub(duration.as_secs() << 32))
    }

    pub fn date(self) -> bson::DateTime {
        bson::DateTime::from_millis((self.0 >> 32) as i64 * 1000)
    }
}

impl From<ClusterTime> for bson::Timestamp {
    fn from(time: ClusterTime) -> bson::Timestamp {
        bson::Timestamp { time: (time.0 >> 32) as u32, increment: time.0 as u32 }
    }
}

impl From<bson::Timestamp> for ClusterTime {
    fn from(timestamp: bson::Timestamp) -> ClusterTime {
        ClusterTime(u64::from(timestamp.time) << 32 | u64::from(timestamp.increment))
    }
}

/// Never goes back, and is never behind a time that it has observed.
#[derive(Debug, Default)]
pub struct Clock(AtomicU64);

impl Clock {
    /// The latest time made or observed.
    pub fn now(&self) -> ClusterTime {
        ClusterTime(self.0.load(Relaxed))
    }

    pub fn observe(&self, time: ClusterTime) {
        self.0.fetch_max(time.0, Relaxed);
    }

    /// A time later than every one made or observed so far.
    pub fn tick(&self) -> ClusterTime {
        self.observe(ClusterTime::wall());
        ClusterTime(self.0.fetch_add(1, Relaxed) + 1)
    }
}
