//! The answering end of a link.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_util::codec::FramedRead;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::caller::{Caller, LongCalls};
use super::outbox::Outbox;
use super::{CODEC, FAREWELL, PING, READ_BUFFER_BYTES, seal, unseal};
use crate::Clock;

/// How long a node that stops waits for its answers to be made and heard.
const FAREWELL_PATIENCE: Duration = Duration::from_millis(500);

/// Answers every node that connects, until `stop` is cancelled. `answer` turns an encoded request into an encoded
/// `Result`, and runs to its end even if the caller goes away, unless it asks the [`Caller`].
pub async fn serve<F>(
    listener: TcpListener,
    clock: Arc<Clock>,
    stop: CancellationToken,
    answer: impl Fn(Bytes) -> F + Clone + Send + 'static,
) where
    F: Future<Output = Vec<u8>> + Send + 'static,
{
    let conversations = TaskTracker::new();
    let begin = |socket| conversations.spawn(converse(socket, clock.clone(), stop.clone(), answer.clone()));
    while let Some(socket) = stop.run_until_cancelled(accept(&listener)).await {
        begin(socket);
    }
    // Those who are connected already may have sent a write, and would not know what became of it.
    while let Some(Ok((socket, _))) = listener.accept().now_or_never() {
        begin(socket);
    }
    drop(listener);
    conversations.close();
    _ = timeout(FAREWELL_PATIENCE, conversations.wait()).await;
}

/// The next connection. A failure, such as too many open files, is waited out.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await.and_then(|(socket, _)| socket.set_nodelay(true).map(|()| socket)) {
            Ok(socket) => return socket,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse<F>(socket: TcpStream, clock: Arc<Clock>, stop: CancellationToken, answer: impl Fn(Bytes) -> F)
where
    F: Future<Output = Vec<u8>> + Send + 'static,
{
    let (reading, writing) = socket.into_split();
    let (outbox, answering) = (Arc::<Outbox>::default(), TaskTracker::new());
    let _writer = AbortOnDropHandle::new(tokio::spawn(outbox.clone().drain(writing)));
    let mut frames = FramedRead::with_capacity(reading, CODEC, READ_BUFFER_BYTES);
    let long_calls = LongCalls::default();
    let mut stopped = pin!(stop.cancelled());
    loop {
        let frame = tokio::select! {
            biased;
            () = &mut stopped => break,
            frame = frames.next() => frame,
        };
        let Some(Ok(frame)) = frame else { return };
        let request = match unseal(&clock, &frame) {
            Ok(request) => request,
            Err(error) => return tracing::warn!(%error, "closing a connection"),
        };
        let request_id = frame.request_id();
        if request == PING {
            match frame.response_to() {
                0 => outbox.send(0, request_id, &seal(&clock, &[])),
                given_up => long_calls.lock().get(&given_up).into_iter().for_each(CancellationToken::cancel),
            }
            continue;
        }
        let mut reply = Box::pin(Caller::scope(long_calls.clone(), request_id, answer(request)));
        // A short read is answered at once, with no task of its own.
        match reply.as_mut().now_or_never() {
            Some(reply) => outbox.send(0, request_id, &seal(&clock, &reply)),
            None => {
                let (outbox, clock, long_calls) = (outbox.clone(), clock.clone(), long_calls.clone());
                long_calls.lock().insert(request_id, CancellationToken::new());
                answering.spawn(async move {
                    let reply = reply.await;
                    long_calls.lock().remove(&request_id);
                    outbox.send(0, request_id, &seal(&clock, &reply));
                });
            }
        }
    }
    answering.close();
    answering.wait().await;
    outbox.send(FAREWELL, 0, &seal(&clock, &[]));
    // Closing with requests unread would reset the connection, and the farewell might be lost.
    while let Some(Ok(_)) = frames.next().await {}
}
