//! The shortest way between two points of the sphere.

use super::vector::Vector;

/// Things this close, in radians, touch. It is under a millimetre on the Earth, and far above rounding errors.
pub(super) const TOUCH: f64 = 1e-10;

#[derive(Clone, Copy, Debug)]
pub(super) struct Arc {
    pub start: Vector,
    pub end: Vector,
    /// The pole of its great circle, on its left.
    pub pole: Vector,
}

impl Arc {
    pub fn chain(points: &[Vector]) -> Vec<Arc> {
        // This product is precise even when the ends are close.
        let arc = |&[start, end]: &[Vector; 2]| Arc { start, end, pole: (start + end).cross(end - start).unit() };
        points.array_windows().map(arc).collect()
    }

    pub fn middle(&self) -> Vector {
        (self.start + self.end).unit()
    }

    /// The angle to the nearest point of the arc.
    pub fn angle_to(&self, point: Vector) -> f64 {
        if self.pole.cross(self.start).dot(point) > 0.0 && self.end.cross(self.pole).dot(point) > 0.0 {
            self.pole.dot(point).abs().atan2(self.pole.cross(point).length())
        } else {
            point.angle(self.start).min(point.angle(self.end))
        }
    }

    pub fn touches(&self, point: Vector) -> bool {
        self.pole.dot(point).abs() <= TOUCH && self.angle_to(point) <= TOUCH
    }

    /// Whether each passes from one side of the other to its other side.
    pub fn crosses(&self, other: &Arc) -> bool {
        let sides = [
            -self.pole.dot(other.start),
            self.pole.dot(other.end),
            other.pole.dot(self.start),
            -other.pole.dot(self.end),
        ];
        sides.iter().all(|side| *side > TOUCH) || sides.iter().all(|side| *side < -TOUCH)
    }

    pub fn meets(&self, other: &Arc) -> bool {
        let ends_on = |a: &Arc, b: &Arc| b.touches(a.start) || b.touches(a.end);
        self.crosses(other) || ends_on(self, other) || ends_on(other, self)
    }

    /// The signed area of the triangle that the arc makes with `apex`.
    pub fn area_with(&self, apex: Vector) -> f64 {
        // Differences from the nearer of the apex and its antipode keep the precision of small shapes.
        let origin = if apex.dot(self.start) > 0.0 { apex } else { -apex };
        let volume = apex.dot((self.start - origin).cross(self.end - origin));
        2.0 * volume.atan2((self.start + apex).dot(self.end + apex))
    }

    /// Whether any two cross or begin at one point. A sweep along an axis leaves few pairs to compare.
    pub fn any_collide(arcs: &[Arc]) -> bool {
        // No meridian or parallel is level along this axis.
        let axis = Vector([0.48, 0.6, 0.64]);
        let extent = |arc: &Arc| {
            let (a, b, bulge) = (axis.dot(arc.start), axis.dot(arc.end), 1.0 - (arc.start + arc.end).length() / 2.0);
            (a.min(b) - bulge - TOUCH, a.max(b) + bulge + TOUCH)
        };
        let mut swept: Vec<_> = arcs.iter().map(|arc| (extent(arc), arc)).collect();
        swept.sort_by(|(a, _), (b, _)| a.0.total_cmp(&b.0));
        swept.iter().enumerate().any(|(place, ((_, high), arc))| {
            let mut overlapping = swept[place + 1..].iter().take_while(|((low, _), _)| low <= high);
            overlapping.any(|(_, other)| arc.start == other.start || arc.crosses(other))
        })
    }
}
