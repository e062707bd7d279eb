//! The calling end of a link.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio_util::codec::FramedRead;
use tokio_util::task::AbortOnDropHandle;

use super::outbox::Outbox;
use super::{CODEC, READ_BUFFER_BYTES, Request, decode, encode, seal, unseal};
use crate::message::Frame;
use crate::{Clock, Result, bail, error};

/// Long enough for one lost SYN to be sent again.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Connects on first use, and again after a failure.
pub struct Link {
    /// What errors call the peer, such as "shard shard0".
    peer: String,
    address: String,
    clock: Arc<Clock>,
    connection: Mutex<Option<Arc<Connection>>>,
    dialing: tokio::sync::Mutex<()>,
}

struct Connection {
    outbox: Arc<Outbox>,
    calls: Arc<Mutex<Calls>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Calls {
    last_id: i32,
    waiting: HashMap<i32, oneshot::Sender<Frame>>,
    closed: bool,
}

impl Link {
    pub fn new(peer: impl Into<String>, address: impl Into<String>, clock: Arc<Clock>) -> Link {
        Link {
            peer: peer.into(),
            address: address.into(),
            clock,
            connection: Mutex::default(),
            dialing: <_>::default(),
        }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// `HostUnreachable` means that the request was not sent; `SocketException`, that it may have been carried out.
    pub async fn call<R: Request>(&self, request: &R) -> Result<R::Reply> {
        let connection = match self.open_connection() {
            Some(connection) => connection,
            None => Box::pin(self.connect()).await?,
        };
        let (sender, receiver) = oneshot::channel();
        let request_id = {
            let mut calls = connection.calls.lock();
            if calls.closed {
                bail!(HostUnreachable, "{} at {} closed the connection", self.peer, self.address);
            }
            let request_id = calls.last_id.wrapping_add(1);
            calls.last_id = request_id;
            calls.waiting.insert(request_id, sender);
            request_id
        };
        connection.outbox.send(request_id, 0, &seal(&self.clock, &encode(&(R::TAG, request))));
        let Ok(frame) = receiver.await else {
            bail!(SocketException, "lost the connection to {} at {} before it answered", self.peer, self.address);
        };
        decode(&unseal(&self.clock, &frame).map_err(|error| error.context(&self.address))?)?
    }

    fn open_connection(&self) -> Option<Arc<Connection>> {
        self.connection.lock().clone().filter(|connection| !connection.calls.lock().closed)
    }

    async fn connect(&self) -> Result<Arc<Connection>> {
        let dial = async {
            let _dialing = self.dialing.lock().await;
            if let Some(connection) = self.open_connection() {
                return Ok(connection);
            }
            let socket = TcpStream::connect(&self.address).await?;
            socket.set_nodelay(true)?;
            let connection = Arc::new(Connection::start(socket));
            *self.connection.lock() = Some(connection.clone());
            std::io::Result::Ok(connection)
        };
        let dialed = tokio::time::timeout(CONNECT_TIMEOUT, dial).await.unwrap_or_else(|late| Err(late.into()));
        dialed.map_err(|cause| error!(HostUnreachable, "cannot reach {} at {}: {cause}", self.peer, self.address))
    }
}

impl Connection {
    fn start(socket: TcpStream) -> Connection {
        let (reading, writing) = socket.into_split();
        let outbox = Arc::<Outbox>::default();
        let calls = Arc::<Mutex<Calls>>::default();
        let writer = AbortOnDropHandle::new(tokio::spawn(outbox.clone().drain(writing)));
        let answered = calls.clone();
        let task = tokio::spawn(async move {
            let _writer = writer;
            let mut frames = FramedRead::with_capacity(reading, CODEC, READ_BUFFER_BYTES);
            while let Some(Ok(frame)) = frames.next().await {
                let caller = answered.lock().waiting.remove(&frame.response_to());
                if let Some(caller) = caller {
                    _ = caller.send(frame); // The caller may have run out of time and left.
                }
            }
            *answered.lock() = Calls { closed: true, ..Calls::default() };
        });
        Connection { outbox, calls, _task: AbortOnDropHandle::new(task) }
    }
}
