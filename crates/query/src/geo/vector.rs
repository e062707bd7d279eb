//! Points in space. Those on the sphere have length 1, and those on the plane have no z.

use std::ops::{Add, Mul, Neg, Sub};

use super::Position;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Vector(pub [f64; 3]);

/// Holds a shape, in straight-line distance.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ball {
    pub center: Vector,
    pub radius: f64,
}

impl Vector {
    pub fn on_plane([x, y]: Position) -> Vector {
        Vector([x, y, 0.0])
    }

    pub fn on_sphere(position: Position) -> Vector {
        let [longitude, latitude] = position.map(f64::to_radians);
        Vector([longitude.cos() * latitude.cos(), longitude.sin() * latitude.cos(), latitude.sin()])
    }

    pub fn dot(self, Vector([x, y, z]): Vector) -> f64 {
        self.0[0] * x + self.0[1] * y + self.0[2] * z
    }

    pub fn cross(self, Vector([x, y, z]): Vector) -> Vector {
        let [a, b, c] = self.0;
        Vector([b * z - c * y, c * x - a * z, a * y - b * x])
    }

    pub fn length(self) -> f64 {
        self.dot(self).sqrt()
    }

    /// Zero stays zero.
    pub fn unit(self) -> Vector {
        self * (1.0 / self.length().max(f64::MIN_POSITIVE))
    }

    pub fn distance(self, other: Vector) -> f64 {
        (self - other).length()
    }

    pub fn angle(self, other: Vector) -> f64 {
        self.cross(other).length().atan2(self.dot(other))
    }
}

impl Ball {
    pub const WHOLE_SPHERE: Ball = Ball { center: Vector([0.0; 3]), radius: 1.0 };

    pub fn around(points: impl Iterator<Item = Vector> + Clone) -> Ball {
        let extreme = |pick: fn(f64, f64) -> f64| {
            let both = |a: Vector, b: Vector| Vector(std::array::from_fn(|axis| pick(a.0[axis], b.0[axis])));
            points.clone().reduce(both).unwrap_or_default()
        };
        Ball::centered(extreme(f64::min) * 0.5 + extreme(f64::max) * 0.5, points)
    }

    /// Less than a hemisphere is convex, so then it also holds the arcs between the points.
    pub fn around_on_sphere(points: impl Iterator<Item = Vector> + Clone) -> Ball {
        let ball = Ball::centered(Ball::around(points.clone()).center.unit(), points);
        if ball.radius < 1.4 { ball } else { Ball::WHOLE_SPHERE }
    }

    fn centered(center: Vector, points: impl Iterator<Item = Vector>) -> Ball {
        Ball { center, radius: points.map(|point| point.distance(center)).fold(0.0, f64::max) }
    }

    /// The part of the sphere within `angle` of `center`.
    pub fn cap(center: Vector, angle: f64) -> Ball {
        Ball { center, radius: 2.0 * (angle.min(std::f64::consts::PI) / 2.0).sin() }
    }
}

impl Add for Vector {
    type Output = Vector;

    fn add(self, Vector([x, y, z]): Vector) -> Vector {
        Vector([self.0[0] + x, self.0[1] + y, self.0[2] + z])
    }
}

impl Sub for Vector {
    type Output = Vector;

    fn sub(self, other: Vector) -> Vector {
        self + -other
    }
}

impl Neg for Vector {
    type Output = Vector;

    fn neg(self) -> Vector {
        self * -1.0
    }
}

impl Mul<f64> for Vector {
    type Output = Vector;

    fn mul(self, factor: f64) -> Vector {
        Vector(self.0.map(|coordinate| coordinate * factor))
    }
}
