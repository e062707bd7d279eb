//! However documents are spread over shards, a split read answers as the whole one does.

use bson::raw::RawDocument;
use bson::{Bson, Document, bson, doc, rawdoc};
use rand::RngExt;
use shardine_query::{Context, Filter, Pipeline, Sort, Sorter, SplitPipeline};
use shardine_wire::Doc;

use crate::generator::{Generator, raw};

#[test]
fn an_aggregation_does_not_depend_on_the_shards() {
    for seed in 0..1500 {
        let mut generator = Generator::new(seed);
        let stages: Vec<Doc> = generator.several(0, 4, |generator| raw(&stage(generator)).into());
        let pieces = pieces(&mut generator);
        let split = SplitPipeline::new(&stages, &mut Default::default()).unwrap();
        assert_eq!(
            run_split(&split, &pieces),
            run_whole(&stages, &pieces.concat()),
            "seed {seed}: {stages:?} {pieces:?}"
        );
    }
}

#[test]
fn spilling_does_not_change_an_aggregation() {
    for seed in 0..300 {
        let mut generator = Generator::new(seed);
        let stages: Vec<Doc> = generator.several(1, 3, |generator| raw(&stage(generator)).into());
        // Enough for more runs than are merged at once.
        let documents = generator.several::<_, Vec<_>>(1, 12, |generator| pieces(generator).concat()).concat();
        let mut tight = Context::default();
        tight.stage_bytes = Some(generator.pick(&[1, 500, 2000]));
        let spilled = drive(Pipeline::from_client(&stages, &tight).unwrap(), &documents);
        assert_eq!(spilled, run_whole(&stages, &documents), "seed {seed}: {stages:?}");
    }
}

#[test]
fn a_find_and_a_distinct_do_not_depend_on_the_shards() {
    let [filter, sort, projection] = [doc! {"b": {"$gt": 0}}, doc! {"a": -1}, doc! {"a": 0}];
    let to_doc = |document: &Document| Doc::from(raw(document));
    for seed in 0..100 {
        let mut generator = Generator::new(seed);
        let (pieces, skip, limit) = (pieces(&mut generator), generator.pick(&[0, 2]), generator.pick(&[1, 3]));
        let stages = [
            doc! {"$match": &filter},
            doc! {"$sort": &sort},
            doc! {"$skip": skip as i64},
            doc! {"$limit": limit as i64},
            doc! {"$project": &projection},
        ];
        let find = SplitPipeline::find(
            to_doc(&filter),
            Some(to_doc(&sort)),
            Some(to_doc(&projection)),
            skip,
            Some(limit),
            &mut Default::default(),
        );
        let whole = run(&stages.each_ref().map(to_doc), &pieces.concat());
        assert_eq!(run_split(&find.unwrap(), &pieces), whole, "seed {seed}");
        let distinct = SplitPipeline::distinct(to_doc(&filter), "list", &mut Default::default()).unwrap();
        assert_eq!(run_split(&distinct, &pieces), run_split(&distinct, &[pieces.concat()]), "seed {seed}");
    }
}

#[test]
fn a_sample_does_not_favour_a_small_shard() {
    let split = SplitPipeline::new(&[rawdoc! {"$sample": {"size": 1}}.into()], &mut Default::default()).unwrap();
    let pieces = [vec![rawdoc! {"lone": true}.into()], vec![Doc::default(); 9]];
    let lone = (0..1000).filter(|_| run_split(&split, &pieces) == pieces[0]).count();
    // A hundred are expected, give or take ten.
    assert!((40..180).contains(&lone), "{lone}");
}

/// No two values are equal and of different types, since either could then stand for both.
fn pieces(generator: &mut Generator) -> Vec<Vec<Doc>> {
    let decimal = Bson::Decimal128("2.25".parse().unwrap());
    let values = [bson!(1), bson!(2), bson!(i64::MAX), bson!(0.1), bson!(-1e17), decimal, bson!("x"), Bson::Null];
    let document = |generator: &mut Generator| {
        let mut document = doc! {
            "a": generator.pick(&values),
            "b": generator.random.random_range(0..3),
            "list": generator.several::<_, Vec<_>>(0, 3, |generator| generator.pick(&values)),
        };
        document.remove(generator.pick(&["a", "b", "list", "none", "none", "none"]));
        Doc::from(raw(&document))
    };
    generator.several(0, 4, |generator| generator.several(0, 6, document))
}

