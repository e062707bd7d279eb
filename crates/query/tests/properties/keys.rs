//! Keys and hashes agree with the order of values.

use bson::raw::{RawBson, RawBsonRef};
use bson::rawdoc;
use rand::RngExt;
use shardine_query::{Collation, compare, encode_key, hash_value};

use crate::generator::Generator;

fn key(value: RawBsonRef) -> Vec<u8> {
    let mut key = Vec::new();
    encode_key(value, &mut key);
    key
}

fn values() -> Vec<RawBson> {
    let mut generator = Generator::new(1);
    let mut values = generator.scalars.clone();
    for _ in 0..100 {
        let integer = generator.random.random::<i64>() >> generator.random.random_range(0..64);
        values.extend([integer.into(), (integer as f64).into(), generator.value(2, true), generator.value(1, true)]);
    }
    values.into_iter().map(|value| value.try_into().unwrap()).collect()
}

#[test]
fn keys_order_as_values_do_and_none_extends_another() {
    let values = values();
    let keyed: Vec<_> = values.iter().map(RawBson::as_raw_bson_ref).map(|value| (value, key(value))).collect();
    for (a, a_key) in &keyed {
        for (b, b_key) in &keyed {
            assert_eq!(a_key.cmp(b_key), compare(*a, *b), "{a:?} and {b:?}");
            assert!(a_key == b_key || !a_key.starts_with(b_key), "{a:?} extends {b:?}");
        }
    }
}

/// Comparing with a decimal goes through the keys, so the test above says little about decimals.
#[test]
fn decimals_fall_exactly_among_other_numbers() {
    let decimal = |text: &str| RawBsonRef::Decimal128(text.parse().unwrap());
    let ascending: [&[RawBsonRef]; 14] = [
        &[decimal("NaN"), f64::NAN.into()],
        &[decimal("-Infinity"), f64::NEG_INFINITY.into()],
        &[decimal("-9223372036854775808"), i64::MIN.into(), (i64::MIN as f64).into()],
        &[(-0.1).into()],
        &[decimal("-0.1")],
        &[decimal("-0E+5"), 0.into(), (-0.0).into()],
        &[decimal("1E-6000")],
        &[5e-324.into()],
        &[decimal("1.50"), 1.5.into()],
        &[decimal("1.500000000000000000000000000000001")],
        &[decimal("9223372036854775807"), i64::MAX.into()],
        &[decimal("9223372036854775807.5")],
        &[f64::MAX.into()],
        &[decimal("1E+6000")],
    ];
    let ranked =
        || ascending.iter().enumerate().flat_map(|(rank, equal)| equal.iter().map(move |value| (rank, *value)));
    for (a_rank, a) in ranked() {
        for (b_rank, b) in ranked() {
            assert_eq!(key(a).cmp(&key(b)), a_rank.cmp(&b_rank), "{a:?} and {b:?}");
        }
    }
}

#[test]
fn equal_values_hash_alike() {
    let values = values();
    let mut values: Vec<_> = values.iter().map(RawBson::as_raw_bson_ref).collect();
    values.sort_by(|a, b| compare(*a, *b));
    for pair in values.windows(2).filter(|pair| compare(pair[0], pair[1]).is_eq()) {
        assert_eq!(hash_value(pair[0]), hash_value(pair[1]), "{pair:?}");
    }
}

#[test]
fn collated_keys_order_as_values_do_and_none_extends_another() {
    let texts =
        ["", "a", "A", "á", "a\u{301}", "ab", "a b", "a-b", "a\0", "ß", "ss", "10", "9", "ch", "d", "ö", "z", "中"];
    let mut values = values();
    values.truncate(100);
    values.extend(texts.iter().flat_map(|text| [RawBson::from(*text), rawdoc! {"a": [*text, 1]}.into()]));
    let specifications = [
        rawdoc! {"locale": "en", "strength": 1, "numericOrdering": true},
        rawdoc! {"locale": "sv", "strength": 5, "caseFirst": "upper"},
        rawdoc! {"locale": "fr", "strength": 4, "backwards": true, "alternate": "shifted"},
        rawdoc! {"locale": "es@collation=traditional", "strength": 2, "caseLevel": true},
    ];
    for collation in specifications.map(|specification| Collation::parse(&specification).unwrap()) {
        let keyed: Vec<_> =
            values.iter().map(RawBson::as_raw_bson_ref).map(|value| (value, collation.key_of(value))).collect();
        for ((a, a_key), (b, b_key)) in keyed.iter().flat_map(|a| keyed.iter().map(move |b| (a, b))) {
            assert_eq!(a_key.cmp(b_key), collation.compare(*a, *b), "{collation:?}: {a:?} and {b:?}");
            assert!(a_key == b_key || !a_key.starts_with(b_key), "{collation:?}: {a:?} and {b:?}");
        }
    }
}

/// Indexes store these, so a library that changed them would make existing indexes wrong.
#[test]
fn collated_keys_stay_as_they_were_stored() {
    let key =
        |locale: &str| hex::encode(Collation::parse(&rawdoc! {"locale": locale}).unwrap().key_of("Zoë 7中".into()));
    assert_eq!([key("en"), key("zh")], ["405d47330420fa025c0143960701dc0a00", "40d7c1ad04209c4c0143960701dc0a00"]);
}
