//! The proposals between the writer and the engine.
//!
//! One entry is with Raft at a time, and the batches that arrive meanwhile merge into the next. So the cost of Raft
//! and of a sync is shared among all who wait.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use parking_lot::Mutex;
use shardine_wire::{Error, Result, error};
use tokio::sync::{Notify, oneshot};

use crate::proposal::Proposal;

/// Batches stop merging at this size, so that a small write does not wait long for the bulk that shares its entry.
const MAX_MERGED_BYTES: usize = 2 << 20;

/// Batches that nobody waits for are sent once they have this much.
const UNHURRIED_BYTES: usize = 512 << 10;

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
    /// `None` once it is with Raft.
    proposal: Option<Proposal>,
    bytes: usize,
    is_closed: bool,
    waiters: Vec<oneshot::Sender<Result<()>>>,
}

impl Pipeline {
    /// With `ends_entry`, no later proposal is merged into this one.
    pub fn submit(&self, proposal: Proposal, ends_entry: bool) -> Result<()> {
        let mut state = self.state.lock();
        if let Some(error) = &state.refusal {
            return Err(error.clone());
        }
        let (was_due, bytes) = (state.is_due(), proposal.bytes());
        self.in_flight_bytes.fetch_add(bytes, Relaxed);
        match state.queue.back_mut().filter(|last| !last.is_closed && last.bytes + bytes <= MAX_MERGED_BYTES) {
            Some(Queued { proposal: Some(waiting), bytes: merged_bytes, is_closed, .. }) => {
                waiting.absorb(proposal);
                (*merged_bytes, *is_closed) = (*merged_bytes + bytes, ends_entry);
            }
            _ => state.queue.push_back(Queued {
                proposal: Some(proposal),
                bytes,
                is_closed: ends_entry,
                waiters: vec![],
            }),
        }
        if !was_due && state.is_due() {
            self.work.notify_one();
        }
        Ok(())
    }

    /// The result resolves when all that is queued has committed.
    pub fn wait_for_all(&self) -> Commit {
        let mut state = self.state.lock();
        if let Some(error) = &state.refusal {
            return Commit::ready(Err(error.clone()));
        }
        let was_due = state.is_due();
        let Some(last) = state.queue.back_mut() else { return Commit::ready(Ok(())) };
        let (sender, receiver) = oneshot::channel();
        last.waiters.push(sender);
        drop(state);
        if !was_due {
            self.work.notify_one();
        }
        Commit(Outcome::Awaited(receiver))
    }

    pub fn has_room(&self) -> bool {
        self.in_flight_bytes.load(Relaxed) < MAX_IN_FLIGHT_BYTES
    }

    /// The next proposal for Raft, or `None` once the pipeline is poisoned.
    pub async fn next(&self) -> Option<Arc<Proposal>> {
        loop {
            // Requests that are ready to run get to join this entry, instead of paying for a sync of their own.
            tokio::task::yield_now().await;
            {
                let mut state = self.state.lock();
                if state.is_due() {
                    return state.queue.front_mut()?.proposal.take().map(Arc::new);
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

    /// Fails every batch in flight and every later one, as each was built on those before it.
    pub fn poison(&self, error: Error) {
        let mut state = self.state.lock();
        state.refusal = Some(error.clone());
        for queued in state.queue.drain(..) {
            self.answer(queued, Err(error.clone()));
        }
    }

    fn answer(&self, queued: Queued, outcome: Result<()>) {
        self.in_flight_bytes.fetch_sub(queued.bytes, Relaxed);
        for waiter in queued.waiters {
            // Nobody need be waiting.
            let _ = waiter.send(outcome.clone());
        }
    }
}

impl State {
    /// Whether the oldest entry is with Raft or should be, or there will be no more.
    fn is_due(&self) -> bool {
        let is_ready = |first: &Queued| first.is_closed || first.bytes >= UNHURRIED_BYTES || !first.waiters.is_empty();
        self.refusal.is_some() || self.queue.len() > 1 || self.queue.front().is_some_and(is_ready)
    }
}

pub(crate) fn closed() -> Error {
    error!(ShutdownInProgress, "the store is closed")
}

/// Resolves once a batch is synced on a majority and visible to new snapshots. Dropping it does not cancel the batch.
/// If the tenure ends while the batch is in flight, it fails, and the batch may or may not commit.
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
