//! An index that offers to serve a filter has every match within its bounds, and its keys decode only to the truth.

use bson::raw::RawDocumentBuf;
use bson::{Bson, Document, bson, doc};
use rand::RngExt;
use shardine_query::{Context, Filter, IndexKeys, Indexer, KeyPattern, Shape, display, lookup};

use crate::generator::{Generator, raw};

fn indexer(key: &Document, options: &Document) -> Option<Indexer> {
    Indexer::new(KeyPattern::parse_index(&raw(key)).ok()?, &raw(options)).ok()
}

/// Returns how many matches were found through bounds that leave something out.
fn check_finds(indexer: &Indexer, filter: &Filter, documents: &[RawDocumentBuf], case: &str) -> usize {
    let (mut keys, mut found) = (IndexKeys::default(), 0);
    for document in documents.iter().filter(|document| filter.matches(document).unwrap()) {
        if indexer.keys(document, &mut keys).is_err() {
            continue;
        }
        // Other documents of the index may have had arrays in any field.
        for multikey in [0, 1, 2, u32::MAX].map(|others| keys.shape.multikey | others) {
            for access in indexer.accesses(filter.whole(), multikey, false) {
                let within = keys.iter().filter(|key| access.bounds.ranges.contains(key)).count();
                assert!(
                    within == 1 || within > 1 && access.may_repeat(),
                    "{case} has {within} keys for {}",
                    display(document.into())
                );
                found += usize::from(!access.bounds.ranges.is_all() || indexer.is_selective());
            }
        }
    }
    found
}

/// `define` makes an index's key and options, given the filter that it is tried with.
fn check_kind(seed: u64, define: impl Fn(&mut Generator, &Document) -> (Document, Document)) {
    let (mut generator, mut found) = (Generator::new(seed), 0);
    let documents: Vec<_> = (0..80).map(|_| raw(&generator.document(3, true))).collect();
    for _ in 0..1500 {
        let mut filter = generator.filter(2);
        if generator.random.random_bool(0.2) {
            let (operator, path) =
                (generator.pick(&["$eq", "$lt", "$gte"]), generator.pick(&["$a", "$b", "$a.b", "$a.0"]));
            filter = doc! {"$expr": {operator: [path, {"$literal": generator.value(1, true)}]}};
        }
        let collation = raw(&generator.pick(&[doc! {}, doc! {}, caseless()]));
        let Ok(compiled) = Filter::parse(&raw(&filter), &Context::new(Some(&collation), None).unwrap()) else {
            continue;
        };
        let (key, mut options) = define(&mut generator, &filter);
        options.extend(generator.pick(&[doc! {}, doc! {}, doc! {"collation": caseless()}]));
        let case = format!("{key} with {options}, for {filter} under {}", display((&collation).into()));
        found += indexer(&key, &options).map_or(0, |indexer| check_finds(&indexer, &compiled, &documents, &case));
    }
    assert!(found > 500, "only {found} matches were found through bounds");
}

fn caseless() -> Document {
    doc! {"locale": "en", "strength": 2}
}

fn any_key(generator: &mut Generator) -> Document {
    generator.pattern(&[1.into(), 1.into(), (-1).into(), (-1).into(), "hashed".into()])
}

#[test]
fn an_ordinary_index_finds_every_match() {
    check_kind(3, |generator, _| (any_key(generator), doc! {}));
}

#[test]
fn a_sparse_index_finds_every_match() {
    check_kind(4, |generator, _| (any_key(generator), doc! {"sparse": true}));
}

#[test]
fn a_partial_index_finds_every_match() {
    check_kind(5, |generator, filter| {
        let unrelated = generator.filter(1);
        let condition =
            generator.pick(&[filter.clone(), unrelated, doc! {"a": {"$exists": true}}, doc! {"a.b": {"$gte": 1}}]);
        (any_key(generator), doc! {"partialFilterExpression": condition})
    });
}

