//! Whatever an operator is given, it answers with valid BSON or with an error, and does not panic.

use bson::{Bson, DateTime, Decimal128, Document, RawDocument, doc};
use rand::RngExt;
use shardine_query::Pipeline;
use shardine_wire::validate;

use crate::generator::{Generator, raw};

/// Operators that take a list, by its length.
const LISTED: [&str; 3] = [
    "$abs $ceil $floor $round $exp $sqrt $ln $log10 $toInt $toLong $toDouble $toDecimal $toString $toDate $toLower \
     $week $isoWeek $arrayToObject $objectToArray $reverseArray $sum $stdDevPop $sin $acos $atanh $cosh $asinh $sigmoid $bitNot \
     $toArray $toUUID $binarySize $isoWeekYear",
    "$add $subtract $multiply $divide $mod $pow $log $round $trunc $arrayElemAt $slice $split $setUnion $mergeObjects \
     $atan2 $bitXor $similarityCosine",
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
    expressions.extend([
        doc! {"$dateDiff": {"startDate": "$a", "endDate": "$b", "unit": "minute", "timezone": "Europe/Paris"}},
        doc! {"$dateFromParts": {"year": 1, "day": "$a", "second": "$b", "timezone": "Europe/Paris"}},
        doc! {"$regexFindAll": {"input": {"$concat": ["é", "$a"]}, "regex": r"a\K|(\C)"}},
        doc! {"$sortArray": {"input": "$a", "sortBy": {"a.0": -1}}},
        doc! {"$convert": {"input": "$a", "to": "binData", "format": "hex"}},
        doc! {"$deserializeEJSON": {"input": {"$serializeEJSON": {"input": "$a"}}}},
    ]);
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

#[test]
fn reading_a_date_survives_any_text() {
    const PIECES: [&str; 22] = [
        "2021", "07", "4", "99999", "-", "+", "/", ".", ":", " ", "T", "W", "@", "Z", "GMT", "jul", "sun", "pm", "th",
        "é", "(", "0",
    ];
    let mut generator = Generator::new(1);
    let read = |format: &str| doc! {"$dateFromString": {"dateString": "$a", "format": format, "onError": null}};
    let any = doc! {"$dateFromString": {"dateString": "$a", "onError": null}};
    let stage = doc! {"$replaceWith": {"v": {"$ifNull": [any, read("%Y %j%z"), read("%G-%V%Z")]}}};
    let inputs: Vec<_> = (0..20_000)
        .map(|index| doc! {"a": (0..index % 9).map(|_| generator.pick(&PIECES)).collect::<String>()})
        .collect();
    assert!(run(&[stage], &inputs).iter().any(|output| output.get_datetime("v").is_ok()));
}

/// A sliding window merges partial values, as the router does those of the shards.
#[test]
fn a_sliding_window_gives_what_a_group_of_its_documents_does() {
    let mut generator = Generator::new(2);
    let inputs: Vec<_> = (0..24).map(|t| doc! {"t": t, "x": generator.value(0, true)}).collect();
    let mut accumulators = Vec::from(
        ["$sum", "$avg", "$min", "$max", "$first", "$last", "$push", "$addToSet"].map(|name| doc! {name: "$x"}),
    );
    accumulators.extend(["$firstN", "$lastN", "$minN", "$maxN"].map(|name| doc! {name: {"input": "$x", "n": 3}}));
    accumulators
        .extend(["$topN", "$bottomN"].map(|name| doc! {name: {"output": "$t", "n": 2, "sortBy": {"x": 1, "t": -1}}}));
    accumulators.push(doc! {"$percentile": {"input": "$x", "p": [0.1, 0.5, 1], "method": "approximate"}});
    for accumulator in accumulators {
        for (lower, upper) in [(-1, 0), (-5, 2), (0, 30), (-30, 0)] {
            let mut function = accumulator.clone();
            function.insert("window", doc! {"documents": [lower, upper]});
            let windows = run(&[doc! {"$setWindowFields": {"sortBy": {"t": 1}, "output": {"v": &function}}}], &inputs);
            assert_eq!(windows.len(), inputs.len());
            for (t, window) in (0..).zip(windows) {
                let members = doc! {"$match": {"t": {"$gte": t + lower, "$lte": t + upper}}};
                let group = run(&[members, doc! {"$group": {"_id": 0, "v": &accumulator}}], &inputs);
                assert_eq!(raw(&doc! {"v": window.get("v")}), raw(&doc! {"v": group[0].get("v")}), "{function} at {t}");
            }
        }
    }
}

fn run(stages: &[Document], inputs: &[Document]) -> Vec<Document> {
    let stages: Vec<_> = stages.iter().map(|stage| raw(stage).into()).collect();
    let mut pipeline = Pipeline::from_client(&stages, &Default::default()).unwrap();
    let mut outputs = Vec::new();
    let mut sink = |output: &RawDocument| {
        outputs.push(output.try_into().unwrap());
        Ok(())
    };
    inputs.iter().for_each(|input| pipeline.push(&raw(input), &mut sink).unwrap());
    pipeline.finish(&mut sink).unwrap();
    outputs
}
