//! The answering end of a link.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::codec::FramedRead;
use tokio_util::task::AbortOnDropHandle;

use super::outbox::Outbox;
use super::{CODEC, READ_BUFFER_BYTES, seal, unseal};
use crate::Clock;

/// Answers every node that connects, for ever. `answer` turns an encoded request into an encoded `Result`, and runs to
/// its end even if the caller goes away.
pub async fn serve<F>(listener: TcpListener, clock: Arc<Clock>, answer: impl Fn(Bytes) -> F + Clone + Send + 'static)
where
    F: Future<Output = Vec<u8>> + Send + 'static,
{
    loop {
        tokio::spawn(converse(accept(&listener).await, clock.clone(), answer.clone()));
    }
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

async fn converse<F>(socket: TcpStream, clock: Arc<Clock>, answer: impl Fn(Bytes) -> F)
where
    F: Future<Output = Vec<u8>> + Send + 'static,
{
    let (reading, writing) = socket.into_split();
    let outbox = Arc::<Outbox>::default();
    let _writer = AbortOnDropHandle::new(tokio::spawn(outbox.clone().drain(writing)));
    let mut frames = FramedRead::with_capacity(reading, CODEC, READ_BUFFER_BYTES);
    while let Some(Ok(frame)) = frames.next().await {
        let request = match unseal(&clock, &frame) {
            Ok(request) => request,
            Err(error) => return tracing::warn!(%error, "closing a connection"),
        };
        let request_id = frame.request_id();
        let mut reply = Box::pin(answer(request));
        // A short read is answered at once, with no task of its own.
        match reply.as_mut().now_or_never() {
            Some(reply) => outbox.send(0, request_id, &seal(&clock, &reply)),
            None => {
                let (outbox, clock) = (outbox.clone(), clock.clone());
                tokio::spawn(async move {
                    let reply = reply.await;
                    outbox.send(0, request_id, &seal(&clock, &reply));
                });
            }
        }
    }
}
