//! Clients that keep writing, and send each write again until it is acknowledged. So they know what must be stored.

use std::cell::Cell;

use bson::{Document, Uuid, doc};
use futures_util::future::join_all;

use super::wire::op_msg;
use super::{Connection, DATABASE, bounded, integer, wait_for};

const WRITERS: usize = 3;
/// Documents have the `_id`s below this, and the same number as their field `k`.
pub const WRITTEN_KEYS: usize = 60;
/// Coprime with each writer's number of documents, so that it visits them all, and no range for long.
const STRIDE: usize = 7;

pub struct Writers {
    address: String,
    collection: &'static str,
    writers: Vec<Writer>,
}

#[derive(Default)]
struct Writer {
    session: Uuid,
    transaction: i64,
    /// The counter of each of its documents that exists.
    counters: [Option<i32>; WRITTEN_KEYS / WRITERS],
}

/// How many writes each writer has had acknowledged.
#[derive(Default)]
pub struct Progress([Cell<usize>; WRITERS]);

impl Progress {
    /// Waits until every writer has made this many more.
    pub async fn wait(&self, writes: usize) {
        let before = self.0.clone();
        let has_advanced = |(now, before): (&Cell<usize>, &Cell<usize>)| now.get() >= before.get() + writes;
        wait_for("writes to go on", async || self.0.iter().zip(&before).all(has_advanced)).await;
    }
}

fn document(id: usize, counter: i32) -> Document {
    doc! { "_id": id as i32, "k": id as i32, "n": counter }
}

impl Writers {
    pub fn new(address: &str, collection: &'static str) -> Writers {
        Writers { address: address.to_owned(), collection, writers: (0..WRITERS).map(|_| Writer::default()).collect() }
    }

    /// Writes for as long as `work` runs.
    pub async fn during<T>(&mut self, work: impl AsyncFnOnce(&Progress) -> T) -> T {
        let (progress, is_over) = (Progress::default(), Cell::new(false));
        let write = async |(number, writer): (usize, &mut Writer)| {
            let mut connection = Connection::open(&self.address).await;
            while !is_over.get() {
                bounded("a write", writer.write(number, self.collection, &self.address, &mut connection)).await;
                progress.0[number].update(|count| count + 1);
            }
        };
        let work = async {
            let outcome = work(&progress).await;
            is_over.set(true);
            outcome
        };
        tokio::join!(work, join_all(self.writers.iter_mut().enumerate().map(write))).0
    }

    /// In the order of `_id`.
    pub fn acknowledged(&self) -> Vec<Document> {
        let stored = |id: usize| Some(document(id, self.writers[id % WRITERS].counters[id / WRITERS]?));
        (0..WRITTEN_KEYS).filter_map(stored).collect()
    }
}

impl Writer {
    async fn write(&mut self, number: usize, collection: &str, address: &str, connection: &mut Connection) {
        self.transaction += 1;
        let slot = self.transaction as usize * STRIDE % self.counters.len();
        let (id, old) = (slot * WRITERS + number, self.counters[slot]);
        let filter = if self.transaction % 3 == 0 {
            doc! { "_id": id as i32 }
        } else {
            doc! { "k": id as i32 }
        };
        let is_deletion = self.transaction % 11 == 0;
        let (mut command, new) = match old {
            None => (doc! { "insert": collection, "documents": [document(id, 0)] }, Some(0)),
            Some(_) if is_deletion => (doc! { "findAndModify": collection, "query": filter, "remove": true }, None),
            Some(counter) => {
                let update = doc! { "q": filter, "u": { "$inc": { "n": 1 } } };
                (doc! { "update": collection, "updates": [update] }, Some(counter + 1))
            }
        };
        command.extend(doc! { "lsid": { "id": self.session }, "txnNumber": self.transaction, "$db": DATABASE });
        let reply = loop {
            match connection.ask(&op_msg(0, &command, &[])).await {
                None => *connection = Connection::open(address).await,
                Some(reply) if reply.contains_key("errorLabels") => {}
                Some(reply) => break reply,
            }
        };
        match old.filter(|_| is_deletion) {
            // Otherwise deleting a document would hide that it was wrong.
            Some(counter) => assert_eq!(reply.get_document("value").ok(), Some(&document(id, counter)), "{reply}"),
            None => assert_eq!((integer(&reply, "ok"), integer(&reply, "n")), (1, 1), "{command}: {reply}"),
        }
        self.counters[slot] = new;
    }
}
