//! The sending half of a connection. Messages that are queued together leave in one write.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bson::raw::RawDocument;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::Notify;

use crate::message::write_message;

/// A buffer that a large message grew past this is freed, not reused.
const KEPT_BYTES_MAX: usize = 1 << 20;

#[derive(Default)]
pub struct Outbox {
    queued: Mutex<Vec<u8>>,
    filled: Notify,
    /// Rises while the peer takes in more than the system would buffer, which shows that it is alive.
    pub partial_writes: AtomicU64,
}

impl Outbox {
    pub fn send(&self, request_id: i32, response_to: i32, body: &RawDocument) {
        let mut queued = self.queued.lock();
        if queued.is_empty() {
            self.filled.notify_one();
        }
        write_message(&mut queued, request_id, response_to, body);
    }

    /// Writes until the connection fails.
    pub async fn drain(self: Arc<Self>, mut socket: OwnedWriteHalf) {
        let mut sending = Vec::new();
        loop {
            self.filled.notified().await;
            // Lets every task that is ready queue its message first: a write costs far more than the wait.
            tokio::task::yield_now().await;
            std::mem::swap(&mut sending, &mut self.queued.lock());
            let mut rest = &sending[..];
            while !rest.is_empty() {
                let Ok(1..) = socket.write_buf(&mut rest).await else { return };
                if !rest.is_empty() {
                    self.partial_writes.fetch_add(1, Relaxed);
                }
            }
            sending.clear();
            sending.shrink_to(KEPT_BYTES_MAX);
        }
    }
}
