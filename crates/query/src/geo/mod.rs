//! Geospatial queries: GeoJSON on a sphere, and pairs of coordinates on a plane.

mod arc;
mod geometry;
mod grid;
mod near;
mod parse;
mod polygon;
mod region;
mod vector;

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Result, items};

use crate::array_as_document;
use crate::path::{Reached, as_index, follow, split_first};
pub(crate) use grid::Grid;
pub use grid::{Tile, Tiles};
pub use near::Near;
pub(crate) use near::STAGE_OPERATOR;
pub(crate) use region::Region;

/// Longitude and latitude in degrees, or x and y.
type Position = [f64; 2];

/// Visits the values that a path reaches. An array at its end is one value.
fn for_each_value<'a>(
    document: &'a RawDocument,
    path: &str,
    visit: &mut dyn FnMut(RawBsonRef<'a>) -> Result<()>,
) -> Result<()> {
    match follow(document, path) {
        Reached::Missing => Ok(()),
        Reached::Value(value) => visit(value),
        Reached::Array(array, None) => visit(array.into()),
        Reached::Array(array, Some(rest)) => {
            let by_index = as_index(split_first(rest).0).map(|_| array_as_document(array));
            let mut nested = items(array).filter_map(RawBsonRef::as_document).chain(by_index);
            nested.try_for_each(|nested| for_each_value(nested, rest, visit))
        }
    }
}

/// The places in a value: the items of an array that is not itself a pair of coordinates, or else the value.
fn places_in(value: RawBsonRef<'_>) -> impl Iterator<Item = RawBsonRef<'_>> {
    let list = value.as_array().filter(|array| !items(array).next().is_some_and(crate::is_number));
    list.into_iter().flat_map(items).chain(list.is_none().then_some(value))
}
