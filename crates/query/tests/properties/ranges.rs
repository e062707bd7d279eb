//! Sets of ranges, against a model that has one bit for each of a few one-byte keys.

use rand::RngExt;
use shardine_query::{KeyRange, RangeSet};

use crate::generator::Generator;

const KEYS: u8 = 12;

fn bits(contains: impl Fn(u8) -> bool) -> u32 {
    (0..KEYS).filter(|key| contains(*key)).map(|key| 1 << key).sum()
}

fn set_and_model(generator: &mut Generator) -> (RangeSet, u32) {
    let ends: Vec<[u8; 2]> = generator.several(0, 5, |this| [(); 2].map(|()| this.random.random_range(0..=KEYS)));
    let set = ends.iter().map(|&[start, end]| KeyRange { start: vec![start], end: vec![end] }).collect();
    (set, bits(|key| ends.iter().any(|&[start, end]| (start..end).contains(&key))))
}

fn check(set: &RangeSet, model: u32) {
    assert_eq!(bits(|key| set.contains(&[key])), model, "{set:?}");
    assert_eq!(set.is_empty(), model == 0, "{set:?}");
    let ends = set.ranges().iter().flat_map(|range| [&range.start, &range.end]);
    assert!(ends.is_sorted_by(|a, b| a < b), "{set:?} has ranges that are empty, touch or are out of order");
}

#[test]
fn sets_of_ranges_behave_as_sets_of_keys() {
    let mut generator = Generator::new(2);
    for _ in 0..3000 {
        let ((a, a_model), (b, b_model)) = (set_and_model(&mut generator), set_and_model(&mut generator));
        check(&a, a_model);
        check(&a.union(&b), a_model | b_model);
        check(&a.intersect(&b), a_model & b_model);
        check(&a.subtract(&b), a_model & !b_model);
        assert_eq!(a.overlaps(&b), a_model & b_model != 0, "{a:?} and {b:?}");
        assert_eq!(a.covers(&b), b_model & !a_model == 0, "{a:?} and {b:?}");
        assert!(!a.is_all() && RangeSet::all().subtract(&a).union(&a).is_all(), "{a:?}");
    }
}
