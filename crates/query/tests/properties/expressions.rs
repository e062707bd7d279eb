//! Whatever an operator is given, it answers with valid BSON or with an error, and does not panic.

use bson::{Bson, DateTime, Decimal128, doc};
use rand::RngExt;
use shardine_query::Pipeline;
use shardine_wire::validate;

use crate::generator::{Generator, raw};

/// Operators that take a list, by its length.
const LISTED: [&str; 3] = [
    "$abs $ceil $floor $round $exp $sqrt $ln $log10 $toInt $toLong $toDouble $toDecimal $toString $toDate $toLower \
     $week $isoWeek $arrayToObject $objectToArray $reverseArray $sum $stdDevPop",
    "$add $subtract $multiply $divide $mod $pow $log $round $trunc $arrayElemAt $slice $split $setUnion $mergeObjects",
    "$add $sum $avg $stdDevSamp $slice $substrBytes $substrCP $indexOfBytes $indexOfCP $indexOfArray",
];

#[test]
fn operators_survive_any_operands() {
    let mut generator = Generator::new(0);
    generator
        .scalars
        .extend([i64::MIN, i64::MAX, 253_402_207_200_000].map(|millis| DateTime::from_millis(millis).into()));
    for _ in 0..20 {
        generator.scalars.push(Decimal128::from_bytes(generator.random.random()).into());
    }
    let mut expressions = Vec::new();
    for (last, names) in LISTED.iter().enumerate() {
        expressions.extend(names.split(' ').map(|name| doc! {name: &["$a", "$b", "$c"][..=last]}));
    }
    for unit in ["millisecond", "hour", "week", "year"] {
        let date = doc! {"$toDate": "$a"};
        expressions.push(doc! {"$dateAdd": {"startDate": &date, "unit": unit, "amount": "$b"}});
        expressions.push(doc! {"$dateTrunc": {"date": &date, "unit": unit, "binSize": "$b", "timezone": "Asia/Tokyo"}});
    }
    for expression in expressions {
        let mut pipeline =
            Pipeline::new(&[raw(&doc! {"$project": {"v": &expression}}).into()], &Default::default()).unwrap();
        for _ in 0..400 {
            let [a, b, c]: [Bson; 3] = std::array::from_fn(|_| {
                let depth = generator.pick(&[0, 0, 0, 2]);
                generator.value(depth, true)
            });
            let input = doc! {"a": a, "b": b, "c": c};
            let _refusal = pipeline.push(&raw(&input), &mut |output| {
                assert_eq!(validate(output, 10), Ok(()), "{expression} of {input}");
                Ok(())
            });
        }
    }
}
