//! Random work on a store and on a plain map, which must always agree. `SEED=n` replays one run.

use std::collections::BTreeMap;
use std::path::Path;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use shardine_wire::{ClusterTime, Code};

use super::{Store, file_names};
use crate::{Commit, MAX_KEY_BYTES, Scan, Snapshot, View};

const SEEDS: u64 = 4;
const STEPS: usize = 2500;

/// Few enough that keys are often overwritten, deleted and found.
const KEYS_PER_PREFIX: u8 = 40;

type Map = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone)]
struct State {
    map: Map,
    /// The first bytes of the keys that may be read. A discarded one is replaced by one never used.
    prefixes: [u8; 3],
}

struct Model {
    random: StdRng,
    /// What the writer sees.
    state: State,
    /// The state after each batch, by commit time.
    proposed: BTreeMap<ClusterTime, State>,
    acknowledged: ClusterTime,
    in_flight: Vec<(ClusterTime, Commit)>,
    held: Vec<Snapshot>,
    next_prefix: u8,
}

#[test]
fn store_agrees_with_a_map() {
    let seeds = std::env::var("SEED").map_or(0..SEEDS, |seed| seed.parse().map(|seed| seed..seed + 1).unwrap());
    for seed in seeds {
        println!("SEED={seed}");
        let folder = tempfile::tempdir().unwrap();
        let (mut model, mut store) = (Model::new(seed), Store::open(folder.path()).unwrap());
        for _ in 0..STEPS {
            store = model.step(store, folder.path());
        }
        model.restart(store, folder.path(), false).close();
        assert_ne!(file_names(&folder.path().join("log"))[0], "000000000001.log", "the log was never purged");
    }
}

impl Model {
    fn new(seed: u64) -> Model {
        let state = State { map: Map::new(), prefixes: [0x10, 0x11, 0x12] };
        Model {
            random: StdRng::seed_from_u64(seed),
            proposed: BTreeMap::from([(ClusterTime::default(), state.clone())]),
            state,
            acknowledged: ClusterTime::default(),
            in_flight: Vec::new(),
            held: Vec::new(),
            next_prefix: 0x13,
        }
    }

    fn step(&mut self, mut store: Store, folder: &Path) -> Store {
        match self.random.random_range(0..1000) {
            0..350 => self.put(&mut store),
            350..470 => {
                let key = random_key(&mut self.random, &self.state);
                store.writer.delete(&key[..]);
                self.state.map.remove(&key);
            }
            470..620 => self.propose(&mut store),
            620..690 => self.await_some(&store),
            // This stops the store's tasks wherever they are, as in the middle of an entry.
            690..740 => store.wait(tokio::task::yield_now()),
            740..880 => check_reads(&mut self.random, &store.writer, &self.state),
            880..990 => self.check_snapshots(&store),
            990..994 => {
                let prefix = &mut self.state.prefixes[self.random.random_range(0..3)];
                store.writer.discard_prefix(&[*prefix]);
                self.state.map.retain(|key, _| key[0] != *prefix);
                *prefix = self.next_prefix;
                self.next_prefix += 1;
            }
            roll => return self.restart(store, folder, roll % 3 != 0),
        }
        store
    }

    fn put(&mut self, store: &mut Store) {
        // A large batch overfills a memtable.
        let (count, distinct) = if self.random.random_ratio(1, 150) { (600, 255) } else { (1, 0) };
        for _ in 0..count {
            let mut key = random_key(&mut self.random, &self.state);
            key.extend((distinct > 0).then(|| self.random.random_range(0..distinct)));
            let value = vec![self.random.random(); self.random.random_range(0..200)];
            store.writer.put(&key[..], &value[..]);
            self.state.map.insert(key, value);
        }
    }

    fn propose(&mut self, store: &mut Store) {
        // An empty batch would have no commit time to be found by.
        self.put(store);
        let time = store.writer.time();
        assert!(self.proposed.keys().all(|earlier| *earlier < time));
        self.proposed.insert(time, self.state.clone());
        self.in_flight.push((time, store.writer.propose()));
    }

    fn await_some(&mut self, store: &Store) {
        let count = self.random.random_range(0..=self.in_flight.len());
        for (time, commit) in self.in_flight.drain(..count) {
            store.wait(commit).unwrap();
            self.acknowledged = time;
        }
        store.wait_for_room().unwrap();
    }

    fn check_snapshots(&mut self, store: &Store) {
        let latest = store.replica.snapshot();
        assert!(latest.time() >= self.acknowledged);
        self.held.push(latest);
        for snapshot in &self.held {
            check_reads(&mut self.random, snapshot, &self.proposed[&snapshot.time()]);
        }
        if self.held.len() > 3 {
            self.held.swap_remove(self.random.random_range(0..4));
        }
    }

