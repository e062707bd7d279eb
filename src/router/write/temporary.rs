//! A collection that is filled out of sight, and then takes the place of another in one step.

use std::sync::Arc;

use shardine_catalog::Namespace;
use shardine_protocol::collections::{CreateTemporary, DropCollection, RenameCollection, Replaces};
use shardine_wire::{Result, error};

use crate::router::Router;

/// Dropping this drops the collection. If the router dies first, the config node does.
pub struct Temporary {
    pub namespace: Namespace,
    target: Namespace,
    router: Arc<Router>,
    is_renamed: bool,
}

impl Temporary {
    /// An empty collection with the options, indexes, shard key and chunks of `target`, which need not exist.
    pub async fn like(router: &Arc<Router>, target: &Namespace) -> Result<Temporary> {
        let namespace = Namespace::temporary(target.database())?;
        router.routing.temporaries.lock().insert(namespace.clone());
        let request = CreateTemporary { namespace: namespace.clone(), like: target.clone() };
        let temporary = Temporary { namespace, target: target.clone(), router: router.clone(), is_renamed: false };
        router.routing.change(&request).await.map(|()| temporary)
    }

    /// Fails if the target's options, indexes or shard key have changed meanwhile.
    pub async fn replace_target(mut self) -> Result<()> {
        let (routing, from, to) = (&self.router.routing, self.namespace.clone(), self.target.clone());
        let lost = || error!(NamespaceNotFound, "the collection that was to replace {to} has been dropped");
        let uuid = routing.collection(&from).await?.ok_or_else(lost)?.spec.uuid;
        routing.change(&RenameCollection { from, to, uuids: [uuid; 2], replaces: Replaces::Anything }).await?;
        self.is_renamed = true;
        Ok(())
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        self.router.routing.temporaries.lock().remove(&self.namespace);
        if !self.is_renamed {
            let (router, request) = (self.router.clone(), DropCollection { namespace: self.namespace.clone() });
            tokio::spawn(async move { router.routing.change(&request).await });
        }
    }
}
