//! What any member of a shard can read, leader or not: the collections as its own snapshot has them.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use shardine_catalog::CollectionId;
use shardine_replica::{Replica, Slice, Snapshot, View};
use shardine_wire::Result;

use crate::read::{HeldResults, Source};
use crate::store::{Chunks, Collection, layout};

pub struct Member {
    pub replica: Arc<Replica>,
    pub held: Arc<HeldResults>,
    /// Each beside its stored form, which changes whenever the keys that it owns do.
    decoded: Mutex<HashMap<CollectionId, (Slice, Arc<Collection>)>>,
}

impl Member {
    pub fn new(replica: Arc<Replica>) -> Member {
        Member { replica, held: Arc::default(), decoded: Mutex::default() }
    }

    pub fn expire(&self) {
        self.held.expire();
        self.decoded.lock().clear();
    }
}

impl Source for Member {
    fn current(&self, id: CollectionId) -> Result<(Arc<Collection>, Snapshot)> {
        let snapshot = self.replica.snapshot();
        let stored = snapshot.get(&layout::collection_key(id))?.ok_or_else(Collection::missing)?;
        if let Some((_, collection)) = self.decoded.lock().get(&id).filter(|(known, _)| *known == stored) {
            return Ok((collection.clone(), snapshot));
        }
        let collection = Arc::new(Collection::decode(&stored, &Chunks::load_one(&snapshot, id)?)?);
        self.decoded.lock().insert(id, (Slice::new(&stored), collection.clone()));
        Ok((collection, snapshot))
    }

    fn held(&self) -> &HeldResults {
        &self.held
    }
}
