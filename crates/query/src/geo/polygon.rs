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
        if Arc::any_collide(&arcs) {
            bail!(BadValue, "a polygon's ring cannot cross itself or repeat a point");
        }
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

    fn is_near(&self, other: &Ring) -> bool {
        self.ball.center.distance(other.ball.center) <= self.ball.radius + other.ball.radius + TOUCH
    }
}

impl Polygon {
    pub fn new(shell: Ring) -> Polygon {
        Polygon { rings: vec![shell] }
    }

    pub fn cut(&mut self, hole: Ring) -> Result<()> {
        let shell = &self.rings[0];
        let touching = hole.arcs.iter().filter(|arc| shell.side_of(arc.start) == Side::Boundary).count();
        let holds =
            |outer: &Ring, inner: &Ring| inner.arcs.iter().any(|arc| outer.side_of(arc.middle()) != Side::Outside);
        let crosses = |ring: &Ring| ring.arcs.iter().any(|arc| hole.arcs.iter().any(|other| arc.crosses(other)));
        let overlaps =
            |other: &Ring| other.is_near(&hole) && (holds(other, &hole) || holds(&hole, other) || crosses(other));
        let is_inside = hole.arcs.iter().all(|arc| shell.side_of(arc.middle()) == Side::Inside) && !crosses(shell);
        if touching > 1 || !is_inside || self.rings[1..].iter().any(overlaps) {
            bail!(BadValue, "a polygon's holes must be inside its first ring, and apart from each other");
        }
        self.rings.push(hole);
        Ok(())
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

    pub fn has_arc(&self, arc: &Arc) -> bool {
        !self.arc_enters(arc, Side::Outside)
    }

    pub fn has_polygon(&self, other: &Polygon) -> bool {
        // With boundaries alone, a hole could not be told from the polygon that fills it.
        let first = other.rings[0].arcs[0];
        let interior = (first.middle() + first.pole * (4.0 * TOUCH)).unit();
        self.has_point(interior)
            && other.arcs().all(|arc| self.has_arc(arc))
            && !self.arcs().any(|arc| other.arc_enters(arc, Side::Inside))
    }

    /// Without crossing an edge, an arc changes sides only at vertices, so one point between each two decides.
    fn arc_enters(&self, arc: &Arc, side: Side) -> bool {
        if self.arcs().any(|edge| edge.crosses(arc)) {
            return true;
        }
        let mut cuts: Vec<_> = self.arcs().map(|edge| edge.start).filter(|vertex| arc.touches(*vertex)).collect();
        cuts.extend([arc.start, arc.end]);
        cuts.sort_by(|a, b| a.distance(arc.start).total_cmp(&b.distance(arc.start)));
        cuts.array_windows().any(|&[a, b]| self.side_of((a + b).unit()) == side)
    }
}
