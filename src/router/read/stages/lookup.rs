//! `$lookup`. One query serves a batch of local documents, and goes only to the shards that may have their values.

use std::time::Instant;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use shardine_query::Spool;
use shardine_query::remote::{Lookup, Probe};
use shardine_wire::{Doc, Result};

use super::{Batches, Host, Input, PROBE_BYTES_MAX, Producer};

pub(super) struct Joining {
    pub lookup: Lookup,
    pub input: Batches,
    pub host: Host,
    pub known: Known,
}

/// What the pipeline gave for earlier documents, by their [signature](Lookup::signature).
#[derive(Default)]
pub(super) struct Known {
    matches: HashMap<Vec<u8>, Vec<Doc>>,
    bytes: usize,
}

impl Known {
    fn remember(&mut self, signature: Vec<u8>, matches: Vec<Doc>) {
        let bytes = signature.len() + size_of_val(&matches[..]) + matches.iter().map(Doc::size).sum::<usize>();
        if self.bytes + bytes > PROBE_BYTES_MAX {
            *self = Known::default();
        }
        self.bytes += bytes + size_of::<(Vec<u8>, Vec<Doc>)>();
        self.matches.insert(signature, matches);
    }
}

impl Producer for Joining {
    fn produce<'a>(
        &'a mut self,
        wanted: u32,
        deadline: Option<Instant>,
        out: &'a mut Spool,
    ) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let (documents, Joining { lookup, host, known, .. }) =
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
                join(lookup, host, known, document, probe.as_ref().zip(places), deadline, out).await?;
            }
            self.input.has_more().await
        })
    }
}

async fn join(
    lookup: &Lookup,
    host: &Host,
    known: &mut Known,
    document: &Doc,
    probed: Option<(&Probe<'_>, Vec<usize>)>,
    deadline: Option<Instant>,
    out: &mut Spool,
) -> Result<()> {
    let (mut joined, mut sink) = (lookup.join(document), |made: &_| out.push(&[], made));
    if let Some((probe, places)) = probed.as_ref().filter(|_| lookup.foreign.stages.is_empty()) {
        probe.found(places).try_for_each(|found| joined.add(found, &mut sink))?;
        return joined.finish(&mut sink);
    }
    let signature = lookup.signature(document)?;
    if let Some(matches) = signature.as_ref().and_then(|signature| known.matches.get(signature)) {
        matches.iter().try_for_each(|found| joined.add(found, &mut sink))?;
        return joined.finish(&mut sink);
    }
    let host = host.with(lookup.context_for(document, &host.context)?);
    let mut cursor = match probed {
        Some((probe, places)) => host.run(Input::listed(probe.found(&places))?, &lookup.foreign.stages)?,
        None => {
            let stages = lookup.stages_for(document, &host.context)?;
            host.read(lookup.foreign.collection.as_ref(), &stages, deadline).await?
        }
    };
    let (mut kept, mut bytes) = (signature.map(|signature| (signature, Vec::new())), 0);
    while let Some(found) = cursor.next(u32::MAX, deadline).await? {
        joined.add(&found, &mut sink)?;
        bytes += found.size();
        kept.take_if(|_| bytes > PROBE_BYTES_MAX);
        if let Some((_, kept)) = &mut kept {
            // A copy, since a slice would retain the whole batch that it came in.
            kept.push(Doc::from(&*found));
        }
    }
    kept.into_iter().for_each(|(signature, kept)| known.remember(signature, kept));
    joined.finish(&mut sink)
}
