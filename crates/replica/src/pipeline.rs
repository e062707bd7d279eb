//! The proposals between the writer and the engine.
//!
//! One entry is with Raft at a time, and the batches that arrive meanwhile merge into the next. So the cost of Raft
//! and of a sync is shared among all who wait, and a key that they all write is logged and applied once.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use parking_lot::Mutex;
use shardine_wire::{Error, Result, error};
use tokio::sync::{Notify, oneshot};

use crate::Slice;
use crate::proposal::Proposal;

/// Batches stop merging at this size, so that a small write does not wait long for the bulk that shares its entry.
const MAX_MERGED_BYTES: usize = 2 << 20;

/// Enough to keep the log and apply busy. More would only add latency and memory.
const MAX_IN_FLIGHT_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Pipeline {
    state: Mutex<State>,
    in_flight_bytes: AtomicUsize,
    work: Notify,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    queue: VecDeque<Queued>,
    /// Once set, the answer to every new batch.
    refusal: Option<Error>,
}

struct Queued {
    proposal: Arc<Proposal>,
    sent: bool,
    waiters: Vec<oneshot::Sender<Result<()>>>,
}

impl Pipeline {
    /// Queues a proposal, if there is one. The result resolves when all that is queued has committed.
    pub fn submit(&self, proposal: Option<Proposal>) -> Commit {
        let mut state = self.state.lock();
        if let Some(error) = &state.refusal {
            return Commit::ready(Err(error.clone()));
        }
        let was_idle = state.queue.is_empty();
        if let Some(proposal) = proposal {
            self.in_flight_bytes.fetch_add(proposal.effects.bytes(), Relaxed);
            match state.queue.back_mut() {
                Some(last) if !last.sent && last.proposal.bytes() + proposal.bytes() <= MAX_MERGED_BYTES => {
                    // This never copies: only the writer's scans share the proposal, and they have ended.
                    Arc::make_mut(&mut last.proposal).absorb(proposal);
                }
                _ => state.queue.push_back(Queued { proposal: Arc::new(proposal), sent: false, waiters: Vec::new() }),
            }
        }
        let Some(last) = state.queue.back_mut() else { return Commit::ready(Ok(())) };
        let (sender, receiver) = oneshot::channel();
        last.waiters.push(sender);
        drop(state);
        if was_idle {
            self.work.notify_one();
        }
        Commit(Outcome::Awaited(receiver))
    }

    /// The latest effect in flight on a key.
    pub fn effect_on(&self, key: &[u8]) -> Option<Option<Slice>> {
        self.state.lock().queue.iter().rev().find_map(|queued| queued.proposal.effects.values().get(key).cloned())
    }

    /// Oldest first.
    pub fn proposals_touching(&self, range: &Range<Slice>) -> Vec<Arc<Proposal>> {
        let state = self.state.lock();
        let touches = |proposal: &&Arc<Proposal>| {
            proposal.effects.values().range::<Slice, _>(&range.start..).next().is_some_and(|(key, _)| *key < range.end)
        };
        state.queue.iter().map(|queued| &queued.proposal).filter(touches).cloned().collect()
    }

    pub fn has_room(&self) -> bool {
        self.in_flight_bytes.load(Relaxed) < MAX_IN_FLIGHT_BYTES
    }

    /// The next proposal for Raft, or `None` once the pipeline is closed and empty.
    pub async fn next(&self) -> Option<Arc<Proposal>> {
        loop {
            // Requests that are ready to run get to join this entry, instead of paying for a sync of their own.
            tokio::task::yield_now().await;
            {
                let mut state = self.state.lock();
                if let Some(first) = state.queue.front_mut() {
                    first.sent = true;
                    return Some(first.proposal.clone());
                }
                if state.refusal.is_some() {
                    return None;
                }
            }
            self.work.notified().await;
        }
    }

    /// Answers those who wait for the oldest proposal, which new snapshots now show.
    pub fn commit_oldest(&self) {
        let oldest = self.state.lock().queue.pop_front();
        if let Some(oldest) = oldest {
            self.answer(oldest, Ok(()));
        }
    }

    /// Refuses new batches, and lets those in flight finish.
    pub fn close(&self) {
        self.state.lock().refusal.get_or_insert_with(closed);
        self.work.notify_one();
    }

    /// Fails every batch in flight and every later one, as each was built on those before it.
    pub fn poison(&self, error: Error) {
        let mut state = self.state.lock();
        state.refusal = Some(error.clone());
        for queued in state.queue.drain(..) {
            self.answer(queued, Err(error.clone()));
        }
    }

    fn answer(&self, queued: Queued, outcome: Result<()>) {
        self.in_flight_bytes.fetch_sub(queued.proposal.effects.bytes(), Relaxed);
        for waiter in queued.waiters {
            // Nobody need be waiting.
            let _ = waiter.send(outcome.clone());
        }
    }
}

pub(crate) fn closed() -> Error {
    error!(ShutdownInProgress, "the store is closed")
}

/// Resolves once a batch is synced in the Raft log and visible to new snapshots. Dropping it does not cancel the batch.
/// If the store fails while the batch is in flight, the batch may or may not be there after a restart.
pub struct Commit(Outcome);

enum Outcome {
    Known(Result<()>),
    Awaited(oneshot::Receiver<Result<()>>),
}

impl Commit {
    pub(crate) fn ready(outcome: Result<()>) -> Commit {
        Commit(Outcome::Known(outcome))
    }
}

impl Future for Commit {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        match &mut self.0 {
            Outcome::Known(outcome) => Poll::Ready(outcome.clone()),
            Outcome::Awaited(receiver) => Pin::new(receiver).poll(context).map(|sent| sent.map_err(|_| closed())?),
        }
    }
}
