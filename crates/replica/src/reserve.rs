//! A file that keeps some of the disk for when the rest is full.
//!
//! Deleting it lets the writes in flight finish, and elections and drops go on. New writes are refused until it is back.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate, statvfs};

/// What may be in flight, and one more document of the largest size.
const RESERVE_BYTES: u64 = 32 << 20;

pub(crate) struct Reserve {
    path: Mutex<PathBuf>,
    is_spent: AtomicBool,
}

impl Reserve {
    pub fn open(path: PathBuf) -> Reserve {
        let is_whole = fs::metadata(&path).is_ok_and(|file| file.len() == RESERVE_BYTES);
        let reserve = Reserve { path: Mutex::new(path), is_spent: AtomicBool::new(!is_whole) };
        reserve.restore();
        reserve
    }

    pub fn is_spent(&self) -> bool {
        self.is_spent.load(Relaxed)
    }

    pub fn spend(&self) {
        let path = self.path.lock();
        if !self.is_spent.swap(true, Relaxed) {
            tracing::error!("the disk is full, so writes are refused");
        }
        _ = fs::remove_file(&*path);
    }

    /// Returns whether it was spent and is now back, which needs as much again to be free.
    pub fn restore(&self) -> bool {
        let path = self.path.lock();
        let allocate = || {
            let disk = statvfs(path.parent().unwrap_or(&path))?;
            if disk.f_bavail.saturating_mul(disk.f_frsize) < 2 * RESERVE_BYTES {
                return Err(io::Error::from(ErrorKind::StorageFull));
            }
            let mut file = File::create(&*path)?;
            file.write_all(b"Shardine deletes this file when the disk is full.\n")?;
            Ok(fallocate(&file, FallocateFlags::empty(), 0, RESERVE_BYTES)?)
        };
        if !self.is_spent() {
            return false;
        }
        match allocate() {
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                _ = fs::remove_file(&*path);
                return false;
            }
            Err(error) => tracing::warn!(%error, "cannot reserve room on the disk"),
            Ok(()) => {}
        }
        self.is_spent.swap(false, Relaxed)
    }
}
