//! `$graphLookup`. The searches of a batch of documents go in step, with one query for each depth.

use std::time::Instant;

use futures_util::future::BoxFuture;
use shardine_query::Spool;
use shardine_query::remote::GraphLookup;
use shardine_wire::{Doc, Result, bail};

use super::{Batches, Host, PROBE_BYTES_MAX, Producer};

pub(super) struct Searching {
    pub graph: GraphLookup,
    pub input: Batches,
    pub host: Host,
}

impl Producer for Searching {
    fn produce<'a>(
        &'a mut self,
        wanted: u32,
        deadline: Option<Instant>,
        out: &'a mut Spool,
    ) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let documents = self.input.next(wanted, deadline).await?;
            let mut pending = vec![&documents[..]];
            while let Some(batch) = pending.pop() {
                if search(&self.graph, &self.host, batch, deadline, out).await? {
                    continue;
                }
                if batch.len() == 1 {
                    bail!(40099, "one step of $graphLookup finds over {PROBE_BYTES_MAX} bytes");
                }
                let (first, second) = batch.split_at(batch.len() / 2);
                pending.extend([second, first]);
            }
            self.input.has_more().await
        })
    }
}

/// Returns false, having made nothing, if the searches together need too much memory.
async fn search(
    graph: &GraphLookup,
    host: &Host,
    documents: &[Doc],
    deadline: Option<Instant>,
    out: &mut Spool,
) -> Result<bool> {
    let mut searches = documents.iter().map(|document| graph.search(document)).collect::<Result<Vec<_>>>()?;
    loop {
        let mut probe = graph.probe(&host.context);
        searches.iter_mut().for_each(|search| search.seek(&mut probe));
        if probe.is_empty() {
            break;
        }
        if !host
            .fill(&mut probe, (graph.foreign.collection.as_ref(), &graph.foreign.stages), PROBE_BYTES_MAX, deadline)
            .await?
        {
            return Ok(false);
        }
        let mut bytes = 0;
        for search in &mut searches {
            search.advance(&probe)?;
            bytes += search.bytes;
            if bytes > PROBE_BYTES_MAX {
                return Ok(false);
            }
        }
    }
    searches.into_iter().try_for_each(|search| search.finish(&mut |made| out.push(&[], made))).map(|()| true)
}
