//! Expressions, projections and pipelines: their tables, and the limits that no line of a table could reach.

use bson::raw::{RawDocument, RawDocumentBuf};
use bson::{Bson, doc, rawdoc};
use shardine_query::{Context, Filter, Pipeline, Projection, SplitPipeline};
use shardine_wire::{Code, Doc, Result, field, items};

use crate::{check, decoded, notation, raw};

#[test]
fn expressions_evaluate_as_in_mongodb() {
    check(include_str!("expressions.txt"), |inputs| {
        let stage = rawdoc! {"$replaceWith": inputs[0].clone()}.into();
        Ok(run(Pipeline::new(&[stage], &Default::default())?, &[inputs.get(1).cloned().unwrap_or_default()])?.remove(0))
    });
}

#[test]
fn projections_apply_as_in_mongodb() {
    check(include_str!("projections.txt"), |inputs| {
        let filter =
            inputs.get(2).map_or(Ok(Filter::default()), |filter| Filter::parse(filter, &Default::default()))?;
        Ok(decoded(&Projection::parse(&inputs[0], &Default::default())?.apply(&inputs[1], &filter)?))
    });
}

#[test]
fn pipelines_answer_as_in_mongodb() {
    check(include_str!("pipelines.txt"), |inputs| {
        let pipeline = if let Some(path) = field(&inputs[0], "distinct") {
            let split = SplitPipeline::distinct(Doc::default(), path.as_str().unwrap(), &mut Default::default())?;
            Pipeline::new(&[split.shard_stages, split.router_stages].concat(), &Default::default())?
        } else {
            let stages = items(inputs[0].get_array("run")?).map(|stage| stage.as_document().unwrap().into());
            Pipeline::from_client(&stages.collect::<Vec<_>>(), &Default::default())?
        };
        run(pipeline, &inputs[1..]).map(Bson::Array)
    });
}

fn run(mut pipeline: Pipeline, inputs: &[RawDocumentBuf]) -> Result<Vec<Bson>> {
    let mut outputs = Vec::new();
    let mut sink = |output: &RawDocument| {
        outputs.push(decoded(output));
        Ok(())
    };
    inputs.iter().try_for_each(|input| pipeline.push(input, &mut sink))?;
    pipeline.finish(&mut sink)?;
    Ok(outputs)
}

fn stages(text: &str) -> Vec<Doc> {
    notation::values(text).iter().map(|stage| raw(stage.as_document().unwrap()).into()).collect()
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let cases = [
        ("{$search: {}}", "$search"),
        ("{$set: {a: {$function: {}}}}", "$function"),
        ("{$group: {_id: 1, a: {$accumulator: {}}}}", "$accumulator"),
    ];
    for (stage, name) in cases {
        let error = SplitPipeline::new(&stages(stage), &mut Default::default()).unwrap_err();
        assert_eq!(error.code(), Code::NotImplemented);
        assert!(error.message().contains(name), "{error}");
    }
}

#[test]
fn shards_do_what_they_can() {
    let split = |text| SplitPipeline::new(&stages(text), &mut Default::default()).unwrap();
    let top = split("{$match: {a: 1}} {$sort: {b: 1}} {$match: {c: 1}} {$unset: \"d\"} {$skip: 2} {$limit: 3}");
    let expected = SplitPipeline {
        filter: stages("{$and: [{a: 1}, {c: 1}]}").remove(0),
        sort: stages("{b: 1}").pop(),
        limit: Some(5),
        router_stages: stages("{$skip: 2} {$limit: 3} {$unset: \"d\"}"),
        ..top.clone()
    };
    assert_eq!(top, expected);
    let joined = split(
        "{$lookup: {from: \"c\", localField: \"a\", foreignField: \"b\", as: \"j\"}} {$match: {a: 1, j: 2}} {$count: \"n\"}",
    );
    assert_eq!(joined.filter, stages("{a: 1}")[0]);
    assert_eq!(joined.shard_stages, stages("{$project: {a: true, j: true, _id: false}}"));
    assert!(split("{$match: {}} {$group: {_id: 1, n: {$sum: 1}}}").counts_only);
    assert!(split("{$sort: {a: 1}} {$count: \"n\"}").counts_only);
    assert_eq!(split("{$sort: {a: 1}} {$group: {_id: \"$a\"}}").shard_stages.len(), 1);

    let find = |limit| {
        SplitPipeline::find(Doc::default(), None, Some(Doc::default()), 0, limit, &mut Default::default()).unwrap()
    };
    assert_eq!(find(None), SplitPipeline::default());
    assert_eq!(find(Some(1)).router_stages, stages("{$limit: 1L}"));
}

#[test]
fn a_limit_is_satisfied_once_it_is_reached() {
    let mut pipeline =
        Pipeline::from_client(&stages("{$skip: 1} {$limit: 2} {$count: \"n\"}"), &Default::default()).unwrap();
    for is_satisfied in [false, false, true] {
        pipeline.push(&Doc::default(), &mut |_| Ok(())).unwrap();
        assert_eq!(pipeline.is_satisfied(), is_satisfied);
    }
}

#[test]
fn the_longest_pipeline_and_the_deepest_expression_fit_the_stack() {
    let deep = (0..195).fold(Bson::from("$n"), |inner, _| doc! {"$abs": inner}.into());
    let mut longest = vec![stages("{$count: \"n\"}").remove(0); 999];
    longest.push(raw(&doc! {"$set": {"n": deep}}).into());
    assert_eq!(
        run(Pipeline::from_client(&longest, &Default::default()).unwrap(), &[rawdoc! {}]).unwrap(),
        [doc! {"n": 1}.into()]
    );
    longest[..999].fill(stages("{$unwind: \"$n\"}").remove(0));
    assert_eq!(
        run(Pipeline::from_client(&longest, &Default::default()).unwrap(), &[rawdoc! {"n": [-2]}]).unwrap(),
        [doc! {"n": 2}.into()]
    );
    longest.push(longest[0].clone());
    assert_eq!(SplitPipeline::new(&longest, &mut Default::default()).unwrap_err().code(), Code(7749501));
}

#[test]
fn what_stages_build_is_bounded() {
    let failure = |text: &str, inputs: usize| {
        let (mut context, input) = (Context::default(), rawdoc! {"a": "a".repeat(15 << 20)});
        context.forbids_disk = true;
        let mut pipeline = Pipeline::new(&stages(text), &context).unwrap();
        (0..inputs).try_for_each(|_| pipeline.push(&input, &mut |_| Ok(()))).err().map(|error| error.code())
    };
    let out_of_memory = Some(Code::QueryExceededMemoryLimitNoDiskUseAllowed);
    assert_eq!(failure("{$sort: {b: 1}}", 40), out_of_memory);
    assert_eq!(failure("{$sort: {b: 1}} {$limit: 2}", 40), None);
    assert_eq!(failure("{$group: {_id: 1, all: {$push: \"$$ROOT\"}}}", 40), out_of_memory);
    assert_eq!(failure(&"{$set: {b: \"$$ROOT\", c: \"$$ROOT\"}}".repeat(3), 1), Some(Code::ExceededMemoryLimit));
    let deepen = format!("{{$set: {{b{}: \"$b\"}}}}", ".b".repeat(150));
    assert_eq!(failure(&deepen.repeat(2), 1), Some(Code::Overflow));
}
