//! Expressions. A *safe* one cannot fail, so it does not matter on which documents an optimizer evaluates it.

use bson::{Bson, bson};

use super::data::Generator;

impl Generator<'_> {
    pub fn field(&mut self) -> Bson {
        let path = if self.chance(0.3) { self.pick(&["k", "n", "s"]).to_owned() } else { self.plain_path() };
        format!("${path}").into()
    }

    pub fn predicate(&mut self, depth: u32) -> Bson {
        match self.below(if depth == 0 { 4 } else { 7 }) {
            0..3 => {
                let other = if self.chance(0.7) { bson!({ "$literal": self.value(1) }) } else { self.field() };
                bson!({ self.pick(&["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]): [self.field(), other] })
            }
            3 => bson!({ self.pick(&["$isArray", "$isNumber", "$not"]): [self.field()] }),
            _ => bson!({ self.pick(&["$and", "$or"]): self.several(1, 3, |it| it.predicate(depth - 1)) }),
        }
    }

    pub fn safe_expression(&mut self, depth: u32) -> Bson {
        let inner = |generator: &mut Self| generator.safe_expression(depth - 1);
        match self.below(if depth == 0 { 4 } else { 12 }) {
            0..3 => self.field(),
            3 => bson!({ "$literal": self.value(1) }),
            4 => self.predicate(1),
            5 => bson!({ "$cond": [self.predicate(0), inner(self), inner(self)] }),
            6 => bson!({ "$ifNull": [self.field(), inner(self)] }),
            7 => bson!({ "$type": self.field() }),
            8 => bson!({ self.pick(&["$add", "$subtract", "$multiply"]): ["$n", self.number()] }),
            9 => bson!({ "$concat": ["$s", self.text()] }),
            10 => self.several(0, 3, inner).into(),
            _ => bson!({ "$cmp": [inner(self), inner(self)] }),
        }
    }

    /// Mostly of the type that `usual` gives.
    fn operand(&mut self, usual: fn(&mut Self) -> Bson, field: &str) -> Bson {
        match self.below(10) {
            0 => self.field(),
            1..5 => field.into(),
            _ => bson!({ "$literal": usual(self) }),
        }
    }

    fn numeric(&mut self) -> Bson {
        self.operand(Self::number, "$n")
    }

    fn textual(&mut self) -> Bson {
        self.operand(Self::text, "$s")
    }

    fn dated(&mut self) -> Bson {
        self.operand(Self::date, "$t")
    }

    fn listed(&mut self) -> Bson {
        self.operand(|it| it.several(0, 4, |it| it.value(1)).into(), "$a")
    }

    /// One that may well fail.
    pub fn expression(&mut self) -> Bson {
        match self.below(5) {
            0 => self.arithmetic(),
            1 => self.on_text(),
            2 => self.on_dates(),
            3 => self.on_arrays(),
            _ => {
                let target = self.pick(&["int", "long", "double", "decimal", "bool", "date"]);
                let conversion = bson!({ "$convert": { "input": self.field(), "to": target, "onError": "failed" } });
                let merged = bson!({ "$mergeObjects": [self.field(), { "a": self.field() }] });
                let (pairs, size) = (bson!({ "$objectToArray": self.field() }), bson!({ "$bsonSize": self.field() }));
                self.pick(&[conversion.clone(), conversion, merged, pairs, size])
            }
        }
    }

    fn arithmetic(&mut self) -> Bson {
        let unary =
            ["$abs", "$ceil", "$floor", "$sqrt", "$exp", "$ln", "$trunc", "$round", "$sin", "$atan", "$toString"];
        let binary = ["$add", "$subtract", "$multiply", "$divide", "$mod", "$pow", "$sum", "$avg", "$bitAnd", "$atan2"];
        match self.chance(0.4) {
            true => bson!({ self.pick(&unary): [self.numeric()] }),
            false => bson!({ self.pick(&binary): [self.numeric(), self.numeric()] }),
        }
    }

    fn on_text(&mut self) -> Bson {
        let (text, other) = (self.textual(), self.textual());
        match self.below(7) {
            0 => bson!({ self.pick(&["$toUpper", "$toLower", "$strLenCP", "$strLenBytes", "$binarySize"]): [text] }),
            1 => {
                bson!({ self.pick(&["$concat", "$split", "$indexOfCP", "$indexOfBytes", "$strcasecmp"]): [text, other] })
            }
            2 => bson!({ "$substrCP": [text, self.below(3), self.below(3)] }),
            3 => bson!({ self.pick(&["$trim", "$ltrim", "$rtrim"]): { "input": text, "chars": other } }),
            4 => {
                bson!({ self.pick(&["$replaceOne", "$replaceAll"]): { "input": text, "find": self.pick(&["a", "b", " "]), "replacement": other } })
            }
            _ => {
                let regex = self.pick(&["a", "(a)(x)?", "\\w+", "^", "b*"]);
                bson!({ self.pick(&["$regexMatch", "$regexFind", "$regexFindAll"]): { "input": text, "regex": regex } })
            }
        }
    }

    fn on_dates(&mut self) -> Bson {
        let (date, zone) = (self.dated(), self.pick(&["UTC", "+05:30", "America/New_York", "Australia/Sydney"]));
        let unit = self.pick(&["year", "quarter", "month", "week", "day", "hour", "minute"]);
        let parts = ["$year", "$month", "$dayOfMonth", "$dayOfYear", "$hour", "$week", "$isoWeek", "$dateToParts"];
        match self.below(6) {
            0 | 1 => bson!({ self.pick(&parts): { "date": date, "timezone": zone } }),
            2 => {
                bson!({ "$dateAdd": { "startDate": date, "unit": unit, "amount": self.below(40) - 20, "timezone": zone } })
            }
            3 => bson!({ "$dateDiff": { "startDate": date, "endDate": self.dated(), "unit": unit, "timezone": zone } }),
            4 => {
                bson!({ "$dateTrunc": { "date": date, "unit": unit, "binSize": self.below(3) + 1, "timezone": zone } })
            }
            _ => bson!({ "$dateToString": { "date": date, "format": "%G-%V-%u %j %H:%M:%S.%L %z", "timezone": zone } }),
        }
    }

    fn on_arrays(&mut self) -> Bson {
        let (list, count) = (self.listed(), self.below(6) - 2);
        match self.below(10) {
            0 => {
                bson!({ self.pick(&["$size", "$first", "$last", "$reverseArray", "$anyElementTrue", "$max", "$min"]): [list] })
            }
            1 => bson!({ self.pick(&["$arrayElemAt", "$slice"]): [list, count] }),
            2 => bson!({ self.pick(&["$concatArrays", "$setEquals", "$setIsSubset"]): [list, self.listed()] }),
            // The order within a set is open.
            3 => {
                bson!({ "$size": { self.pick(&["$setUnion", "$setIntersection", "$setDifference"]): [list, self.listed()] } })
            }
            4 => bson!({ "$indexOfArray": [list, { "$literal": self.scalar() }] }),
            5 => bson!({ "$filter": { "input": list, "cond": { "$gt": ["$$this", self.field()] } } }),
            6 => bson!({ "$map": { "input": list, "in": { "x": "$$this.a", "y": self.field() } } }),
            7 => bson!({ "$reduce": { "input": list, "initialValue": [], "in": ["$$value", "$$this"] } }),
            8 => bson!({ self.pick(&["$firstN", "$lastN"]): { "input": list, "n": count } }),
            _ => bson!({ "$zip": { "inputs": [list, self.listed()], "useLongestLength": self.chance(0.5) } }),
        }
    }
}
