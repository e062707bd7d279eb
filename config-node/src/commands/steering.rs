//! Keeps query settings and index filters.

use std::sync::Arc;

use shardine_catalog::Steering;
use shardine_protocol::Handle;
use shardine_protocol::read::Steer;
use shardine_wire::{Result, bail};

use crate::node::Node;

/// They are sent to every router with each change of the catalog.
const STEERING_BYTES_MAX: usize = 1 << 20;

impl Handle<Steer> for Node {
    async fn handle(self: &Arc<Self>, Steer(changes): Steer) -> Result<()> {
        self.edit(|catalog| {
            let all = &mut Arc::make_mut(&mut catalog.cluster).steering;
            for (hash, steering) in changes {
                match steering {
                    Some(steering) => all.insert(hash, steering),
                    None => all.remove(&hash),
                };
            }
            let exists = |uuid| catalog.collections.values().any(|collection| collection.spec.uuid == uuid);
            all.retain(|_, steering| steering.collection.is_none_or(exists));
            let bytes = |one: &Steering| one.settings.size() + one.query.as_ref().map_or(0, |query| query.size());
            if all.values().map(bytes).sum::<usize>() > STEERING_BYTES_MAX {
                bail!(
                    BSONObjectTooLarge,
                    "query settings and index filters may take {STEERING_BYTES_MAX} bytes in all"
                );
            }
            Ok(())
        })
        .await
    }
}
