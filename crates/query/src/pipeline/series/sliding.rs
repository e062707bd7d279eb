//! Keeps a result up to date as a window moves, at a cost for each document that does not grow with the window.

use std::ops::Range;

use bson::raw::RawBsonRef;
use shardine_wire::{Doc, Result};

use crate::expression::Value;
use crate::pipeline::accumulator::{Accumulator, State};
use crate::pipeline::check_memory;

/// The front of a state that grows with the window holds the square of that. Beyond this size each result is so large
/// that making it anew costs little more than copying it.
const GROWING_FRONT_BYTES_MAX: usize = 64 * 1024 * 1024;

/// An accumulator cannot take a document back, but it can merge. So the window is split in two: the documents at its
/// back go into one state, and for each one at its front there is the partial value from there to the split. When the
/// front runs out, the whole window becomes the front.
pub(super) struct Slider<'a> {
    accumulator: &'a Accumulator,
    partition: &'a [Doc],
    window: Range<usize>,
    /// The partial value for the start of the window is last.
    front: Vec<Value<'static>>,
    back: State,
    /// Cleared once the front has proved too large. From then on each window is accumulated anew.
    has_front: bool,
    /// The result for `window`.
    result: Option<Value<'static>>,
}

impl<'a> Slider<'a> {
    pub fn new(accumulator: &'a Accumulator, partition: &'a [Doc]) -> Result<Slider<'a>> {
        let back = accumulator.start(RawBsonRef::Null)?;
        Ok(Slider { accumulator, partition, window: 0..0, front: Vec::new(), back, has_front: true, result: None })
    }

    pub fn result_for(&mut self, window: Range<usize>) -> Result<Value<'static>> {
        if let Some(result) = self.result.as_ref().filter(|_| window == self.window) {
            return Ok(result.clone());
        }
        let leaving = window.start.checked_sub(self.window.start).filter(|_| window.end >= self.window.end);
        match leaving.and_then(|leaving| self.front.len().checked_sub(leaving)) {
            Some(staying) => self.front.truncate(staying),
            None => self.restart(window.clone())?,
        }
        for document in &self.partition[self.window.end..window.end] {
            self.accumulator.add(&mut self.back, document)?;
            check_memory("a window", self.back.heap_bytes())?;
        }
        self.window = window;
        let result = self.combined()?;
        Ok(self.result.insert(result).clone())
    }

    fn restart(&mut self, window: Range<usize>) -> Result<()> {
        self.front.clear();
        self.back = self.accumulator.start(RawBsonRef::Null)?;
        self.window = if self.has_front { window } else { window.start..window.start };
        let mut bytes = 0;
        for document in self.partition[self.window.clone()].iter().rev() {
            let mut state = self.accumulator.start(RawBsonRef::Null)?;
            self.accumulator.add(&mut state, document)?;
            self.front.last().map_or(Ok(()), |rest| self.accumulator.merge(&mut state, rest.or_null()))?;
            bytes += self.front.push_mut(state.partial()?.into_owned()).heap_bytes();
            if self.accumulator.grows() && bytes > GROWING_FRONT_BYTES_MAX {
                self.has_front = false;
                return self.restart(self.window.clone());
            }
            check_memory("a window", bytes)?;
        }
        Ok(())
    }

    fn combined(&self) -> Result<Value<'static>> {
        let Some(front) = self.front.last() else { return self.accumulator.result(&self.back).map(Value::into_owned) };
        let mut state = self.accumulator.start(RawBsonRef::Null)?;
        self.accumulator.merge(&mut state, front.or_null())?;
        if self.window.len() > self.front.len() {
            self.accumulator.merge(&mut state, self.back.partial()?.or_null())?;
        }
        self.accumulator.result(&state).map(Value::into_owned)
    }
}

/// A state that can take a term back.
pub(super) trait Reversible: Default {
    type Term: Copy;

    fn add(&mut self, term: Self::Term);

    fn remove(&mut self, term: Self::Term);
}

/// Such a state over a window of terms, of which `None` is passed over.
pub(super) struct Rolling<S: Reversible> {
    terms: Vec<Option<S::Term>>,
    window: Range<usize>,
    state: S,
}

impl<S: Reversible> Rolling<S> {
    pub fn new(terms: impl Iterator<Item = Result<Option<S::Term>>>) -> Result<Rolling<S>> {
        Ok(Rolling { terms: terms.collect::<Result<_>>()?, window: 0..0, state: S::default() })
    }

    pub fn state_for(&mut self, window: Range<usize>) -> &S {
        if !(self.window.start..=self.window.end).contains(&window.start) || window.end < self.window.end {
            (self.window, self.state) = (window.start..window.start, S::default());
        }
        self.terms[self.window.end..window.end].iter().flatten().for_each(|term| self.state.add(*term));
        self.terms[self.window.start..window.start].iter().flatten().for_each(|term| self.state.remove(*term));
        self.window = window;
        &self.state
    }
}

/// Samples in order, for percentiles. Shifting them takes time in proportion to the window, but very little.
#[derive(Default)]
pub(super) struct Sorted(pub Vec<f64>);

impl Reversible for Sorted {
    type Term = f64;

    fn add(&mut self, term: f64) {
        self.0.insert(self.0.partition_point(|sample| sample.total_cmp(&term).is_le()), term);
    }

    fn remove(&mut self, term: f64) {
        self.0.remove(self.0.partition_point(|sample| sample.total_cmp(&term).is_lt()));
    }
}
