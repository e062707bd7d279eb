//! Tailable cursors. The shard sends every new document, and the router does the rest of the `find`.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use shardine_catalog::{CollectionId, Namespace};
use shardine_protocol::tail::Tail;
use shardine_query::{Pipeline, RangeSet, Spool};
use shardine_wire::{Result, bail, error};

use super::cursor::{Input, Producer};
use super::{Cursor, Read};
use crate::router::Router;
use crate::router::routing::{Lane, Patience, may_resend, route};

struct Tailing {
    router: Arc<Router>,
    namespace: Namespace,
    collection: CollectionId,
    after: Bytes,
}

impl Read {
    pub async fn tail(self, router: &Arc<Router>) -> Result<Cursor> {
        let named = self.namespace.clone();
        let Read { namespace, plan, context, .. } = self.resolved(router).await?;
        if namespace != named {
            bail!(InvalidPipelineOperator, "a view cannot be tailed");
        }
        let Some(collection) = router.routing.collection(&namespace).await? else { return Ok(Cursor::default()) };
        if collection.spec.options.cap.is_none() {
            bail!(BadValue, "only a capped collection can be tailed");
        }
        let tailing =
            Tailing { router: router.clone(), namespace, collection: collection.spec.id, after: Bytes::new() };
        let pipeline = Pipeline::new(&plan.in_one_place()?, &context)?;
        Ok(Cursor::new(Input::Made(Spool::default(), Some(Box::new(tailing))), pipeline).tailing())
    }
}

impl Producer for Tailing {
    fn produce<'a>(&'a mut self, wanted: u32, _: Option<Instant>, out: &'a mut Spool) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let (routing, mut patience) = (&self.router.routing, Patience::default());
            let mut tailed = loop {
                let current = routing.collection(&self.namespace).await?.filter(|one| one.spec.id == self.collection);
                let owner = current.and_then(|collection| route(&collection, RangeSet::all()).pop());
                let (shard, scope) = owner.ok_or_else(|| error!(QueryPlanKilled, "{} was dropped", self.namespace))?;
                let request = Tail { scope, after: self.after.clone(), batch_documents: wanted.max(1) };
                match routing.ask_shard(shard, Lane::Quick, &request).await {
                    Err(error) if may_resend(&error, true) => patience.wait(routing, error).await?,
                    tailed => break tailed?,
                }
            };
            tailed.documents.try_for_each(|document| out.push(&[], &document))?;
            self.after = tailed.last;
            // An empty collection has no place to go on from.
            Ok(!self.after.is_empty())
        })
    }
}
