//! A shard's data, as its one writer sees it. Every method keeps records, indexes, sizes and history in agreement.

mod chunks;
mod collection;
mod entries;
pub mod layout;
mod reservations;
mod sessions;

use std::sync::Arc;

use bson::raw::RawDocument;
use shardine_catalog::{CollectionId, CollectionSpec, Index, ShardId};
use shardine_protocol::control::{ChangeId, Join, Size};
use shardine_query::{RangeSet, Shape};
use shardine_replica::{Change, Commit, Operation, Origin, View, Writer};
use shardine_wire::link::{decode, encode};
use shardine_wire::{Clock, Result, bail, error};

pub use chunks::Chunks;
pub use collection::{Collection, Collections, IndexTable};
pub use entries::Uniqueness;
use entries::{Entries, Scratch};
use layout::Table;
use reservations::Reservations;
use sessions::Sessions;

pub struct Store {
    pub writer: Writer,
    pub collections: Arc<Collections>,
    pub chunks: Chunks,
    pub sessions: Sessions,
    pub reservations: Reservations,
    clock: Arc<Clock>,
    pub identity: Option<Join>,
    scratch: Scratch,
}

/// A document and where it is stored.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub position: &'a [u8],
    pub document: &'a RawDocument,
}

/// A stored record: the document in `value` is about to be replaced or deleted.
#[derive(Clone, Copy)]
pub struct Existing<'a> {
    pub position: &'a [u8],
    pub value: &'a [u8],
}

impl Store {
    pub fn load(writer: Writer, clock: Arc<Clock>) -> Result<Store> {
        let identity = writer.get(layout::IDENTITY)?.map(|value| decode(&value)).transpose()?;
        let (chunks, sessions) = (Chunks::load(&writer)?, Sessions::load(&writer)?);
        let collections = Arc::<Collections>::default();
        for stored in layout::scan_kind(&writer, layout::COLLECTIONS) {
            collections.publish(Arc::new(Collection::decode(&stored?.1, &chunks)?));
        }
        let (reservations, scratch) = Default::default();
        Ok(Store { writer, collections, chunks, sessions, reservations, clock, identity, scratch })
    }

    pub fn propose(&mut self) -> Commit {
        self.save_sizes_and_sessions();
        self.writer.propose()
    }

    pub fn propose_unhurried(&mut self) -> Result<()> {
        self.save_sizes_and_sessions();
        self.writer.propose_unhurried()
    }

    fn save_sizes_and_sessions(&mut self) {
        self.chunks.save(&mut self.writer);
        self.sessions.save(&mut self.writer);
    }

    pub fn expire_sessions(&mut self) {
        self.sessions.expire(&mut self.writer);
    }

    pub fn join(&mut self, join: Join) -> Result<()> {
        match &self.identity {
            Some(identity) if *identity == join => {}
            Some(identity) => bail!(IllegalOperation, "the node is already the shard {}", identity.name),
            None => {
                self.writer.put(layout::IDENTITY, encode(&join));
                self.identity = Some(join);
            }
        }
        Ok(())
    }

    /// The latest change of the collection that is settled here. It outlasts the collection.
    pub fn settled(&self, id: CollectionId) -> Result<ChangeId> {
        self.writer.get(&layout::settled_key(id))?.map_or(Ok(ChangeId::default()), |value| decode(&value))
    }

    pub fn mark_settled(&mut self, id: CollectionId, change: ChangeId) {
        self.writer.put(layout::settled_key(id), encode(&change));
    }

    /// A position that no record has had.
    pub fn new_position(&self, shard_key: Vec<u8>) -> Result<Vec<u8>> {
        Ok(layout::new_position(shard_key, self.clock.tick(), self.identity()?.shard))
    }

    pub fn check_is(&self, (cluster, shard): ([u8; 12], ShardId)) -> Result<()> {
        let identity = self.identity()?;
        if (identity.cluster, identity.shard) != (cluster, shard) {
            bail!(ShardNotFound, "the node at that address is another shard, {}", identity.name);
        }
        Ok(())
    }

    fn identity(&self) -> Result<&Join> {
        // Such a node has lost its folder, or stands at another's address: it must not pass for an empty shard.
        self.identity.as_ref().ok_or_else(|| error!(ShardNotFound, "the node has not been added to a cluster"))
    }

    /// A copy of the collection to change and [`Store::save`], made empty if the shard has none.
    pub fn collection_or_new(&mut self, spec: &CollectionSpec) -> Result<Collection> {
        self.identity()?;
        if let Ok(collection) = self.collections.get(spec.id) {
            return Ok(Collection::clone(&collection));
        }
        let mut collection = Collection {
            spec: spec.clone(),
            version: 0,
            records: self.new_table()?,
            key_usage: Arc::default(),
            indexes: Vec::new(),
            owned: Arc::default(),
            fenced: None,
            incoming: None,
            orphans: RangeSet::default(),
            multi_writes: Arc::default(),
            oldest: Arc::default(),
        };
        self.add_indexes(&mut collection, &spec.indexes)?;
        Ok(collection)
    }

    /// Gives an empty table to each index that needs one and has none.
    pub fn add_indexes(&mut self, collection: &mut Collection, indexes: &[Index]) -> Result<()> {
        for index in indexes {
            if !collection.is_clustered(index) && collection.indexes.iter().all(|stored| stored.index.id != index.id) {
                let table = self.new_table()?;
                let stored = IndexTable { index: index.clone(), table, shape: Shape::default(), usage: Arc::default() };
                collection.indexes.push(Arc::new(stored));
            }
        }
        Ok(())
    }

