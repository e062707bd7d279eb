//! Updates, none of which touches `_id` or the shard key.

use bson::{Bson, Document, bson, doc};

use super::data::Generator;

impl Generator<'_> {
    /// The `u` of a statement, and its `arrayFilters` if it needs them.
    pub fn update(&mut self) -> Document {
        match self.below(12) {
            0 => {
                doc! { "u": [{ "$set": { self.plain_path(): self.safe_expression(2) } }, { "$unset": self.plain_path() }] }
            }
            1 => {
                let path = format!("{}.$[item]", self.name());
                doc! { "u": self.operator(path), "arrayFilters": [{ "item": self.condition(0) }] }
            }
            2 => {
                let path = format!("{}.$[]{}", self.name(), self.pick(&["", ".a"]));
                doc! { "u": self.operator(path) }
            }
            _ => doc! { "u": self.several(1, 2, Self::operator_anywhere).into_iter().flatten().collect::<Document>() },
        }
    }

    fn operator_anywhere(&mut self) -> Document {
        let path = if self.chance(0.2) { format!("{}.{}", self.name(), self.below(4)) } else { self.plain_path() };
        self.operator(path)
    }

    fn operator(&mut self, path: String) -> Document {
        let (operator, operand): (_, Bson) = match self.below(14) {
            0..3 => (self.pick(&["$set", "$set", "$min", "$max"]), self.value(2)),
            3 => ("$unset", 1.into()),
            4 | 5 => (self.pick(&["$inc", "$mul"]), self.number()),
            6 => ("$rename", self.plain_path().into()),
            7 => (self.pick(&["$push", "$addToSet"]), self.value(1)),
            8 => ("$addToSet", bson!({ "$each": self.several(0, 3, Self::scalar) })),
            9 => {
                let modifiers = doc! { "$position": self.below(4) - 1, "$slice": self.below(6) - 2 };
                let mut push = doc! { "$each": self.several(0, 3, Self::scalar) };
                push.extend(modifiers.into_iter().filter(|_| self.chance(0.5)).collect::<Document>());
                ("$push", push.into())
            }
            10 => ("$pop", self.direction().into()),
            11 => ("$pull", if self.chance(0.5) { self.condition(0).into() } else { self.scalar() }),
            12 => ("$pullAll", self.several(0, 3, Self::scalar).into()),
            _ => ("$bit", bson!({ self.pick(&["and", "or", "xor"]): self.below(8) })),
        };
        doc! { operator: { path: operand } }
    }
}
