//! The stages that stand for others, most of them for a `$group`.

use bson::raw::{RawArrayBuf, RawBsonRef, cstr};
use bson::rawdoc;
use shardine_wire::{Code, Doc, Error, Result, bail, error, fields, items};

use super::parse::{parts, stage};
use super::{geo_near, series};
use crate::expression::Value;
use crate::expression::builder::Builder;
use crate::{Context, Expression, TypeClass};

/// What a stage stands for, which may be itself.
pub(super) fn expand(stage: &Doc, context: &Context) -> Result<Vec<Doc>> {
    Ok(match parts(stage)? {
        ("$count", name) => count(name)?.into(),
        ("$sortByCount", key) => sort_by_count(key)?.into(),
        ("$bucket", argument) => bucket(argument, context)?.into(),
        ("$geoNear", argument) => geo_near::expand(argument, context)?,
        (name, argument) => series::expand(name, argument, context).unwrap_or_else(|| Ok(vec![stage.clone()]))?,
    })
}

pub(super) fn count(name: RawBsonRef) -> Result<[Doc; 2]> {
    let name = match name.as_str() {
        None => bail!(40156, "$count takes the name of a field"),
        Some("") => bail!(40157, "the field of $count needs a name"),
        Some(name) if name.starts_with('$') => bail!(40158, "the field of $count cannot start with '$'"),
        Some(name) if name.contains('\0') => bail!(40159, "the field of $count cannot have a NUL"),
        Some(name) if name.contains('.') => bail!(40160, "the field of $count cannot have a dot"),
        Some("_id") => bail!(9039800, "the field of $count cannot be _id"),
        Some(name) => name,
    };
    Ok([counting_group(RawBsonRef::Null, name)?, stage("$unset", "_id")?])
}

fn sort_by_count(key: RawBsonRef) -> Result<[Doc; 2]> {
    let (lead, code) = match key {
        RawBsonRef::Document(document) => (fields(document).next().map_or("", |(name, _)| name.as_str()), 40147),
        RawBsonRef::String(path) => (path, 40148),
        _ => ("", 40149),
    };
    if !lead.starts_with('$') {
        return Err(Error::new(Code(code), "$sortByCount takes a $path or an operator"));
    }
    Ok([counting_group(key, "count")?, rawdoc! {"$sort": {"count": -1}}.into()])
}

fn counting_group(key: RawBsonRef, name: &str) -> Result<Doc> {
    let mut group = Builder::default();
    group.append("_id", key)?;
    group.append(name, RawBsonRef::Document(&rawdoc! {"$sum": 1}))?;
    stage("$group", group.finish())
}

/// Whether it is a `$path` or an operator, as the `groupBy` of a bucket must be.
pub(super) fn is_computed(value: RawBsonRef) -> bool {
    let operator = || fields(value.as_document()?).next().map(|(name, _)| name.as_str());
    value.as_str().or_else(operator).is_some_and(|lead| lead.starts_with('$'))
}

fn bucket(argument: RawBsonRef, context: &Context) -> Result<[Doc; 2]> {
    let counting = rawdoc! {"count": {"$sum": 1}};
    let (mut key, mut boundaries, mut default, mut output) = (None, None, None, &*counting);
    for (name, value) in fields(argument.as_document().ok_or_else(|| error!(40201, "$bucket takes a document"))?) {
        match name.as_str() {
            "groupBy" if is_computed(value) => key = Some(value),
            "groupBy" => bail!(40202, "the groupBy of $bucket must be a $path or an operator"),
            "boundaries" => boundaries = Some(parse_boundaries(value, context)?),
            "default" => default = Some(constant(value, 40195, context)?),
            "output" => output = value.as_document().ok_or_else(|| error!(40196, "'output' must be a document"))?,
            _ => bail!(40197, "$bucket has no parameter '{name}'"),
        }
    }
    let (key, boundaries) = key.zip(boundaries).ok_or_else(|| error!(40198, "$bucket needs groupBy and boundaries"))?;
    let literal = |value: &Value| rawdoc! {"$literal": value.or_null()};
    let branch = |[low, high]: &[Value; 2]| {
        let case = rawdoc! {"$and": [{"$gte": [key, literal(low)]}, {"$lt": [key, literal(high)]}]};
        rawdoc! {"case": case, "then": literal(low)}
    };
    let mut switch = rawdoc! {"branches": boundaries.array_windows().map(branch).collect::<RawArrayBuf>()};
    if let Some(default) = &default {
        let order = |boundary: &Value| context.collation.compare(default.or_null(), boundary.or_null());
        if order(&boundaries[0]).is_ge() && order(&boundaries[boundaries.len() - 1]).is_lt() {
            bail!(40199, "the default of $bucket must be outside its boundaries");
        }
        switch.append(cstr!("default"), literal(default));
    }
    let mut group = rawdoc! {"_id": {"$switch": switch}};
    fields(output).for_each(|(name, accumulator)| group.append(name, accumulator));
    Ok([stage("$group", &*group)?, rawdoc! {"$sort": {"_id": 1}}.into()])
}

fn parse_boundaries(given: RawBsonRef, context: &Context) -> Result<Vec<Value<'static>>> {
    let given = given.as_array().ok_or_else(|| error!(40200, "the boundaries of $bucket must be an array"))?;
    let boundaries = items(given).map(|item| constant(item, 40191, context)).collect::<Result<Vec<_>>>()?;
    if boundaries.len() < 2 {
        bail!(40192, "$bucket needs at least two boundaries");
    }
    for [low, high] in boundaries.array_windows().map(|pair| pair.each_ref().map(Value::or_null)) {
        if TypeClass::of(low) != TypeClass::of(high) {
            bail!(40193, "the boundaries of $bucket must be of one type");
        }
        if context.collation.compare(low, high).is_ge() {
            bail!(40194, "the boundaries of $bucket must ascend");
        }
    }
    Ok(boundaries)
}

fn constant(specification: RawBsonRef, code: i32, context: &Context) -> Result<Value<'static>> {
    let expression = Expression::parse(specification, context)?;
    if expression.reads_document() {
        return Err(Error::new(Code(code), "the boundaries and the default of $bucket must be constants"));
    }
    expression.evaluate(&Doc::default()).map(Value::into_owned)
}
