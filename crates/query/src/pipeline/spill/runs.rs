//! Sorted runs on disk, and their merge.

use bson::raw::RawDocument;
use shardine_wire::Result;

use super::Spool;

/// Bounds the open files, and the search for the least key. More runs than this are first merged into one.
const RUNS_MAX: usize = 32;

pub(super) type Visit<'a> = dyn FnMut(&[u8], &RawDocument) -> Result<()> + 'a;

/// They give their entries in the order of the keys. Of equal ones, that of the earlier run comes first.
#[derive(Default)]
pub struct Runs {
    runs: Vec<Spool>,
    /// The run that [`Runs::front`] last chose.
    first: usize,
}

impl From<Spool> for Runs {
    fn from(run: Spool) -> Runs {
        Runs { runs: vec![run], first: 0 }
    }
}

impl Runs {
    pub fn is_empty(&self) -> bool {
        self.runs.iter().all(Spool::is_empty)
    }

    pub fn memory_bytes(&self) -> usize {
        self.runs.iter().map(Spool::memory_bytes).sum()
    }

    /// Adds the run that `write` gives in the order of its keys. It goes to disk, unless it `is_last`.
    pub(in crate::pipeline) fn add(
        &mut self,
        is_last: bool,
        write: impl FnOnce(&mut Visit) -> Result<()>,
    ) -> Result<()> {
        if self.runs.len() == RUNS_MAX {
            let mut merged = Spool::with_memory(0);
            std::mem::take(self).merge(&mut |key, document| merged.push(key, document))?;
            self.runs.push(merged);
        }
        let mut run = if is_last { Spool::default() } else { Spool::with_memory(0) };
        write(&mut |key, document| run.push(key, document))?;
        self.runs.push(run);
        Ok(())
    }

    /// The first entry, which stays.
    pub fn front(&mut self) -> Result<Option<(&[u8], &RawDocument)>> {
        self.runs.iter_mut().try_for_each(|run| run.front().map(drop))?;
        let fronts = self.runs.iter().enumerate().filter_map(|(place, run)| Some((place, run.loaded()?)));
        let Some((place, entry)) = fronts.min_by_key(|(_, (key, _))| *key) else { return Ok(None) };
        self.first = place;
        Ok(Some(entry))
    }

    /// Drops the entry that [`Runs::front`] gave.
    pub fn advance(&mut self) {
        self.runs[self.first].advance();
    }

    pub(in crate::pipeline) fn merge(mut self, visit: &mut Visit) -> Result<()> {
        while let Some((key, document)) = self.front()? {
            visit(key, document)?;
            self.advance();
        }
        Ok(())
    }
}
