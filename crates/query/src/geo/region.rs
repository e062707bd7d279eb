//! `$geoWithin` and `$geoIntersects`.

use std::f64::consts::PI;

use bson::raw::RawBsonRef;
use shardine_wire::{Result, bail, error, fields};

use super::geometry::Geometry;
use super::parse::{Place, container, is_pair, members, number, on_sphere, pair};
use super::vector::{Ball, Vector};
use super::{Position, places_in};

#[derive(Debug)]
pub(crate) struct Region(Shape);

#[derive(Debug)]
enum Shape {
    Box([Position; 2]),
    Circle(Ball),
    /// Its last vertex is its first.
    FlatPolygon(Vec<Position>),
    /// A center and an angle.
    Cap(Vector, f64),
    Within(Geometry),
    Intersecting(Geometry),
}

impl Region {
    pub fn parse(operator: &str, operand: RawBsonRef) -> Result<Region> {
        let specifiers = operand.as_document().into_iter().flat_map(fields);
        let specifiers: Vec<_> = specifiers.filter(|(name, _)| *name != "$uniqueDocs").collect();
        let [(specifier, value)] = specifiers[..] else {
            bail!(BadValue, "{operator} takes a document with one shape")
        };
        let is_within = operator != "$geoIntersects";
        Ok(Region(match specifier.as_str() {
            "$geometry" if is_within => match Geometry::parse(value)? {
                geometry if geometry.polygons.is_empty() => bail!(BadValue, "{operator} needs a polygon"),
                geometry => Shape::Within(geometry),
            },
            "$geometry" if is_pair(value) => Shape::Intersecting(Geometry::point(on_sphere(pair(value)?)?)),
            "$geometry" => Shape::Intersecting(Geometry::parse(container(value)?.into())?),
            "$box" if is_within => match members(value)?.take(2).map(pair).collect::<Result<Vec<_>>>()?[..] {
                [[a, b], [x, y]] => Shape::Box([[a.min(x), b.min(y)], [a.max(x), b.max(y)]]),
                _ => bail!(BadValue, "$box takes two corners"),
            },
            "$polygon" if is_within => match members(value)?.map(pair).collect::<Result<Vec<_>>>()?[..] {
                ref vertices @ [first, _, _, ..] => Shape::FlatPolygon([vertices, &[first]].concat()),
                _ => bail!(BadValue, "$polygon takes at least three points"),
            },
            "$center" if is_within => circle(value)
                .map(|(center, radius)| Shape::Circle(Ball { center: Vector::on_plane(center), radius }))?,
            "$centerSphere" if is_within => {
                circle(value).and_then(|(center, angle)| Ok(Shape::Cap(on_sphere(center)?, angle)))?
            }
            _ => bail!(BadValue, "{specifier} is not a shape for {operator}"),
        }))
    }

    /// A value that is no valid place matches nothing.
    pub fn matches(&self, value: RawBsonRef) -> bool {
        places_in(value).any(|place| Place::parse(place).is_ok_and(|place| self.has(place)))
    }

    fn has(&self, place: Place) -> bool {
        match (&self.0, place) {
            (Shape::Box([low, high]), Place::Point([x, y])) => {
                (low[0]..=high[0]).contains(&x) && (low[1]..=high[1]).contains(&y)
            }
            (Shape::Circle(ball), Place::Point(point)) => ball.center.distance(Vector::on_plane(point)) <= ball.radius,
            (Shape::FlatPolygon(vertices), Place::Point(point)) => encloses(vertices, point),
            (Shape::Cap(center, angle), Place::Point(point)) => {
                on_sphere(point).is_ok_and(|point| center.angle(point) <= *angle)
            }
            // Its farthest point from the center is its nearest to the antipode.
            (Shape::Cap(center, angle), Place::Shape(shape)) => PI - shape.angle_to(-*center) <= *angle,
            (Shape::Within(outer), place) => place.on_sphere().is_ok_and(|inner| outer.contains(&inner)),
            (Shape::Intersecting(own), place) => place.on_sphere().is_ok_and(|other| own.intersects(&other)),
            (_, Place::Shape(_)) => false,
        }
    }

    pub(super) fn is_on_sphere(&self) -> bool {
        matches!(self.0, Shape::Cap(..) | Shape::Within(_) | Shape::Intersecting(_))
    }

    pub(super) fn ball(&self) -> Ball {
        match &self.0 {
            Shape::Box(corners) => Ball::around(corners.iter().copied().map(Vector::on_plane)),
            Shape::FlatPolygon(vertices) => Ball::around(vertices.iter().copied().map(Vector::on_plane)),
            Shape::Circle(ball) => *ball,
            Shape::Cap(center, angle) => Ball::cap(*center, *angle),
            Shape::Within(geometry) | Shape::Intersecting(geometry) => geometry.ball(),
        }
    }
}

fn circle(value: RawBsonRef) -> Result<(Position, f64)> {
    let [center, radius] = members(value)?.collect::<Vec<_>>()[..] else {
        bail!(BadValue, "a circle is a center and a radius")
    };
    let radius = number(radius).filter(|radius| *radius >= 0.0);
    Ok((pair(center)?, radius.ok_or_else(|| error!(BadValue, "a radius is a number that is not negative"))?))
}

/// Whether a ray from the point meets an odd number of edges. As in MongoDB, vertices and edges along an axis belong to
/// the polygon, and a slanted edge does if the polygon is on its left.
fn encloses(vertices: &[Position], point @ [x, y]: Position) -> bool {
    let mut is_inside = false;
    for &[start @ [ax, ay], [bx, by]] in vertices.array_windows() {
        let is_between = (ax.min(bx)..=ax.max(bx)).contains(&x) && (ay.min(by)..=ay.max(by)).contains(&y);
        if point == start || is_between && (ax == bx || ay == by) {
            return true;
        }
        is_inside ^= (ay < y) != (by < y) && x <= (y - ay) * (bx - ax) / (by - ay) + ax;
    }
    is_inside
}
