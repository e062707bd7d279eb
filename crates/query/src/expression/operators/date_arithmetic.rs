//! Operators that move, subtract and truncate dates in a unit of time.

use super::date::{ZONE, check_zone, date, zone_or_return_null};
use super::prelude::*;
use crate::expression::calendar::{Unit, weekday_named};

pub(super) const OPERATORS: &[Operator] = &[
    operator("$dateAdd", ADD, |call| add(call, 1)).prepared(check_unit_and_zone),
    operator("$dateSubtract", ADD, |call| add(call, -1)).prepared(check_unit_and_zone),
    operator("$dateDiff", DIFFERENCE, difference).prepared(check_unit_and_zone),
    operator("$dateTrunc", TRUNCATE, truncate).prepared(check_unit_and_zone),
];

// Every signature has a date, the zone, the unit, an operand, and perhaps the start of the week.
const WEEK_START: (&str, i32) = ("startOfWeek", OPTIONAL);
const ADD: Signature =
    Named(parameters(5166400, 5166401, &[("startDate", 5166402), ZONE, ("unit", 5166402), ("amount", 5166402)]));
const DIFFERENCE: Signature = Named(parameters(
    5166301,
    5166302,
    &[("startDate", 5166303), ZONE, ("unit", 5166305), ("endDate", 5166304), WEEK_START],
));
const TRUNCATE: Signature = Named(parameters(
    5439007,
    5439008,
    &[("date", 5439009), ZONE, ("unit", 5439010), ("binSize", OPTIONAL), WEEK_START],
));

fn check_unit_and_zone(call: &Call) -> Result<Option<Node>> {
    call.constant(2).map(|name| unit(call, name)).transpose()?;
    check_zone(call)
}

fn unit(call: &Call, name: RawBsonRef) -> Result<Unit> {
    Unit::parse(call.string(name, 5439013)?)
}

/// Sunday is zero. `None` if the unit is the week and its start is null.
fn week_start(call: &Call, unit: Unit) -> Result<Option<i64>> {
    if unit != Unit::WEEK || !call.is_given(4) {
        return Ok(Some(0));
    }
    let name = call.value(4)?;
    let Some(name) = name.present() else { return Ok(None) };
    let name = call.string(name, 5439015)?;
    weekday_named(name).map(Some).ok_or_else(|| call.error(5439016, format_args!("knows no day '{name}'")))
}

fn add(call: &Call, sign: i64) -> Result<Value<'static>> {
    let (start, name, amount) = (call.value(0)?, call.value(2)?, call.value(3)?);
    let (start, name, amount) = (or_return_null!(start), or_return_null!(name), or_return_null!(amount));
    let (unit, zone) = (unit(call, name)?, zone_or_return_null!(call));
    let start = date(call, start, 5166403)?;
    let amount = as_i64(amount).ok_or_else(|| call.error(5166405, "takes a whole amount"))?;
    let amount = amount.checked_mul(sign).ok_or_else(|| call.error(6045000, "cannot negate the least int64"))?;
    Ok(unit.add(start, amount, &zone)?.into())
}

fn difference<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (start, name, end) = (call.value(0)?, call.value(2)?, call.value(3)?);
    let (start, name, end) = (or_return_null!(start), or_return_null!(name), or_return_null!(end));
    let unit = unit(call, name)?;
    let Some(week_start) = week_start(call, unit)? else { return Ok(Value::NULL) };
    let zone = zone_or_return_null!(call);
    Ok(unit.between(date(call, start, 5166307)?, date(call, end, 5166307)?, &zone, week_start)?.into())
}

fn truncate<'a>(call: &Call<'a>) -> Result<Value<'a>> {
    let (value, name, size) = (call.value(0)?, call.value(2)?, call.value_or(3, 1)?);
    let (value, name, size) = (or_return_null!(value), or_return_null!(name), or_return_null!(size));
    let unit = unit(call, name)?;
    let size = as_i64(size).ok_or_else(|| call.error(5439017, "takes a whole binSize"))?;
    if size < 1 {
        return Err(call.error(5439018, "takes a positive binSize"));
    }
    let Some(week_start) = week_start(call, unit)? else { return Ok(Value::NULL) };
    let zone = zone_or_return_null!(call);
    Ok(unit.truncate(date(call, value, 5166307)?, size, &zone, week_start)?.into())
}
