//! The storage engine: memtables over the tables of one `lsm-tree`, with no journal. Only this module knows how it works.
//!
//! Memtables are sealed only between entries, and flushed with a record of how far the log was applied. So whatever
//! the tables hold after a crash is the state after some whole entry, and replay starts from there.

mod garbage;
mod generations;
mod image;
mod inserter;
mod layers;
mod memtable;
mod merge;
mod snapshot;
mod trickle;
mod workers;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use lsm_tree::config::{BlockSizePolicy, CompressionPolicy, HashRatioPolicy, PinningPolicy, RestartIntervalPolicy};
use lsm_tree::{AbstractTree, AnyTree, Cache, Config, SequenceNumberCounter, TableId, Tree};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use shardine_wire::{ClusterTime, Error, Result, bail, error};
use tokio::sync::watch;

use crate::health::Health;
use crate::keys;
use crate::limits::Limits;
use crate::raft::{LogId, Membership};
use garbage::SharedGarbage;
use generations::Directory;
pub(crate) use generations::Generations;
pub(crate) use image::Image;
use inserter::Inserter;
pub(crate) use inserter::Pen;
use layers::{Layers, runs_of};
use snapshot::Readers;
pub use snapshot::{HistoryPin, Snapshot};
use workers::Backlog;

/// Filled as blocks are read.
const BLOCK_CACHE_BYTES: u64 = 256 << 20;

/// With a hash index in each block and no prefix compression, a point read neither searches nor copies.
const BLOCK_BYTES: u32 = 8 << 10;
const BLOCK_HASH_RATIO: f32 = 4.0;

/// Writes wait when this many memtables await a flush, which bounds memory and the replay after a crash.
const MAX_SEALED_MEMTABLES: usize = 2;

/// Writes wait when the first level has this many runs, as every read looks at each of them.
const MAX_FIRST_LEVEL_RUNS: usize = 12;

/// How far the log is applied.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Applied {
    pub log_id: Option<LogId>,
    pub membership: Membership,
    /// The commit times of the first batch ever and of the last.
    pub first_time: Option<ClusterTime>,
    pub time: ClusterTime,
    /// The latest reading of a leader's clock.
    pub clock: ClusterTime,
    /// History at or before this time may be gone.
    pub horizon: ClusterTime,
}

impl Applied {
    fn stored_in(layers: &Layers) -> Result<Applied> {
        let stored = layers.get(keys::APPLIED, ClusterTime::default())?;
        Ok(stored.map(|value| postcard::from_bytes(&value)).transpose()?.unwrap_or_default())
    }
}

pub(crate) struct Engine {
    tree: Tree,
    /// Numbers the flushes, by which a compaction knows the newer of two values. The tree draws from it too.
    seqno: SequenceNumberCounter,
    inserter: Mutex<Inserter>,
    readers: Mutex<Readers>,
    garbage: Arc<SharedGarbage>,
    backlog: Backlog,
    sealed_memtables: AtomicUsize,
    first_level_runs: AtomicUsize,
    flushed: watch::Sender<Applied>,
    /// Shared by whoever writes tables, so that taking it alone finds none half written.
    writing_tables: RwLock<()>,
    /// Every table that readers have been shown. Any other file is left from a write that failed.
    shown_tables: Mutex<HashSet<TableId>>,
    limits: Limits,
    health: Arc<Health>,
}

impl Engine {
    fn open(directory: Arc<Directory>, limits: Limits, health: Arc<Health>) -> Result<Engine> {
        let (seqno, garbage) = (SequenceNumberCounter::default(), Arc::new(SharedGarbage::new(directory.path.clone())));
        let config = Config::new(&directory.path, seqno.clone(), SequenceNumberCounter::default())
            .use_cache(Arc::new(Cache::with_capacity_bytes(BLOCK_CACHE_BYTES)))
            .data_block_size_policy(BlockSizePolicy::all(BLOCK_BYTES))
            .data_block_restart_interval_policy(RestartIntervalPolicy::all(1))
            .data_block_hash_ratio_policy(HashRatioPolicy::all(BLOCK_HASH_RATIO))
            .data_block_compression_policy(CompressionPolicy::disabled())
            .index_block_pinning_policy(PinningPolicy::all(true))
            .filter_block_pinning_policy(PinningPolicy::all(true))
            .index_block_partitioning_policy(PinningPolicy::disabled())
            .filter_block_partitioning_policy(PinningPolicy::disabled())
            .with_compaction_filter_factory(Some(garbage.clone()));
        let AnyTree::Standard(tree) = config.open().map_err(engine_error)? else {
            bail!(InternalError, "its engine is of an unknown kind");
        };
        seqno.set(tree.get_highest_persisted_seqno().map_or(1, |highest| highest + 1));

        let layers = Layers { memtables: vec![Arc::default()], runs: runs_of(&tree), directory };
        let applied = Applied::stored_in(&layers)?;
        garbage.trim_history(applied.horizon);
        for marker in layers.scan(&[keys::DISCARDED][..]..&[keys::DISCARDED + 1][..], applied.time, false) {
            keys::discarded_prefix(&marker?.0).into_iter().for_each(|prefix| garbage.add(prefix));
        }
        Ok(Engine {
            inserter: Mutex::new(Inserter::new(layers.memtables[0].clone(), applied.time)),
            readers: Mutex::new(Readers::new(layers, &applied)),
            sealed_memtables: AtomicUsize::new(0),
            first_level_runs: AtomicUsize::new(tree.l0_run_count()),
            backlog: Backlog::default(),
            writing_tables: RwLock::default(),
            shown_tables: Mutex::new(tree.current_version().iter_tables().map(|table| table.id()).collect()),
            flushed: watch::Sender::new(applied),
            tree,
            seqno,
            garbage,
            limits,
            health,
        })
    }

    pub fn snapshot(&self) -> Snapshot {
        self.readers.lock().latest().clone()
    }

    pub fn pin_history(&self) -> HistoryPin {
        self.readers.lock().pin_history()
    }

    /// What would survive a crash without the log.
    pub fn flushed(&self) -> Applied {
        self.flushed.borrow().clone()
    }

    pub fn watch_flushed(&self) -> watch::Receiver<Applied> {
        self.flushed.subscribe()
    }

    pub fn has_room(&self) -> bool {
        self.sealed_memtables.load(SeqCst) < MAX_SEALED_MEMTABLES
            && self.first_level_runs.load(SeqCst) < MAX_FIRST_LEVEL_RUNS
    }

    pub fn disk_bytes(&self) -> u64 {
        self.tree.disk_space()
    }
}

#[cold]
fn engine_error(error: lsm_tree::Error) -> Error {
    match error {
        lsm_tree::Error::Io(error) => Error::from(error).context("storage engine"),
        error @ (lsm_tree::Error::ChecksumMismatch { .. } | lsm_tree::Error::InvalidHeader(_)) => {
            error!(InternalError, "storage engine: a block on disk is corrupt: {error}")
        }
        error => error!(InternalError, "storage engine: {error}"),
    }
}
