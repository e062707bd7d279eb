//! One client's connection. Its commands run one after another, and whatever it sends harms only itself.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::StreamExt;
use shardine_wire::message::{FrameCodec, MAX_MESSAGE_BYTES};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_util::codec::FramedRead;

use super::{Router, dispatch};

/// An idle connection keeps no larger buffer than this.
const KEPT_BYTES_MAX: usize = 64 * 1024;

pub struct Client {
    pub id: u64,
    pub address: SocketAddr,
}

pub async fn serve(router: Arc<Router>, socket: TcpStream) {
    let Ok(address) = socket.peer_addr() else { return };
    let traffic = &router.metrics.traffic;
    let client = Client { id: traffic.connections_made.fetch_add(1, Relaxed) + 1, address };
    traffic.connections.fetch_add(1, Relaxed);
    let mut frames = FramedRead::new(socket, FrameCodec { bytes_max: MAX_MESSAGE_BYTES });
    let (mut out, mut reply_id) = (Vec::new(), 0_i32);
    while let Some(Ok(frame)) = frames.next().await {
        traffic.bytes_in.fetch_add(frame.size() as u64, Relaxed);
        let reply = dispatch::answer(&router, &client, frame.parse()).await;
        if !frame.expects_reply() {
            continue;
        }
        reply_id = reply_id.wrapping_add(1);
        frame.write_reply(&mut out, reply_id, &reply);
        drop((frame, reply));
        traffic.bytes_out.fetch_add(out.len() as u64, Relaxed);
        if frames.get_mut().write_all(&out).await.is_err() {
            break;
        }
        out.clear();
        out.shrink_to(KEPT_BYTES_MAX);
    }
    traffic.connections.fetch_sub(1, Relaxed);
}
