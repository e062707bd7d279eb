//! The stages that work along a sorted series: `$setWindowFields`, `$fill` and `$densify`.

use bson::raw::RawBsonRef;
use shardine_wire::{Doc, Result};

use super::Stage;
use crate::Context;

/// Rewrites one of these stages as a sort and what follows it. `None` if the stage is of another kind.
pub(super) fn expand(_name: &str, _argument: RawBsonRef, _context: &Context) -> Option<Result<Vec<Doc>>> {
    None
}

/// Compiles an internal stage that [`expand`] made.
pub(super) fn compile(_name: &str, _argument: RawBsonRef, _context: &Context) -> Option<Result<Box<dyn Stage>>> {
    None
}
