//! `$near` and `$nearSphere`, and the same search on behalf of `$geoNear`.

use std::sync::OnceLock;

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Code, Error, Result, bail, error, fields};

use super::parse::{Place, container, geojson_point, is_pair, leading_pair, members, number, on_sphere, pair};
use super::vector::{Ball, Vector};
use super::{Position, for_each_value, places_in};
use crate::lookup;

/// What `$geoNear` expands to: `{key, multiplier, search}`, where `search` has the operators of a legacy `$near`.
pub(crate) const STAGE_OPERATOR: &str = "$_shardineGeoNear";

const EARTH_RADIUS_METERS: f64 = 6_378_100.0;

#[derive(Debug)]
pub struct Near {
    /// `$geoNear` may leave it to the collection's one geospatial index.
    path: OnceLock<Box<str>>,
    pub(super) position: Position,
    pub(super) center: Vector,
    pub(super) unit: Unit,
    least: f64,
    greatest: f64,
    multiplier: f64,
    pub(crate) is_stage: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unit {
    Flat,
    Radians,
    Meters,
}

impl Near {
    pub(crate) fn is_operator(name: &str) -> bool {
        matches!(name, "$near" | "$nearSphere" | "$geoNear")
    }

    /// Reads all the operators on a path, of which the first is this one.
    pub(crate) fn parse(path: Option<&str>, operators: &RawDocument) -> Result<Near> {
        let mut near = Near {
            path: path.map_or_else(OnceLock::new, |path| OnceLock::from(Box::from(path))),
            position: [0.0; 2],
            center: Vector::default(),
            unit: Unit::Flat,
            least: 0.0,
            greatest: f64::INFINITY,
            multiplier: 1.0,
            is_stage: false,
        };
        let mut search = None;
        for (name, value) in fields(operators) {
            match name.as_str() {
                name if Near::is_operator(name) && search.is_none() => search = Some((name, value)),
                name if Near::is_operator(name) => bail!(BadValue, "a filter may search near only one point"),
                "$minDistance" => near.least = distance(value, 16893, 16894)?,
                "$maxDistance" => near.greatest = distance(value, 16895, 16896)?,
                "$uniqueDocs" => {}
                _ => bail!(34413, "{name} cannot stand beside a search near a point"),
            }
        }
        let (name, operand) = search.ok_or_else(|| error!(BadValue, "the search has no point"))?;
        match lookup(container(operand)?, "$geometry") {
            Some(_) if fields(operators).count() > 1 => bail!(BadValue, "with $geometry, distances go inside {name}"),
            Some(_) => near.read_geojson_form(container(operand)?)?,
            None => near.read_point(operand, name == "$nearSphere")?,
        }
        near.center = if near.is_on_sphere() { on_sphere(near.position)? } else { Vector::on_plane(near.position) };
        Ok(near)
    }

    pub(crate) fn parse_stage(operand: RawBsonRef) -> Result<Near> {
        let option = |name| operand.as_document().and_then(|options| lookup(options, name));
        let search = container(option("search").unwrap_or(RawBsonRef::Null))?;
        let near = Near::parse(option("key").and_then(RawBsonRef::as_str), search)?;
        Ok(Near { multiplier: option("multiplier").and_then(number).unwrap_or(1.0), is_stage: true, ..near })
    }

    fn read_geojson_form(&mut self, operand: &RawDocument) -> Result<()> {
        let finite = |value| {
            let limit = number(value).filter(|limit| (0.0..f64::INFINITY).contains(limit));
            limit.ok_or_else(|| error!(BadValue, "a distance must be a finite number that is not negative"))
        };
        for (name, value) in fields(operand) {
            match name.as_str() {
                "$geometry" if is_pair(value) => (self.position, self.unit) = (pair(value)?, Unit::Meters),
                "$geometry" => self.read_point(value, true)?,
                "$minDistance" => self.least = finite(value)?,
                "$maxDistance" => self.greatest = finite(value)?,
                _ => bail!(BadValue, "{name} is not an option of a search near a point"),
            }
        }
        Ok(())
    }

    fn read_point(&mut self, point: RawBsonRef, is_on_sphere: bool) -> Result<()> {
        if !is_pair(point) {
            let object = container(point)?;
            if lookup(object, "type").is_some_and(|kind| kind != RawBsonRef::String("Point")) {
                bail!(BadValue, "a search can be near a point only");
            }
            (self.position, self.unit) = (geojson_point(object)?, Unit::Meters);
            return Ok(());
        }
        self.unit = if is_on_sphere { Unit::Radians } else { Unit::Flat };
        self.position = match members(point)?.collect::<Vec<_>>()[..] {
            [_, _, greatest] => {
                self.greatest = distance(greatest, 2, 18522)?;
                leading_pair(point)?
            }
            _ => pair(point)?,
        };
        Ok(())
    }

    pub fn path(&self) -> Option<&str> {
        self.path.get().map(|path| &**path)
    }

    /// Has no effect if it has a path.
    pub fn default_to(&self, path: &str) {
        self.path.get_or_init(|| path.into());
    }

    pub(super) fn is_on_sphere(&self) -> bool {
        self.unit != Unit::Flat
    }

    /// The distance to the document's nearest place, and that place, if it is within the search's limits.
    pub fn nearest<'a>(&self, document: &'a RawDocument) -> Result<Option<(f64, RawBsonRef<'a>)>> {
        let path = self.path().ok_or_else(|| error!(IndexNotFound, "$geoNear needs a geospatial index"))?;
        let mut nearest: Option<(f64, RawBsonRef)> = None;
        for_each_value(document, path, &mut |value| {
            let measured = places_in(value).filter_map(|place| Some((self.distance_to(place)?, place)));
            nearest = nearest.into_iter().chain(measured).min_by(|a, b| a.0.total_cmp(&b.0));
            Ok(())
        })?;
        Ok(nearest.filter(|(distance, _)| self.admits(*distance, *distance)))
    }

    /// A distance as `$meta` gives it.
    pub fn reported(&self, distance: f64) -> f64 {
        distance * self.multiplier
    }

    fn distance_to(&self, place: RawBsonRef) -> Option<f64> {
        let place = Place::parse(place).ok()?;
        Some(match self.unit {
            Unit::Flat => place.on_plane()?.distance(self.center),
            _ => self.of_angle(place.on_sphere().ok()?.angle_to(self.center)),
        })
    }

    pub(super) fn of_angle(&self, angle: f64) -> f64 {
        let meters = angle * EARTH_RADIUS_METERS;
        // Radians by way of meters, which rounds as MongoDB does.
        if self.unit == Unit::Meters { meters } else { meters / EARTH_RADIUS_METERS }
    }

    /// Whether some distance from `least` to `greatest` is within the search's limits.
    pub(super) fn admits(&self, least: f64, greatest: f64) -> bool {
        least <= self.greatest && greatest >= self.least
    }

    pub(super) fn ball(&self) -> Ball {
        match self.unit {
            Unit::Flat => Ball { center: self.center, radius: self.greatest },
            _ => Ball::cap(self.center, self.greatest / self.of_angle(1.0)),
        }
    }
}

fn distance(value: RawBsonRef, if_mistyped: i32, if_negative: i32) -> Result<f64> {
    match number(value) {
        Some(distance) if distance >= 0.0 => Ok(distance),
        Some(_) => Err(Error::new(Code(if_negative), "a distance cannot be negative or NaN")),
        None => Err(Error::new(Code(if_mistyped), "a distance must be a number")),
    }
}
