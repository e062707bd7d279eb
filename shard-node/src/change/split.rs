//! Finds where to cut a range.

use std::sync::Arc;

use shardine_protocol::Handle;
use shardine_protocol::control::{FindSplitPoints, Size};
use shardine_replica::{Slice, View, blocking};
use shardine_wire::{Doc, Result};

use crate::shard::Shard;
use crate::store::layout;

fn key_of(record_key: &[u8]) -> &[u8] {
    layout::shard_key_at(layout::suffix(record_key))
}

impl Handle<FindSplitPoints> for Shard {
    async fn handle(self: &Arc<Self>, request: FindSplitPoints) -> Result<Vec<Doc>> {
        let FindSplitPoints { collection: id, range, pieces } = request;
        let collection = self.collections.get(id)?;
        let counted = self.commit(|store| Ok(store.chunks.size_of(id, &range))).await?;
        let Size { bytes: total_bytes, .. } = counted.ok_or_else(|| collection.stale())?;
        let snapshot = self.tenure.snapshot();
        blocking(move || {
            let mut points = Vec::new();
            let (mut passed_bytes, mut cut_bytes) = (0, 0);
            // The first record of the latest key value, and the bytes before it.
            let mut run: Option<(Slice, Slice, i64)> = None;
            let (start, end) = (collection.records.key(&range.start), collection.records.key(&range.end));
            // A jumbo chunk is asked about again as it grows, and must not cost a scan each time.
            let ends =
                [snapshot.scan(&start, &end).next().transpose()?, snapshot.scan_back(&start, &end).next().transpose()?];
            if matches!(&ends, [Some((first, _)), Some((last, _))] if key_of(first) == key_of(last)) {
                return Ok(points);
            }
            for stored in collection.records.scan(&snapshot, &range) {
                let (key, record) = stored?;
                let bytes = layout::document_in(&record)?.as_bytes().len() as i64;
                if run.as_ref().is_none_or(|(first, ..)| key_of(first) != key_of(&key)) {
                    run = Some((key, record, passed_bytes));
                }
                passed_bytes += bytes;
                let pieces_left = pieces as i64 - points.len() as i64;
                if pieces_left <= 1 {
                    break;
                }
                // The cut goes before the key value that passes the mark, or after it if that is the piece's first.
                if let Some((_, first, before_bytes)) = &run
                    && *before_bytes > cut_bytes
                    && passed_bytes - cut_bytes > (total_bytes - cut_bytes) / pieces_left
                {
                    points.push(collection.spec.key.bound_of(layout::document_in(first)?)?.into());
                    cut_bytes = *before_bytes;
                }
            }
            Ok(points)
        })
        .await
    }
}
