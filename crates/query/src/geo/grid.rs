//! How geospatial indexes turn places into keys. **This is a stored format.**
//!
//! A `2d` index halves a square along both axes, 30 times over. A `2dsphere` index halves the cube around the sphere
//! along all three, 20 times, so it has no poles and no seam. A tile's number is the choices that lead to it, a one,
//! and zeros, so the tiles within it have the numbers around its own. A point has the key of the smallest tile that
//! holds it, and any other shape those of a few tiles that cover it.

use bson::raw::{RawArray, RawBsonRef, RawDocument};
use shardine_wire::{Result, bail, error};
use xxhash_rust::xxh64::xxh64;

use super::near::Unit;
use super::parse::{Place, leading_pair, members, number};
use super::vector::{Ball, Vector};
use super::{Near, Region, for_each_value};
use crate::{Collation, KeyRange, RangeSet, display, is_number};

/// Begins a tile's key. No value's key begins with it.
const TAG: u8 = 0xE0;
/// More tiles fit a shape better, and cost more entries or more seeks.
const STORED_TILES_MAX: usize = 8;
const SEARCHED_TILES_MAX: usize = 24;
/// Outweighs rounding, and the distance at which things touch, as a part of the grid's width.
const SLACK: f64 = 1e-9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Grid {
    Flat { min: f64, max: f64 },
    Sphere,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tile {
    level: u32,
    choices: u64,
}

impl Grid {
    fn axes(self) -> u32 {
        if self == Grid::Sphere { 3 } else { 2 }
    }

    fn levels(self) -> u32 {
        60 / self.axes()
    }

    fn limits(self) -> (f64, f64) {
        if let Grid::Flat { min, max } = self { (min, max) } else { (-1.0, 1.0) }
    }

    /// The keys of the places at a path. If they must be `distinct`, places that share a tile do not share a key.
    pub fn keys(self, document: &RawDocument, path: &str, distinct: bool) -> Result<Vec<Vec<u8>>> {
        let mut keys = Vec::new();
        for_each_value(document, path, &mut |value| {
            for (tile, place) in if self == Grid::Sphere { self.sphere_tiles(value)? } else { self.flat_tiles(value)? }
            {
                let mut key = key_of(self.numbers(tile).1);
                if distinct {
                    key.extend(xxh64(&Collation::default().key_of(place), 0).to_be_bytes());
                }
                keys.push(key);
            }
            Ok(())
        })?;
        Ok(keys)
    }

    /// As in MongoDB, an array here is one pair of coordinates, and not a list of places.
    fn sphere_tiles(self, place: RawBsonRef<'_>) -> Result<Vec<(Tile, RawBsonRef<'_>)>> {
        if matches!(place, RawBsonRef::Null | RawBsonRef::Undefined) || place.as_array().is_some_and(RawArray::is_empty)
        {
            return Ok(Vec::new());
        }
        let geometry = Place::parse(place).and_then(Place::on_sphere);
        let geometry = geometry.map_err(|cause| error!(16755, "cannot index the place: {}", cause.message()))?;
        let tiles = match geometry.lines.is_empty() && geometry.polygons.is_empty() {
            true => geometry.points.iter().map(|point| self.tile_at(*point)).collect(),
            false => self.cover(geometry.ball(), true, STORED_TILES_MAX),
        };
        Ok(tiles.into_iter().map(|tile| (tile, place)).collect())
    }

    fn flat_tiles(self, value: RawBsonRef<'_>) -> Result<Vec<(Tile, RawBsonRef<'_>)>> {
        let places: Vec<_> = members(value).into_iter().flatten().collect();
        let places = if places.first().copied().is_some_and(is_number) { vec![value] } else { places };
        let mut tiles = Vec::new();
        for place in places {
            let members = members(place).map_err(|_| error!(16804, "a 2d index holds only pairs of coordinates"))?;
            let point = match members.take(2).map(number).collect::<Vec<_>>()[..] {
                [] => continue,
                [_] => bail!(13068, "the point {} has only one coordinate", display(place)),
                [Some(_), Some(_)] => leading_pair(place).ok().filter(|point| self.holds(point)),
                _ => bail!(13026, "the coordinates of {} are not numbers", display(place)),
            };
            let point = point.ok_or_else(|| error!(13027, "{} is outside the limits of the index", display(place)))?;
            tiles.push((self.tile_at(Vector::on_plane(point)), place));
        }
        Ok(tiles)
    }

    fn holds(self, point: &[f64]) -> bool {
        let (min, max) = self.limits();
        point.iter().all(|coordinate| (min..=max).contains(coordinate))
    }

    fn tile_at(self, Vector(point): Vector) -> Tile {
        let ((min, max), across) = (self.limits(), 1u64 << self.levels());
        let steps = point.map(|at| (((at - min) / (max - min) * across as f64) as u64).min(across - 1));
        let bits =
            (0..self.levels()).rev().flat_map(|bit| (0..self.axes() as usize).map(move |axis| steps[axis] >> bit & 1));
        Tile { level: self.levels(), choices: bits.fold(0, |choices, bit| choices << 1 | bit) }
    }

    /// The tile's center and half its width.
    fn extent(self, tile: Tile) -> (Vector, f64) {
        let ((min, max), axes) = (self.limits(), self.axes());
        let (width, mut center) = ((max - min) / (1u64 << tile.level) as f64, Vector::default());
        for axis in 0..axes {
            let bits = (0..tile.level).map(|level| (tile.choices >> (level * axes + axes - 1 - axis) & 1) << level);
            center.0[axis as usize] = min + width * (bits.sum::<u64>() as f64 + 0.5);
        }
        (center, width / 2.0 + (max - min) * SLACK)
    }

    /// No point of the tile is nearer to `from` than the first of these, or farther than the second.
    fn reach(self, tile: Tile, from: Vector, is_on_sphere: bool) -> (f64, f64) {
        let (center, half) = self.extent(tile);
        if is_on_sphere && self != Grid::Sphere {
            // The sphere only shrinks the distances between longitudes and latitudes.
            let (middle, radius) = (Vector::on_sphere([center.0[0], center.0[1]]), half.hypot(half).to_radians());
            return ((from.distance(middle) - radius).max(0.0), from.distance(middle) + radius);
        }
        let gaps = |margin: f64| {
            let gap = |axis: usize| {
                if axis < self.axes() as usize { ((from - center).0[axis].abs() + margin).max(0.0) } else { 0.0 }
            };
            Vector(std::array::from_fn(gap)).length()
        };
        (gaps(-half), gaps(half))
    }

    /// The tiles one level down that can hold a place.
    fn children(self, tile: Tile) -> impl Iterator<Item = Tile> {
        let count = if tile.level < self.levels() { 1 << self.axes() } else { 0 };
        let child = move |choice| Tile { level: tile.level + 1, choices: tile.choices << self.axes() | choice };
        (0..count).map(child).filter(move |child| {
            let (least, greatest) = self.reach(*child, Vector::default(), false);
            self != Grid::Sphere || (least..=greatest).contains(&1.0)
        })
    }

    fn cover(self, ball: Ball, is_on_sphere: bool, tiles_max: usize) -> Vec<Tile> {
        let mut tiles = vec![Tile::default()];
        for _ in 0..self.levels() {
            let children = tiles.iter().flat_map(|tile| self.children(*tile));
            let finer: Vec<_> =
                children.filter(|tile| self.reach(*tile, ball.center, is_on_sphere).0 <= ball.radius).collect();
            if finer.len() > tiles_max {
                break;
            }
            tiles = finer;
        }
        tiles
    }

    /// The first number within the tile, its own, and the first beyond it.
    fn numbers(self, tile: Tile) -> (u64, u64, u64) {
        let one = 1 << (self.axes() * (self.levels() - tile.level));
        let own = (tile.choices << 1 | 1) * one;
        (own - one + 1, own, own + one)
    }

    fn keys_within(self, tile: Tile) -> KeyRange {
        let (first, _, beyond) = self.numbers(tile);
        KeyRange { start: key_of(first), end: key_of(beyond) }
    }

    fn own_keys(self, tile: Tile) -> KeyRange {
        let (_, own, _) = self.numbers(tile);
        KeyRange { start: key_of(own), end: key_of(own + 1) }
    }

    /// The keys of the places that may have a point in the ball: those within its tiles, and the shapes above them.
    fn keys_around(self, ball: Ball, is_on_sphere: bool) -> Option<RangeSet> {
        if self == Grid::Sphere && !is_on_sphere {
            return None;
        }
        let tiles = self.cover(ball, is_on_sphere, SEARCHED_TILES_MAX);
        let above = |&Tile { level, choices }| {
            (1..=level).map(move |up| Tile { level: level - up, choices: choices >> (up * self.axes()) })
        };
        let shapes = tiles.iter().filter(|_| self == Grid::Sphere).flat_map(above).map(|tile| self.own_keys(tile));
        Some(tiles.iter().map(|tile| self.keys_within(*tile)).chain(shapes).collect())
    }

    pub fn keys_in(self, region: &Region) -> Option<RangeSet> {
        self.keys_around(region.ball(), region.is_on_sphere())
    }

    /// As in MongoDB, a `2d` index serves no GeoJSON point.
    pub fn serves(self, near: &Near) -> bool {
        near.unit != if self == Grid::Sphere { Unit::Flat } else { Unit::Meters }
    }

    pub fn keys_near(self, near: &Near) -> Option<RangeSet> {
        self.keys_around(near.ball(), near.is_on_sphere()).filter(|_| self.serves(near))
    }

    pub fn tiles_near(self, near: &Near) -> Result<Tiles<'_>> {
        if !near.is_on_sphere() && !self.holds(&near.position) {
            bail!(16433, "the point {:?} is outside the limits of the index", near.position);
        }
        Ok(Tiles { grid: self, near })
    }
}

