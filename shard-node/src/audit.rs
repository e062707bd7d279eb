//! Checks one snapshot of a collection's records against its index entries, its counters and its validator.
//!
//! Every key of every document is looked up. An index has extra entries if it then holds more than were found.

use std::sync::Arc;

use shardine_catalog::shard_key_of;
use shardine_protocol::Handle;
use shardine_protocol::collections::{Audit, Findings, IndexFindings};
use shardine_protocol::control::Size;
use shardine_query::{IndexKeys, KeyRange, RangeSet};
use shardine_replica::{Snapshot, View, blocking};
use shardine_wire::link::Caller;
use shardine_wire::{MAX_STORED_DEPTH, Result, validate};

use crate::read::{Reading, Source};
use crate::shard::Shard;
use crate::store::{Chunks, IndexTable, layout};

impl Handle<Audit> for Shard {
    async fn handle(self: &Arc<Self>, Audit { scope }: Audit) -> Result<Findings> {
        let (reading, caller) = (self.read(&scope)?, Caller::current());
        blocking(move || audit(&reading, &caller)).await
    }
}

fn audit(Reading { collection, ranges, snapshot }: &Reading, caller: &Caller) -> Result<Findings> {
    let (spec, indexes) = (&collection.spec, Vec::from_iter(collection.usable_indexes()));
    let (mut findings, mut size, mut keys) = (Findings::default(), Size::default(), IndexKeys::default());
    findings.indexes.resize_with(indexes.len(), IndexFindings::default);
    for record in ranges.ranges().iter().flat_map(|range| collection.records.scan(snapshot, range)) {
        caller.check()?;
        let (key, value) = record?;
        let position = layout::suffix(&key);
        findings.records += 1;
        let sound = layout::document_in(&value).ok().filter(|document| {
            validate(document, MAX_STORED_DEPTH).is_ok()
                && shard_key_of(&spec.key, document).is_ok_and(|key| key == layout::shard_key_at(position))
        });
        let Some(document) = sound else {
            findings.corrupt += 1;
            continue;
        };
        size = size + Size::of(document.as_bytes().len());
        if let Some(validator) = &spec.options.validation.validator {
            findings.noncompliant += u64::from(!validator.accepts(document, &spec.collation).unwrap_or(false));
        }
        for (stored, found) in indexes.iter().zip(&mut findings.indexes) {
            if stored.index.keys(document, &mut keys).is_err() {
                found.missing += 1;
                continue;
            }
            found.is_multikey |= keys.shape.multikey != 0;
            for key in keys.iter() {
                *if has_entry(snapshot, stored, key, position)? { &mut found.keys } else { &mut found.missing } += 1;
            }
        }
    }
    for (stored, found) in indexes.iter().zip(&mut findings.indexes) {
        let entries = count_entries(snapshot, stored, ranges, caller)?;
        (found.name, found.extra, found.keys) =
            (stored.index.name.clone(), entries.saturating_sub(found.keys), entries);
        if found.is_multikey && stored.shape.multikey == 0 {
            findings.errors.push(format!("the index {} holds arrays, and is not marked as multikey", found.name));
        }
    }
    let counted = Chunks::load_one(snapshot, spec.id)?.size_of_all(spec.id, ranges);
    if let Some(counted) = counted.filter(|counted| *counted != size) {
        findings.errors.push(format!("the counters say {counted:?}, and the documents are {size:?}"));
    }
    Ok(findings)
}

fn has_entry(snapshot: &Snapshot, stored: &IndexTable, key: &[u8], position: &[u8]) -> Result<bool> {
    let key = layout::stored_index_key(key);
    Ok(if stored.index.unique {
        let value = snapshot.get(&stored.table.key(&key))?;
        value.is_some_and(|value| layout::positions_in(&value).any(|other| other == position))
    } else {
        snapshot.get(&stored.table.entry_key(&key, position))?.is_some()
    })
}

/// Leaves out those of orphans, and of a chunk that is arriving.
fn count_entries(snapshot: &Snapshot, stored: &IndexTable, owned: &RangeSet, caller: &Caller) -> Result<u64> {
    let (mut count, all) = (0, KeyRange::prefix(&stored.table.prefix()));
    for entry in snapshot.scan(&all.start, &all.end) {
        caller.check()?;
        let (key, value) = entry?;
        count += match stored.index.unique {
            true => layout::positions_in(&value).filter(|position| owned.contains(position)).count() as u64,
            false => owned.contains(layout::split_entry(layout::suffix(&key)).1).into(),
        };
    }
    Ok(count)
}
