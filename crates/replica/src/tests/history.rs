use shardine_wire::{ClusterTime, Code};

use super::Store;
use crate::{Change, HISTORY_WINDOW, Operation, Origin};

const INSERT: Change = Change { operation: Operation::Insert, origin: Origin::Client, key: b"a", replaced: None };
const DELETE: Change =
    Change { operation: Operation::Delete, origin: Origin::Migration, key: b"b", replaced: Some(b"old") };

impl Store {
    fn commit_change(&mut self) -> ClusterTime {
        self.writer.record(INSERT);
        let time = self.writer.time();
        self.commit();
        time
    }

    fn times_after(&self, after: ClusterTime) -> Result<Vec<ClusterTime>, Code> {
        let history = self.replica.snapshot().history(after).map_err(|error| error.code())?;
        Ok(history.map(|entry| entry.unwrap().time).collect())
    }

    /// Puts everything so far behind the window, and gives the store its chance to trim.
    fn outlive_window(&mut self) {
        self.replica.clock.observe(ClusterTime(self.replica.clock.tick().0 + ((HISTORY_WINDOW.as_secs() + 1) << 32)));
        self.fill_memtable();
        self.fill_memtable();
    }
}

#[test]
fn merged_batches_keep_their_own_times_and_changes_across_a_crash() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path()).unwrap();
    let times = [&[INSERT, DELETE][..], &[], &[DELETE]].map(|changes| {
        store.writer.put("a", "value");
        changes.iter().for_each(|change| store.writer.record(*change));
        let time = store.writer.time();
        drop(store.writer.propose());
        time
    });
    assert_eq!(store.times_after(ClusterTime::default()), Ok(vec![]), "a batch in flight is not history");
    store.commit();
    store.crash(folder.path());

    let store = Store::open(folder.path()).unwrap();
    let history: Vec<_> = store.replica.snapshot().history(ClusterTime::default()).unwrap().flatten().collect();
    let found: Vec<_> = history.iter().map(|entry| (entry.time, entry.changes().collect::<Vec<_>>())).collect();
    assert_eq!(found, [(times[0], vec![INSERT, DELETE]), (times[2], vec![DELETE])]);
    assert_eq!(store.times_after(times[0]), Ok(vec![times[2]]));
}

#[test]
fn history_behind_the_window_is_refused_also_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path()).unwrap();
    let old = store.commit_change();
    store.outlive_window();
    let (before_recent, recent) = (store.replica.snapshot().time(), store.commit_change());
    assert_eq!(store.times_after(old), Err(Code::SnapshotTooOld));
    store.close();

    let store = Store::open(folder.path()).unwrap();
    assert_eq!(store.times_after(old), Err(Code::SnapshotTooOld));
    assert_eq!(store.times_after(before_recent), Ok(vec![recent]));
    assert!(store.replica.clock.now() >= recent, "the clock went back");
}

#[test]
fn pin_keeps_history_until_it_is_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path()).unwrap();
    let pinned = store.commit_change();
    let pin = store.writer.tenure().pin_history();
    assert_eq!(pin.time(), pinned);
    let later = store.commit_change();
    (0..10).for_each(|_| store.outlive_window());
    assert_eq!(store.times_after(pinned), Ok(vec![later]));
    assert_eq!(store.times_after(ClusterTime::default()), Err(Code::SnapshotTooOld));

    drop(pin);
    store.outlive_window();
    assert_eq!(store.times_after(pinned), Err(Code::SnapshotTooOld));
}
