//! The collections that `$out` fills and then renames. One that no router vouches for any more is dropped.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardine_catalog::{Collection, Namespace};
use shardine_protocol::Handle;
use shardine_protocol::collections::{CreateTemporary, DropCollection};
use shardine_query::KeyRange;
use shardine_wire::Result;

use crate::change::participants;
use crate::locks::Claim;
use crate::node::Node;

/// Several times the longest wait between two watches of a router that is alive.
const LEASE: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// When a router last vouched for each. A new leader starts them all afresh.
#[derive(Default)]
pub struct Leases(Mutex<HashMap<Namespace, Instant>>);

impl Leases {
    pub fn renew(&self, temporaries: Vec<Namespace>) {
        self.0.lock().extend(temporaries.into_iter().map(|namespace| (namespace, Instant::now())));
    }

    /// Those of `existing` whose lease has run out. It forgets all that no longer exist.
    fn expired(&self, existing: impl Iterator<Item = Namespace>, now: Instant) -> Vec<Namespace> {
        let mut leases = self.0.lock();
        let with_renewal = |namespace: Namespace| (namespace.clone(), leases.get(&namespace).copied().unwrap_or(now));
        *leases = existing.map(with_renewal).collect();
        leases.iter().filter(|(_, renewed)| now - **renewed > LEASE).map(|(namespace, _)| namespace.clone()).collect()
    }
}

impl Node {
    pub async fn sweep_temporaries(self: &Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let catalog = self.catalog();
            let temporaries = catalog.collections.keys().filter(|namespace| namespace.is_temporary()).cloned();
            for namespace in self.leases.expired(temporaries, Instant::now()) {
                if let Err(error) = self.handle(DropCollection { namespace }).await {
                    tracing::warn!(%error, "cannot drop an abandoned temporary collection");
                }
            }
        }
    }
}

impl Handle<CreateTemporary> for Node {
    async fn handle(self: &Arc<Self>, CreateTemporary { namespace, like }: CreateTemporary) -> Result<()> {
        like.check_creatable()?;
        let held = self.locks.claim(&namespace, Claim::Collection).await;
        let (catalog, plain) = (self.catalog(), self.new_spec(&namespace));
        catalog.refuse_view(&like)?;
        if catalog.collections.contains_key(&namespace) {
            return Ok(());
        }
        let Some(model) = catalog.collections.get(&like) else { return self.create_unsharded(&held, plain).await };
        let mut collection = Collection::clone(model);
        let id = plain.id;
        (collection.spec.id, collection.spec.uuid, collection.spec.namespace) = (id, plain.uuid, plain.namespace);
        collection.policy.no_balance = true;
        let commit = self.edit(|catalog| {
            model.chunks.shards().try_for_each(|shard| catalog.cluster.shard(shard).map(drop))?;
            catalog.collections.insert(namespace, Arc::new(collection));
            Ok(())
        });
        self.change(&held, participants(model.chunks.shards(), id, Some(KeyRange::all())), |_| commit).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_runs_from_its_renewal_or_from_when_it_is_first_seen() {
        let (leases, start) = (Leases::default(), Instant::now());
        let [renewed, inherited] = [(); 2].map(|()| Namespace::temporary("shop").unwrap());
        leases.renew(vec![renewed.clone()]);
        let expired_after = |time| leases.expired([renewed.clone(), inherited.clone()].into_iter(), start + time);
        assert_eq!(expired_after(LEASE), []);
        assert_eq!(expired_after(2 * LEASE), std::slice::from_ref(&renewed));
        assert_eq!(expired_after(3 * LEASE).len(), 2);
    }
}