    fn restart(&mut self, store: Store, folder: &Path, crash: bool) -> Store {
        self.held.clear();
        if crash {
            store.crash(folder);
        } else {
            store.close();
            self.acknowledged = self.in_flight.last().map_or(self.acknowledged, |(time, _)| *time);
        }
        self.in_flight.clear();

        let store = Store::open(folder).unwrap();
        let snapshot = store.replica.snapshot();
        assert!(snapshot.time() >= self.acknowledged, "an acknowledged batch is lost");
        self.acknowledged = snapshot.time();
        self.proposed.retain(|time, _| *time == snapshot.time());
        self.state = self.proposed[&snapshot.time()].clone();
        for prefix in self.state.prefixes {
            check_scans(&snapshot, &self.state.map, vec![prefix], vec![prefix + 1]);
        }
        store
    }
}

fn random_key(random: &mut StdRng, state: &State) -> Vec<u8> {
    vec![state.prefixes[random.random_range(0..3)], random.random_range(0..KEYS_PER_PREFIX)]
}

fn check_reads(random: &mut StdRng, view: &impl View, state: &State) {
    for _ in 0..4 {
        let key = random_key(random, state);
        assert_eq!(view.get(&key).unwrap().as_deref(), state.map.get(&key).map(Vec::as_slice), "{key:?}");
    }
    let start = random_key(random, state);
    let end = vec![start[0], random.random_range(0..=KEYS_PER_PREFIX)];
    check_scans(view, &state.map, start, end);
}

fn check_scans(view: &impl View, map: &Map, start: Vec<u8>, end: Vec<u8>) {
    let pairs = |scan: Scan| -> Vec<_> {
        scan.map(Result::unwrap).map(|(key, value)| (key.to_vec(), value.to_vec())).collect()
    };
    let in_range = map.range(start.clone()..).take_while(|(key, _)| **key < end);
    let mut expected: Vec<_> = in_range.map(|(key, value)| (key.clone(), value.clone())).collect();
    assert_eq!(pairs(view.scan(&start, &end)), expected, "{start:?}..{end:?}");
    expected.reverse();
    assert_eq!(pairs(view.scan_back(&start, &end)), expected, "{start:?}..{end:?} backwards");
}

#[test]
fn reader_on_another_thread_never_sees_part_of_a_batch() {
    const KEYS: u8 = 20;
    const BATCHES: u8 = 250;
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path()).unwrap();
    let write = |store: &mut Store, batch| {
        (0..KEYS).for_each(|key| store.writer.put([b'k', key], [batch; 100]));
        store.commit();
    };
    write(&mut store, 0);
    let replica = store.replica.clone();
    let reader = std::thread::spawn(move || {
        let mut latest = 0;
        while latest < BATCHES {
            let snapshot = replica.snapshot();
            let batch = snapshot.get(&[b'k', 0]).unwrap().unwrap()[0];
            let scanned: Vec<_> = snapshot.scan(b"k", b"l").map(|pair| pair.unwrap().1[0]).collect();
            assert_eq!(scanned, [batch; KEYS as usize]);
            assert!(batch >= latest);
            latest = batch;
        }
    });
    (1..=BATCHES).for_each(|batch| write(&mut store, batch));
    reader.join().unwrap();
}

#[test]
fn batch_with_a_reserved_or_oversized_key_is_refused_whole() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path()).unwrap();
    for key in [vec![], vec![0x01], vec![b'k'; MAX_KEY_BYTES + 1]] {
        store.writer.put("beside", "value");
        store.writer.put(key, "value");
        let commit = store.writer.propose();
        assert_eq!(store.wait(commit).unwrap_err().code(), Code::BadValue);
    }
    store.writer.put(vec![b'k'; MAX_KEY_BYTES], "value");
    store.commit();
    store.close();

    let store = Store::open(folder.path()).unwrap();
    let lengths: Vec<_> = store.writer.scan(&[], &[0xff; 70_000]).map(|pair| pair.unwrap().0.len()).collect();
    assert_eq!(lengths, [MAX_KEY_BYTES]);
}

#[test]
fn discarded_prefix_gives_its_space_back() {
    const DISCARDED_BYTES: u64 = 1 << 20;
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path()).unwrap();
    store.writer.put("discarded", vec![0; DISCARDED_BYTES as usize]);
    store.commit();
    store.close();

    let mut store = Store::open(folder.path()).unwrap();
    assert!(store.replica.disk_bytes() > DISCARDED_BYTES);
    store.writer.discard_prefix(b"d");
    let shrunk = (0..200).any(|_| {
        store.fill_memtable();
        store.replica.disk_bytes() < DISCARDED_BYTES
    });
    assert!(shrunk);
}
