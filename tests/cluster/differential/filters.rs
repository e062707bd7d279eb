//! Filters, and the sorts and projections of a `find`.

use bson::{Bson, Document, bson, doc};

use super::data::Generator;

impl Generator<'_> {
    pub fn filter(&mut self, depth: u32) -> Document {
        match self.below(if depth == 0 { 8 } else { 13 }) {
            0..6 => doc! { self.path(): self.condition(depth) },
            // On a longer path, MongoDB's two engines disagree about these.
            6 if self.chance(0.2) => {
                let comparison = self.pick(&["$gt", "$gte", "$lt", "$lte"]);
                doc! { self.pick(&["a", "b", "k"]): { comparison: self.pick(&[Bson::MinKey, Bson::MaxKey]) } }
            }
            6 => doc! { self.path(): self.value(1) },
            7 => doc! { self.path(): self.condition(0), self.path(): self.condition(0) },
            8 => doc! { "$expr": self.predicate(1) },
            _ => doc! { self.pick(&["$and", "$or", "$or", "$nor"]): self.several(1, 3, |it| it.filter(depth - 1)) },
        }
    }

    pub fn condition(&mut self, depth: u32) -> Document {
        let comparison = self.pick(&["$gt", "$gte", "$lt", "$lte"]);
        match self.below(if depth == 0 { 16 } else { 20 }) {
            0..3 => doc! { self.pick(&["$eq", "$eq", "$ne"]): self.value(1) },
            3..6 => doc! { comparison: self.value(1) },
            6 => doc! { "$gte": self.number(), "$lt": self.number() },
            7 | 8 => doc! { self.pick(&["$in", "$in", "$nin", "$all"]): self.several(0, 3, |it| it.value(1)) },
            9 => doc! { "$exists": self.chance(0.5) },
            10 => {
                doc! { self.pick(&["$eq", "$ne", comparison]): Bson::Null }
            }
            11 => doc! { "$type": self.pick(&["number", "string", "array", "object", "null", "int", "date"]) },
            12 => doc! { "$size": self.below(3) },
            13 => doc! { "$regex": self.pick(&["^a", "b$", "^A.", "\\d", ""]), "$options": self.pick(&["", "i"]) },
            14 => doc! { "$mod": [self.below(3) + 1, self.below(2)] },
            15 => doc! { self.pick(&["$bitsAllSet", "$bitsAnySet", "$bitsAllClear", "$bitsAnyClear"]): self.below(6) },
            16 | 17 => doc! { "$not": self.condition(depth - 1) },
            18 => doc! { "$elemMatch": self.condition(depth - 1) },
            _ => doc! { "$elemMatch": { self.plain_path(): self.condition(depth - 1) } },
        }
    }

    pub fn direction(&mut self) -> i32 {
        self.pick(&[1, -1])
    }

    /// It ends with `_id`, and only one of its fields can meet an array.
    pub fn total_order(&mut self) -> Document {
        let path = self.plain_path();
        self.order_by(path)
    }

    pub fn order_by(&mut self, path: String) -> Document {
        let paths = [self.pick(&["k", "n", "s"]).to_owned(), path];
        let mut order: Document =
            paths.into_iter().filter_map(|path| self.chance(0.6).then(|| (path, self.direction().into()))).collect();
        order.insert("_id", self.direction());
        order
    }

    /// It keeps `_id`.
    pub fn projection(&mut self) -> Document {
        let (flag, other) = (self.below(2), self.pick(&["k", "n", "s"]));
        match self.below(6) {
            0 => doc! { self.plain_path(): { "$slice": self.pick(&[bson!(1), bson!(-2), bson!([1, 1])]) } },
            1 => doc! { self.name(): { "$elemMatch": self.condition(0) } },
            2 => doc! { other: 1, "x": self.safe_expression(2) },
            _ => doc! { self.plain_path(): flag, other: flag },
        }
    }
}
