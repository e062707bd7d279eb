//! Everything that an engine has flushed, as rows for another to be made of.

use shardine_wire::Result;

use super::layers::Layers;
use super::{Applied, Engine};
use crate::{Slice, keys};

/// It retains its tables' files, and no memtable.
pub(crate) struct Image {
    pub applied: Applied,
    layers: Layers,
}

impl Engine {
    pub fn image(&self) -> Result<Image> {
        let layers = Layers { memtables: Vec::new(), ..self.snapshot().layers().clone() };
        Ok(Image { applied: Applied::stored_in(&layers)?, layers })
    }
}

impl Image {
    /// In the order of their keys, the store's own among them.
    pub fn rows(&self) -> impl Iterator<Item = Result<(Slice, Slice)>> {
        self.layers.scan(&[][..]..keys::END, self.applied.time, false)
    }
}
