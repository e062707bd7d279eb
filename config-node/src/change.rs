//! The one protocol behind every change that shards take part in.
//!
//! 1. A record that names the shards is stored.
//! 2. The shards prepare, if the change needs that: they build an index, copy a range, hold writes.
//! 3. The catalog commits. This one write decides whether the change happened.
//! 4. Each shard is told what the catalog now says, and undoes whatever that does not confirm.
//! 5. The record is deleted.
//!
//! A failure or a crash at any step leads to step 4, which is repeated until it works. So there is no rollback code.
//! A new leader takes up each record at step 4.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use shardine_catalog::{Catalog, CollectionId, Namespace, ShardId};
use shardine_protocol::control::{ChangeId, Settle, Share};
use shardine_query::KeyRange;
use shardine_wire::group::OUTAGE_PATIENCE;
use shardine_wire::{Code, Error, Result, error};
use tokio::sync::watch;

use crate::locks::{Claim, Held};
use crate::node::Node;

const SETTLE_RETRY: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pending {
    pub id: ChangeId,
    namespace: Namespace,
    claim: Claim,
    /// If one loses keys it is the first, and is settled before those that gain them, so that no key has two owners.
    pub participants: Vec<Participant>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Participant {
    pub shard: ShardId,
    pub collection: CollectionId,
    /// The keys whose chunks may change.
    pub span: Option<KeyRange>,
    /// The collection's id before a rename.
    pub former: Option<CollectionId>,
}

pub fn participants(
    shards: impl IntoIterator<Item = ShardId>,
    collection: CollectionId,
    span: Option<KeyRange>,
) -> Vec<Participant> {
    shards.into_iter().map(|shard| Participant { shard, collection, span: span.clone(), former: None }).collect()
}

impl Node {
    /// Runs `work`, which is steps 2 and 3, between the other steps.
    pub async fn change<T, Work: Future<Output = Result<T>>>(
        self: &Arc<Self>,
        held: &Held,
        participants: Vec<Participant>,
        work: impl FnOnce(ChangeId) -> Work,
    ) -> Result<T> {
        let id = ChangeId(self.clock.tick());
        let pending = Pending { id, namespace: held.namespace.clone(), claim: held.claim.clone(), participants };
        let stored = self.store.lock().add_pending(&pending);
        stored.await?;
        let outcome = work(id).await;
        // If step 3 is in doubt, so is our copy of the catalog, and shards must hear only from the next leader.
        let decided = self.store.lock().barrier();
        decided.await?;

        let mut trouble = self.settle_in_background(pending, held.clone());
        let cause = trouble.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        self.tenure.check()?;
        match (outcome, cause) {
            (Ok(_), Some(cause)) => {
                Err(error!(ExceededTimeLimit, "the change is made, and takes effect when this is mended: {cause}"))
            }
            (outcome, _) => outcome,
        }
    }

    /// Takes up the changes that a crash or a stop interrupted, before anything else can claim their collections.
    pub async fn resume_changes(self: &Arc<Self>) -> Result<()> {
        let unsettled = self.store.lock().pending()?;
        for pending in unsettled {
            let held = self.locks.claim(&pending.namespace, pending.claim.clone()).await;
            self.settle_in_background(pending, held);
        }
        Ok(())
    }

    /// The channel tells of a failure that lasts, and closes when the change is settled. Settling outlives the caller.
    fn settle_in_background(self: &Arc<Self>, pending: Pending, held: Held) -> watch::Receiver<Option<Error>> {
        let (node, (trouble, watcher)) = (self.clone(), watch::channel(None));
        let settle = async move {
            let changes_owner = pending.participants.iter().any(|participant| participant.span.is_some());
            let (first, rest) = pending.participants.split_at(changes_owner.into());
            for together in [first, rest] {
                join_all(together.iter().map(|participant| node.settle(&pending, participant, &trouble))).await;
            }
            // The next change's record commits after this, so a restart never finds two that claim the same thing.
            drop(node.store.lock().remove_pending(pending.id));
            drop((held, trouble));
        };
        let tenure = self.tenure.clone();
        tokio::spawn(async move { tenure.run(settle).await });
        watcher
    }

    async fn settle(&self, pending: &Pending, participant: &Participant, trouble: &watch::Sender<Option<Error>>) {
        let (catalog, shard, collection) = (self.catalog(), participant.shard, participant.collection);
        let share = share_of(&catalog, &pending.namespace, participant);
        let settle = Settle { change: pending.id, addressee: (catalog.cluster.id, shard), collection, share };
        let mut failing_since = None;
        while let Err(error) = self.call(shard, &settle).await
            && self.catalog().cluster.shards.contains_key(&shard)
        {
            let waited = failing_since.get_or_insert_with(Instant::now).elapsed();
            if (error.code() == Code::HostUnreachable || waited > OUTAGE_PATIENCE) && trouble.borrow().is_none() {
                tracing::warn!(namespace = ?pending.namespace.as_str(), %error, "cannot settle a change yet");
                trouble.send_replace(Some(error));
            }
            tokio::time::sleep(SETTLE_RETRY).await;
        }
    }
}

fn share_of(catalog: &Catalog, namespace: &Namespace, participant: &Participant) -> Option<Share> {
    let collection = catalog.collections.get(namespace).filter(|found| found.spec.id == participant.collection)?;
    let map = &collection.chunks;
    let positions = participant.span.iter().flat_map(|span| map.overlapping(span));
    let own = positions.filter(|position| map.chunks()[*position].shard == participant.shard);
    Some(Share {
        spec: collection.spec.clone(),
        version: map.shard_version(participant.shard)?,
        span: participant.span.clone(),
        former: participant.former,
        chunks: own.map(|position| map.range_of(position)).collect(),
    })
}
