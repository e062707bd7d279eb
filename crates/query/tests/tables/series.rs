//! The accumulators that keep several values, and the stages that work along a series.

use bson::Bson;
use bson::raw::{RawDocument, RawDocumentBuf};
use shardine_query::Pipeline;
use shardine_wire::{Result, items};

use crate::{check, decoded};

#[test]
fn accumulators_answer_as_in_mongodb() {
    check(include_str!("accumulators.txt"), run);
}

#[test]
fn series_answer_as_in_mongodb() {
    check(include_str!("series.txt"), run);
}

fn run(inputs: &[RawDocumentBuf]) -> Result<Bson> {
    let stages: Vec<_> = items(inputs[0].get_array("run")?).map(|stage| stage.as_document().unwrap().into()).collect();
    let mut pipeline = Pipeline::from_client(&stages, &Default::default())?;
    let mut outputs = Vec::new();
    let mut sink = |output: &RawDocument| {
        outputs.push(decoded(output));
        Ok(())
    };
    inputs[1..].iter().try_for_each(|input| pipeline.push(input, &mut sink))?;
    pipeline.finish(&mut sink)?;
    Ok(outputs.into())
}
