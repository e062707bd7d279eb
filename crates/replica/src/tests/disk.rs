//! A disk that knows what has been synced, and can fail or be full.
//!
//! This binary's own `fsync` and `write` take the place of the C library's, so the engine's files are covered too.

#![expect(unsafe_code, reason = "the C library's functions are replaced")]

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsString, c_int};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::io::{self, Errno};

const SECTOR_BYTES: usize = 512;

static DISKS: RwLock<Vec<Weak<Disk>>> = RwLock::new(Vec::new());

type Inode = u64;
type Listing = BTreeMap<OsString, Inode>;

pub struct Disk {
    root: PathBuf,
    /// What the test has had acknowledged, which each outage takes note of.
    pub acknowledged: AtomicU32,
    /// Fails the next sync of the log.
    pub will_fail: AtomicBool,
    /// Nothing can be written, but for the log once the reserve is gone.
    pub is_full: AtomicBool,
    state: Mutex<State>,
}

struct State {
    random: StdRng,
    /// Held open, so that no number is used again.
    inodes: HashMap<Inode, File>,
    synced_files: HashMap<Inode, Vec<u8>>,
    synced_listings: HashMap<Inode, Listing>,
    log_syncs: u32,
    outages: Vec<Outage>,
}

/// What the disk could hold after losing power just before a sync.
pub struct Outage {
    /// The thread that was about to sync.
    pub during: String,
    pub acknowledged: u32,
    /// A directory has no contents, and comes before what is in it.
    files: Vec<(PathBuf, Option<Vec<u8>>)>,
}

impl Outage {
    pub fn restore(&self, folder: &Path) {
        for (path, contents) in &self.files {
            contents
                .as_ref()
                .map_or_else(|| fs::create_dir(folder.join(path)), |bytes| fs::write(folder.join(path), bytes))
                .unwrap();
        }
    }
}

fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

impl Disk {
    /// `root` must be new.
    pub fn at(root: &Path, seed: u64) -> Arc<Disk> {
        fs::create_dir_all(root).unwrap();
        let (inodes, synced_files, synced_listings, log_syncs, outages) = Default::default();
        let state =
            State { random: StdRng::seed_from_u64(seed), inodes, synced_files, synced_listings, log_syncs, outages };
        let (acknowledged, will_fail, is_full) = Default::default();
        let disk = Arc::new(Disk {
            root: root.canonicalize().unwrap(),
            acknowledged,
            will_fail,
            is_full,
            state: Mutex::new(state),
        });
        DISKS.write().push(Arc::downgrade(&disk));
        disk
    }

    pub fn take_outages(&self) -> Vec<Outage> {
        std::mem::take(&mut self.state.lock().outages)
    }

    pub fn log_syncs(&self) -> u32 {
        self.state.lock().log_syncs
    }

    fn holding(descriptor: BorrowedFd) -> Option<(Arc<Disk>, PathBuf)> {
        let path = fs::read_link(path_of(&descriptor)).ok()?;
        let disk = DISKS.read().iter().filter_map(Weak::upgrade).find(|disk| path.starts_with(&disk.root))?;
        Some((disk, path))
    }

    fn sync(&self, descriptor: BorrowedFd, path: &Path) -> io::Result<()> {
        let state = &mut *self.state.lock();
        if path.starts_with(self.root.join("log")) {
            state.log_syncs += 1;
            if self.will_fail.swap(false, SeqCst) {
                return Err(Errno::IO);
            }
        }
        let during = std::thread::current().name().unwrap_or_default().to_owned();
        let mut outage = Outage { during, acknowledged: self.acknowledged.load(SeqCst), files: Vec::new() };
        if let Some(root) = state.pin(&self.root) {
            state.survive(root, Path::new(""), &mut outage.files);
            state.outages.push(outage);
        }
        let inode = state.pin(&path_of(&descriptor)).expect("it is open");
        match state.contents(inode) {
            Some(contents) => drop(state.synced_files.insert(inode, contents)),
            None => {
                let listing = state.listing(inode);
                state.synced_listings.insert(inode, listing);
            }
        }
        Ok(())
    }
}

