//! Random documents and queries, over few enough values that they often meet.

use bson::oid::ObjectId;
use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, Document, Timestamp, bson, doc};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

/// Only `m` holds arrays, since a shard key, a hashed index and two fields of one index cannot.
const PATHS: [&str; 4] = ["a", "b", "c.d", "m"];

pub fn value(rng: &mut StdRng) -> Bson {
    let small = rng.random_range(-2..4);
    match rng.random_range(0..18) {
        0..4 => Bson::Int32(small),
        4 => Bson::Int64(small.into()),
        5 => Bson::Double(f64::from(small) / 2.0),
        6 => Bson::Decimal128(format!("{small}.0").parse().unwrap()),
        7 => [bson!(f64::INFINITY), bson!(-0.0), bson!(i64::MAX), bson!(i64::MIN)].choose(rng).unwrap().clone(),
        8 | 9 => (*["", "a", "a\0", "ab", "b", "é"].choose(rng).unwrap()).into(),
        // Longer than an index keeps, and alike until the end.
        10 | 11 => format!("{}{small}", "a".repeat(1100)).into(),
        12 => Bson::Null,
        13 => Bson::Boolean(small > 0),
        14 => DateTime::from_millis(small.into()).into(),
        15 => bson!({ "x": small }),
        _ => match small {
            ..0 => Binary { subtype: BinarySubtype::Generic, bytes: vec![small as u8] }.into(),
            0 => Timestamp { time: 1, increment: 1 }.into(),
            1 => ObjectId::from_bytes([1; 12]).into(),
            2 => Bson::MinKey,
            _ => Bson::MaxKey,
        },
    }
}

/// A shard key may not be long.
pub fn short_value(rng: &mut StdRng) -> Bson {
    std::iter::repeat_with(|| value(rng)).find(|value| value.as_str().is_none_or(|text| text.len() < 100)).unwrap()
}

fn values(rng: &mut StdRng) -> Vec<Bson> {
    (0..rng.random_range(0..4)).map(|_| value(rng)).collect()
}

/// Each field but `_id` and the unique `u` may be missing.
pub fn document(rng: &mut StdRng, id: i32, scalar: fn(&mut StdRng) -> Bson) -> Document {
    let many = if rng.random_bool(0.7) { values(rng).into() } else { value(rng) };
    let fields = doc! { "a": scalar(rng), "b": scalar(rng), "c": { "d": scalar(rng) }, "m": many };
    let mut document = doc! { "_id": id, "u": format!("{}{id}", "a".repeat(if id % 4 == 0 { 1100 } else { 1 })) };
    document.extend(fields.into_iter().filter(|_| rng.random_bool(0.9)));
    document
}

fn condition(rng: &mut StdRng) -> Document {
    let comparison = *["$gt", "$gte", "$lt", "$lte"].choose(rng).unwrap();
    match rng.random_range(0..14) {
        0..4 => doc! { "$eq": value(rng) },
        4..7 => doc! { comparison: value(rng) },
        7 => doc! { "$gte": rng.random_range(-2..2), "$lt": rng.random_range(0..4) },
        8 | 9 => doc! { "$in": values(rng) },
        10 => doc! { *["$ne", "$eq"].choose(rng).unwrap(): Bson::Null },
        11 => doc! { "$not": condition(rng) },
        12 => doc! { "$nin": values(rng) },
        _ => {
            let others =
                [doc! { "$exists": rng.random::<bool>() }, doc! { "$type": "number" }, doc! { "$regex": "^a" }];
            others.choose(rng).unwrap().clone()
        }
    }
}

pub fn filter(rng: &mut StdRng) -> Document {
    let path = *PATHS.choose(rng).unwrap();
    match rng.random_range(0..12) {
        0 | 1 => doc! { "$or": [filter(rng), filter(rng)] },
        2 => doc! { "$and": [filter(rng), filter(rng)] },
        3 | 4 => doc! { "a": condition(rng), "b": condition(rng) },
        5 => doc! { "m": { "$elemMatch": condition(rng) } },
        6 => doc! { *["u", "_id"].choose(rng).unwrap(): condition(rng) },
        _ => doc! { path: condition(rng) },
    }
}

/// A total order, or none.
pub fn sort(rng: &mut StdRng) -> Document {
    let direction = if rng.random() { 1 } else { -1 };
    match rng.random_range(0..6) {
        0 | 1 => doc! {},
        2 => doc! { "u": direction },
        3 => doc! { "a": direction, "b": -direction, "_id": direction },
        _ => doc! { *PATHS.choose(rng).unwrap(): direction, "_id": direction },
    }
}
