//! Serves a tailable cursor.

use std::sync::Arc;

use bytes::Bytes;
use shardine_protocol::Handle;
use shardine_protocol::read::{Examined, Next};
use shardine_protocol::tail::{Tail, Tailed};
use shardine_query::KeyRange;
use shardine_replica::View;
use shardine_wire::{Result, bail};

use super::held::BatchBuilder;
use super::{Reading, Source};
use crate::Shard;
use crate::store::layout;

impl Handle<Tail> for Shard {
    async fn handle(self: &Arc<Self>, Tail { scope, mut after, batch_documents }: Tail) -> Result<Tailed> {
        let Reading { collection, snapshot, .. } = self.read(&scope)?;
        if !after.is_empty() && snapshot.get(&collection.records.key(&after))?.is_none() {
            bail!(
                CappedPositionLost,
                "the cursor's last document is gone from the capped collection, so it may have missed others"
            );
        }
        let (rest, mut batch) =
            (KeyRange { start: layout::successor(&after), ..KeyRange::all() }, BatchBuilder::default());
        let mut records = collection.records.scan(&snapshot, &rest);
        while !batch.is_full(batch_documents)
            && let Some((key, record)) = records.next().transpose()?
        {
            batch.push(&[], layout::document_in(&record)?);
            after = Bytes::copy_from_slice(layout::suffix(&key));
        }
        Ok(Tailed { documents: batch.finish(Next::Done, Examined::default()).documents, last: after })
    }
}
