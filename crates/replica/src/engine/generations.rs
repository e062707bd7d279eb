//! The engine in use, and its replacement by a snapshot from the leader.
//!
//! Each engine has a numbered directory, and the file `CURRENT` names the one in use. A snapshot becomes a whole engine
//! beside it first, so a crash leaves the old state or the new.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::{Mutex, RwLock};
use shardine_wire::{Result, bail};

use super::Engine;
use super::workers::Workers;
use crate::Slice;
use crate::folder::{Folder, create_directory, write_atomically};
use crate::health::Health;
use crate::limits::Limits;

const CURRENT: &str = "CURRENT";

/// Unless it is the one in use, it is deleted when its last reader has gone.
pub(super) struct Directory {
    pub path: PathBuf,
    number: u64,
    is_in_use: AtomicBool,
}

impl Directory {
    fn new(folder: &Folder, number: u64, is_in_use: bool) -> Arc<Directory> {
        Arc::new(Directory { path: folder.engine().join(number.to_string()), number, is_in_use: is_in_use.into() })
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        if !self.is_in_use.load(SeqCst) {
            // The next start removes whatever this leaves.
            _ = fs::remove_dir_all(&self.path);
        }
    }
}

pub(crate) struct Generations {
    current: RwLock<Arc<Engine>>,
    /// `None` once they are stopped. They keep the folder locked.
    running: Mutex<Option<(Workers, Arc<Folder>)>>,
    last_number: AtomicU64,
}

impl Generations {
    pub fn open(folder: &Arc<Folder>, limits: Limits, health: &Arc<Health>) -> Result<Generations> {
        let pointer = folder.engine().join(CURRENT);
        let stored: Option<u64> = match fs::read_to_string(&pointer) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            text => text?.trim().parse().ok(),
        };
        let directory = Directory::new(folder, stored.unwrap_or(1), true);
        // A tree that cannot find its manifest would start afresh over its tables. The log is created after the tree.
        let is_whole = stored.is_some() && directory.path.join(lsm_tree::file::CURRENT_VERSION_FILE).exists();
        if !is_whole && folder.log().exists() {
            bail!(InternalError, "its engine has no manifest");
        }
        create_directory(&folder.engine())?;
        for found in fs::read_dir(folder.engine())? {
            let path = found?.path();
            if path.is_dir() && !(is_whole && path == directory.path) {
                fs::remove_dir_all(path)?;
            }
        }
        create_directory(&directory.path)?;
        let (number, engine) = (directory.number, Arc::new(Engine::open(directory, limits, health.clone())?));
        if !is_whole {
            write_atomically(&pointer, format!("{number}\n").as_bytes())?;
        }
        let running = Mutex::new(Some((Workers::start(&engine, folder)?, folder.clone())));
        Ok(Generations { current: RwLock::new(engine), running, last_number: number.into() })
    }

    pub fn current(&self) -> Arc<Engine> {
        self.current.read().clone()
    }

    fn folder(&self) -> Result<Arc<Folder>> {
        self.running.lock().as_ref().map(|(_, folder)| folder.clone()).ok_or_else(crate::pipeline::closed)
    }

    /// Makes an engine of an image's rows. Dropping it leaves nothing behind.
    pub fn stage(&self, rows: impl Iterator<Item = Result<(Slice, Slice)>>) -> Result<Engine> {
        let (folder, current) = (self.folder()?, self.current());
        let directory = Directory::new(&folder, self.last_number.fetch_add(1, SeqCst) + 1, false);
        let open = || Engine::open(directory.clone(), current.limits, current.health.clone());
        create_directory(&directory.path)?;
        open()?.write_tables(rows.map(|row| row.map(|(key, value)| (key, Some(value)))))?;
        open()
    }

    /// Durably puts a staged engine in place of the current one.
    pub fn install(&self, engine: Engine) -> Result<()> {
        let (folder, engine) = (self.folder()?, Arc::new(engine));
        let directory = engine.snapshot().layers().directory.clone();
        // Before the pointer is written: if that fails, nobody knows which of the two it names.
        directory.is_in_use.store(true, SeqCst);
        let point =
            || Ok(write_atomically(&folder.engine().join(CURRENT), format!("{}\n", directory.number).as_bytes())?);
        engine.health.insist(|| false, point)?;
        if let Some((workers, _)) = &mut *self.running.lock() {
            *workers = Workers::start(&engine, &folder)?;
        }
        self.current().follow(None);
        let old = std::mem::replace(&mut *self.current.write(), engine);
        old.snapshot().layers().directory.is_in_use.store(false, SeqCst);
        old.health.announce_room();
        Ok(())
    }

    /// Waits for the flush or compaction under way, and starts no other.
    pub fn stop(&self) {
        let running = self.running.lock().take();
        running.into_iter().for_each(|(workers, _)| workers.join());
    }
}
