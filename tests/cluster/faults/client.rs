//! A session that reads and increments counters, and notes what it was told.

use std::cell::Cell;
use std::time::Duration;

use bson::{Bson, Document, Uuid, doc};
use rand::RngExt;
use rand::rngs::StdRng;

use super::COLLECTION;
use super::history::{Counter, Operation};
use crate::harness::{Connection, DATABASE, bounded, documents_in, integer};

/// The checker's work doubles with each.
const UNKNOWN_INCREMENTS_MAX: usize = 2;

/// What an outage can be reported as: no leader, no member to read from, and two kinds of unknown outcome.
const OUTAGE_CODES: [i64; 4] = [6, 133, 9001, 11602];

pub struct Client {
    address: String,
    writes: bool,
    rng: StdRng,
    connection: Option<Connection>,
    session: Uuid,
    transaction: i64,
    operation_time: Option<Bson>,
}

impl Client {
    pub fn new(address: &str, writes: bool, rng: StdRng) -> Client {
        let (connection, transaction, operation_time) = Default::default();
        Client {
            address: address.to_owned(),
            writes,
            rng,
            connection,
            session: Uuid::new(),
            transaction,
            operation_time,
        }
    }

    pub async fn work(mut self, counters: &[Counter], is_over: &Cell<bool>) {
        let mut seen = vec![0; counters.len()];
        while !is_over.get() {
            let number = self.rng.random_range(0..counters.len());
            let counter = &counters[number];
            let value = match self.rng.random_range(0..10) {
                0..4 if self.writes => Some(bounded("an increment", self.increment(counter)).await),
                4 if self.writes && counter.unknown_increments() < UNKNOWN_INCREMENTS_MAX => {
                    self.increment_once(counter).await
                }
                5 if self.writes => self.read_causally(counter).await,
                _ => self.read(counter).await,
            };
            if let Some(value) = value {
                assert!(
                    value >= seen[number],
                    "a session saw {} and then {value} in {}",
                    seen[number],
                    counter.filter(true)
                );
                seen[number] = value;
            }
            tokio::time::sleep(Duration::from_millis(self.rng.random_range(0..10))).await;
        }
    }

    /// `None` after an outage. Any other error fails the test.
    async fn run(&mut self, mut command: Document) -> Option<Document> {
        command.extend(doc! { "lsid": { "id": self.session }, "$db": DATABASE });
        if self.connection.is_none() {
            self.connection = Some(Connection::open(&self.address).await);
        }
        let reply = self.connection.as_mut()?.run(&command).await;
        self.operation_time = reply.get("operationTime").cloned();
        if integer(&reply, "ok") == 1 {
            return Some(reply);
        }
        assert!(OUTAGE_CODES.contains(&integer(&reply, "code")), "{command}: {reply}");
        assert_eq!(reply.contains_key("errorLabels"), command.contains_key("txnNumber"), "{command}: {reply}");
        None
    }

    fn increment_command(&mut self, counter: &Counter) -> Document {
        let filter = counter.filter(self.rng.random_bool(0.8));
        doc! { "findAndModify": COLLECTION, "query": filter, "update": { "$inc": { "n": 1 } }, "new": true }
    }

    /// A retryable write, sent until it is acknowledged.
    async fn increment(&mut self, counter: &Counter) -> i64 {
        self.transaction += 1;
        let (mut command, call) = (self.increment_command(counter), counter.begin());
        command.insert("txnNumber", self.transaction);
        loop {
            if let Some(reply) = self.run(command.clone()).await {
                counter.end(call, Operation::Increment(value_left(&reply)));
                return value_left(&reply);
            }
        }
    }

    async fn increment_once(&mut self, counter: &Counter) -> Option<i64> {
        let (command, call) = (self.increment_command(counter), counter.begin());
        let value = self.run(command).await.as_ref().map(value_left);
        counter.end(call, value.map_or(Operation::UnknownIncrement, Operation::Increment));
        value
    }

    async fn find(&mut self, counter: &Counter, options: Document) -> Option<i64> {
        let mut command = doc! { "find": COLLECTION, "filter": counter.filter(self.rng.random_bool(0.8)) };
        command.extend(options);
        let found = documents_in(self.run(command.clone()).await?.get_document("cursor").unwrap(), "firstBatch");
        assert_eq!(found.len(), 1, "{command}: {found:?}");
        Some(integer(&found[0], "n"))
    }

    async fn read(&mut self, counter: &Counter) -> Option<i64> {
        let level = if self.rng.random_bool(0.2) { "linearizable" } else { "local" };
        let (call, value) = (counter.begin(), self.find(counter, doc! { "readConcern": { "level": level } }).await?);
        counter.end(call, Operation::Read(value));
        Some(value)
    }

    pub async fn read_until_answered(mut self, counter: &Counter) {
        bounded("a read", async { while self.read(counter).await.is_none() {} }).await;
    }

    /// It need not be linearizable, but must not go back on what the session has seen.
    async fn read_causally(&mut self, counter: &Counter) -> Option<i64> {
        let concern = doc! { "afterClusterTime": self.operation_time.clone()? };
        self.find(counter, doc! { "readConcern": concern, "$readPreference": { "mode": "secondary" } }).await
    }
}

fn value_left(reply: &Document) -> i64 {
    integer(reply.get_document("value").unwrap_or_else(|_| panic!("the counter is gone: {reply}")), "n")
}
