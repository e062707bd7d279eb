//! The model's writes, and their retries.

use bson::{Bson, Document, Uuid, doc};
use rand::RngExt;

use super::plain::{Change, Filter, IDS, Row, Sort};
use super::{COLLECTION, Step};
use crate::harness::{Connection, DATABASE, documents_in, integer};

const DUPLICATE_KEY: i64 = 11000;
/// Keeps the collection from being mostly empty.
const DELETED_AT_ONCE_MAX: usize = 40;
const RETRY_CHANCE: f64 = 0.3;

impl Step<'_> {
    pub async fn write(&mut self) {
        let change = self.rng.random_bool(0.75).then(|| Change::random(self.rng));
        match self.rng.random_range(0..10) {
            0..3 => self.insert().await,
            3 | 4 => self.write_batch(change.is_some()).await,
            5 => self.write_any_one(change).await,
            6 | 7 => self.write_many(change).await,
            _ => self.find_and_modify(change).await,
        }
    }

    /// Sometimes sends the command again, through either router, after the chunk of the row `id` has moved.
    async fn send(&mut self, mut command: Document, id: i32) -> Document {
        if !self.rng.random_bool(RETRY_CHANCE) {
            return self.router.run(command).await;
        }
        let session = Uuid::from_bytes(self.rng.random());
        command.extend(doc! { "lsid": { "id": session }, "txnNumber": 1_i64, "$db": DATABASE });
        let attempt = async |address| {
            let mut reply = Connection::open(address).await.run(&command).await;
            assert_eq!(integer(&reply, "ok"), 1, "{command}: {reply}");
            for differing in ["$clusterTime", "operationTime", "retriedStmtIds", "retriedStmtId"] {
                reply.remove(differing);
            }
            reply
        };
        let first = attempt(&self.router.address).await;
        self.move_row(id).await;
        let second = attempt(&self.routers[self.rng.random_range(0..2)].address).await;
        assert!(first == second, "{command} gave {first}, and its retry {second}");
        first
    }

    async fn insert(&mut self) {
        let rows: Vec<Row> = (0..self.rng.random_range(1..25)).map(|_| Row::random(self.rng)).collect();
        let (is_ordered, mut inserted, mut duplicates) = (self.rng.random(), 0, Vec::new());
        for (index, row) in (0..).zip(&rows) {
            if let std::collections::btree_map::Entry::Vacant(place) = self.plain.0.entry(row.id) {
                place.insert(row.clone());
                inserted += 1;
            } else {
                duplicates.push((index, DUPLICATE_KEY));
                if is_ordered {
                    break;
                }
            }
        }
        let documents = super::plain::documents(&rows);
        let command = doc! { "insert": COLLECTION, "documents": documents, "ordered": is_ordered };
        let reply = self.send(command.clone(), rows[0].id).await;
        let errors = documents_in(&reply, "writeErrors");
        let errors: Vec<_> = errors.iter().map(|error| (integer(error, "index"), integer(error, "code"))).collect();
        assert_eq!((integer(&reply, "n"), errors), (inserted, duplicates), "{command}: {reply}");
    }

    /// Statements for one row each. No row is named twice, as an unordered batch could then end either way.
    async fn write_batch(&mut self, is_update: bool) {
        let count = self.rng.random_range(1..6);
        let ids = rand::seq::index::sample(self.rng, IDS as usize, count);
        let (mut statements, mut matched, mut upserted) = (Vec::new(), 0, Vec::new());
        for (index, id) in (0..).zip(ids.iter().map(|id| id as i32)) {
            let (filter, exists) = (Filter::only(id, self.rng.random()), self.plain.0.contains_key(&id));
            let change = is_update.then(|| Change::random(self.rng));
            let upsert = (is_update && self.rng.random()).then_some(id);
            statements.push(statement(&filter, change.as_ref(), upsert, false));
            if exists || upsert.is_some() {
                self.plain.write(id, change.as_ref());
            }
            matched += usize::from(exists);
            upserted.extend(upsert.filter(|_| !exists).map(|id| doc! { "index": index, "_id": id }));
        }
        let command = batch(is_update, statements, self.rng.random());
        let reply = self.send(command.clone(), ids.index(0) as i32).await;
        check_counts(&command, &reply, matched, &upserted);
    }

    /// The cluster may choose any match, so the model looks at which it was. A second change shows in a later read.
    async fn write_any_one(&mut self, change: Option<Change>) {
        let filter = Filter::random(self.rng);
        let candidates = self.plain.matching(&filter);
        let command = batch(change.is_some(), vec![statement(&filter, change.as_ref(), None, false)], true);
        let reply = self.send(command.clone(), candidates.first().map_or(0, |row| row.id)).await;
        check_counts(&command, &reply, candidates.len().min(1), &[]);
        let now = self.routers[0].find(COLLECTION, filter.document()).await;
        let changed: Vec<_> = candidates.iter().filter(|row| !now.contains(&row.document())).collect();
        assert_eq!(changed.len(), candidates.len().min(1), "{command} changed {changed:?}");
        changed.iter().for_each(|row| self.plain.write(row.id, change.as_ref()));
    }

    async fn write_many(&mut self, change: Option<Change>) {
        let filter = Filter::random(self.rng);
        let rows = self.plain.matching(&filter);
        let change = change.or_else(|| (rows.len() > DELETED_AT_ONCE_MAX).then(|| Change::random(self.rng)));
        rows.iter().for_each(|row| self.plain.write(row.id, change.as_ref()));
        let command = batch(change.is_some(), vec![statement(&filter, change.as_ref(), None, true)], true);
        check_counts(&command, &self.router.run(command.clone()).await, rows.len(), &[]);
    }

    async fn find_and_modify(&mut self, change: Option<Change>) {
        let upsert = (change.is_some() && self.rng.random_bool(0.3)).then(|| self.rng.random_range(0..IDS));
        let filter = match upsert {
            Some(id) => Filter::only(id, self.rng.random()),
            None => Filter::random(self.rng),
        };
        let (sort, wants_new) = (Sort::random(self.rng), change.is_some() && self.rng.random());
        let mut command = doc! { "findAndModify": COLLECTION, "query": filter.document(), "sort": sort.document() };
        command.extend(match &change {
            Some(change) => doc! { "update": change.document(upsert), "upsert": upsert.is_some(), "new": wants_new },
            None => doc! { "remove": true },
        });
        let old = self.plain.sorted(&filter, sort).into_iter().next();
        let id = old.as_ref().map(|row| row.id).or(upsert);
        id.inspect(|id| self.plain.write(*id, change.as_ref()));
        let expected = if wants_new { id.map(|id| self.plain.0[&id].clone()) } else { old };
        let reply = self.send(command.clone(), id.unwrap_or(0)).await;
        assert_eq!(reply.get("value"), Some(&Bson::from(expected.map(|row| row.document()))), "{command}");
        assert_eq!(integer(reply.get_document("lastErrorObject").unwrap(), "n"), i64::from(id.is_some()), "{command}");
    }
}

/// An update, or without a change a delete.
fn statement(filter: &Filter, change: Option<&Change>, upsert: Option<i32>, multi: bool) -> Document {
    let filter = filter.document();
    match change {
        Some(change) => doc! { "q": filter, "u": change.document(upsert), "upsert": upsert.is_some(), "multi": multi },
        None => doc! { "q": filter, "limit": i32::from(!multi) },
    }
}

fn batch(is_update: bool, statements: Vec<Document>, is_ordered: bool) -> Document {
    match is_update {
        true => doc! { "update": COLLECTION, "updates": statements, "ordered": is_ordered },
        false => doc! { "delete": COLLECTION, "deletes": statements, "ordered": is_ordered },
    }
}

fn check_counts(command: &Document, reply: &Document, matched: usize, upserted: &[Document]) {
    assert!(!reply.contains_key("writeErrors"), "{command}: {reply}");
    assert_eq!(integer(reply, "n") as usize, matched + upserted.len(), "{command}: {reply}");
    assert_eq!(documents_in(reply, "upserted"), upserted, "{command}");
    if command.contains_key("update") {
        assert_eq!(integer(reply, "nModified") as usize, matched, "{command}: {reply}");
    }
}