fn stage(generator: &mut Generator) -> Document {
    let name = generator.pick(&["a", "b"]);
    let path = format!("${name}");
    let count = generator.random.random_range(1..5);
    match generator.random.random_range(0..17) {
        0 => doc! {"$match": {name: {"$ne": count}}},
        1 | 2 => doc! {"$sort": {name: generator.pick(&[1, -1])}},
        3 => doc! {"$skip": count},
        4 | 5 => doc! {"$limit": count},
        6 => doc! {"$set": {"a": "$b", "b": "$a"}},
        7 => doc! {"$unwind": "$list"},
        13 => doc! {"$project": {name: generator.pick(&[0, 1])}},
        14 => doc! {"$match": {"list": {"$gt": 1}, "b": {"$lt": count}}},
        15 => doc! {"$set": {"list": "$a"}},
        16 => doc! {"$bucketAuto": {"groupBy": "$b", "buckets": count}},
        8 => doc! {"$count": name},
        9 => doc! {"$sortByCount": path},
        _ => {
            let operators = ["$sum", "$avg", "$min", "$max", "$first", "$last", "$push", "$addToSet", "$stdDevPop"];
            let of_path = doc! {generator.pick(&operators): "$a"};
            let others = [doc! {"$sum": 1}, doc! {"$mergeObjects": "$$ROOT"}];
            let accumulator = if count > 1 { of_path } else { generator.pick(&others) };
            let id = generator.pick(&[Bson::Null, bson!(&path), bson!({"k": &path})]);
            doc! {"$group": {"_id": id, "value": accumulator, "b": {"$count": {}}}}
        }
    }
}

/// A client's stages, as they are written.
fn run_whole(stages: &[Doc], inputs: &[Doc]) -> Vec<Doc> {
    drive(Pipeline::from_client(stages, &Default::default()).unwrap(), inputs)
}

fn run(stages: &[Doc], inputs: &[Doc]) -> Vec<Doc> {
    drive(Pipeline::new(stages, &Default::default()).unwrap(), inputs)
}

fn drive(mut pipeline: Pipeline, inputs: &[Doc]) -> Vec<Doc> {
    let mut outputs = Vec::new();
    let mut sink = |output: &RawDocument| {
        outputs.push(output.into());
        Ok(())
    };
    inputs.iter().for_each(|input| pipeline.push(input, &mut sink).unwrap());
    pipeline.finish(&mut sink).unwrap();
    outputs
}

/// Does what the shards and the router do. Ties go to the earlier piece, as in their concatenation.
fn run_split(split: &SplitPipeline, pieces: &[Vec<Doc>]) -> Vec<Doc> {
    let filter = Filter::parse(&split.filter, &Default::default()).unwrap();
    let sort = Sort::parse(&split.sort.clone().unwrap_or_default(), &Default::default()).unwrap();
    let is_blocking = Pipeline::new(&split.shard_stages, &Default::default()).unwrap().is_blocking();
    assert!(!is_blocking || split.sort.is_none());
    assert!(!split.counts_only || split.shard_stages.is_empty());
    let mut merged = Vec::new();
    for piece in pieces {
        let mut sorter = Sorter::new(split.limit.map(|limit| limit as usize), &Default::default());
        for document in piece.iter().filter(|document| filter.matches(document).unwrap()) {
            let mut key = Vec::new();
            sort.write_key(document, &mut key).unwrap();
            sorter.push(&key, document).unwrap();
        }
        let (mut keys, mut selected) = (Vec::new(), Vec::new());
        let mut keep = |key: &[u8], document: &RawDocument| {
            keys.push(key.to_vec());
            selected.push(Doc::from(document));
            Ok(())
        };
        sorter.finish(&mut keep).unwrap();
        if split.counts_only {
            merged.push((Vec::new(), rawdoc! {"n": selected.len() as i64}.into()));
        } else if is_blocking {
            merged.extend(run(&split.shard_stages, &selected).into_iter().map(|output| (Vec::new(), output)));
        } else {
            for (key, document) in keys.into_iter().zip(selected) {
                merged.extend(run(&split.shard_stages, &[document]).into_iter().map(|output| (key.clone(), output)));
            }
        }
    }
    merged.sort_by(|(a, _), (b, _)| a.cmp(b));
    run(&split.router_stages, &merged.into_iter().map(|(_, document)| document).collect::<Vec<_>>())
}
