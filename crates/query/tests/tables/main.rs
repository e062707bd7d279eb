//! Tables of cases that MongoDB 8.3 answered. Each line is a case, `inputs => answer`, and an error is answered by its code.

mod aggregation;
mod notation;
mod series;

use bson::raw::{RawDocument, RawDocumentBuf};
use bson::{Bson, Document, doc};
use shardine_query::{Filter, Sort, Update, check_storable, hash_value, prepare_insert};
use shardine_wire::{Result, field};

#[test]
fn filters_match_as_in_mongodb() {
    check(include_str!("filters.txt"), filter);
}

#[test]
fn updates_apply_as_in_mongodb() {
    check(include_str!("updates.txt"), update);
}

#[test]
fn inserts_are_checked_as_in_mongodb() {
    check(include_str!("inserts.txt"), insert);
}

#[test]
fn documents_sort_as_in_mongodb() {
    check(include_str!("sorts.txt"), sort);
}

#[test]
fn values_hash_as_in_mongodb() {
    check(include_str!("hashes.txt"), |inputs| Ok(hash_value(field(&inputs[0], "a").unwrap()).into()));
}

/// A filter, and the documents that it is tried on.
fn filter(inputs: &[RawDocumentBuf]) -> Result<Bson> {
    let filter = Filter::parse(&inputs[0], &Default::default())?;
    inputs[1..].iter().map(|document| filter.matches(document).map(Bson::from)).collect::<Result<_>>().map(Bson::Array)
}

/// A statement of the `update` command, and the document that it matched unless it is an upsert.
fn update(inputs: &[RawDocumentBuf]) -> Result<Bson> {
    let statement = &inputs[0];
    let filter = field(statement, "q")
        .map_or(Ok(Filter::default()), |q| Filter::parse(q.as_document().unwrap(), &Default::default()))?;
    let array_filters = field(statement, "arrayFilters").map(|filters| filters.as_array().unwrap());
    let update = Update::parse(field(statement, "u").unwrap(), array_filters, &Default::default())?;
    let updated = inputs.get(1).map_or_else(|| update.upsert(&filter), |document| update.apply(document, &filter))?;
    Ok(decoded(&updated))
}

fn insert(inputs: &[RawDocumentBuf]) -> Result<Bson> {
    let prepared = prepare_insert(&inputs[0], false)?;
    let stored = prepared.as_ref().unwrap_or(&inputs[0]);
    check_storable(stored)?;
    Ok(decoded(stored))
}

/// A sort and some documents. The answer lists their positions in sorted order.
fn sort(inputs: &[RawDocumentBuf]) -> Result<Bson> {
    let sort = Sort::parse(&inputs[0], &Default::default())?;
    let mut keyed = Vec::new();
    for (position, document) in (0..).zip(&inputs[1..]) {
        let mut key = Vec::new();
        sort.write_key(document, &mut key)?;
        keyed.push((key, position));
    }
    keyed.sort();
    Ok(keyed.into_iter().map(|(_, position)| Bson::Int32(position)).collect())
}

fn check(table: &str, run: fn(&[RawDocumentBuf]) -> Result<Bson>) {
    let mut failures = Vec::new();
    for case in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (inputs, answer) = case.split_once(" => ").unwrap();
        let inputs: Vec<_> = notation::values(inputs).iter().map(|input| raw(input.as_document().unwrap())).collect();
        let actual = run(&inputs).unwrap_or_else(|error| error.code().0.into());
        // Bytes tell apart what `==` does not: the order of fields, and the sign of zero.
        if raw(&doc! {"": &actual}) != raw(&doc! {"": &notation::values(answer)[0]}) {
            failures.push(format!("{case}\n    but got {actual}"));
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

fn raw(document: &Document) -> RawDocumentBuf {
    document.try_into().unwrap()
}

fn decoded(document: &RawDocument) -> Bson {
    Document::try_from(document).unwrap().into()
}
