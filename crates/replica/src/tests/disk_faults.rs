//! Power loss at each sync, a sync that fails, and a full disk. `SEED=n` chooses what else a power loss spares.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use openraft::RaftLogReader;
use openraft::storage::{RaftStateMachine, StorageHelper};
use shardine_wire::Code;

use super::disk::{Disk, Outage};
use super::group::Trio;
use super::{ROLE, SMALL, Store, file_names, ledger, wait_for};
use crate::raft::StateMachine;
use crate::replica::Storage;

/// Most syncs are of the log, and alike.
const LOG_OUTAGES_STRIDE: usize = 5;

fn seed() -> u64 {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    seed
}

/// Also checks that each of `threads` was interrupted.
fn chosen(outages: Vec<Outage>, threads: &[&str]) -> Vec<Outage> {
    let numbered = outages.into_iter().enumerate();
    let chosen = numbered.filter(|(number, outage)| outage.during != "log" || number % LOG_OUTAGES_STRIDE == 0);
    let chosen: Vec<Outage> = chosen.map(|(_, outage)| outage).collect();
    let mut counts = BTreeMap::<&str, usize>::new();
    chosen.iter().for_each(|outage| *counts.entry(&outage.during).or_default() += 1);
    println!("power losses, by thread: {counts:?}");
    assert!(threads.iter().all(|thread| counts.contains_key(thread)), "{counts:?}");
    chosen
}

#[test]
fn power_loss_at_any_sync_loses_nothing_acknowledged() {
    let folder = tempfile::tempdir().unwrap();
    let disk = Disk::at(folder.path(), seed());
    let mut store = Store::open(folder.path()).unwrap();
    for number in 1..=200 {
        let commit = ledger::write(&mut store.writer, number);
        if number == 71 {
            store.crash(folder.path());
            store = Store::open(folder.path()).unwrap();
            drop(ledger::write(&mut store.writer, number));
        } else if number % 3 != 0 {
            store.wait(commit).unwrap();
            disk.acknowledged.store(number, SeqCst);
            store.wait_for_room().unwrap();
        }
    }
    let has_compaction = |outages: &[Outage]| outages.iter().any(|outage| outage.during == "compaction");
    let mut outages = Vec::new();
    store.wait(wait_for("a compaction", || {
        outages.extend(disk.take_outages());
        has_compaction(&outages)
    }));
    store.close();
    outages.extend(disk.take_outages());

    for outage in chosen(outages, &["log", "flush", "compaction"]) {
        let folder = tempfile::tempdir().unwrap();
        outage.restore(folder.path());
        let mut store = Store::open(folder.path()).unwrap_or_else(|error| panic!("in {}: {error}", outage.during));
        let count = ledger::count(&store.replica.snapshot());
        assert!(count >= outage.acknowledged, "in {}: {count} of {}", outage.during, outage.acknowledged);
        let commit = ledger::write(&mut store.writer, count + 1);
        store.wait(commit).unwrap();
        store.crash(folder.path());
    }
}

#[test]
fn power_loss_around_a_snapshot_leaves_a_follower_all_that_it_acknowledged() {
    const INSTALLER: &str = "installer";
    let runtime = tokio::runtime::Builder::new_current_thread().thread_name(INSTALLER).enable_all().build().unwrap();
    runtime.block_on(async {
        let mut trio = Trio::new();
        let disk = Disk::at(&trio.path(2), seed());
        let write_to_all = async |trio: &mut Trio, batches| {
            let written = trio.write(batches).await;
            trio.await_copies().await;
            disk.acknowledged.store(written, SeqCst);
        };
        trio.start(&[0, 1, 2]).await;
        write_to_all(&mut trio, 30).await;
        trio.stop(&[2]).await;
        trio.outrun_log().await;
        disk.take_outages();
        trio.start(&[2]).await;
        for _ in 0..10 {
            write_to_all(&mut trio, 3).await;
        }
        trio.stop(&[2, 1, 0]).await;
        assert!(!file_names(&trio.path(2).join("engine")).contains(&"1".into()), "no snapshot was installed");

        for outage in chosen(disk.take_outages(), &["log", INSTALLER]) {
            let count = count_after_replay(&outage).await;
            assert!(count >= outage.acknowledged, "in {}: {count} of {}", outage.during, outage.acknowledged);
        }
    });
}

