//! Runs updates and deletes in waves: as many statements as may run at once, in one request to each shard.

use std::collections::{BTreeMap, VecDeque};

use futures_util::future::join_all;
use shardine_catalog::{Collection, CollectionId, ShardId};
use shardine_protocol::Scope;
use shardine_protocol::write::{Modify, Outcome, Recording, Statement, Upsert, Written};
use shardine_query::{Filter, KeyRange, RangeSet, Sort, Update};
use shardine_wire::{Error, Result, bail, error};

use super::Writing;
use crate::router::call::time_left;
use crate::router::read::{GivenHint, ranges_for};
use crate::router::routing::{Lane, Patience, may_resend, route};

/// Bounds one request, and the probes that are out at once.
const WAVE_STATEMENTS_MAX: usize = 1000;

/// One statement, and what has come of it so far.
pub struct Task {
    pub statement: Statement,
    pub filter: Filter,
    pub update: Option<Update>,
    pub hint: Option<GivenHint>,
    pub written: Written,
    pub error: Option<Error>,
    pub(super) is_upsert: bool,
    pub recording: Recording,
    /// The keys that a multi-document write has yet to cover, once a move has interrupted it.
    remaining: Option<(CollectionId, RangeSet)>,
}

/// Where a statement goes in this wave.
pub(super) enum Route {
    /// To each of these shards. With none, the statement is done.
    Parts(Vec<(ShardId, Scope)>),
    /// A probe found a match there, which another write may yet take first.
    Candidate(ShardId, Scope),
    /// At most one of these shards may write, and a probe must choose it.
    Undecided(Vec<(ShardId, Scope)>),
}

impl Task {
    /// A statement that does not compile is a task that has failed already.
    pub fn new(statement: Statement, hint: Option<GivenHint>) -> Task {
        let is_upsert = !matches!(statement.upsert, Upsert::No);
        let (filter, update, written, error, remaining) = Default::default();
        let recording = statement.recording;
        let mut task = Task { statement, filter, update, hint, written, error, is_upsert, recording, remaining };
        task.error = task.compile().err();
        task
    }

    fn compile(&mut self) -> Result<()> {
        let Statement { selection, update, multi, .. } = &self.statement;
        self.filter = Filter::parse(&selection.filter, &selection.context)?;
        selection.sort.as_deref().map(|sort| Sort::parse(sort, &selection.context)).transpose()?;
        self.update = update.as_ref().map(|update| update.compile(&selection.context)).transpose()?;
        if *multi && self.update.as_ref().is_some_and(Update::is_replacement) {
            bail!(FailedToParse, "a replacement cannot be applied to many documents");
        }
        Ok(())
    }

    fn route(&mut self, collection: &Collection) -> Result<Route> {
        let has_begun = self.written.matched > 0;
        self.statement.upsert = if self.is_upsert && !has_begun { Upsert::Yes } else { Upsert::No };
        (self.statement.recording, self.statement.attempt) = (self.recording, None);
        match &self.remaining {
            Some((id, ranges)) if *id == collection.spec.id => {
                return Ok(Route::Parts(route(collection, ranges.clone())));
            }
            Some(_) if has_begun => bail!(QueryPlanKilled, "the collection was replaced in the middle of the write"),
            _ => {}
        }
        if self.is_upsert {
            return match collection.spec.key.exact_key(&self.filter) {
                Some(key) => Ok(Route::Parts(route(collection, KeyRange::prefix(&key).into()))),
                None if self.statement.multi => {
                    Err(error!(ShardKeyNotFound, "an upsert of many documents needs the whole shard key in its filter"))
                }
                // Every shard, since an earlier attempt may have inserted a document with any key.
                None => Ok(Route::Undecided(route(collection, RangeSet::all()))),
            };
        }
        let parts = route(collection, ranges_for(collection, &self.filter));
        Ok(if parts.len() > 1 && !self.statement.multi { Route::Undecided(parts) } else { Route::Parts(parts) })
    }
}

impl Route {
    fn parts(&self) -> Vec<(ShardId, Scope)> {
        match self {
            Route::Parts(parts) => parts.clone(),
            Route::Candidate(shard, scope) => vec![(*shard, scope.clone())],
            Route::Undecided(_) => Vec::new(),
        }
    }

