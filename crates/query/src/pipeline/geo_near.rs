//! `$geoNear`, as a filter and the stages that follow it.

use bson::raw::{CStr, RawBson, RawBsonRef, RawDocument, RawDocumentBuf, cstr};
use bson::rawdoc;
use shardine_wire::{Code, Doc, Error, Result, bail, error, fields};

use crate::geo::{Near, STAGE_OPERATOR};
use crate::path::PATH_PARTS_MAX;
use crate::{Context, Expression, Filter, Number, array_as_document, check_field_path, is_truthy, lookup};

/// A stored document nests no deeper.
const KEY_PARTS_MAX: usize = 180;

pub(super) fn expand(argument: RawBsonRef, context: &Context) -> Result<Vec<Doc>> {
    let options = argument.as_document().or(argument.as_array().map(array_as_document));
    let options = options.ok_or_else(|| error!(10065, "$geoNear takes a document"))?;
    let point = lookup(options, "near").ok_or_else(|| error!(5860400, "$geoNear needs 'near'"))?;
    let point = constant(point, context, 5860402)?;
    if !matches!(point, RawBson::Document(_) | RawBson::Array(_)) {
        bail!(5860401, "the 'near' of $geoNear must be a point");
    }
    let is_spherical = lookup(options, "spherical").is_some_and(is_truthy);
    let mut search = if is_spherical {
        rawdoc! { "$nearSphere": point }
    } else {
        rawdoc! { "$near": point }
    };
    let (mut operand, mut query, mut outputs) = (rawdoc! {}, rawdoc! {}, Vec::new());
    for (name, value) in fields(options) {
        let limit = |code| amount(name, constant(value, context, code)?.as_raw_bson_ref());
        match (name.as_str(), value) {
            ("near" | "spherical" | "uniqueDocs", _) => {}
            ("minDistance", _) => search.append(cstr!("$minDistance"), limit(7555701)?),
            ("maxDistance", _) => search.append(cstr!("$maxDistance"), limit(7555702)?),
            ("distanceMultiplier", _) => operand.append(cstr!("multiplier"), amount(name, value)?),
            ("distanceField", RawBsonRef::String(path)) => _ = outputs.splice(..0, output(path, "geoNearDistance")?),
            ("includeLocs", RawBsonRef::String(path)) => outputs.extend(output(path, "geoNearPoint")?),
            ("distanceField", _) => bail!(16606, "the 'distanceField' of $geoNear must be a string"),
            ("includeLocs", _) => bail!(16607, "the 'includeLocs' of $geoNear must be a string"),
            ("key", RawBsonRef::String(path)) => operand.append(cstr!("key"), key(path)?),
            ("query", RawBsonRef::Document(filter)) => query = checked(filter, context)?.to_owned(),
            ("key" | "query", _) => bail!(TypeMismatch, "the '{name}' of $geoNear has the wrong type"),
            ("limit", _) => bail!(50858, "$geoNear takes no 'limit': follow it with $limit"),
            ("num", _) => bail!(50857, "$geoNear takes no 'num': follow it with $limit"),
            _ => bail!(BadValue, "'{name}' is not an option of $geoNear"),
        }
    }
    operand.append(cstr!("search"), search);
    Near::parse_stage((&operand).into())?;
    query.append(<&CStr>::try_from(STAGE_OPERATOR)?, operand);
    let selecting = [rawdoc! { "$match": query }, rawdoc! { "$sort": crate::Sort::nearest_first() }];
    Ok(selecting.into_iter().map(Doc::from).chain(outputs).collect())
}

fn constant(specification: RawBsonRef, context: &Context, if_not: i32) -> Result<RawBson> {
    let expression = Expression::parse(specification, context)?;
    if expression.reads_document() {
        return Err(Error::new(Code(if_not), "the point and the distances of $geoNear cannot refer to a field"));
    }
    Ok(expression.evaluate(&Doc::default())?.or_null().into())
}

fn amount(name: &CStr, value: RawBsonRef) -> Result<f64> {
    match Number::of(value).map(Number::to_f64) {
        Some(amount) if amount >= 0.0 => Ok(amount),
        Some(_) => bail!(BadValue, "the '{name}' of $geoNear cannot be negative or NaN"),
        None => bail!(TypeMismatch, "the '{name}' of $geoNear must be a number"),
    }
}

fn as_name(path: &str) -> Result<&CStr> {
    check_field_path(path)?;
    <&CStr>::try_from(path).map_err(|_| error!(16411, "a field path cannot have a NUL"))
}

fn key(path: &str) -> Result<&str> {
    if path.is_empty() {
        bail!(BadValue, "the 'key' of $geoNear cannot be empty");
    }
    if as_name(path)?.as_str().split('.').count() > KEY_PARTS_MAX {
        bail!(5729100, "the 'key' of $geoNear may have at most {KEY_PARTS_MAX} parts");
    }
    Ok(path)
}

/// Unlike `$set`, it replaces an array that is on the way.
fn output(path: &str, metadata: &str) -> Result<Vec<Doc>> {
    let set = |path, value| Ok(rawdoc! { "$set": RawDocumentBuf::from_iter([(as_name(path)?, value)]) }.into());
    if as_name(path)?.as_str().split('.').count() == PATH_PARTS_MAX {
        bail!(5984700, "the path of an output of $geoNear must have fewer than {PATH_PARTS_MAX} parts");
    }
    let parents = path.match_indices('.').map(|(dot, _)| &path[..dot]).map(|parent| {
        let old = format!("${parent}");
        set(parent, rawdoc! { "$cond": [{ "$isArray": old.as_str() }, "$$REMOVE", old.as_str()] })
    });
    parents.chain([set(path, rawdoc! { "$meta": metadata })]).collect()
}

fn checked<'a>(filter: &'a RawDocument, context: &Context) -> Result<&'a RawDocument> {
    Filter::parse(filter, context)?.check_self_contained().map(|()| filter)
}
