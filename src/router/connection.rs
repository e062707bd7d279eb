//! One client's connection. Its commands run one after another, and whatever it sends harms only itself.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::StreamExt;
use shardine_wire::message::{FrameCodec, MAX_MESSAGE_BYTES};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_util::codec::FramedRead;

use super::activity::Client;
use super::{Router, dispatch};

/// An idle connection keeps no larger buffer than this.
const KEPT_BYTES_MAX: usize = 64 * 1024;

/// A larger message is compressed or decompressed off the reactor.
const INLINE_BYTES_MAX: usize = 64 * 1024;

pub async fn serve(router: Arc<Router>, socket: TcpStream) {
    let Ok(address) = socket.peer_addr() else { return };
    let (traffic, clients) = (&router.metrics.traffic, &router.activity.clients);
    let client = Arc::new(Client::new(traffic.connections_made.fetch_add(1, Relaxed) + 1, address));
    traffic.connections.fetch_add(1, Relaxed);
    clients.insert(client.id, client.clone());
    _ = converse(&router, &client, socket).await;
    clients.remove(&client.id);
    traffic.connections.fetch_sub(1, Relaxed);
}

async fn converse(router: &Arc<Router>, client: &Client, socket: TcpStream) -> io::Result<()> {
    let traffic = &router.metrics.traffic;
    let mut frames = FramedRead::new(socket, FrameCodec { bytes_max: MAX_MESSAGE_BYTES });
    let (mut out, mut reply_id) = (Vec::new(), 0_i32);
    while let Some(frame) = frames.next().await.transpose()? {
        traffic.bytes_in.fetch_add(frame.size() as u64, Relaxed);
        let (frame, compressor) = match frame.inner_size() {
            Some(size) => by_size(size, move || frame.decompress()).await.map(|(frame, used)| (frame, Some(used)))?,
            None => (frame, None),
        };
        let reply = dispatch::answer(router, client, frame.parse()).await;
        if !frame.expects_reply() {
            continue;
        }
        reply_id = reply_id.wrapping_add(1);
        frame.write_reply(&mut out, reply_id, &reply);
        drop((frame, reply));
        if let Some(compressor) = compressor {
            out = by_size(out.len(), move || compressor.compress(&out)).await?;
        }
        traffic.bytes_out.fetch_add(out.len() as u64, Relaxed);
        frames.get_mut().write_all(&out).await?;
        out.clear();
        out.shrink_to(KEPT_BYTES_MAX);
    }
    Ok(())
}

async fn by_size<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    if bytes <= INLINE_BYTES_MAX { work() } else { tokio::task::spawn_blocking(work).await? }
}