    fn new_table(&mut self) -> Result<Table> {
        let count: u32 = self.writer.get(layout::TABLE_COUNT)?.map_or(Ok(0), |value| decode(&value))?;
        let next = count.checked_add(1).ok_or_else(|| error!(Overflow, "the shard has made too many indexes"))?;
        self.writer.put(layout::TABLE_COUNT, encode(&next));
        Ok(Table(count))
    }

    pub fn save(&mut self, collection: Collection) {
        self.writer.put(layout::collection_key(collection.spec.id), encode(&collection));
        self.collections.publish(Arc::new(collection));
    }

    pub fn edit(&mut self, id: CollectionId, change: impl FnOnce(&mut Collection)) -> Result<()> {
        let mut collection = Collection::clone(&*self.collections.get(id)?);
        change(&mut collection);
        self.save(collection);
        Ok(())
    }

    pub fn drop_collection(&mut self, collection: &Collection) {
        let id = collection.spec.id;
        self.collections.withdraw(id);
        self.writer.delete(layout::collection_key(id));
        self.chunks.remove_collection(id);
        for table in collection.indexes.iter().map(|stored| stored.table).chain([collection.records]) {
            self.writer.discard_prefix(&table.prefix());
        }
    }

    /// Gives a collection's documents and indexes to its new name and id, so that requests for the old are refused.
    pub fn rename_collection(&mut self, former: CollectionId, spec: &CollectionSpec) {
        let (Ok(collection), all) = (self.collections.get(former), shardine_query::KeyRange::all()) else { return };
        let chunks = self.chunks.starting_in(former, &all).map(|(range, size)| (range.clone(), size)).collect();
        self.chunks.remove_collection(former);
        self.chunks.replace(spec.id, &all, chunks);
        self.collections.withdraw(former);
        self.writer.delete(layout::collection_key(former));
        self.save(Collection { spec: spec.clone(), ..Collection::clone(&collection) });
    }

    /// Inserts, replaces or deletes one document. After an error, nothing has changed.
    pub fn put(
        &mut self,
        collection: &Collection,
        old: Option<Existing>,
        new: Option<Placed>,
        origin: Origin,
    ) -> Result<()> {
        let old_document = old.map(|old| layout::document_in(old.value)).transpose()?;
        let replaced = old.zip(old_document).map(|(old, document)| Placed { position: old.position, document });
        let uniqueness = if origin == Origin::Client { Uniqueness::Enforced } else { Uniqueness::Ignored };
        let entries = self.entries_for(collection, &collection.indexes, replaced, new, uniqueness)?;
        self.reservations.check_free(&entries.claimed)?;
        self.apply_entries(collection.spec.id, entries)?;

        let time = self.writer.time();
        let in_place = old.zip(new).is_some_and(|(old, new)| old.position == new.position);
        if let Some(Placed { position, document }) = replaced {
            self.chunks.count(
                collection.spec.id,
                position,
                Size::default() - Size::of(document.as_bytes().len()),
                time,
            );
            let key = collection.records.key(position);
            let operation = if in_place { Operation::Update } else { Operation::Delete };
            // A migration changes no document, so it has no earlier version to keep.
            let replaced = old.filter(|_| origin == Origin::Client).map(|old| old.value);
            self.writer.record(Change { operation, origin, key: &key, replaced });
            if !in_place {
                self.writer.delete(key);
            }
        }
        if let Some(Placed { position, document }) = new {
            self.chunks.count(collection.spec.id, position, Size::of(document.as_bytes().len()), time);
            let key = collection.records.key(position);
            if !in_place {
                self.writer.record(Change { operation: Operation::Insert, origin, key: &key, replaced: None });
            }
            self.writer.put(key, layout::record_value(time, document));
        }
        Ok(())
    }

    /// Writes nothing, but fails as the insert would, and otherwise holds the document's unique keys for `token`.
    pub fn reserve(&mut self, collection: &Collection, new: Placed, token: u64) -> Result<()> {
        let entries = self.entries_for(collection, &collection.indexes, None, Some(new), Uniqueness::Enforced)?;
        self.reservations.take(entries.claimed, token)
    }

    /// Adds a stored document to indexes that are being built.
    pub fn backfill(&mut self, collection: &Collection, indexes: &[Arc<IndexTable>], stored: Placed) -> Result<()> {
        let entries = self.entries_for(collection, indexes, None, Some(stored), Uniqueness::Built)?;
        self.apply_entries(collection.spec.id, entries)
    }

    fn entries_for(
        &mut self,
        collection: &Collection,
        indexes: &[Arc<IndexTable>],
        old: Option<Placed>,
        new: Option<Placed>,
        uniqueness: Uniqueness,
    ) -> Result<Entries> {
        let mut entries = Entries::default();
        for index in indexes {
            let edit = entries::Edit { view: &self.writer, collection, index, old, new, uniqueness };
            edit.add_to(&mut entries, &mut self.scratch)?;
        }
        Ok(entries)
    }

    fn apply_entries(&mut self, id: CollectionId, entries: Entries) -> Result<()> {
        for (table, seen) in entries.new_shapes {
            let knows = |stored: &Arc<IndexTable>| stored.table == table && stored.shape.with(seen) == stored.shape;
            // The caller's copy of the collection may be from before an earlier document of the same step.
            if !self.collections.get(id)?.indexes.iter().any(knows) {
                self.edit(id, |collection| {
                    for stored in collection.indexes.iter_mut().filter(|stored| stored.table == table) {
                        Arc::make_mut(stored).shape = stored.shape.with(seen);
                    }
                })?;
            }
        }
        for (key, value) in entries.effects {
            match value {
                Some(value) => self.writer.put(key, value),
                None => self.writer.delete(key),
            }
        }
        Ok(())
    }
}
