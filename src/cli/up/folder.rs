//! A cluster's folder: its lock and its roster, beside a folder, a log and a pid file for each child.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep};

use super::roster::Roster;

/// The children of a supervisor that was killed hold the lock until they have exited too.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
const LOCK_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
    pub lock: Arc<File>,
}

impl Folder {
    pub async fn lock(path: &Path) -> Result<Folder> {
        let lock = fs::create_dir_all(path).and_then(|()| File::create(path.join("LOCK")));
        let lock = lock.with_context(|| format!("the folder {} is not writable", path.display()))?;
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Folder { path: path.into(), lock: Arc::new(lock) }),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(LOCK_INTERVAL).await,
                Err(TryLockError::WouldBlock) => bail!("the folder {} is locked by another process", path.display()),
                Err(TryLockError::Error(error)) => bail!("the folder {} cannot be locked: {error}", path.display()),
            }
        }
    }

    pub fn read_roster(&self) -> Result<Roster> {
        let read = || match fs::read_to_string(self.path.join("CLUSTER")) {
            Ok(text) => text.parse(),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            Err(_) if self.path.join("config/FORMAT").exists() => bail!("it has data but no CLUSTER file"),
            Err(_) => Ok(Roster::default()),
        };
        read().with_context(|| format!("cannot open the folder {}", self.path.display()))
    }

    /// Durably, or a shard could have data in the catalog and no process after a power loss.
    pub fn write_roster(&self, roster: &Roster) -> Result<()> {
        let write = || {
            let temporary = self.path.join("CLUSTER.tmp");
            let mut file = File::create(&temporary)?;
            file.write_all(roster.to_string().as_bytes())?;
            file.sync_all()?;
            fs::rename(temporary, self.path.join("CLUSTER"))?;
            File::open(&self.path)?.sync_all()
        };
        write().with_context(|| format!("the folder {} is not writable", self.path.display()))
    }
}
