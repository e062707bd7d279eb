//! `$lookup`. One query serves a batch of local documents, and goes only to the shards that may have their values.

use std::time::Instant;

use futures_util::future::BoxFuture;
use shardine_query::Spool;
use shardine_query::remote::{Lookup, Probe};
use shardine_wire::{Doc, Result};

use super::{Batches, Host, Input, PROBE_BYTES_MAX, Producer};

pub(super) struct Joining {
    pub lookup: Lookup,
    pub input: Batches,
    pub host: Host,
    /// The matches of every document, if they do not depend on it and have been read.
    pub shared: Option<Vec<Doc>>,
}

impl Producer for Joining {
    fn produce<'a>(
        &'a mut self,
        wanted: u32,
        deadline: Option<Instant>,
        out: &'a mut Spool,
    ) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let (documents, Joining { lookup, host, shared, .. }) =
                (self.input.next(wanted, deadline).await?, &mut *self);
            let mut probe = lookup.probe(&host.context);
            let mut sought = vec![None; documents.len()];
            if let Some(probe) = &mut probe {
                sought = documents.iter().map(|document| lookup.seek(document, probe)).collect::<Result<_>>()?;
                let all = (lookup.foreign.collection.as_ref(), &[][..]);
                if !probe.is_empty() && !host.fill(probe, all, PROBE_BYTES_MAX, deadline).await? {
                    sought.fill(None);
                }
            }
            for (document, places) in documents.iter().zip(sought) {
                join(lookup, host, shared, document, probe.as_ref().zip(places), deadline, out).await?;
            }
            self.input.has_more().await
        })
    }
}

async fn join(
    lookup: &Lookup,
    host: &Host,
    shared: &mut Option<Vec<Doc>>,
    document: &Doc,
    probed: Option<(&Probe<'_>, Vec<usize>)>,
    deadline: Option<Instant>,
    out: &mut Spool,
) -> Result<()> {
    let (mut joined, mut sink) = (lookup.join(document), |made: &_| out.push(&[], made));
    if let Some(matches) = shared {
        matches.iter().try_for_each(|found| joined.add(found, &mut sink))?;
    } else if let Some((probe, places)) = probed.as_ref().filter(|_| lookup.foreign.stages.is_empty()) {
        probe.found(places).try_for_each(|found| joined.add(found, &mut sink))?;
    } else {
        let host = host.with(lookup.context_for(document, &host.context)?);
        let mut cursor = match probed {
            Some((probe, places)) => host.run(Input::listed(probe.found(&places))?, &lookup.foreign.stages)?,
            None => {
                let stages = lookup.stages_for(document, &host.context)?;
                host.read(lookup.foreign.collection.as_ref(), &stages, deadline).await?
            }
        };
        let (mut kept, mut bytes) = (lookup.is_uncorrelated().then(Vec::new), 0);
        while let Some(found) = cursor.next(u32::MAX, deadline).await? {
            joined.add(&found, &mut sink)?;
            bytes += found.size();
            kept.take_if(|_| bytes > PROBE_BYTES_MAX);
            if let Some(kept) = &mut kept {
                kept.push(found);
            }
        }
        *shared = kept;
    }
    joined.finish(&mut sink)
}
