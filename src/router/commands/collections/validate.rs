//! `validate`, which has each shard check its part of a collection.

use std::sync::Arc;

use bson::raw::{CStr, RawArrayBuf, RawDocumentBuf, cstr};
use bson::rawdoc;
use futures_util::future::try_join_all;
use shardine_catalog::{Collection, CollectionSpec, Namespace, ShardId};
use shardine_protocol::collections::{Audit, Findings};
use shardine_query::{RangeSet, is_truthy};
use shardine_wire::{Result, bail, number};

use crate::router::Router;
use crate::router::call::Call;
use crate::router::commands::Reply;
use crate::router::routing::{Lane, Patience, may_resend, route};
use crate::router::views::uuid;

pub async fn validate(mut call: Call<'_>) -> Reply {
    let namespace = call.namespace()?;
    let mut is_set = |name| call.arguments.take(name).is_some_and(is_truthy);
    // The check is always the full one, and writes always go on meanwhile.
    let is_thorough = is_set("full") | is_set("checkBSONConformance") | is_set("background");
    if is_set("metadata") && is_thorough {
        bail!(InvalidOptions, "validate takes 'metadata' only by itself");
    }
    call.arguments.finish_refusing(&["repair", "fixMultikey"])?;
    let (collection, parts) = audit(call.router, &namespace).await?;
    let (catalog, mut raw) = (call.router.routing.cached(), RawDocumentBuf::new());
    for (shard, findings) in &parts {
        raw.append(<&CStr>::try_from(catalog.cluster.shard_name(*shard))?, report(&collection.spec, &[findings])?);
    }
    let mut reply = report(&collection.spec, &Vec::from_iter(parts.iter().map(|(_, findings)| findings)))?;
    reply.append(cstr!("raw"), raw);
    Ok(reply)
}

async fn audit(router: &Router, namespace: &Namespace) -> Result<(Arc<Collection>, Vec<(ShardId, Findings)>)> {
    let (routing, mut patience) = (&router.routing, Patience::default());
    loop {
        let collection = routing.fresh_with_shards().await?.existing(namespace)?.clone();
        let ask =
            |(shard, scope)| async move { Ok((shard, routing.ask_shard(shard, Lane::Bulk, &Audit { scope }).await?)) };
        match try_join_all(route(&collection, RangeSet::all()).into_iter().map(ask)).await {
            Err(error) if may_resend(&error, true) => patience.wait(routing, error).await?,
            parts => return Ok((collection, parts?)),
        }
    }
}

fn report(spec: &CollectionSpec, parts: &[&Findings]) -> Reply {
    let total = |count: fn(&Findings) -> u64| parts.iter().map(|part| count(part)).sum::<u64>();
    let (records, corrupt) = (total(|part| part.records), total(|part| part.corrupt));
    let mut errors: Vec<String> = parts.iter().flat_map(|part| part.errors.clone()).collect();
    errors.extend((corrupt > 0).then(|| format!("{corrupt} records are not BSON, or not under their shard key")));
    let (mut keys, mut details) = (RawDocumentBuf::new(), RawDocumentBuf::new());
    let (mut all_missing, mut all_extra) = (RawArrayBuf::new(), RawArrayBuf::new());
    for index in &spec.indexes {
        let name = index.name.as_str();
        let found: Vec<_> = parts.iter().flat_map(|part| &part.indexes).filter(|found| found.name == name).collect();
        let (missing, extra): (u64, u64) =
            (found.iter().map(|one| one.missing).sum(), found.iter().map(|one| one.extra).sum());
        for (count, list, kind) in [(missing, &mut all_missing, "missing"), (extra, &mut all_extra, "extra")] {
            if count > 0 {
                list.push(rawdoc! { "indexName": name, "count": number(count) });
                errors.push(format!("the index {name} has {count} {kind} entries"));
            }
        }
        // An index with no entries of its own is the order of the records.
        let count = if found.is_empty() { records } else { found.iter().map(|one| one.keys).sum() };
        let is_multikey = found.iter().any(|one| one.is_multikey);
        keys.append(<&CStr>::try_from(name)?, number(count));
        let verdict = rawdoc! { "valid": missing + extra == 0, "spec": &index.definition, "isMultikey": is_multikey };
        details.append(<&CStr>::try_from(name)?, verdict);
    }
    let noncompliant = total(|part| part.noncompliant);
    let warning = (noncompliant > 0).then(|| format!("{noncompliant} documents do not pass the validator"));
    Ok(rawdoc! {
        "valid": errors.is_empty(),
        "ns": spec.namespace.as_str(),
        "uuid": uuid(spec.uuid),
        "repaired": false,
        "repairMode": "None",
        "warnings": RawArrayBuf::from_iter(warning),
        "errors": RawArrayBuf::from_iter(errors),
        "extraIndexEntries": all_extra,
        "missingIndexEntries": all_missing,
        "nInvalidDocuments": number(corrupt),
        "nNonCompliantDocuments": number(noncompliant),
        "nrecords": number(records),
        "nIndexes": number(spec.indexes.len()),
        "keysPerIndex": keys,
        "indexDetails": details,
    })
}
