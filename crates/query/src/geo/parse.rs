//! Reads and validates GeoJSON and pairs of coordinates.

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Result, bail, error, fields, items};

use super::Position;
use super::arc::Arc;
use super::geometry::Geometry;
use super::polygon::{Polygon, Ring};
use super::vector::Vector;
use crate::{Number, array_as_document, display, is_number, lookup};

/// A place in a document.
pub(super) enum Place {
    /// A point of either notation serves on the plane, and on the sphere if it is a longitude and a latitude.
    Point(Position),
    Shape(Geometry),
}

impl Place {
    pub fn parse(value: RawBsonRef) -> Result<Place> {
        let object = container(value)?;
        if is_pair(value) {
            return leading_pair(value).map(Place::Point);
        }
        if lookup(object, "type") == Some(RawBsonRef::String("Point")) {
            return geojson_point(object).map(Place::Point);
        }
        match Geometry::parse(value)? {
            geometry if geometry.has_strict_winding => bail!(BadValue, "only a query may have a strict winding"),
            geometry => Ok(Place::Shape(geometry)),
        }
    }

    pub fn on_plane(&self) -> Option<Vector> {
        if let Place::Point(position) = self { Some(Vector::on_plane(*position)) } else { None }
    }

    pub fn on_sphere(self) -> Result<Geometry> {
        match self {
            Place::Point(position) => on_sphere(position).map(Geometry::point),
            Place::Shape(geometry) => Ok(geometry),
        }
    }
}

pub(super) fn number(value: RawBsonRef) -> Option<f64> {
    Number::of(value).map(Number::to_f64)
}

/// The legacy notation takes a document wherever it takes an array.
pub(super) fn container(value: RawBsonRef<'_>) -> Result<&RawDocument> {
    let container = value.as_document().or(value.as_array().map(array_as_document));
    container.ok_or_else(|| error!(BadValue, "{} is neither coordinates nor GeoJSON", display(value)))
}

pub(super) fn members(value: RawBsonRef<'_>) -> Result<impl Iterator<Item = RawBsonRef<'_>>> {
    Ok(fields(container(value)?).map(|(_, member)| member))
}

/// Whether it is meant as coordinates rather than as GeoJSON.
pub(super) fn is_pair(value: RawBsonRef) -> bool {
    value.as_array().is_some() || members(value).is_ok_and(|mut members| members.next().is_some_and(is_number))
}

/// The first two members. Others, such as an altitude, are ignored.
pub(super) fn leading_pair(value: RawBsonRef) -> Result<Position> {
    let mut coordinates = members(value)?.map(number);
    match (coordinates.next().flatten(), coordinates.next().flatten()) {
        (Some(x), Some(y)) if x.is_finite() && y.is_finite() => Ok([x, y]),
        _ => bail!(BadValue, "the point {} does not begin with two finite numbers", display(value)),
    }
}

pub(super) fn pair(value: RawBsonRef) -> Result<Position> {
    if members(value)?.count() > 2 {
        bail!(BadValue, "the point {} has more than two coordinates", display(value));
    }
    leading_pair(value)
}

pub(super) fn on_sphere(position: Position) -> Result<Vector> {
    check_degrees(position).map(Vector::on_sphere)
}

fn check_degrees(position @ [longitude, latitude]: Position) -> Result<Position> {
    if longitude.abs() > 180.0 || latitude.abs() > 90.0 {
        bail!(BadValue, "{position:?} is not a longitude and a latitude");
    }
    Ok(position)
}

pub(super) fn geojson_point(object: &RawDocument) -> Result<Position> {
    has_strict_winding(object, false)?;
    check_degrees(leading_pair(coordinates(object))?)
}

fn coordinates(object: &RawDocument) -> RawBsonRef<'_> {
    lookup(object, "coordinates").unwrap_or(RawBsonRef::Null)
}

fn has_strict_winding(object: &RawDocument, is_allowed: bool) -> Result<bool> {
    let Some(system) = lookup(object, "crs") else { return Ok(false) };
    let named = system.as_document().filter(|system| lookup(system, "type") == Some(RawBsonRef::String("name")));
    match named.and_then(|system| lookup(lookup(system, "properties")?.as_document()?, "name")?.as_str()) {
        Some("EPSG:4326" | "urn:ogc:def:crs:OGC:1.3:CRS84") => Ok(false),
        Some("urn:x-mongodb:crs:strictwinding:EPSG:4326") if is_allowed => Ok(true),
        _ => bail!(BadValue, "{} is not a coordinate system for this geometry", display(system)),
    }
}

fn list(value: RawBsonRef<'_>) -> Result<impl Iterator<Item = RawBsonRef<'_>>> {
    let array = value.as_array().filter(|array| !array.is_empty());
    array.map(items).ok_or_else(|| error!(BadValue, "GeoJSON needs an array with items, not {}", display(value)))
}

fn points(value: RawBsonRef) -> Result<Vec<Vector>> {
    list(value)?.map(|point| list(point).and_then(|_| on_sphere(leading_pair(point)?))).collect()
}

fn line(value: RawBsonRef) -> Result<Vec<Arc>> {
    let mut points = points(value)?;
    points.dedup();
    if points.len() < 2 {
        bail!(BadValue, "a line needs two different points");
    }
    Ok(Arc::chain(&points))
}

fn polygon(value: RawBsonRef, strict: bool) -> Result<Polygon> {
    let rings = list(value)?.map(|ring| Ring::new(points(ring)?, strict)).collect::<Result<Vec<_>>>()?;
    if strict && rings.len() > 1 {
        bail!(BadValue, "a polygon with a strict winding cannot have holes");
    }
    Polygon::new(rings)
}

impl Geometry {
    pub fn parse(value: RawBsonRef) -> Result<Geometry> {
        let (object, mut geometry) = (container(value)?, Geometry::default());
        if lookup(object, "type") == Some(RawBsonRef::String("GeometryCollection")) {
            for part in list(lookup(object, "geometries").unwrap_or(RawBsonRef::Null))? {
                geometry.add(container(part)?)?;
            }
        } else {
            geometry.add(object)?;
        }
        Ok(geometry)
    }

    fn add(&mut self, object: &RawDocument) -> Result<()> {
        let (kind, coordinates) = (lookup(object, "type").and_then(RawBsonRef::as_str), coordinates(object));
        let strict = has_strict_winding(object, kind == Some("Polygon"))?;
        self.has_strict_winding |= strict;
        match kind {
            Some("Point") => self.points.push(Vector::on_sphere(geojson_point(object)?)),
            Some("MultiPoint") => self.points.extend(points(coordinates)?),
            Some("LineString") => self.lines.push(line(coordinates)?),
            Some("MultiLineString") => self.lines.extend(list(coordinates)?.map(line).collect::<Result<Vec<_>>>()?),
            Some("Polygon") => self.polygons.push(polygon(coordinates, strict)?),
            Some("MultiPolygon") => {
                self.polygons.extend(list(coordinates)?.map(|one| polygon(one, false)).collect::<Result<Vec<_>>>()?)
            }
            _ => bail!(BadValue, "{} has no type of GeoJSON that can stand here", display(object.into())),
        }
        Ok(())
    }
}
