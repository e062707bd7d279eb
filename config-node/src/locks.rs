//! Keeps changes that would disturb each other apart. Locks are taken from the database down, so none deadlock.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use shardine_catalog::{Namespace, ShardId};
use tokio::sync::RwLock;

#[derive(Default)]
pub struct Locks(Mutex<HashMap<Subject, Weak<RwLock<()>>>>);

#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Membership,
    Database(String),
    Collection(Namespace),
    Chunks(Namespace, ShardId),
}

/// What a change of one collection needs to itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Claim {
    Collection,
    /// The collection's chunks on these shards. Changes on other shards go on.
    Shards(Vec<ShardId>),
}

pub type Guard = Box<dyn Send + Sync>;

/// Held until the last clone is dropped.
#[derive(Clone)]
pub struct Held {
    pub namespace: Namespace,
    pub claim: Claim,
    _guards: Arc<Vec<Guard>>,
}

impl Locks {
    fn of(&self, subject: Subject) -> Arc<RwLock<()>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let slot = locks.entry(subject).or_default();
        let lock = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&lock);
        lock
    }

    async fn shared(&self, subject: Subject) -> Guard {
        Box::new(self.of(subject).read_owned().await)
    }

    async fn exclusive(&self, subject: Subject) -> Guard {
        Box::new(self.of(subject).write_owned().await)
    }

    pub async fn membership(&self) -> Guard {
        self.exclusive(Subject::Membership).await
    }

    /// Keeps out every change that has not claimed its collection yet.
    pub async fn database(&self, name: &str) -> Guard {
        self.exclusive(Subject::Database(name.to_owned())).await
    }

    pub async fn claim(&self, namespace: &Namespace, claim: Claim) -> Held {
        let database = self.shared(Subject::Database(namespace.database().to_owned())).await;
        self.claim_under(vec![database], namespace, claim).await
    }

    /// Claims `namespace`, and keeps changes away from `other` too.
    pub async fn claim_both(&self, namespace: &Namespace, other: &Namespace) -> Held {
        let mut guards = Vec::new();
        for database in BTreeSet::from([namespace.database(), other.database()]) {
            guards.push(self.shared(Subject::Database(database.to_owned())).await);
        }
        for collection in BTreeSet::from([namespace, other]) {
            guards.push(self.exclusive(Subject::Collection(collection.clone())).await);
        }
        Held { namespace: namespace.clone(), claim: Claim::Collection, _guards: Arc::new(guards) }
    }

    /// For one that holds the database already.
    pub async fn claim_under(&self, mut guards: Vec<Guard>, namespace: &Namespace, mut claim: Claim) -> Held {
        let collection = Subject::Collection(namespace.clone());
        match &mut claim {
            Claim::Collection => guards.push(self.exclusive(collection).await),
            Claim::Shards(shards) => {
                guards.push(self.shared(collection).await);
                shards.sort();
                shards.dedup();
                for shard in shards {
                    guards.push(self.exclusive(Subject::Chunks(namespace.clone(), *shard)).await);
                }
            }
        }
        Held { namespace: namespace.clone(), claim, _guards: Arc::new(guards) }
    }
}
