//! Sorted runs on disk, and their merge.

use bson::raw::RawDocument;
use shardine_wire::Result;

use super::Spool;

/// Bounds the open files, and the search for the least key. More runs than this are first merged into one.
const RUNS_MAX: usize = 32;

pub(super) type Visit<'a> = dyn FnMut(&[u8], &RawDocument) -> Result<()> + 'a;

#[derive(Default)]
pub(in crate::pipeline) struct Runs(Vec<Spool>);

impl Runs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the run that `write` gives in the order of its keys.
    pub fn add(&mut self, write: impl FnOnce(&mut Visit) -> Result<()>) -> Result<()> {
        if self.0.len() == RUNS_MAX {
            let mut merged = Spool::with_memory(0);
            std::mem::take(self).merge(&mut |key, document| merged.push(key, document))?;
            self.0.push(merged);
        }
        let mut run = Spool::with_memory(0);
        write(&mut |key, document| run.push(key, document))?;
        self.0.push(run);
        Ok(())
    }

    /// Visits every entry in the order of the keys. Of equal ones, that of the earlier run comes first.
    pub fn merge(mut self, visit: &mut Visit) -> Result<()> {
        self.0.iter_mut().try_for_each(|run| run.front().map(drop))?;
        loop {
            let fronts = self.0.iter().enumerate().filter_map(|(place, run)| Some((place, run.loaded()?)));
            let Some((place, (key, document))) = fronts.min_by_key(|(_, (key, _))| *key) else { return Ok(()) };
            visit(key, document)?;
            self.0[place].advance();
            self.0[place].front()?;
        }
    }
}
