//! Random values, documents, filters and key patterns. They draw on few names and values, so that they often meet.

use bson::oid::ObjectId;
use bson::raw::RawDocumentBuf;
use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, Decimal128, Document, JavaScriptCodeWithScope, Regex, Timestamp, bson, doc};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const NAMES: [&str; 5] = ["a", "a", "b", "b", "0"];
const PATHS: [&str; 10] = ["a", "a", "a", "b", "b", "a.a", "a.b", "a.b", "a.0", "a.b.a"];

pub struct Generator {
    pub random: StdRng,
    pub scalars: Vec<Bson>,
}

pub fn raw(document: &Document) -> RawDocumentBuf {
    document.try_into().unwrap()
}

fn regex(pattern: &str, options: &str) -> Bson {
    Regex { pattern: pattern.try_into().unwrap(), options: options.try_into().unwrap() }.into()
}

/// Every type, with the numbers at which one type stops being able to hold another's values.
fn scalars() -> Vec<Bson> {
    let mut scalars = vec![Bson::MinKey, Bson::Undefined, Bson::Null, Bson::MaxKey, true.into(), false.into()];
    scalars.extend([0, 1, -1, 127, 128, i32::MIN].map(Bson::from));
    scalars.extend([1, 1 << 53, (1 << 53) + 1, i64::MAX, i64::MIN, i64::MIN + 1].map(Bson::Int64));
    let doubles = [0.0, 1.0, 0.1, 1.5, 5e-324, 2f64.powi(53), 2f64.powi(63), f64::MAX, f64::INFINITY, f64::NAN];
    scalars.extend(doubles.into_iter().flat_map(|double| [double, -double]).map(Bson::from));
    let decimals = ["0E+9", "1.00", "0.1", "1.5", "1E-6000", "9223372036854775808", "1E+6000", "Infinity", "NaN"];
    let decimals = decimals.into_iter().flat_map(|decimal| [decimal.to_owned(), format!("-{decimal}")]);
    scalars.extend(decimals.map(|decimal| Bson::from(decimal.parse::<Decimal128>().unwrap())));
    scalars.extend(["", "a", "a\0", "A", "ab", "b", "b\na", "\u{10FFFF}"].map(Bson::from));
    scalars.extend([Bson::Symbol("a".into()), Bson::JavaScriptCode("a".into()), regex("^a", ""), regex("^a", "i")]);
    scalars.extend([1, 2].map(|a| JavaScriptCodeWithScope { code: "a".into(), scope: doc! {"a": a} }.into()));
    scalars.extend([-1, 0, 1].map(|millis| DateTime::from_millis(millis).into()));
    scalars.extend([(1, 2), (2, 1)].map(|(time, increment)| Timestamp { time, increment }.into()));
    scalars.extend([0, 255].map(|byte| ObjectId::from_bytes([byte; 12]).into()));
    for subtype in [BinarySubtype::Generic, BinarySubtype::BinaryOld] {
        scalars.extend([vec![], vec![255], vec![0, 0]].map(|bytes| Binary { subtype, bytes }.into()));
    }
    scalars
}

impl Generator {
    pub fn new(seed: u64) -> Generator {
        Generator { random: StdRng::seed_from_u64(seed), scalars: scalars() }
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).unwrap().clone()
    }

    pub fn several<T, List: FromIterator<T>>(
        &mut self,
        least: usize,
        most: usize,
        item: impl Fn(&mut Self) -> T,
    ) -> List {
        (0..self.random.random_range(least..=most)).map(|_| item(self)).collect()
    }

    pub fn value(&mut self, depth: usize, arrays: bool) -> Bson {
        match self.random.random_range(0..if depth == 0 { 4 } else { 9 }) {
            0 | 1 => self.scalars.choose(&mut self.random).unwrap().clone(),
            2 | 3 => self.random.random_range(0..3).into(),
            4..7 if arrays => Bson::Array(self.several(0, 3, |this| this.value(depth - 1, arrays))),
            _ => self.document(depth - 1, arrays).into(),
        }
    }

    pub fn document(&mut self, depth: usize, arrays: bool) -> Document {
        self.several(0, 4, |this| (this.pick(&NAMES).to_owned(), this.value(depth, arrays)))
    }

    /// Each of up to three paths gets one of `kinds`.
    pub fn pattern(&mut self, kinds: &[Bson]) -> Document {
        self.several(1, 3, |this| (this.pick(&PATHS).to_owned(), this.pick(kinds)))
    }

    /// Some of these are invalid, such as those that compare with undefined.
    pub fn filter(&mut self, depth: usize) -> Document {
        self.several(1, 2, |this| match this.random.random_range(0..5) {
            0 if depth > 0 => {
                let operator = this.pick(&["$and", "$or", "$or", "$nor"]);
                (operator.to_owned(), this.several::<_, Vec<_>>(1, 3, |this| this.filter(depth - 1)).into())
            }
            0 | 1 => (this.pick(&PATHS).to_owned(), this.operand()),
            _ => (this.pick(&PATHS).to_owned(), this.operators(depth).into()),
        })
    }

    fn operand(&mut self) -> Bson {
        let depth = self.pick(&[0, 0, 0, 1]);
        self.value(depth, true)
    }

    fn operators(&mut self, depth: usize) -> Document {
        self.several(1, 2, |this| {
            let (name, operand) = match this.random.random_range(0..if depth == 0 { 8 } else { 12 }) {
                0..4 => (this.pick(&["$eq", "$ne", "$lt", "$lte", "$gt", "$gte"]), this.operand()),
                4 | 5 => (this.pick(&["$in", "$in", "$nin", "$all"]), Bson::Array(this.several(0, 4, Self::operand))),
                6 => ("$exists", bson!(this.random.random::<bool>())),
                7 => ("$regex", regex(this.pick(&["^a", "^ab?", "^a|b", "b", "^"]), this.pick(&["", "", "i", "m"]))),
                8 => (this.pick(&["$not", "$elemMatch", "$elemMatch"]), this.operators(depth - 1).into()),
                9 => ("$elemMatch", this.operators(depth - 1).into()),
                _ => ("$elemMatch", this.filter(depth - 1).into()),
            };
            (name.to_owned(), operand)
        })
    }
}
