//! Pipelines whose result does not depend on the order in which a collection is scanned.

use bson::{Bson, Document, bson, doc};

use super::data::Generator;
use super::{Case, ITSELF};

impl Generator<'_> {
    pub fn pipeline(&mut self) -> Case {
        let mut stages = self.several(0, 3, Self::steps).concat();
        let ending = self.below(10);
        stages.extend(match ending {
            0 | 1 => vec![],
            2 => vec![doc! { "$sort": self.shallow_order() }],
            3 => [self.unwind(), doc! { "$match": self.filter(0) }].into(),
            4 => vec![doc! { "$unionWith": { "coll": ITSELF, "pipeline": [{ "$match": self.filter(0) }] } }],
            5 => self.summary(),
            6 => vec![doc! { "$facet": { "count": [{ "$count": "n" }], "page": self.page() } }],
            7 => [self.unwind(), self.group(false)].into(),
            8 => [doc! { "$sort": self.shallow_order() }, self.group(true)].into(),
            _ => vec![self.group(false)],
        });
        let reshapes =
            |stage: &&Document| ["$set", "$unset", "$project", "$unwind"].iter().any(|name| stage.contains_key(name));
        let ignores_field_order = stages.iter().filter(reshapes).count() > 1;
        let command = doc! { "aggregate": ITSELF, "pipeline": stages, "cursor": { "batchSize": self.below(40) } };
        Case { is_ordered: ending == 2, ignores_number_types: ending >= 5, ignores_field_order, command }
    }

    /// Stages that keep `_id` unique, and `n`, `s` and `t` of their types.
    fn steps(&mut self) -> Vec<Document> {
        match self.below(14) {
            0..4 => vec![doc! { "$match": self.filter(1) }],
            4 | 5 => vec![doc! { "$set": { self.plain_path(): self.safe_expression(2) } }],
            6 => vec![doc! { "$unset": self.plain_path() }],
            7 => vec![doc! { "$project": { self.plain_path(): self.below(2) } }],
            8 => vec![doc! { "$project": { "n": 1, "s": 1, "a": 1, "b": self.safe_expression(2) } }],
            9 => self.page(),
            10 | 11 => self.join(),
            12 => vec![doc! { "$redact": { "$cond": [self.predicate(0), "$$PRUNE", "$$DESCEND"] } }],
            _ => vec![self.window()],
        }
    }

    /// By a longer path through arrays, MongoDB sorts some pipelines differently from a `find`.
    fn shallow_order(&mut self) -> Document {
        let name = self.name();
        self.order_by(name.to_owned())
    }

    fn page(&mut self) -> Vec<Document> {
        vec![
            doc! { "$sort": self.shallow_order() },
            doc! { "$skip": self.below(5) },
            doc! { "$limit": self.below(20) + 1 },
        ]
    }

    fn unwind(&mut self) -> Document {
        let mut options =
            doc! { "path": format!("${}", self.plain_path()), "preserveNullAndEmptyArrays": self.chance(0.3) };
        options.extend(self.chance(0.3).then(|| ("includeArrayIndex".to_owned(), "i".into())));
        doc! { "$unwind": options }
    }

    fn join(&mut self) -> Vec<Document> {
        let mut path = || if self.chance(0.4) { self.pick(&["k", "n", "_id"]).to_owned() } else { self.plain_path() };
        let (local, foreign) = (path(), path());
        let join = match self.below(4) {
            0 => {
                let equality = doc! { "$match": { "$expr": { "$eq": [format!("${foreign}"), "$$v"] } } };
                doc! { "$lookup": { "from": ITSELF, "let": { "v": format!("${local}") }, "pipeline": [equality], "as": "j" } }
            }
            1 => doc! { "$graphLookup": {
                "from": ITSELF, "startWith": "$n", "connectFromField": "n", "connectToField": foreign, "as": "j",
                "maxDepth": self.below(3),
            } },
            _ => doc! { "$lookup": { "from": ITSELF, "localField": local, "foreignField": foreign, "as": "j" } },
        };
        vec![join, doc! { "$set": { "j": { "$sortArray": { "input": "$j._id", "sortBy": 1 } } } }]
    }

    fn window(&mut self) -> Document {
        let bounds = [
            self.pick(&[bson!("unbounded"), bson!(-2), bson!(0)]),
            self.pick(&[bson!("unbounded"), bson!(0), bson!(1)]),
        ];
        let output = match self.below(4) {
            0 => bson!({ self.pick(&["$rank", "$documentNumber"]): {} }),
            1 => bson!({ "$shift": { "output": self.field(), "by": self.below(5) - 2 } }),
            _ => {
                bson!({ self.pick(&["$sum", "$min", "$max", "$push", "$last"]): "$_id", "window": { "documents": bounds.to_vec() } })
            }
        };
        doc! { "$setWindowFields": { "partitionBy": "$s", "sortBy": { "_id": self.direction() }, "output": { "w": output } } }
    }

    fn group(&mut self, is_sorted: bool) -> Document {
        let value = match self.below(if is_sorted { 7 } else { 5 }) {
            0 | 1 => bson!({ self.pick(&["$sum", "$avg"]): "$n" }),
            2 | 3 => bson!({ self.pick(&["$min", "$max"]): self.field() }),
            4 => bson!({ self.pick(&["$minN", "$maxN"]): { "input": self.field(), "n": 2 } }),
            _ => bson!({ self.pick(&["$first", "$last", "$push"]): self.field() }),
        };
        let id = match self.below(4) {
            0 => Bson::Null,
            1 => bson!({ "x": self.field(), "y": self.field() }),
            _ => self.field(),
        };
        doc! { "$group": { "_id": id, "count": { "$sum": 1 }, "value": value } }
    }

    fn summary(&mut self) -> Vec<Document> {
        vec![match self.below(4) {
            0 => doc! { "$count": "n" },
            1 => doc! { "$sortByCount": self.field() },
            2 => doc! { "$bucket": { "groupBy": self.field(), "boundaries": [-1, 0, 2.5], "default": "other" } },
            _ => doc! { "$bucketAuto": { "groupBy": self.field(), "buckets": self.below(5) + 1 } },
        }]
    }
}