fn key_of(number: u64) -> Vec<u8> {
    [&[TAG][..], &number.to_be_bytes()].concat()
}

/// An index's tiles, for a search that opens the nearest first. The default [`Tile`] holds all others.
#[derive(Clone, Copy)]
pub struct Tiles<'a> {
    grid: Grid,
    pub near: &'a Near,
}

impl Tiles<'_> {
    /// The least and the greatest distance within the tile, unless the search wants none of them.
    pub fn distances(&self, tile: Tile) -> Option<(f64, f64)> {
        let (least, greatest) = self.grid.reach(tile, self.near.center, self.near.is_on_sphere());
        let along_sphere = |chord: f64| self.near.of_angle(2.0 * (chord / 2.0).min(1.0).asin());
        let range =
            if self.near.is_on_sphere() { (along_sphere(least), along_sphere(greatest)) } else { (least, greatest) };
        self.near.admits(range.0, range.1).then_some(range)
    }

    pub fn children(&self, tile: Tile) -> Vec<Tile> {
        self.grid.children(tile).collect()
    }

    /// Its own keys too.
    pub fn keys_within(&self, tile: Tile) -> KeyRange {
        self.grid.keys_within(tile)
    }

    pub fn own_keys(&self, tile: Tile) -> KeyRange {
        self.grid.own_keys(tile)
    }
}
