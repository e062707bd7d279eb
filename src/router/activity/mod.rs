//! What this router's clients are doing: their connections, their sessions, and the operation that each has under way.

mod report;
mod slow_log;

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use shardine_wire::{Doc, Result, error};

use super::call::{SESSION_LIFETIME, SessionId};
pub use report::{Shown, abbreviated, current_operations, date_of, session_document};
pub use slow_log::SlowLog;

/// Sessions are kept only to be listed, so any beyond this many are simply left out.
const SESSIONS_MAX: usize = 1_000_000;
/// A session's last use is known to within this, so that most commands need not note it.
const SESSION_PRECISION: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Activity {
    pub clients: DashMap<u64, Arc<Client>>,
    /// When each was last used.
    pub sessions: DashMap<SessionId, Instant>,
    pub slow_log: SlowLog,
    operations_begun: AtomicU32,
}

pub struct Client {
    pub id: u64,
    pub address: SocketAddr,
    pub uuid: [u8; 16],
    /// What its first `hello` said of its driver and its application.
    pub metadata: OnceLock<Doc>,
    state: Mutex<State>,
    /// Set only under the lock of `state`, so that it never strikes a later operation.
    is_killed: AtomicBool,
    waker: AtomicWaker,
}

#[derive(Default)]
struct State {
    operation: Option<Operation>,
    last_noted: Option<(SessionId, Instant)>,
}

#[derive(Clone)]
pub struct Operation {
    pub id: i32,
    pub command: Doc,
    pub session: Option<SessionId>,
    started: Instant,
}

impl Client {
    pub fn new(id: u64, address: SocketAddr) -> Client {
        let (metadata, state, is_killed, waker) = Default::default();
        Client { id, address, uuid: bson::Uuid::new().bytes(), metadata, state, is_killed, waker }
    }
}

impl Activity {
    /// Runs a command where it can be seen, and drops it if it is killed. That gives up its calls to shards too.
    pub async fn run<T>(
        &self,
        client: &Client,
        (command, session, started): (&Doc, Option<SessionId>, Instant),
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let id = (self.operations_begun.fetch_add(1, Relaxed) % i32::MAX as u32) as i32 + 1;
        self.begin(client, Operation { id, command: command.clone(), session, started });
        let mut work = pin!(work);
        let outcome = poll_fn(|context| {
            client.waker.register(context.waker());
            match client.is_killed.load(SeqCst) {
                true => Poll::Ready(Err(error!(Interrupted, "operation was interrupted"))),
                false => work.as_mut().poll(context),
            }
        });
        let outcome = outcome.await;
        let ended = client.state.lock().operation.take();
        ended.inspect(|operation| self.slow_log.consider(client, operation, outcome.as_ref().err()));
        outcome
    }

    fn begin(&self, client: &Client, operation: Operation) {
        let (mut state, now) = (client.state.lock(), operation.started);
        if let Some(session) = operation.session
            && state.last_noted.is_none_or(|(noted, time)| noted != session || now - time > SESSION_PRECISION)
        {
            self.note_session(session, now);
            state.last_noted = Some((session, now));
        }
        client.is_killed.store(false, Relaxed);
        state.operation = Some(operation);
    }

    pub fn note_session(&self, session: SessionId, now: Instant) {
        if self.sessions.insert(session, now).is_none() && self.sessions.len() > SESSIONS_MAX {
            self.sessions.remove(&session);
        }
    }

    pub fn expire_sessions(&self) {
        self.sessions.retain(|_, last_used| last_used.elapsed() < SESSION_LIFETIME);
    }

    /// Stops the chosen operations of every client but the `killer`.
    pub fn kill(&self, killer: &Client, is_chosen: impl Fn(&Operation) -> bool) {
        for client in self.clients.iter().filter(|client| client.id != killer.id) {
            let state = client.state.lock();
            if state.operation.as_ref().is_some_and(&is_chosen) {
                client.is_killed.store(true, SeqCst);
                client.waker.wake();
            }
        }
    }
}
