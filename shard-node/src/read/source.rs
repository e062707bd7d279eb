//! Where a read gets its data: the leader, or any member.

use std::sync::Arc;

use shardine_catalog::CollectionId;
use shardine_protocol::Scope;
use shardine_query::RangeSet;
use shardine_replica::Snapshot;
use shardine_wire::Result;

use super::HeldResults;
use crate::store::Collection;

/// Committed data in which the shard owned `ranges`.
pub struct Reading {
    pub collection: Arc<Collection>,
    pub ranges: RangeSet,
    pub snapshot: Snapshot,
}

pub trait Source: Send + Sync + 'static {
    /// The collection, and a snapshot that has the documents of every range that it owns.
    fn current(&self, id: CollectionId) -> Result<(Arc<Collection>, Snapshot)>;

    fn held(&self) -> &HeldResults;

    fn read(&self, scope: &Scope) -> Result<Reading> {
        let (collection, snapshot) = self.current(scope.collection)?;
        Ok(Reading { ranges: collection.resolve(scope)?, collection, snapshot })
    }
}
