//! Any GeoJSON object, as its points, lines and polygons, and how two of them relate.

use super::arc::{Arc, TOUCH};
use super::polygon::Polygon;
use super::vector::{Ball, Vector};

#[derive(Debug, Default)]
pub(super) struct Geometry {
    pub points: Vec<Vector>,
    pub lines: Vec<Vec<Arc>>,
    pub polygons: Vec<Polygon>,
    /// Its rings say by their direction which side they enclose. Only a query may.
    pub has_strict_winding: bool,
}

impl Geometry {
    pub fn point(point: Vector) -> Geometry {
        Geometry { points: vec![point], ..Geometry::default() }
    }

    fn arcs(&self) -> impl Iterator<Item = &Arc> + Clone {
        self.lines.iter().flatten().chain(self.polygons.iter().flat_map(Polygon::arcs))
    }

    pub fn ball(&self) -> Ball {
        if self.polygons.iter().any(Polygon::is_large) {
            return Ball::WHOLE_SPHERE;
        }
        Ball::around_on_sphere(self.points.iter().copied().chain(self.arcs().flat_map(|arc| [arc.start, arc.end])))
    }

    /// The angle to its nearest point.
    pub fn angle_to(&self, point: Vector) -> f64 {
        if self.polygons.iter().any(|polygon| polygon.has_point(point)) {
            return 0.0;
        }
        let to_points = self.points.iter().map(|own| point.angle(*own));
        to_points.chain(self.arcs().map(|arc| arc.angle_to(point))).fold(f64::INFINITY, f64::min)
    }

    /// Whether each part of `other` is within one of these polygons.
    pub fn contains(&self, other: &Geometry) -> bool {
        let in_one = |test: &dyn Fn(&Polygon) -> bool| self.polygons.iter().any(test);
        other.points.iter().all(|point| in_one(&|polygon| polygon.has_point(*point)))
            && other.lines.iter().all(|line| in_one(&|polygon| polygon.has_line(line)))
            && other.polygons.iter().all(|inner| in_one(&|polygon| polygon.has_polygon(inner)))
    }

    /// As in MongoDB, a polygon must share a stretch with a line, and an area with another polygon.
    pub fn intersects(&self, other: &Geometry) -> bool {
        self.has_point_or_line_on(other)
            || other.has_point_or_line_on(self)
            || Arc::any_between(self.lines.iter().flatten(), other.lines.iter().flatten(), Arc::meets)
            || self.polygons.iter().any(|polygon| other.polygons.iter().any(|theirs| polygon.overlaps(theirs)))
    }

    fn has_point_or_line_on(&self, other: &Geometry) -> bool {
        let is_on_other = |point: &Vector| {
            other.points.iter().any(|theirs| theirs.distance(*point) <= TOUCH)
                || other.lines.iter().flatten().any(|arc| arc.touches(*point))
                || other.polygons.iter().any(|polygon| polygon.has_point(*point))
        };
        self.points.iter().any(is_on_other)
            || self.lines.iter().any(|line| other.polygons.iter().any(|polygon| polygon.has_stretch_of(line)))
    }
}
