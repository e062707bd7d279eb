//! Requests that change nothing.

use std::sync::Arc;
use std::time::Duration;

use shardine_catalog::CatalogUpdate;
use shardine_protocol::Handle;
use shardine_protocol::admin::{Activity, Event, ReadActivity, ReadCatalog, ReadEvents};
use shardine_wire::Result;

use crate::node::{Node, now_millis};

/// A watch is answered after this long even with no news, which keeps its router's ping fresh.
const WATCH_PATIENCE: Duration = Duration::from_secs(10);
/// A router that has been silent this long is no longer listed.
const ROUTER_MEMORY_MILLIS: i64 = 10 * 60 * 1000;

impl Handle<ReadCatalog> for Node {
    async fn handle(
        self: &Arc<Self>,
        ReadCatalog { since, watcher, temporaries }: ReadCatalog,
    ) -> Result<CatalogUpdate> {
        if let Some(router) = watcher {
            self.leases.renew(temporaries);
            {
                let (routers, now) = (&mut self.activity.lock().routers, now_millis());
                routers.retain(|(other, ping)| other.address != router.address && now - ping < ROUTER_MEMORY_MILLIS);
                routers.push((router, now));
            }
            let mut catalog = self.watch_catalog();
            _ = tokio::time::timeout(WATCH_PATIENCE, catalog.wait_for(|catalog| catalog.revision > since)).await;
        }
        Ok(self.catalog().update_since(since))
    }
}

impl Handle<ReadActivity> for Node {
    async fn handle(self: &Arc<Self>, _: ReadActivity) -> Result<Activity> {
        Ok(self.activity.lock().clone())
    }
}

impl Handle<ReadEvents> for Node {
    async fn handle(self: &Arc<Self>, _: ReadEvents) -> Result<Vec<Event>> {
        Ok(self.store.lock().events())
    }
}
