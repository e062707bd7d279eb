//! The calling end of a link.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;
use tokio::sync::oneshot;
use tokio::time::MissedTickBehavior;
use tokio_util::codec::FramedRead;
use tokio_util::task::AbortOnDropHandle;

use super::outbox::Outbox;
use super::{CODEC, FAREWELL, PING, READ_BUFFER_BYTES, Request, decode, encode, seal, unseal};
use crate::message::Frame;
use crate::{Clock, Error, Result, error};

/// Long enough for one lost SYN to be sent again.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// A call may take any time, so a quiet peer is pinged, and given up once it has ignored several pings.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const IGNORED_PINGS_MAX: u32 = 4;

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
    /// Each gets its reply, or `None` if the peer will never begin it.
    waiting: HashMap<i32, oneshot::Sender<Option<Frame>>>,
    closed: bool,
}

/// Tells the peer if a call is dropped before its answer.
struct Waiting<'a> {
    outbox: &'a Outbox,
    clock: &'a Clock,
    request_id: i32,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.outbox.send(0, self.request_id, &seal(self.clock, PING));
    }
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

    pub async fn call<R: Request>(&self, request: &R) -> Result<R::Reply> {
        decode(&self.exchange(&encode(&(R::TAG, request))).await?)?
    }

    /// `HostUnreachable` means that the request was not begun; `SocketException`, that it may have been carried out.
    pub(crate) async fn exchange(&self, request: &[u8]) -> Result<Bytes> {
        let connection = match self.open_connection() {
            Some(connection) => connection,
            None => Box::pin(self.connect()).await?,
        };
        let (sender, receiver) = oneshot::channel();
        let closed = || error!(HostUnreachable, "{} at {} closed the connection", self.peer, self.address);
        let request_id = {
            let mut calls = connection.calls.lock();
            if calls.closed {
                return Err(closed());
            }
            // Never 0, which is a ping's.
            let request_id = calls.last_id % i32::MAX + 1;
            calls.last_id = request_id;
            calls.waiting.insert(request_id, sender);
            request_id
        };
        connection.outbox.send(request_id, 0, &seal(&self.clock, request));
        let waiting = Waiting { outbox: &connection.outbox, clock: &self.clock, request_id };
        let frame = receiver.await;
        std::mem::forget(waiting);
        let frame = frame.map_err(|_| self.unanswered())?.ok_or_else(closed)?;
        unseal(&self.clock, &frame).map_err(|error| error.context(&self.address))
    }

    pub(crate) fn unanswered(&self) -> Error {
        error!(SocketException, "{} at {} did not answer, so the outcome is unknown", self.peer, self.address)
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
            let connection = Arc::new(Connection::start(socket, self.clock.clone()));
            *self.connection.lock() = Some(connection.clone());
            std::io::Result::Ok(connection)
        };
        let dialed = tokio::time::timeout(CONNECT_TIMEOUT, dial).await.unwrap_or_else(|late| Err(late.into()));
        dialed.map_err(|cause| error!(HostUnreachable, "cannot reach {} at {}: {cause}", self.peer, self.address))
    }
}

impl Connection {
    fn start(socket: TcpStream, clock: Arc<Clock>) -> Connection {
        let (reading, writing) = socket.into_split();
        let (outbox, calls) = (Arc::<Outbox>::default(), Arc::<Mutex<Calls>>::default());
        let writer = AbortOnDropHandle::new(tokio::spawn(outbox.clone().drain(writing)));
        let (answered, pinging) = (calls.clone(), outbox.clone());
        let task = tokio::spawn(async move {
            let _writer = writer;
            let said_farewell = deliver_replies(reading, &answered, &pinging, &clock).await;
            let unanswered = std::mem::replace(&mut *answered.lock(), Calls { closed: true, ..Calls::default() });
            if said_farewell {
                unanswered.waiting.into_values().for_each(|caller| _ = caller.send(None));
            }
        });
        Connection { outbox, calls, _task: AbortOnDropHandle::new(task) }
    }
}

/// Runs until the connection is of no more use, and returns whether the peer said farewell.
async fn deliver_replies(socket: OwnedReadHalf, calls: &Mutex<Calls>, outbox: &Outbox, clock: &Clock) -> bool {
    let mut frames = FramedRead::with_capacity(socket, CODEC, READ_BUFFER_BYTES);
    // Ticks are counted rather than time, so that a pause of this process is not blamed on the peer.
    let mut ticks = tokio::time::interval(PING_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut replies, mut signs_before, mut ignored_pings) = (0_u64, None, 0);
    loop {
        tokio::select! {
            biased;
            frame = frames.next() => {
                let Some(Ok(frame)) = frame else { return false };
                if frame.request_id() == FAREWELL {
                    return true;
                }
                replies += 1;
                let caller = calls.lock().waiting.remove(&frame.response_to());
                if let Some(caller) = caller {
                    _ = caller.send(Some(frame)); // The caller may have run out of time and left.
                }
            }
            _ = ticks.tick() => {
                let signs = Some((replies, frames.read_buffer().len(), outbox.partial_writes.load(Relaxed)));
                if std::mem::replace(&mut signs_before, signs) != signs || calls.lock().waiting.is_empty() {
                    ignored_pings = 0;
                } else if ignored_pings == IGNORED_PINGS_MAX {
                    return false;
                } else {
                    ignored_pings += 1;
                    outbox.send(0, 0, &seal(clock, PING));
                }
            }
        }
    }
}