    fn sole_shard(&self) -> Option<ShardId> {
        match self {
            Route::Parts(parts) if parts.len() == 1 => Some(parts[0].0),
            _ => None,
        }
    }
}

/// Changes whenever a wave gets something done.
fn progress(pending: &VecDeque<Task>, finished: &[Task]) -> (usize, u64) {
    (finished.len(), pending.iter().take(WAVE_STATEMENTS_MAX).map(|task| task.written.matched).sum())
}

/// A task in a wave.
struct Running {
    task: Task,
    route: Route,
    /// It goes into the next wave too.
    is_unfinished: bool,
}

impl Writing<'_> {
    /// Returns the tasks that were run, in order.
    pub async fn modify(&self, mut tasks: Vec<Task>) -> Result<Vec<Task>> {
        if self.retry.is_some() && tasks.len() > 1 {
            tasks.iter_mut().for_each(|task| task.recording = Recording::Everything);
        }
        let (mut finished, mut pending) = (Vec::with_capacity(tasks.len()), VecDeque::from(tasks));
        let mut patience = Patience::default();
        let may_go_on = |finished: &[Task]| !self.is_ordered || finished.last().is_none_or(|last| last.error.is_none());
        while !pending.is_empty() && may_go_on(&finished) {
            let wave = async {
                let before = progress(&pending, &finished);
                let refusal = self.run_wave(&mut pending, &mut finished).await?;
                if progress(&pending, &finished) != before {
                    patience.renew();
                }
                let Some(refusal) = refusal else { return Ok(()) };
                Box::pin(patience.wait(&self.router.routing, refusal)).await
            };
            if let Err(error) = wave.await {
                let error = self.give_up(error)?;
                let failed = pending.drain(..).take(if self.is_ordered { 1 } else { usize::MAX });
                finished.extend(failed.map(|task| Task { error: task.error.or(Some(error.clone())), ..task }));
            }
        }
        finished.sort_by_key(|task| task.statement.number);
        Ok(finished)
    }

    /// Moves what the wave finishes from `pending` to `finished`. Returns why, if a shard refused.
    async fn run_wave(&self, pending: &mut VecDeque<Task>, finished: &mut Vec<Task>) -> Result<Option<Error>> {
        let routing = &self.router.routing;
        let collection = match pending.front() {
            Some(first) if first.is_upsert && first.error.is_none() => {
                Some(routing.collection_or_create(&self.namespace).await?)
            }
            _ => routing.collection(&self.namespace).await?,
        };
        let Some(collection) = collection else {
            routing.cached().refuse_view(&self.namespace)?;
            finished.extend(pending.pop_front());
            return Ok(None);
        };
        let mut wave = self.next_wave(&collection, pending).await;
        let mut refusal = None;
        if wave.iter().any(|running| matches!(running.route, Route::Undecided(_))) {
            refusal = Box::pin(self.decide_routes(&collection, &mut wave)).await;
        }
        refusal = self.send_wave(&collection, &mut wave).await.or(refusal);

        let has_failed = self.is_ordered && wave.iter().any(|running| running.task.error.is_some());
        let mut unfinished = Vec::new();
        for Running { task, is_unfinished, .. } in wave {
            if is_unfinished && task.error.is_none() { &mut unfinished } else { &mut *finished }.push(task);
        }
        unfinished.into_iter().rev().for_each(|task| pending.push_front(task));
        Ok(refusal.filter(|_| !has_failed && !pending.is_empty()))
    }

    async fn next_wave(&self, collection: &Collection, pending: &mut VecDeque<Task>) -> Vec<Running> {
        let mut wave: Vec<Running> = Vec::new();
        while wave.len() < WAVE_STATEMENTS_MAX
            && let Some(mut task) = pending.pop_front()
        {
            let route = self.route_task(collection, &mut task).await;
            // Two upserts that probe at once would both find nothing, and both insert.
            let goes_alone = |task: &Task, route: &Route| task.is_upsert && matches!(route, Route::Undecided(_));
            let joins = wave.first().is_none_or(|first| match self.is_ordered {
                true => route.sole_shard().is_some() && route.sole_shard() == first.route.sole_shard(),
                false => !goes_alone(&task, &route) && !goes_alone(&first.task, &first.route),
            });
            if !joins {
                pending.push_front(task);
                break;
            }
            if let Route::Parts(parts) | Route::Undecided(parts) = &route {
                self.router.metrics.count_routed(parts.len());
            }
            wave.push(Running { task, route, is_unfinished: false });
        }
        wave
    }

    async fn route_task(&self, collection: &Collection, task: &mut Task) -> Route {
        let routed = async {
            task.error.take().map_or(Ok(()), Err)?;
            if task.statement.multi && self.retry.is_some() {
                bail!(InvalidOptions, "a write to many documents cannot be retryable");
            }
            if task.statement.selection.context.inherit(&collection.spec.collation) {
                task.compile()?;
            }
            if let Some(hint) = &task.hint {
                task.statement.selection.hint = Some(hint.resolve(self.router, collection).await?);
            }
            task.route(collection)
        };
        routed.await.unwrap_or_else(|error| {
            task.error = Some(error);
            Route::Parts(Vec::new())
        })
    }

    async fn decide_routes(&self, collection: &Collection, wave: &mut [Running]) -> Option<Error> {
        let decide = async |running: &mut Running| {
            let Route::Undecided(parts) = &running.route else { return None };
            match self.probe(collection, &mut running.task, parts).await {
                Ok(route) => running.route = route,
                Err(error) if may_resend(&error, true) => {
                    running.is_unfinished = true;
                    return Some(error);
                }
                Err(error) => running.task.error = Some(error),
            }
            None
        };
        let probes: Vec<_> = wave.iter_mut().map(decide).collect();
        join_all(probes).await.into_iter().flatten().next()
    }

    async fn send_wave(&self, collection: &Collection, wave: &mut [Running]) -> Option<Error> {
        let mut requests: BTreeMap<ShardId, (Vec<usize>, Modify)> = BTreeMap::new();
        for (place, running) in wave.iter_mut().enumerate() {
            running.task.remaining = None;
            for (shard, scope) in running.route.parts() {
                let (places, request) = requests.entry(shard).or_insert_with(|| {
                    let (retry, ordered, time_limit) = (self.retry, self.is_ordered, time_left(self.deadline));
                    let bypasses_validation = self.bypasses_validation;
                    (Vec::new(), Modify { retry, ordered, bypasses_validation, statements: Vec::new(), time_limit })
                });
                places.push(place);
                request.statements.push((scope, running.task.statement.clone()));
            }
        }
        let asked: Vec<_> =
            requests.iter().map(|(shard, (_, request))| self.ask_shard(*shard, Lane::Quick, request)).collect();
        let replies = join_all(asked).await;

        let mut refusal = None;
        for ((shard, (places, request)), reply) in requests.into_iter().zip(replies) {
            let outcomes = reply.unwrap_or_else(|error| {
                let failed = || Outcome { error: Some(error.clone()), ..Outcome::default() };
                std::iter::repeat_with(failed).take(if self.is_ordered { 1 } else { places.len() }).collect()
            });
            let mut outcomes = outcomes.into_iter();
            for (place, (scope, _)) in places.into_iter().zip(request.statements) {
                let running = &mut wave[place];
                let Outcome { written, error, done_below } = match outcomes.next() {
                    Some(outcome) => outcome,
                    None => {
                        running.is_unfinished = true;
                        continue;
                    }
                };
                let was_taken =
                    matches!(running.route, Route::Candidate(..)) && written.matched == 0 && written.upserted.is_none();
                running.task.add(written);
                match error {
                    None => running.is_unfinished |= was_taken,
                    Some(error) if may_resend(&error, self.retry.is_some()) => {
                        if running.task.statement.multi {
                            let done = RangeSet::from(KeyRange { start: Vec::new(), end: done_below.into() });
                            let left = collection.chunks.share_of(shard, &scope.ranges).subtract(&done);
                            let (_, remaining) =
                                running.task.remaining.get_or_insert((scope.collection, RangeSet::default()));
                            *remaining = remaining.union(&left);
                        }
                        (running.is_unfinished, refusal) = (true, Some(error));
                    }
                    error => running.task.error = error,
                }
            }
        }
        refusal
    }
}

impl Task {
    fn add(&mut self, more: Written) {
        let (matched, modified) = (self.written.matched + more.matched, self.written.modified + more.modified);
        self.written = Written { matched, modified, ..more };
    }
}
