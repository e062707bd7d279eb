//! Holding more documents than memory should. What does not fit goes to temporary files that have no name, so that
//! even a crash leaves nothing behind.

mod runs;
mod sorter;
mod spool;

use shardine_wire::{Result, bail};

pub use self::runs::Runs;
pub use self::sorter::Sorter;
pub use self::spool::Spool;
use crate::Context;

/// MongoDB's bound on what a sort or a group holds in memory.
const MEMORY_BYTES_MAX: usize = 100 << 20;

/// How much a stage may hold before it spills, and whether it may.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub bytes: usize,
    forbids_disk: bool,
}

impl Allowance {
    pub fn of(context: &Context) -> Allowance {
        Allowance { bytes: context.stage_bytes.unwrap_or(MEMORY_BYTES_MAX), forbids_disk: context.forbids_disk }
    }

    pub fn check_disk(self, activity: &str) -> Result<()> {
        if self.forbids_disk {
            bail!(
                QueryExceededMemoryLimitNoDiskUseAllowed,
                "{activity} needs more than {} bytes of memory, and allowDiskUse is false",
                self.bytes
            );
        }
        Ok(())
    }
}
