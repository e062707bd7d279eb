//! Properties that hold for all values, checked on seeded random ones. A failure prints its inputs.

mod bounds;
mod expressions;
mod generator;
mod indexes;
mod keys;
mod ranges;
mod split;
