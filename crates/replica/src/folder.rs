//! A member's folder: its lock, its format version, its role and its id.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use shardine_wire::group::MemberId;
use shardine_wire::{Error, Result, bail, error};

/// Covers the layout of the folder and of the store's own keys.
const FORMAT_VERSION: u32 = 1;

/// Locked for as long as it lives, so every thread that writes in the folder holds it.
pub(crate) struct Folder {
    path: PathBuf,
    pub member: MemberId,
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
        let mut folder = Folder { path: path.into(), member: 0, _lock: lock };
        let format_path = path.join("FORMAT");
        let format = match fs::read(&format_path) {
            Ok(format) => String::from_utf8_lossy(&format).into_owned(),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            Err(_) if folder.engine().exists() || folder.log().exists() => {
                bail!(InternalError, "it has data but no FORMAT file")
            }
            Err(_) => {
                let format = format!("shardine {FORMAT_VERSION} {role} {:08x}\n", rand::random::<u32>());
                write_atomically(&format_path, format.as_bytes())?;
                format
            }
        };
        folder.member = parse_format(&format, role)?;
        Ok(folder)
    }

    pub fn reserve(&self) -> PathBuf {
        self.path.join("RESERVE")
    }

    pub fn engine(&self) -> PathBuf {
        self.path.join("engine")
    }

    pub fn log(&self) -> PathBuf {
        self.path.join("log")
    }
}

fn parse_format(format: &str, role: &str) -> Result<MemberId> {
    let (mut words, foreign) =
        (format.split_whitespace(), || error!(InternalError, "its FORMAT file is not Shardine's"));
    let (Some("shardine"), Some(Ok(version))) = (words.next(), words.next().map(str::parse::<u32>)) else {
        return Err(foreign());
    };
    check_version("it", version, FORMAT_VERSION)?;
    let stored = words.next().unwrap_or_default();
    if stored != role {
        bail!(IllegalOperation, "it belongs to a {stored} node, not a {role} node");
    }
    words.next().and_then(|id| MemberId::from_str_radix(id, 16).ok()).ok_or_else(foreign)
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