/// Starts as Raft does, and then applies the whole log, as the member would if it were elected.
async fn count_after_replay(outage: &Outage) -> u32 {
    let folder = tempfile::tempdir().unwrap();
    outage.restore(folder.path());
    let Storage { id, engines, mut log, log_thread, .. } = Storage::open(folder.path(), ROLE, SMALL).unwrap();
    let mut state_machine = StateMachine::new(engines.clone(), Arc::default());
    StorageHelper::new(&mut log, &mut state_machine).with_id(id).get_initial_state().await.unwrap();
    let applied = state_machine.applied_state().await.unwrap().0;
    let entries = log.try_get_log_entries(applied.map_or(0, |applied| applied.index + 1)..).await.unwrap();
    state_machine.apply(futures_util::stream::iter(entries.into_iter().map(|entry| Ok((entry, None))))).await.unwrap();
    let count = ledger::count(&engines.current().snapshot());
    engines.stop();
    log_thread.join();
    count
}

#[test]
fn failed_sync_is_never_acknowledged_or_tried_again() {
    let folder = tempfile::tempdir().unwrap();
    let disk = Disk::at(folder.path(), seed());
    let mut store = Store::open(folder.path()).unwrap();
    let commit = ledger::write(&mut store.writer, 1);
    store.wait(commit).unwrap();

    let syncs = disk.log_syncs();
    disk.will_fail.store(true, SeqCst);
    for number in [2, 3] {
        let commit = ledger::write(&mut store.writer, number);
        assert_eq!(store.wait(commit).unwrap_err().code(), Code::InterruptedDueToReplStateChange);
    }
    assert_eq!(ledger::count(&store.replica.snapshot()), 1);
    assert!(store.wait(store.replica.close()).unwrap_err().message().contains("a sync failed"));
    assert_eq!(disk.log_syncs(), syncs + 1);
    assert!(matches!(ledger::count(&Store::open(folder.path()).unwrap().writer), 1 | 2));
}

#[test]
fn full_disk_refuses_writes_and_serves_reads_until_there_is_room() {
    let folder = tempfile::tempdir().unwrap();
    let disk = Disk::at(folder.path(), seed());
    let mut store = Store::open(folder.path()).unwrap();
    let mut written = 0;
    let mut write = |store: &mut Store| {
        store.wait_for_room()?;
        written += 1;
        let commit = ledger::write(&mut store.writer, written);
        store.wait(commit).map(|()| written)
    };
    let mut written_before = 0;
    // At several depths of a memtable, so that the log or a flush may be the first to find out.
    for batches in [1, 19, 20, 21, 22] {
        let mut acknowledged = written_before + batches;
        while write(&mut store).ok().is_none_or(|number| number < acknowledged) {
            // A flush that met the full disk may say so only after the reserve is back.
            store.wait(wait_for("room", || !store.replica.status().is_disk_full));
        }
        disk.is_full.store(true, SeqCst);
        let refusal =
            std::iter::repeat_with(|| write(&mut store).map(|number| acknowledged = number)).find_map(Result::err);
        assert_eq!(refusal.unwrap().code(), Code::OutOfDiskSpace);
        assert!(store.replica.status().is_disk_full);
        assert_eq!(ledger::count(&store.replica.snapshot()), acknowledged);

        disk.is_full.store(false, SeqCst);
        written_before = acknowledged;
    }
    store.close();
    assert_eq!(ledger::count(&Store::open(folder.path()).unwrap().writer), written_before);
}
