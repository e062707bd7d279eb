//! A member's folder: its lock, its format version and its role.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use shardine_wire::{Error, Result, bail};

/// Covers the layout of the folder and of the store's own keys.
const FORMAT_VERSION: u32 = 1;

/// Locked for as long as it lives, so every thread that writes in the folder holds it.
pub(crate) struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn open(path: &Path, role: &str) -> Result<Folder> {
        let lock = create_directory(path)
            .and_then(|()| File::create(path.join("LOCK")))
            .map_err(|error| Error::from(error).context("it is not writable"))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!(LockBusy, "it is locked by another process"),
            Err(TryLockError::Error(error)) => return Err(Error::from(error).context("it cannot be locked")),
        }
        let folder = Folder { path: path.into(), _lock: lock };
        let format_path = path.join("FORMAT");
        match fs::read(&format_path) {
            Ok(format) => check_format(&String::from_utf8_lossy(&format), role)?,
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            Err(_) if folder.engine().exists() || folder.log().exists() => {
                bail!(InternalError, "it has data but no FORMAT file")
            }
            Err(_) => write_atomically(&format_path, format!("shardine {FORMAT_VERSION} {role}\n").as_bytes())?,
        }
        Ok(folder)
    }

    pub fn engine(&self) -> PathBuf {
        self.path.join("engine")
    }

    pub fn log(&self) -> PathBuf {
        self.path.join("log")
    }
}

fn check_format(format: &str, role: &str) -> Result<()> {
    let mut words = format.split_whitespace();
    let (Some("shardine"), Some(Ok(version))) = (words.next(), words.next().map(str::parse::<u32>)) else {
        bail!(InternalError, "its FORMAT file is not Shardine's");
    };
    check_version("it", version, FORMAT_VERSION)?;
    match words.next().unwrap_or_default() {
        stored if stored == role => Ok(()),
        stored => bail!(IllegalOperation, "it belongs to a {stored} node, not a {role} node"),
    }
}

pub(crate) fn check_version(subject: &str, stored: u32, known: u32) -> Result<()> {
    if stored != known {
        let age = if stored > known { "a newer" } else { "an unknown" };
        bail!(IllegalOperation, "{subject} has {age} format: version {stored}, and this release reads version {known}");
    }
    Ok(())
}

/// After a crash the file is either absent or whole.
pub(crate) fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    let temporary = path.with_extension("tmp");
    let mut file = File::create(&temporary)?;
    file.write_all(contents)?;
    file.sync_all()?;
    fs::rename(temporary, path)?;
    sync_parent(path)
}

/// Creates a directory and its missing ancestors, durably.
pub(crate) fn create_directory(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing: Vec<_> = path.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    fs::create_dir_all(&path)?;
    missing.into_iter().try_for_each(sync_parent)
}

pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}
