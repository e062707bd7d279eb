//! Documents of mixed types, over few enough names and values that queries often meet them.

use bson::{Bson, DateTime, Document, bson, doc};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::properties::generator::short_value;

const NAMES: [&str; 3] = ["a", "b", "c"];

pub struct Generator<'a>(pub &'a mut StdRng);

impl Generator<'_> {
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(self.0).unwrap().clone()
    }

    pub fn below(&mut self, end: i32) -> i32 {
        self.0.random_range(0..end)
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    pub fn several<T>(&mut self, least: usize, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.random_range(least..=most)).map(|_| make(self)).collect()
    }

    pub fn name(&mut self) -> &'static str {
        self.pick(&NAMES)
    }

    /// Through documents and arrays, by name.
    pub fn plain_path(&mut self) -> String {
        let parts = self.pick(&[1, 1, 1, 2, 2, 3]);
        self.several(parts, parts, Self::name).join(".")
    }

    /// Perhaps with an index in it.
    pub fn path(&mut self) -> String {
        match self.below(10) {
            0 => format!("{}.{}", self.name(), self.below(3)),
            1 => format!("{}.{}.{}", self.name(), self.below(2), self.name()),
            2 => self.pick(&["k", "n", "s", "_id"]).to_owned(),
            _ => self.plain_path(),
        }
    }

    /// Sums of these are exact in any order.
    pub fn number(&mut self) -> Bson {
        let small = self.below(9) - 3;
        match self.below(8) {
            0 => Bson::Int64(small.into()),
            1 | 2 => Bson::Double(f64::from(small) / 2.0),
            3 => Bson::Decimal128(format!("{small}.5").parse().unwrap()),
            _ => Bson::Int32(small),
        }
    }

    pub fn text(&mut self) -> Bson {
        self.pick(&["", "a", "A", "ab", "Ab c", "b", "á", "10", "9", " a,b "]).into()
    }

    pub fn date(&mut self) -> Bson {
        DateTime::from_millis(i64::from(self.below(40_000) - 10_000) * 77_777_777).into()
    }

    pub fn scalar(&mut self) -> Bson {
        match self.below(10) {
            0..4 => self.number(),
            4..6 => self.text(),
            6 => Bson::Null,
            // MongoDB's `$lookup` and accumulators turn a stored MinKey or MaxKey into a document.
            _ => Some(short_value(self.0))
                .filter(|value| !matches!(value, Bson::MinKey | Bson::MaxKey))
                .unwrap_or(true.into()),
        }
    }

    pub fn value(&mut self, depth: u32) -> Bson {
        match self.below(if depth == 0 { 1 } else { 10 }) {
            0..5 => self.scalar(),
            5..8 => self.several(0, 3, |generator| generator.value(depth - 1)).into(),
            _ => self.fields(depth - 1).into(),
        }
    }

    pub fn fields(&mut self, depth: u32) -> Document {
        let present: Vec<_> = NAMES.iter().filter(|_| self.chance(0.7)).collect();
        present.into_iter().map(|name| (name.to_string(), self.value(depth))).collect()
    }

    /// `k` is fit for a shard key. `n`, `s` and `t` each have one type, or are missing.
    pub fn document(&mut self, id: i32) -> Document {
        let typed = doc! { "k": self.scalar(), "n": self.number(), "s": self.text(), "t": self.date() };
        let mut document = doc! { "_id": id };
        document.extend(typed.into_iter().filter(|_| self.chance(0.9)).collect::<Document>());
        document.extend(self.fields(3));
        document
    }

    pub fn collation(&mut self) -> Bson {
        self.pick(&[bson!({ "locale": "en", "strength": 1 }), bson!({ "locale": "fr", "numericOrdering": true })])
    }
}