#[test]
fn a_wildcard_index_finds_every_match() {
    check_kind(6, |generator, _| {
        generator.pick(&[
            (doc! {"$**": 1}, doc! {}),
            (doc! {"a.$**": -1}, doc! {}),
            (doc! {"b": 1, "a.$**": 1}, doc! {}),
            (doc! {"$**": 1, "b": -1}, doc! {"wildcardProjection": {"b": 0, "a.a": 0}}),
            (doc! {"$**": 1}, doc! {"wildcardProjection": {"a.b": 1}}),
        ])
    });
}

/// Near a pole, the antimeridian, or the corner of the first tiles.
fn position(generator: &mut Generator, spread: f64) -> [f64; 2] {
    let [x, y] = generator.pick(&[[0.0, 0.0], [180.0, 20.0], [30.0, 90.0]]);
    let mut near = |center: f64| center + generator.random.random_range(-spread..spread);
    [(near(x) + 180.0).rem_euclid(360.0) - 180.0, near(y).min(90.0)]
}

fn shape(generator: &mut Generator, spread: f64) -> Bson {
    let [a, b, c] = [(); 3].map(|()| position(generator, spread).to_vec());
    generator.pick(&[
        bson!({"type": "Point", "coordinates": &a}),
        bson!({"type": "LineString", "coordinates": [&a, &b]}),
        bson!({"type": "Polygon", "coordinates": [[&a, &b, &c, &a]]}),
    ])
}

#[test]
fn a_geospatial_index_finds_every_match() {
    let (mut generator, mut found) = (Generator::new(7), 0);
    for spread in [0.001, 3.0, 60.0] {
        let place = |generator: &mut Generator| {
            let (pair, shape) = (position(generator, spread).to_vec(), shape(generator, spread));
            raw(&doc! {"a": generator.pick(&[pair.into(), shape])})
        };
        let documents: Vec<_> = generator.several(30, 30, place);
        for _ in 0..20 {
            let (center, radius) =
                (position(&mut generator, spread).to_vec(), generator.random.random_range(0.0..spread));
            let shape = shape(&mut generator, spread);
            let condition = generator.pick(&[
                doc! {"$geoIntersects": {"$geometry": &shape}},
                doc! {"$geoWithin": {"$geometry": &shape}},
                doc! {"$geoWithin": {"$centerSphere": [&center, radius.to_radians()]}},
                doc! {"$geoWithin": {"$center": [&center, radius]}},
                doc! {"$nearSphere": &center, "$maxDistance": radius.to_radians()},
            ]);
            let Ok(filter) = Filter::parse(&raw(&doc! {"a": &condition}), &Context::default()) else { continue };
            for key in [doc! {"a": "2d"}, doc! {"a": "2dsphere"}] {
                found += check_finds(
                    &indexer(&key, &doc! {}).unwrap(),
                    &filter,
                    &documents,
                    &format!("{key}, for {condition}"),
                );
            }
        }
    }
    assert!(found > 200, "only {found} matches were found through bounds");
}

#[test]
fn a_key_decodes_to_the_very_fields_that_it_came_from() {
    let (mut generator, mut keys, mut decoded) = (Generator::new(8), IndexKeys::default(), 0);
    for _ in 0..6000 {
        let key = doc! {"a": generator.pick(&[1, -1]), "_id": generator.pick(&[1, -1])};
        let indexer = indexer(&key, &generator.pick(&[doc! {}, doc! {"collation": caseless()}])).unwrap();
        let [document, other] =
            [(); 2].map(|()| raw(&doc! {"_id": generator.value(0, false), "a": generator.value(0, false)}));
        let shape = [&other, &document].iter().fold(Shape::default(), |shape, document| {
            indexer.keys(document, &mut keys).unwrap();
            shape.with(keys.shape)
        });
        let mut decoder = indexer.decoder(&["a", "_id"], shape).unwrap();
        if let Some(fields) = decoder.decode(keys.iter().next().unwrap()) {
            assert_eq!(fields.as_bytes(), document.as_bytes(), "{:?} beside {other:?}", lookup(&document, "a"));
            decoded += 1;
        }
    }
    assert!(decoded > 500, "only {decoded} keys were decoded");
}
