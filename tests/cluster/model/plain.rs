//! The collection that the cluster is compared with. It shares no logic with the product.

use std::collections::{BTreeMap, BTreeSet};

use bson::{Bson, Document, doc};
use rand::RngExt;
use rand::rngs::StdRng;

pub const IDS: i32 = 400;
pub const KEYS: i32 = 100;
pub const GROUPS: i32 = 6;
const VALUES: i32 = 30;
const TAGS: i32 = 8;

/// The key fields follow from `_id`, so that a duplicate always meets its twin on one shard.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub id: i32,
    pub value: i32,
    /// Every change raises it, so that one applied twice or never shows.
    pub writes: i32,
    pub tags: Vec<i32>,
}

impl Row {
    pub fn blank(id: i32) -> Row {
        Row { id, value: 0, writes: 0, tags: Vec::new() }
    }

    pub fn random(rng: &mut StdRng) -> Row {
        Row { value: rng.random_range(0..VALUES), tags: random_tags(rng), ..Row::blank(rng.random_range(0..IDS)) }
    }

    pub fn field(&self, path: &str) -> Vec<i32> {
        match path {
            "_id" => vec![self.id],
            "k" => vec![self.id * 37 % KEYS],
            "g.n" => vec![self.id % GROUPS],
            "v" => vec![self.value],
            "tags" => self.tags.clone(),
            _ => unreachable!("{path}"),
        }
    }

    pub fn scalar(&self, path: &str) -> i32 {
        self.field(path)[0]
    }

    pub fn document(&self) -> Document {
        let (key, group) = (self.scalar("k"), self.scalar("g.n"));
        doc! { "_id": self.id, "k": key, "g": { "n": group }, "v": self.value, "w": self.writes, "tags": &self.tags }
    }
}

fn random_tags(rng: &mut StdRng) -> Vec<i32> {
    (0..rng.random_range(0..4)).map(|_| rng.random_range(0..TAGS)).collect()
}

pub const FIELDS: [(&str, i32); 5] = [("_id", IDS), ("k", KEYS), ("g.n", GROUPS), ("v", VALUES), ("tags", TAGS)];

#[derive(Clone, Debug)]
pub enum Filter {
    Equal(&'static str, i32),
    In(&'static str, Vec<i32>),
    Between(&'static str, i32, i32),
    And(Vec<Filter>),
    Or(Vec<Filter>),
}

impl Filter {
    pub fn random(rng: &mut StdRng) -> Filter {
        let (path, limit) = FIELDS[rng.random_range(0..FIELDS.len())];
        let value = rng.random_range(0..limit);
        match rng.random_range(0..10) {
            0 => Filter::And(Vec::new()),
            1 => Filter::And(vec![Filter::random(rng), Filter::random(rng)]),
            2 => Filter::Or(vec![Filter::random(rng), Filter::random(rng)]),
            3 | 4 => Filter::In(path, (0..4).map(|_| rng.random_range(0..limit)).collect()),
            5..8 => Filter::Between(path, value, value + rng.random_range(1..=limit / 2)),
            _ => Filter::Equal(path, value),
        }
    }

    /// Matches the row alone, with or without its shard key.
    pub fn only(id: i32, has_key: bool) -> Filter {
        let paths = &["_id", "k", "g.n"][..if has_key { 3 } else { 1 }];
        Filter::And(paths.iter().map(|path| Filter::Equal(path, Row::blank(id).scalar(path))).collect())
    }

    fn matches(&self, row: &Row) -> bool {
        match self {
            Filter::Equal(path, value) => row.field(path).contains(value),
            Filter::In(path, values) => row.field(path).iter().any(|value| values.contains(value)),
            Filter::Between(path, low, high) => {
                // Each end may be met by another element of an array.
                let values = row.field(path);
                values.iter().any(|value| value >= low) && values.iter().any(|value| value < high)
            }
            Filter::And(parts) => parts.iter().all(|part| part.matches(row)),
            Filter::Or(parts) => parts.iter().any(|part| part.matches(row)),
        }
    }

    pub fn document(&self) -> Document {
        let all = |parts: &[Filter]| parts.iter().map(Filter::document).collect::<Vec<_>>();
        match self {
            Filter::Equal(path, value) => doc! { *path: value },
            Filter::In(path, values) => doc! { *path: { "$in": values } },
            Filter::Between(path, low, high) => doc! { *path: { "$gte": low, "$lt": high } },
            Filter::And(parts) if parts.is_empty() => doc! {},
            Filter::And(parts) => doc! { "$and": all(parts) },
            Filter::Or(parts) => doc! { "$or": all(parts) },
        }
    }
}

#[derive(Clone, Debug)]
pub struct Change {
    value: Option<i32>,
    tags: Option<Vec<i32>>,
}

impl Change {
    pub fn random(rng: &mut StdRng) -> Change {
        let value = rng.random_bool(0.4).then(|| rng.random_range(0..VALUES));
        Change { value, tags: rng.random_bool(0.3).then(|| random_tags(rng)) }
    }

    pub fn apply(&self, row: &mut Row) {
        row.writes += 1;
        row.value = self.value.unwrap_or(row.value);
        row.tags = self.tags.clone().unwrap_or(row.tags.clone());
    }

    /// An upsert is given the `_id` of the row that it would insert.
    pub fn document(&self, upserted: Option<i32>) -> Document {
        let mut set = doc! {};
        set.extend(self.value.map(|value| ("v".to_owned(), Bson::from(value))));
        set.extend(self.tags.clone().map(|tags| ("tags".to_owned(), Bson::from(tags))));
        let mut update = doc! { "$inc": { "w": 1 }, "$set": &set };
        if let Some(row) = upserted.map(Row::blank) {
            let rest = doc! { "k": row.scalar("k"), "g.n": row.scalar("g.n"), "v": 0, "tags": [] };
            let rest: Document = rest.into_iter().filter(|(path, _)| !set.contains_key(path)).collect();
            update.insert("$setOnInsert", rest);
        }
        update
    }
}

/// A total order: by one field, then by `_id`.
#[derive(Clone, Copy, Debug)]
pub struct Sort {
    path: &'static str,
    direction: i32,
}

impl Sort {
    pub fn random(rng: &mut StdRng) -> Sort {
        Sort { path: FIELDS[rng.random_range(0..4)].0, direction: if rng.random() { 1 } else { -1 } }
    }

    pub fn document(self) -> Document {
        doc! { self.path: self.direction, "_id": self.direction }
    }
}

#[derive(Default)]
pub struct Plain(pub BTreeMap<i32, Row>);

impl Plain {
    pub fn matching(&self, filter: &Filter) -> Vec<Row> {
        self.0.values().filter(|row| filter.matches(row)).cloned().collect()
    }

    pub fn sorted(&self, filter: &Filter, sort: Sort) -> Vec<Row> {
        let mut rows = self.matching(filter);
        rows.sort_by_key(|row| (row.scalar(sort.path) * sort.direction, row.id * sort.direction));
        rows
    }

    pub fn distinct(&self, filter: &Filter, path: &str) -> BTreeSet<i32> {
        self.matching(filter).iter().flat_map(|row| row.field(path)).collect()
    }

    /// Changes the row, which is inserted if need be, or deletes it.
    pub fn write(&mut self, id: i32, change: Option<&Change>) {
        match change {
            Some(change) => change.apply(self.0.entry(id).or_insert(Row::blank(id))),
            None => drop(self.0.remove(&id)),
        }
    }
}

pub fn documents<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<Document> {
    rows.into_iter().map(Row::document).collect()
}
