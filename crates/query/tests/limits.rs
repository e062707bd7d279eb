//! What the tables cannot hold: inputs at the limits, values that the server makes up, and our own refusals.

use bson::raw::{CString, RawArrayBuf, RawBsonRef, RawDocumentBuf};
use bson::{DateTime, Timestamp, rawdoc};
use shardine_query::{Filter, IndexKeys, Indexer, KeyPattern, Update, check_storable, lookup, prepare_insert};
use shardine_wire::{Code, MAX_STORED_DEPTH, Result, fields};

fn apply(update: RawDocumentBuf, document: RawDocumentBuf) -> Result<RawDocumentBuf> {
    Update::parse((&update).into(), None, &Default::default())?.apply(&document, &Filter::default())
}

fn nested(depth: usize, wrap: impl Fn(RawDocumentBuf) -> RawDocumentBuf) -> RawDocumentBuf {
    (1..depth).fold(rawdoc! {"a": 1}, |inner, _| wrap(inner))
}

fn path(part: &str, parts: usize) -> CString {
    vec![part; parts].join(".").try_into().unwrap()
}

fn single(path: CString, value: RawBsonRef) -> RawDocumentBuf {
    [(path, value)].into_iter().collect()
}

#[test]
fn depth_is_limited_and_the_limit_fits_the_stack() {
    let deep = |depth| nested(depth, |inner| rawdoc! {"a": inner});
    assert_eq!(check_storable(&deep(MAX_STORED_DEPTH)), Ok(()));
    assert_eq!(check_storable(&deep(MAX_STORED_DEPTH + 1)).unwrap_err().code(), Code::Overflow);

    let set = |parts| apply(rawdoc! {"$set": single(path("a", parts), 1.into())}, rawdoc! {});
    assert_eq!(set(MAX_STORED_DEPTH), Ok(deep(MAX_STORED_DEPTH)));
    for parts in [MAX_STORED_DEPTH + 1, 200, 100_000] {
        assert_eq!(set(parts).unwrap_err().code(), Code::Overflow);
    }

    let filter =
        Filter::parse(&nested(100, |inner| rawdoc! {"a": {"$elemMatch": inner}}), &Default::default()).unwrap();
    assert_eq!(filter.matches(&nested(100, |inner| rawdoc! {"a": [inner]})), Ok(true));
}

#[test]
fn an_update_stops_once_its_result_is_too_large() {
    let items: RawArrayBuf = (0..100_000).collect();
    let error = apply(rawdoc! {"$set": {"a.$[]": "x".repeat(1 << 20)}}, rawdoc! {"a": items}).unwrap_err();
    assert_eq!(error.code(), Code::BSONObjectTooLarge);
}

#[test]
fn a_missing_id_is_generated_at_the_front() {
    let document = rawdoc! {"a": 1};
    let replacement = Update::parse((&document).into(), None, &Default::default()).unwrap();
    let operators = Update::parse((&rawdoc! {"$set": {"a": 1}}).into(), None, &Default::default()).unwrap();
    let upserted = [replacement, operators].map(|update| update.upsert(&Filter::default()).unwrap());
    for stored in upserted.into_iter().chain([prepare_insert(&document, false).unwrap().unwrap()]) {
        assert!(fields(&stored).map(|(name, _)| name.as_str()).eq(["_id", "a"]));
        assert!(matches!(lookup(&stored, "_id"), Some(RawBsonRef::ObjectId(_))));
    }
    assert_eq!(prepare_insert(&rawdoc! {"_id": 1, "a": 1}, false), Ok(None));
}

#[test]
fn the_current_time_is_filled_in() {
    let before = DateTime::now();
    let inserted =
        prepare_insert(&rawdoc! {"_id": 1, "first": Timestamp { time: 0, increment: 0 }}, false).unwrap().unwrap();
    let updated = apply(rawdoc! {"$currentDate": {"date": true, "second": {"$type": "timestamp"}}}, inserted).unwrap();
    let first = updated.get_timestamp("first").unwrap();
    assert!(i64::from(first.time) >= before.timestamp_millis() / 1000);
    assert!(updated.get_timestamp("second").unwrap() > first);
    assert!(updated.get_datetime("date").unwrap() >= before);
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let refusals = [(rawdoc! {"$where": "true"}, "$where"), (single(path("0", 17), 1.into()), "numbers in the path")];
    for (filter, name) in refusals {
        let error = Filter::parse(&filter, &Default::default()).unwrap_err();
        assert!(error.code() == Code::NotImplemented && error.message().contains(name), "{error}");
    }
}

#[test]
fn an_index_takes_one_array_and_a_hashed_index_none() {
    let indexer = |key: RawDocumentBuf| Indexer::new(KeyPattern::parse(&key).unwrap(), &rawdoc! {}).unwrap();
    let (compound, document, mut keys) =
        (indexer(rawdoc! {"a": 1, "b": -1}), rawdoc! {"b": [1, 2, 1.0]}, IndexKeys::default());
    compound.keys(&document, &mut keys).unwrap();
    let values: Vec<_> = keys.iter().map(|key| compound.key_values(&document, |own| own == key)).collect();
    assert_eq!(values, [rawdoc! {"a": null, "b": 2}, rawdoc! {"a": null, "b": 1}]);
    assert_eq!(keys.shape.multikey, 0b10);

    let parallel = compound.keys(&rawdoc! {"a": [1], "b": [1]}, &mut keys);
    assert_eq!(parallel.unwrap_err().code(), Code::CannotIndexParallelArrays);
    assert_eq!(indexer(rawdoc! {"b": "hashed"}).keys(&document, &mut keys).unwrap_err().code(), Code(16766));
}
