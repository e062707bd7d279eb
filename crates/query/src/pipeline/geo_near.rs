//! `$geoNear`, as a filter and the stages that follow it.

use bson::raw::RawBsonRef;
use shardine_wire::{Doc, Error, Result};

use crate::Context;

pub(super) fn expand(_argument: RawBsonRef, _context: &Context) -> Result<Vec<Doc>> {
    Err(Error::unsupported("the stage $geoNear"))
}
