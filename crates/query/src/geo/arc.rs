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
        if self.pole.cross(self.start).dot(point) > TOUCH / 2.0 && self.end.cross(self.pole).dot(point) > TOUCH / 2.0 {
            point.angle(point - self.pole * self.pole.dot(point))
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

    /// Like [`Arc::any_pair`], with one arc from each side.
    pub fn any_between<'a>(
        ours: impl Iterator<Item = &'a Arc> + Clone,
        theirs: impl Iterator<Item = &'a Arc> + Clone,
        test: fn(&Arc, &Arc) -> bool,
    ) -> bool {
        let has_both = ours.clone().next().and(theirs.clone().next()).is_some();
        let labelled = ours.map(|arc| (true, arc)).chain(theirs.map(|arc| (false, arc)));
        has_both && Arc::any_pair(labelled, |(one, a), (other, b)| one != other && test(a, b))
    }

    /// Whether some two of the arcs, which each have a label, pass a test that only arcs that meet can pass. A sweep
    /// along an axis leaves few pairs to try.
    pub fn any_pair<'a, T: Copy>(
        arcs: impl Iterator<Item = (T, &'a Arc)>,
        mut test: impl FnMut((T, &Arc), (T, &Arc)) -> bool,
    ) -> bool {
        // No meridian or parallel is level along this axis.
        let axis = Vector([0.48, 0.6, 0.64]);
        let extent = |arc: &Arc| {
            let (a, b, bulge) = (axis.dot(arc.start), axis.dot(arc.end), 1.0 - (arc.start + arc.end).length() / 2.0);
            (a.min(b) - bulge - TOUCH, a.max(b) + bulge + TOUCH)
        };
        let mut swept: Vec<_> = arcs.map(|labelled| (extent(labelled.1), labelled)).collect();
        swept.sort_by(|(a, _), (b, _)| a.0.total_cmp(&b.0));
        swept.iter().enumerate().any(|(place, ((_, high), first))| {
            let mut overlapping = swept[place + 1..].iter().take_while(|((low, _), _)| low <= high);
            overlapping.any(|(_, second)| test(*first, *second))
        })
    }
}
