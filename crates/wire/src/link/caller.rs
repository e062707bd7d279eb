//! Tells long work that nobody waits for its answer any more. Work that does not ask runs to its end.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{Error, Result, error};

tokio::task_local! {
    static CALLER: Caller;
}

/// The calls of one connection that were not answered at once.
pub(super) type LongCalls = Arc<Mutex<HashMap<i32, CancellationToken>>>;

/// Whoever made the call that is being answered.
#[derive(Clone, Default)]
pub struct Caller(Option<(LongCalls, i32)>);

impl Caller {
    /// Outside the answer to a call, one that never gives up.
    pub fn current() -> Caller {
        CALLER.try_with(Caller::clone).unwrap_or_default()
    }

    pub(super) fn scope<F: Future>(calls: LongCalls, id: i32, answer: F) -> impl Future<Output = F::Output> {
        CALLER.scope(Caller(Some((calls, id))), answer)
    }

    pub fn check(&self) -> Result<()> {
        if self.token().is_some_and(|token| token.is_cancelled()) { Err(given_up()) } else { Ok(()) }
    }

    /// Drops `work` if the caller gives up.
    pub async fn while_waiting<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        // A call is listed once it has had to wait.
        tokio::task::yield_now().await;
        self.token().unwrap_or_default().run_until_cancelled(work).await.ok_or_else(given_up)?
    }

    fn token(&self) -> Option<CancellationToken> {
        let (calls, id) = self.0.as_ref()?;
        calls.lock().get(id).cloned()
    }
}

fn given_up() -> Error {
    error!(Interrupted, "the operation was interrupted")
}
