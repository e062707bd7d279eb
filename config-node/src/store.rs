//! How the catalog is kept. **This is a stored format**, under the version of its folder.
//!
//! | Key | Value |
//! | --- | --- |
//! | `10` | shards, databases, zones and settings |
//! | `11` namespace | a collection, without its chunks |
//! | `12` collection, first key | a chunk |
//! | `13` change | a change that is not settled yet |
//! | `14` time | an event of the change log or the action log |
//! | `15` namespace | a view |

use std::collections::VecDeque;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use shardine_catalog::{Catalog, Chunk, Collection, CollectionId, Namespace};
use shardine_protocol::admin::Event;
use shardine_protocol::control::ChangeId;
use shardine_query::KeyRange;
use shardine_replica::{Commit, View, Writer};
use shardine_wire::link::{decode, encode};
use shardine_wire::{ClusterTime, Result};

use crate::change::Pending;

const CLUSTER: u8 = 0x10;
const COLLECTIONS: u8 = 0x11;
const CHUNKS: u8 = 0x12;
const CHANGES: u8 = 0x13;
const EVENTS: u8 = 0x14;
const VIEWS: u8 = 0x15;

/// `sh.status()` reads them all, twice.
const EVENTS_MAX: usize = 2000;

pub struct Store {
    writer: Writer,
    events: VecDeque<Event>,
}

fn timed_key(kind: u8, time: ClusterTime, rest: &[u8]) -> Vec<u8> {
    [&[kind][..], &time.0.to_be_bytes(), rest].concat()
}

fn chunk_key(collection: CollectionId, start: &[u8]) -> Vec<u8> {
    timed_key(CHUNKS, collection.0, start)
}

fn load<T: DeserializeOwned>(writer: &Writer, start: &[u8], end: &[u8]) -> Result<Vec<T>> {
    writer.scan(start, end).map(|stored| decode(&stored?.1)).collect()
}

fn load_kind<T: DeserializeOwned>(writer: &Writer, kind: u8) -> Result<Vec<T>> {
    load(writer, &[kind], &[kind + 1])
}

impl Store {
    pub fn open(writer: Writer) -> Result<Store> {
        Ok(Store { events: load_kind(&writer, EVENTS)?.into(), writer })
    }

    /// Its revision is set by the first change, which comes before anybody reads it.
    pub fn load_catalog(&self) -> Result<Catalog> {
        let cluster = load_kind(&self.writer, CLUSTER)?.pop().unwrap_or_default();
        let views = Arc::new(load_kind(&self.writer, VIEWS)?.into_iter().collect());
        let mut catalog = Catalog { cluster, views, ..Catalog::default() };
        for mut collection in load_kind::<Collection>(&self.writer, COLLECTIONS)? {
            let (id, all) = (collection.spec.id, KeyRange::all());
            let chunks = load(&self.writer, &chunk_key(id, &all.start), &chunk_key(id, &all.end))?;
            collection.chunks = collection.chunks.with_chunks(chunks);
            catalog.collections.insert(collection.spec.namespace.clone(), Arc::new(collection));
        }
        Ok(catalog)
    }

    /// Stores how `new` differs from `old`, and gives that its revision.
    pub fn save_catalog(&mut self, old: &Catalog, new: &mut Catalog) -> Commit {
        new.revision = self.writer.time();
        // Always, so that the revision is a stored time, which the clock will not give out again.
        self.writer.put([CLUSTER], encode(&new.cluster));
        self.save_views(old, new);
        let key = |collection: &Collection| [&[COLLECTIONS], collection.spec.namespace.as_str().as_bytes()].concat();
        for (_, dropped) in old.collections.iter().filter(|(namespace, _)| !new.collections.contains_key(*namespace)) {
            self.writer.delete(key(dropped));
            self.save_chunks(dropped.spec.id, dropped.chunks.chunks(), &[]);
        }
        for (namespace, collection) in &mut new.collections {
            let before = old.collections.get(namespace);
            if before.is_some_and(|before| Arc::ptr_eq(before, collection)) {
                continue;
            }
            Arc::make_mut(collection).revision = new.revision;
            let Collection { spec, unique_key, policy, chunks, revision } = &**collection;
            let (unique_key, policy, revision) = (*unique_key, *policy, *revision);
            let head = Collection { spec: spec.clone(), unique_key, policy, chunks: chunks.without_chunks(), revision };
            self.writer.put(key(collection), encode(&head));
            if let Some(replaced) = before.filter(|before| before.spec.id != spec.id) {
                self.save_chunks(replaced.spec.id, replaced.chunks.chunks(), &[]);
            }
            let before = before.filter(|before| before.spec.id == spec.id);
            self.save_chunks(spec.id, before.map_or(&[], |before| before.chunks.chunks()), chunks.chunks());
        }
        self.writer.propose()
    }

    fn save_views(&mut self, old: &Catalog, new: &mut Catalog) {
        // A new leader does not know when they last changed.
        if Arc::ptr_eq(&old.views, &new.views) && old.views_revision != ClusterTime::default() {
            return;
        }
        new.views_revision = new.revision;
        let key = |name: &Namespace| [&[VIEWS], name.as_str().as_bytes()].concat();
        old.views.keys().filter(|name| !new.views.contains_key(*name)).for_each(|name| self.writer.delete(key(name)));
        for (name, view) in new.views.iter().filter(|(name, view)| old.views.get(*name) != Some(view)) {
            self.writer.put(key(name), encode(&(name, view)));
        }
    }

    fn save_chunks(&mut self, id: CollectionId, old: &[Chunk], new: &[Chunk]) {
        let mut old = old.iter().peekable();
        for chunk in new {
            while let Some(gone) = old.next_if(|old| old.min.key < chunk.min.key) {
                self.writer.delete(chunk_key(id, &gone.min.key));
            }
            if old.next_if(|old| old.min == chunk.min) != Some(chunk) {
                self.writer.put(chunk_key(id, &chunk.min.key), encode(chunk));
            }
        }
        old.for_each(|gone| self.writer.delete(chunk_key(id, &gone.min.key)));
    }

    pub fn pending(&self) -> Result<Vec<Pending>> {
        load_kind(&self.writer, CHANGES)
    }

    pub fn add_pending(&mut self, pending: &Pending) -> Commit {
        self.writer.put(timed_key(CHANGES, pending.id.0, &[]), encode(pending));
        self.writer.propose()
    }

    pub fn remove_pending(&mut self, id: ChangeId) -> Commit {
        self.writer.delete(timed_key(CHANGES, id.0, &[]));
        self.writer.propose()
    }

    /// Resolves once every earlier write is committed.
    pub fn barrier(&mut self) -> Commit {
        self.writer.propose()
    }

    pub fn events(&self) -> Vec<Event> {
        self.events.iter().cloned().collect()
    }

    /// Nobody waits for the commit: an event is a report, not a fact that anything rests on.
    pub fn add_event(&mut self, event: Event) {
        self.writer.put(timed_key(EVENTS, event.time, &[]), encode(&event));
        self.events.push_back(event);
        if self.events.len() > EVENTS_MAX
            && let Some(oldest) = self.events.pop_front()
        {
            self.writer.delete(timed_key(EVENTS, oldest.time, &[]));
        }
        drop(self.writer.propose());
    }
}
