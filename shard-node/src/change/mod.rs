//! A shard's part in changes of the catalog: preparing for one, and settling it.

mod build;
mod donor;
mod expiry;
mod orphans;
mod recipient;
mod settle;
mod split;

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use shardine_catalog::CollectionId;
use shardine_protocol::Handle;
use shardine_protocol::control::{ChangeId, Identify, Join};
use shardine_replica::HistoryPin;
use shardine_wire::{Result, bail};
use tokio::sync::OwnedMutexGuard;

use crate::shard::Shard;

/// Runs each collection's changes one at a time. Only which are settled is stored: that shuts out the late requests of
/// a config leader that has been deposed.
#[derive(Default)]
pub struct Changes(Mutex<HashMap<CollectionId, Arc<Track>>>);

#[derive(Default)]
struct Track {
    /// The latest change that has reached the shard, and whether it is settled.
    latest: Mutex<(ChangeId, bool)>,
    prepared: Arc<tokio::sync::Mutex<Prepared>>,
}

/// What a migration keeps in memory from one request to the next.
#[derive(Default)]
struct Prepared {
    history_pin: Option<HistoryPin>,
    follower: Option<recipient::Follower>,
}

/// The right to work on a collection for one change.
struct Turn {
    change: ChangeId,
    track: Arc<Track>,
    prepared: OwnedMutexGuard<Prepared>,
}

impl Changes {
    fn reach(&self, collection: CollectionId, settled: ChangeId, stage: (ChangeId, bool)) -> Arc<Track> {
        let track = self.0.lock().entry(collection).or_default().clone();
        let mut latest = track.latest.lock();
        *latest = stage.max(*latest).max((settled, true));
        drop(latest);
        track
    }
}

impl Shard {
    async fn prepare(&self, collection: CollectionId, change: ChangeId) -> Result<Turn> {
        let track = self.changes.reach(collection, self.peek(|store| store.settled(collection))?, (change, false));
        let turn = Turn { change, prepared: track.prepared.clone().lock_owned().await, track };
        turn.check().map(|()| turn)
    }

    /// Stops whatever still prepares for the change. `None` if it is settled already, or a later change has begun.
    async fn begin_settling(&self, collection: CollectionId, change: ChangeId) -> Result<Option<Turn>> {
        let track = self.changes.reach(collection, ChangeId::default(), (change, true));
        let mut prepared = track.prepared.clone().lock_owned().await;
        if track.latest.lock().0 != change || self.peek(|store| store.settled(collection))? >= change {
            return Ok(None);
        }
        *prepared = Prepared::default();
        Ok(Some(Turn { change, track, prepared }))
    }
}

impl Turn {
    /// Long work calls this between its steps.
    fn check(&self) -> Result<()> {
        if *self.track.latest.lock() != (self.change, false) {
            bail!(Interrupted, "the change has been called off");
        }
        Ok(())
    }
}

impl Handle<Identify> for Shard {
    async fn handle(self: &Arc<Self>, _: Identify) -> Result<Option<Join>> {
        self.commit(|store| Ok(store.identity.clone())).await
    }
}

impl Handle<Join> for Shard {
    async fn handle(self: &Arc<Self>, join: Join) -> Result<()> {
        self.commit(|store| store.join(join)).await
    }
}