impl State {
    fn pin(&mut self, path: &Path) -> Option<Inode> {
        let file = File::open(path).ok()?;
        let inode = file.metadata().unwrap().ino();
        self.inodes.entry(inode).or_insert(file);
        Some(inode)
    }

    /// `None` for a directory.
    fn contents(&self, inode: Inode) -> Option<Vec<u8>> {
        fs::read(path_of(&self.inodes[&inode])).ok()
    }

    fn listing(&mut self, directory: Inode) -> Listing {
        let found: Vec<_> = fs::read_dir(path_of(&self.inodes[&directory])).into_iter().flatten().flatten().collect();
        let with_data = found.into_iter().filter(|file| file.file_name() != "RESERVE");
        with_data.filter_map(|file| Some((file.file_name(), self.pin(&file.path())?))).collect()
    }

    /// Each name and each sector that has changed since its sync is the old or the new, whatever became of the others.
    fn survive(&mut self, directory: Inode, path: &Path, files: &mut Vec<(PathBuf, Option<Vec<u8>>)>) {
        let listings = [self.synced_listings.get(&directory).cloned().unwrap_or_default(), self.listing(directory)];
        for name in listings.iter().flat_map(Listing::keys).collect::<BTreeSet<_>>() {
            let Some(&inode) = listings[self.random.random_range(0..2)].get(name) else { continue };
            let Some(new) = self.contents(inode) else {
                files.push((path.join(name), None));
                self.survive(inode, &path.join(name), files);
                continue;
            };
            let mut versions = [self.synced_files.get(&inode).cloned().unwrap_or_default(), new];
            let length = versions[self.random.random_range(0..2)].len();
            versions.iter_mut().for_each(|version| version.resize(length, 0));
            let share_of_new = [0.0, 0.5, 1.0][self.random.random_range(0..3)];
            let sectors = versions[0].chunks(SECTOR_BYTES).zip(versions[1].chunks(SECTOR_BYTES));
            let torn: Vec<_> =
                sectors.map(|(old, new)| if self.random.random_bool(share_of_new) { new } else { old }).collect();
            files.push((path.join(name), Some(torn.concat())));
        }
    }
}

unsafe extern "C" {
    safe fn __errno_location() -> *mut c_int;
}

/// Runs `call` as the C library would, with -1 and `errno` for an error.
unsafe fn system(descriptor: c_int, call: impl FnOnce(BorrowedFd) -> io::Result<usize>) -> isize {
    call(unsafe { BorrowedFd::borrow_raw(descriptor) }).map_or_else(
        |error| {
            unsafe { *__errno_location() = error.raw_os_error() };
            -1
        },
        |count| count as isize,
    )
}

fn check_room(descriptor: BorrowedFd) -> io::Result<()> {
    let Some((disk, path)) = Disk::holding(descriptor).filter(|(disk, _)| disk.is_full.load(SeqCst)) else {
        return Ok(());
    };
    let uses_reserve = path.starts_with(disk.root.join("log")) && !disk.root.join("RESERVE").exists();
    if uses_reserve { Ok(()) } else { Err(Errno::NOSPC) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fsync(descriptor: c_int) -> c_int {
    let sync = |descriptor: BorrowedFd| match Disk::holding(descriptor) {
        Some((disk, path)) => disk.sync(descriptor, &path).map(|()| 0),
        None => rustix::fs::fsync(descriptor).map(|()| 0),
    };
    unsafe { system(descriptor, sync) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fdatasync(descriptor: c_int) -> c_int {
    unsafe { fsync(descriptor) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(descriptor: c_int, bytes: *const std::ffi::c_void, count: usize) -> isize {
    let bytes = unsafe { std::slice::from_raw_parts(bytes.cast(), count) };
    unsafe { system(descriptor, |file| check_room(file).and_then(|()| io::write(file, bytes))) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(descriptor: c_int, bytes: *const u8, count: usize, offset: i64) -> isize {
    let bytes = unsafe { std::slice::from_raw_parts(bytes, count) };
    unsafe { system(descriptor, |file| check_room(file).and_then(|()| io::pwrite(file, bytes, offset as u64))) }
}
