//! Bounds lose no match, and a scan within them is in the order that it promises.

use bson::raw::RawDocumentBuf;
use bson::{Bson, Document, doc};
use shardine_query::{Direction, Filter, KeyPattern, Order, Sort, Update, display};

use crate::generator::{Generator, raw};

/// Calls `check` with many patterns, each with a filter, its matches among random documents, and a description.
fn for_each_case(seed: u64, arrays: bool, mut check: impl FnMut(&KeyPattern, &Filter, &[&RawDocumentBuf], &str)) {
    let mut generator = Generator::new(seed);
    let documents: Vec<_> = (0..120).map(|_| raw(&generator.document(3, arrays))).collect();
    for _ in 0..1000 {
        let filter = generator.filter(2);
        let Ok(compiled) = Filter::parse(&raw(&filter), &Default::default()) else { continue };
        let matches: Vec<_> = documents.iter().filter(|document| compiled.matches(document).unwrap()).collect();
        for _ in 0..4 {
            let pattern = generator.pattern(&[1.into(), 1.into(), (-1).into(), (-1).into(), "hashed".into()]);
            if let Ok(parsed) = KeyPattern::parse(&raw(&pattern)) {
                check(&parsed, &compiled, &matches, &format!("{filter} on the key {pattern}"));
            }
        }
    }
}

fn shown(document: &RawDocumentBuf) -> String {
    display(document.into())
}

fn shard_key(pattern: &KeyPattern, document: &RawDocumentBuf) -> Vec<u8> {
    let mut key = Vec::new();
    pattern.shard_key(document, &mut key).unwrap();
    key
}

#[test]
fn every_match_has_its_shard_key_within_the_bounds() {
    let mut bounded = 0;
    for_each_case(4, false, |pattern, filter, matches, case| {
        let (ranges, exact_key) = (pattern.bounds(filter).ranges, pattern.exact_key(filter));
        for document in matches {
            let key = shard_key(pattern, document);
            assert!(ranges.contains(&key), "{case} loses {}", shown(document));
            assert!(exact_key.as_ref().is_none_or(|exact| *exact == key), "{case} misplaces {}", shown(document));
            bounded += usize::from(!ranges.is_all());
        }
    });
    assert!(bounded > 500, "only {bounded} cases had bounds");
}

#[test]
fn an_upsert_creates_the_exact_key_of_its_filter() {
    let update = Update::parse((&raw(&doc! {"$set": {"z": 1}})).into(), None, &Default::default()).unwrap();
    let mut checked = 0;
    for_each_case(5, false, |pattern, filter, _, case| {
        if let (Some(key), Ok(created)) = (pattern.exact_key(filter), update.upsert(filter)) {
            assert_eq!(key, shard_key(pattern, &created), "{case}");
            checked += 1;
        }
    });
    assert!(checked > 20, "only {checked} cases had an exact key");
}

#[test]
fn a_scan_in_the_given_direction_is_sorted() {
    let (mut generator, mut checked) = (Generator::new(6), 0);
    for_each_case(7, false, |pattern, filter, matches, case| {
        let order = generator.pattern(&[1.into(), (-1).into()]);
        let sort = Sort::parse(&raw(&order), &Default::default()).unwrap();
        let access = pattern.access(filter.whole());
        let Some(Order { direction, skipped }) = access.order(&sort, true) else { return };
        let Some(prefix) = access.prefixes(skipped).and_then(|mut prefixes| prefixes.pop()) else { return };
        let mut scanned = matches.to_vec();
        scanned.retain(|document| shard_key(pattern, document).starts_with(&prefix));
        scanned.sort_by_cached_key(|document| shard_key(pattern, document));
        if direction == Direction::Backward {
            scanned.reverse();
        }
        let sort_keys = scanned.iter().map(|document| {
            let mut key = Vec::new();
            sort.write_key(document, &mut key).unwrap();
            key
        });
        assert!(sort_keys.is_sorted(), "{case} is not sorted by {order}");
        checked += usize::from(scanned.len() > 1);
    });
    assert!(checked > 50, "only {checked} cases could be sorted by their key");
}

#[test]
fn a_chunk_bound_encodes_as_the_shard_key_that_it_came_from() {
    let pattern = KeyPattern::parse(&raw(&doc! {"a.b": "hashed", "b": 1})).unwrap();
    for value in Generator::new(8).scalars.into_iter().filter(|value| *value != Bson::Undefined) {
        let document = raw(&doc! {"a": {"b": &value}, "b": &value});
        let bound = pattern.bound_of(&document).unwrap();
        let mut expected = shard_key(&pattern, &document);
        expected.pop_if(|_| value == Bson::MinKey);
        assert_eq!(pattern.encode_bound(&bound).unwrap(), expected, "{value}");
    }
    assert_eq!(pattern.shard_key(&raw(&doc! {"a": [{"b": 1}]}), &mut Vec::new()).unwrap_err().code().0, 61);
}

/// Bounds that took in every key would pass the tests above.
#[test]
fn plain_filters_read_nothing_but_their_matches() {
    let grid = || (0..5).flat_map(|a| (0..5).map(move |b| raw(&doc! {"a": a, "b": b})));
    let cases: [(Document, [usize; 3]); 6] = [
        (doc! {"a": 1, "b": 2}, [2, 2, 2]),
        (doc! {"a": 1, "b": {"$gt": 1, "$lte": 3}}, [1, 1, 2]),
        (doc! {"a": {"$in": [1, 3]}, "b": {"$in": [0, 4]}}, [0, 2, 2]),
        (doc! {"a": {"$gte": 1, "$lt": 3}}, [0, 0, 1]),
        (doc! {"$or": [{"a": 1, "b": 1}, {"a": {"$gt": 3}}]}, [0, 0, 1]),
        (doc! {"a": 2, "$or": [{"b": 0}, {"b": 3}]}, [1, 2, 2]),
    ];
    for pattern in [doc! {"a": 1, "b": 1}, doc! {"a": -1, "b": -1}] {
        let pattern = KeyPattern::parse(&raw(&pattern)).unwrap();
        for (case, field_counts) in &cases {
            let filter = Filter::parse(&raw(case), &Default::default()).unwrap();
            let bounds = pattern.bounds(&filter);
            assert_eq!([bounds.fixed_fields, bounds.point_fields, bounds.bounded_fields], *field_counts, "{case}");
            for document in grid() {
                let is_read = bounds.ranges.contains(&shard_key(&pattern, &document));
                assert_eq!(is_read, filter.matches(&document).unwrap(), "{case} and {}", shown(&document));
            }
        }
    }
}
