//! A loopback proxy that gives a process one address across restarts, and lets a test hold its messages back.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bson::RawDocument;
use parking_lot::Mutex;
use shardine_replica::{FIRST_PEER_TAG, Route};
use shardine_wire::group::MemberId;
use shardine_wire::link::decode;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot, watch};

use super::wire::{BODY_OFFSET, int_at, read_message};

/// Every caller that is not a member of the callee's own group.
pub const OUTSIDE: MemberId = MemberId::MAX;

/// Messages from the first of a pair to the second are held up until the pair is taken out, as TCP would hold them.
pub type Cuts = watch::Sender<HashSet<(MemberId, MemberId)>>;

pub struct Proxy {
    pub address: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    target: watch::Sender<Option<String>>,
    tap: Mutex<Option<Tap>>,
    cuts: Cuts,
    member: AtomicU64,
}

/// What the two directions of a connection share.
struct Conversation {
    /// The tag of each unanswered request.
    tags: HashMap<i32, u8>,
    caller: MemberId,
}

#[derive(Clone)]
struct Tap {
    tags: &'static [u8],
    held: mpsc::UnboundedSender<Held>,
}

/// A message between nodes. It goes on when this is dropped, and those behind it wait until then.
pub struct Held {
    /// That of the request, also in its reply.
    pub tag: u8,
    pub is_reply: bool,
    /// Without the tag.
    pub payload: Vec<u8>,
    lose: oneshot::Sender<()>,
}

impl Held {
    /// Closes the connection instead.
    pub fn lose(self) {
        _ = self.lose.send(());
    }
}

impl Proxy {
    pub async fn start(cuts: Cuts) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, shared) =
            (listener.local_addr().unwrap().to_string(), Arc::new(Shared { cuts, ..Shared::default() }));
        let accepting = shared.clone();
        tokio::spawn(async move {
            loop {
                tokio::spawn(accepting.clone().relay(listener.accept().await.unwrap().0));
            }
        });
        Proxy { address, shared }
    }

    /// New connections wait while there is no target, as they do under `shardine up`.
    pub fn point_at(&self, target: Option<String>) {
        self.shared.target.send_replace(target);
    }

    pub fn stand_for(&self, member: MemberId) {
        self.shared.member.store(member, Relaxed);
    }

    /// Hands over the requests with these tags, and their replies, for as long as `held` has a receiver.
    pub fn intercept(&self, tags: &'static [u8], held: mpsc::UnboundedSender<Held>) {
        *self.shared.tap.lock() = Some(Tap { tags, held });
    }
}

impl Shared {
    async fn relay(self: Arc<Self>, mut caller: TcpStream) -> io::Result<()> {
        let target = self.target.subscribe().wait_for(Option::is_some).await.unwrap().clone().unwrap();
        let mut callee = TcpStream::connect(target).await?;
        caller.set_nodelay(true)?;
        callee.set_nodelay(true)?;
        let ((requests, to_caller), (replies, to_callee)) = (caller.split(), callee.split());
        let talk = Mutex::new(Conversation { tags: HashMap::new(), caller: OUTSIDE });
        tokio::select! {
            outcome = self.pump(requests, to_callee, &talk, false) => outcome,
            outcome = self.pump(replies, to_caller, &talk, true) => outcome,
        }
    }

    async fn pump(
        &self,
        from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        talk: &Mutex<Conversation>,
        is_reply: bool,
    ) -> io::Result<()> {
        let mut from = BufReader::new(from);
        loop {
            let message = read_message(&mut from).await?;
            let tagged = payload_of(&message).and_then(|payload| match is_reply {
                true => Some((talk.lock().tags.remove(&int_at(&message, 8))?, payload)),
                false => {
                    talk.lock().tags.insert(int_at(&message, 4), payload[0]);
                    if payload[0] >= FIRST_PEER_TAG {
                        talk.lock().caller = decode::<Route>(&payload[1..]).unwrap().from;
                    }
                    Some((payload[0], &payload[1..]))
                }
            });
            let tap = self.tap.lock().clone();
            if let Some(((tag, payload), tap)) = tagged.zip(tap).filter(|((tag, _), tap)| tap.tags.contains(tag)) {
                let (lose, lost) = oneshot::channel();
                _ = tap.held.send(Held { tag, is_reply, payload: payload.to_vec(), lose });
                if lost.await.is_ok() {
                    return Ok(());
                }
            }
            let (caller, callee) = (talk.lock().caller, self.member.load(Relaxed));
            let way = if is_reply { (callee, caller) } else { (caller, callee) };
            _ = self.cuts.subscribe().wait_for(|cuts| !cuts.contains(&way)).await;
            to.write_all(&message).await?;
        }
    }
}

/// `None` for a client's message.
fn payload_of(message: &[u8]) -> Option<&[u8]> {
    Some(RawDocument::from_bytes(&message[BODY_OFFSET..]).ok()?.get_binary("m").ok()?.bytes)
}
