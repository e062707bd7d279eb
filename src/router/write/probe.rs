//! Chooses the one shard for a single-document write whose filter does not.

use futures_util::future::try_join_all;
use shardine_catalog::{Collection, ShardId, shard_key_of};
use shardine_protocol::Scope;
use shardine_protocol::write::{Probe, Probed, Recording, Upsert};
use shardine_query::KeyRange;
use shardine_wire::Result;

use super::Writing;
use super::modify::{Route, Task};
use crate::router::call::time_left;
use crate::router::routing::{Lane, route};

impl Writing<'_> {
    pub(super) async fn probe(
        &self,
        collection: &Collection,
        task: &mut Task,
        parts: &[(ShardId, Scope)],
    ) -> Result<Route> {
        let statement = &mut task.statement;
        let retry = self.retry.map(|retry| (retry, statement.number, self.router.clock.tick()));
        let ask = |(shard, scope): &(ShardId, Scope)| {
            let (scope, selection) = (scope.clone(), statement.selection.clone());
            let (shard, probe) = (*shard, Probe { scope, selection, retry, time_limit: time_left(self.deadline) });
            async move { self.ask_shard(shard, Lane::Quick, &probe).await }
        };
        let asked: Vec<_> = parts.iter().map(ask).collect();
        let mut candidates = Vec::new();
        for probed in try_join_all(asked).await? {
            match probed {
                Probed::Nothing => {}
                Probed::Candidate { merge_key, shard_key } => candidates.push((merge_key, shard_key)),
                Probed::Applied(written) => {
                    task.written = written;
                    return Ok(Route::Parts(Vec::new()));
                }
            }
        }
        statement.attempt = retry.map(|(.., attempt)| attempt);
        let shard_key;
        (shard_key, statement.upsert) = match (candidates.into_iter().min(), &task.update) {
            (Some((_, shard_key)), _) => (shard_key.into(), Upsert::No),
            (None, Some(update)) if task.is_upsert => {
                let document = update.upsert(&task.filter)?;
                (shard_key_of(&collection.spec.key, &document)?, Upsert::Document(document.into()))
            }
            (None, _) if statement.recording == Recording::Everything => {
                // One shard runs it all the same, to keep the record that a retry will find.
                let (shard, scope) = &parts[0];
                return Ok(Route::Parts(route(collection, collection.chunks.share_of(*shard, &scope.ranges))));
            }
            (None, _) => return Ok(Route::Parts(Vec::new())),
        };
        if statement.recording == Recording::Everything {
            statement.recording = Recording::Matches;
        }
        let (shard, scope) = route(collection, KeyRange::prefix(&shard_key).into()).swap_remove(0);
        Ok(Route::Candidate(shard, scope))
    }
}
