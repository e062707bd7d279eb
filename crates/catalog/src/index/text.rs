//! A text index's definition, in which `weights` lists the text fields and `_fts` and `_ftsx` stand for them all.

use std::collections::BTreeMap;

use bson::raw::{CStr, RawBsonRef, RawDocument, RawDocumentBuf, cstr};
use shardine_query::{KeyPattern, Number, check_field_path, lookup};
use shardine_wire::{Result, bail, fields};

use super::specification::Specification;

const WEIGHT_END: f64 = 100_000.0;

pub(super) fn fill_in(specification: &mut Specification) -> Result<()> {
    let given = specification.get("key").and_then(RawBsonRef::as_document).into_iter().flat_map(fields);
    let (mut key, mut weights, mut was_text) = (RawDocumentBuf::new(), BTreeMap::<&str, i32>::new(), false);
    for (path, kind) in given.filter(|(path, _)| *path != "_ftsx") {
        let is_text = kind.as_str() == Some("text");
        match (is_text, was_text) {
            (false, _) => key.append(path, kind),
            (true, false) if lookup(&key, "_fts").is_some() => bail!(CannotCreateIndex, "text fields must be adjacent"),
            (true, false) => {
                key.append(cstr!("_fts"), "text");
                key.append(cstr!("_ftsx"), 1);
            }
            (true, true) => {}
        }
        weights.extend((is_text && path != "_fts").then_some((path.as_str(), 1)));
        was_text = is_text;
    }
    match specification.get("weights") {
        None => {}
        Some(RawBsonRef::String("$**")) => _ = weights.insert("$**", 1),
        Some(RawBsonRef::Document(given)) => {
            for (path, weight) in fields(given) {
                match Number::of(weight).map(Number::to_f64) {
                    Some(weight @ 1.0..WEIGHT_END) => weights.insert(path.as_str(), weight as i32),
                    _ => bail!(CannotCreateIndex, "the weight of '{path}' must be at least 1 and below {WEIGHT_END}"),
                };
            }
        }
        Some(RawBsonRef::String(_) | RawBsonRef::Array(_)) => bail!(CannotCreateIndex, "weights must be a document"),
        Some(_) => bail!(TypeMismatch, "weights must be a document"),
    }
    if weights.is_empty() || weights.keys().any(|path| *path != "$**" && check_field_path(path).is_err()) {
        bail!(CannotCreateIndex, "a text index needs fields, each a plain path or '$**'");
    }
    let weights = weights.into_iter().map(|(path, weight)| Ok((<&CStr>::try_from(path)?, weight)));
    *specification.entry("weights") = Some(weights.collect::<Result<RawDocumentBuf>>()?.into());
    *specification.entry("key") = Some(key.into());
    specification.entry("default_language").get_or_insert("english".into());
    specification.entry("language_override").get_or_insert("language".into());
    specification.set_version("textIndexVersion", 3)
}

/// The fields that a definition's key stores.
pub(super) fn pattern_of(key: &RawDocument) -> Result<KeyPattern> {
    let is_text = lookup(key, "_fts").is_some();
    KeyPattern::parse_index(&fields(key).filter(|(path, _)| !is_text || *path != "_ftsx").collect::<RawDocumentBuf>())
}
