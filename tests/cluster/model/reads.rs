//! The model's reads.

use std::collections::BTreeMap;

use bson::doc;
use futures_util::TryStreamExt;
use rand::RngExt;

use super::plain::{FIELDS, Filter, Sort, documents};
use super::{COLLECTION, Step};
use crate::harness::{assert_same, bounded, integer};

impl Step<'_> {
    pub async fn read(&mut self) {
        let filter = Filter::random(self.rng);
        match self.rng.random_range(0..9) {
            0..5 => bounded("a paged read", self.find(&filter)).await,
            5 => self.count(&filter).await,
            6 => {
                let estimate = self.router.collection(COLLECTION).estimated_document_count().await.unwrap();
                assert_eq!(estimate, self.plain.0.len() as u64, "the estimated count");
            }
            7 => self.distinct(&filter).await,
            _ => self.group(&filter).await,
        }
    }

    async fn find(&mut self, filter: &Filter) {
        let (collection, batch_size) = (self.router.collection(COLLECTION), self.rng.random_range(1..30));
        let mut find = collection.find(filter.document()).batch_size(batch_size);
        let mut expected = self.plain.matching(filter);
        let order = self.rng.random_bool(0.7).then(|| {
            let limit = if self.rng.random() { self.rng.random_range(1..80) } else { 1000 };
            (Sort::random(self.rng), self.rng.random_range(0..3_usize).pow(3), limit)
        });
        if let Some((sort, skip, limit)) = order {
            find = find.sort(sort.document()).skip(skip as u64).limit(limit as i64);
            expected = self.plain.sorted(filter, sort).into_iter().skip(skip).take(limit).collect();
        }
        let context = format!("find {} by {order:?} in batches of {batch_size}", filter.document());
        let mut cursor = find.await.expect(&context);
        let (mut found, pause_at) = (Vec::new(), self.rng.random_range(1..=expected.len().max(1) * 2));
        while let Some(document) = cursor.try_next().await.expect(&context) {
            found.push(document);
            if found.len() == pause_at && pause_at < expected.len() {
                let unread = self.rng.random_range(pause_at..expected.len());
                self.move_row(expected[unread].id).await;
            }
        }
        if order.is_none() {
            found.sort_by_key(|document| integer(document, "_id"));
        }
        assert_same(&found, &documents(&expected), context);
    }

    async fn count(&mut self, filter: &Filter) {
        let count = match self.rng.random() {
            true => self.router.collection(COLLECTION).count_documents(filter.document()).await.unwrap() as i64,
            false => integer(&self.router.run(doc! { "count": COLLECTION, "query": filter.document() }).await, "n"),
        };
        assert_eq!(count, self.plain.matching(filter).len() as i64, "count {}", filter.document());
    }

    async fn distinct(&mut self, filter: &Filter) {
        let (path, _) = FIELDS[self.rng.random_range(0..FIELDS.len())];
        let values = self.router.collection(COLLECTION).distinct(path, filter.document()).await.unwrap();
        let mut values: Vec<i32> = values.iter().map(|value| value.as_i32().unwrap()).collect();
        values.sort();
        assert_eq!(values, Vec::from_iter(self.plain.distinct(filter, path)), "{path} of {}", filter.document());
    }

    async fn group(&mut self, filter: &Filter) {
        let (path, _) = FIELDS[self.rng.random_range(1..4)];
        let mut groups = BTreeMap::<i32, (i32, i32)>::new();
        for row in self.plain.matching(filter) {
            let (count, writes) = groups.entry(row.scalar(path)).or_default();
            (*count, *writes) = (*count + 1, *writes + row.writes);
        }
        let expected: Vec<_> = groups.iter().map(|(id, sums)| doc! { "_id": id, "n": sums.0, "w": sums.1 }).collect();
        let pipeline = vec![
            doc! { "$match": filter.document() },
            doc! { "$group": { "_id": format!("${path}"), "n": { "$sum": 1 }, "w": { "$sum": "$w" } } },
            doc! { "$sort": { "_id": 1 } },
        ];
        let command = doc! { "aggregate": COLLECTION, "pipeline": pipeline, "cursor": { "batchSize": 7 } };
        assert_same(&self.router.read(command.clone()).await, &expected, command);
    }
}
