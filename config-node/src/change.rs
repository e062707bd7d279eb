//! The one protocol behind every change that shards take part in.
//!
//! 1. A record that names the shards is stored.
//! 2. The shards prepare, if the change needs that: they build an index, copy a range, hold writes.
//! 3. The catalog commits. This one write decides whether the change happened.
//! 4. Each shard is told what the catalog now says, and undoes whatever that does not confirm.
//! 5. The record is deleted.
//!
//! A failure or a crash at any step leads to step 4, which is repeated until it works. So there is no rollback code.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use shardine_catalog::{Catalog, CollectionId, Namespace, ShardId};
use shardine_protocol::control::{ChangeId, Settle, Share};
use shardine_query::KeyRange;
use shardine_wire::{Result, error};
use tokio::sync::watch;

use crate::locks::{Claim, Held};
use crate::node::Node;

const SETTLE_RETRY: Duration = Duration::from_millis(50);
/// How many failures the caller sits through: enough for a shard to restart. Settling goes on without it.
const FAILURES_AWAITED: u32 = 200;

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
}

pub fn participants(
    shards: impl IntoIterator<Item = ShardId>,
    collection: CollectionId,
    span: Option<KeyRange>,
) -> Vec<Participant> {
    shards.into_iter().map(|shard| Participant { shard, collection, span: span.clone() }).collect()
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

        let mut trouble = self.settle_in_background(pending, held.clone());
        let gave_up = trouble.wait_for(|(failures, _)| *failures >= FAILURES_AWAITED).await;
        let cause = gave_up.ok().map(|trouble| trouble.1.clone());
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

    /// The channel gives the number of failures and the latest one, and closes when the change is settled.
    fn settle_in_background(self: &Arc<Self>, pending: Pending, held: Held) -> watch::Receiver<(u32, String)> {
        let (node, (trouble, watcher)) = (self.clone(), watch::channel((0, String::new())));
        tokio::spawn(async move {
            let changes_owner = pending.participants.iter().any(|participant| participant.span.is_some());
            let (first, rest) = pending.participants.split_at(changes_owner.into());
            for together in [first, rest] {
                join_all(together.iter().map(|participant| node.settle(&pending, participant, &trouble))).await;
            }
            // The next change's record commits after this, so a restart never finds two that claim the same thing.
            drop(node.store.lock().remove_pending(pending.id));
            drop((held, trouble));
        });
        watcher
    }

    async fn settle(&self, pending: &Pending, participant: &Participant, trouble: &watch::Sender<(u32, String)>) {
        let (catalog, shard, collection) = (self.catalog(), participant.shard, participant.collection);
        let share = share_of(&catalog, &pending.namespace, participant);
        let settle = Settle { change: pending.id, addressee: (catalog.cluster.id, shard), collection, share };
        while let Err(error) = self.call(shard, &settle).await
            && self.catalog().cluster.shards.contains_key(&shard)
        {
            if trouble.borrow().0.is_multiple_of(FAILURES_AWAITED) {
                tracing::warn!(namespace = ?pending.namespace.as_str(), %error, "cannot settle a change yet");
            }
            trouble.send_modify(|trouble| *trouble = (trouble.0 + 1, error.to_string()));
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
        chunks: own.map(|position| map.range_of(position)).collect(),
    })
}
