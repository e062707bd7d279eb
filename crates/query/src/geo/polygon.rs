//! Polygons on the sphere. A polygon includes its boundary.

use std::f64::consts::TAU;

use shardine_wire::{Result, bail};

use super::arc::{Arc, TOUCH};
use super::vector::{Ball, Vector};

#[derive(Debug)]
pub(super) struct Polygon {
    /// The shell and then the holes.
    rings: Vec<Ring>,
}

/// Encloses what is on its left.
#[derive(Debug)]
pub(super) struct Ring {
    arcs: Vec<Arc>,
    area: f64,
    ball: Ball,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Inside,
    Boundary,
    Outside,
}

impl Ring {
    /// Unless its winding is `strict`, a ring encloses the smaller part of the sphere.
    pub fn new(mut points: Vec<Vector>, strict: bool) -> Result<Ring> {
        if points.is_empty() || points.first() != points.last() {
            bail!(BadValue, "a polygon's ring must end where it begins");
        }
        points.dedup();
        if points.len() < 4 {
            bail!(BadValue, "a polygon's ring needs three different points");
        }
        let mut arcs = Arc::chain(&points);
        // Close to the ring for precision, yet opposite none of its points.
        let apex = (points[0] + Vector([3e-8, 5e-8, 7e-8])).unit();
        let signed: f64 = arcs.iter().map(|arc| arc.area_with(apex)).sum();
        let mut area = signed.rem_euclid(2.0 * TAU);
        if !strict && area > TAU + TOUCH {
            points.reverse();
            (arcs, area) = (Arc::chain(&points), 2.0 * TAU - area);
        }
        let ball = if area < TAU { Ball::around_on_sphere(points.iter().copied()) } else { Ball::WHOLE_SPHERE };
        Ok(Ring { arcs, area, ball })
    }

    fn side_of(&self, point: Vector) -> Side {
        if point.distance(self.ball.center) > self.ball.radius + TOUCH {
            Side::Outside
        } else if self.arcs.iter().any(|arc| arc.touches(point)) {
            Side::Boundary
        // Triangles from the point's antipode add up to the area, less the whole sphere if the point is inside.
        } else if self.arcs.iter().map(|arc| arc.area_with(-point)).sum::<f64>() < self.area - TAU {
            Side::Inside
        } else {
            Side::Outside
        }
    }
}

impl Polygon {
    pub fn new(rings: Vec<Ring>) -> Result<Polygon> {
        // Where each hole touches the shell, which it may do at one point.
        let mut contacts = vec![None; rings.len()];
        let arcs = rings.iter().enumerate().flat_map(|(ring, own)| own.arcs.iter().map(move |arc| (ring, arc)));
        let is_tangled = Arc::any_pair(arcs, |first, second| {
            let ((outer, a), (inner, b)) = if first.0 < second.0 { (first, second) } else { (second, first) };
            let mut touches_again = || *contacts[inner].get_or_insert(b.start) != b.start;
            a.crosses(b)
                || outer == inner && a.start == b.start
                || outer != inner && (a.touches(b.middle()) || outer == 0 && a.touches(b.start) && touches_again())
        });
        if is_tangled {
            bail!(BadValue, "a polygon's rings cannot cross, repeat a point or share an edge");
        }
        // No edges cross, so one point of a ring says where all of it is.
        let is_in = |inner: &Ring, outer: &Ring| outer.side_of(inner.arcs[0].middle()) == Side::Inside;
        let holes = || rings.iter().enumerate().skip(1);
        if !holes().all(|(place, hole)| {
            is_in(hole, &rings[0]) && holes().all(|other| other.0 == place || !is_in(hole, other.1))
        }) {
            bail!(BadValue, "a polygon's holes must be inside its first ring, and outside each other");
        }
        Ok(Polygon { rings })
    }

    pub fn arcs(&self) -> impl Iterator<Item = &Arc> + Clone {
        self.rings.iter().flat_map(|ring| &ring.arcs)
    }

    pub fn is_large(&self) -> bool {
        self.rings[0].area >= TAU
    }

    fn side_of(&self, point: Vector) -> Side {
        let mut in_holes = self.rings[1..].iter().map(|hole| hole.side_of(point));
        match self.rings[0].side_of(point) {
            Side::Inside => match in_holes.find(|side| *side != Side::Outside) {
                None => Side::Inside,
                Some(Side::Inside) => Side::Outside,
                Some(boundary) => boundary,
            },
            side => side,
        }
    }

    pub fn has_point(&self, point: Vector) -> bool {
        self.side_of(point) != Side::Outside
    }

    pub fn has_line(&self, line: &[Arc]) -> bool {
        !self.is_entered(line, |side| side == Side::Outside)
    }

    pub fn has_stretch_of(&self, line: &[Arc]) -> bool {
        self.is_entered(line, |side| side != Side::Outside)
    }

    pub fn has_polygon(&self, other: &Polygon) -> bool {
        // With boundaries alone, a hole could not be told from the polygon that fills it.
        self.has_point(other.inner_point())
            && other.rings.iter().all(|ring| self.has_line(&ring.arcs))
            && !other.is_entered_by_edge_of(self)
    }

    pub fn overlaps(&self, other: &Polygon) -> bool {
        let enters =
            |a: &Polygon, b: &Polygon| b.side_of(a.inner_point()) == Side::Inside || b.is_entered_by_edge_of(a);
        let (a, b) = (self.rings[0].ball, other.rings[0].ball);
        a.center.distance(b.center) <= a.radius + b.radius && (enters(self, other) || enters(other, self))
    }

    fn inner_point(&self) -> Vector {
        let first = self.rings[0].arcs[0];
        (first.middle() + first.pole * (4.0 * TOUCH)).unit()
    }

    fn is_entered_by_edge_of(&self, other: &Polygon) -> bool {
        other.rings.iter().any(|ring| self.is_entered(&ring.arcs, |side| side == Side::Inside))
    }

    /// Whether a stretch of the line is on a side that `is_wanted`, as the inside or the outside must be.
    fn is_entered(&self, line: &[Arc], is_wanted: fn(Side) -> bool) -> bool {
        if !Arc::any_between(self.arcs(), line.iter(), Arc::meets) {
            return is_wanted(self.side_of(line[0].start));
        }
        // Without crossing an edge, an arc changes sides only at vertices, so one point between each two decides.
        let has_wanted_part = |arc: &Arc| {
            let mut cuts: Vec<_> = self.arcs().map(|edge| edge.start).filter(|vertex| arc.touches(*vertex)).collect();
            cuts.extend([arc.start, arc.end]);
            cuts.sort_by(|a, b| a.distance(arc.start).total_cmp(&b.distance(arc.start)));
            cuts.array_windows().any(|&[a, b]| a.distance(b) > 2.0 * TOUCH && is_wanted(self.side_of((a + b).unit())))
        };
        Arc::any_between(self.arcs(), line.iter(), Arc::crosses) || line.iter().any(has_wanted_part)
    }
}
