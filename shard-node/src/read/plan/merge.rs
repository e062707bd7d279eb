//! Merges strands that are each in the order of a sort.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use shardine_query::Direction;
use shardine_wire::Result;

use super::{Entry, Plan};

pub struct Merge<'a, Scan> {
    plan: &'a Plan,
    scans: Vec<Scan>,
    heads: Vec<Option<Entry>>,
    /// The heads' ranks and strands. Of equal ranks the first strand's comes first, since the document is its to visit.
    order: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
    /// The strands whose next entry is still to be read.
    behind: Vec<usize>,
}

impl<'a, Scan: Iterator<Item = Result<Entry>>> Merge<'a, Scan> {
    pub fn new(plan: &'a Plan, scans: Vec<Scan>) -> Merge<'a, Scan> {
        let (heads, behind) = (scans.iter().map(|_| None).collect(), (0..scans.len()).collect());
        Merge { plan, scans, heads, order: BinaryHeap::new(), behind }
    }
}

impl<Scan: Iterator<Item = Result<Entry>>> Iterator for Merge<'_, Scan> {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        let mask = if self.plan.direction == Direction::Forward { 0 } else { u8::MAX };
        while let Some(strand) = self.behind.pop() {
            match self.scans[strand].next() {
                Some(Ok(entry)) => {
                    let rank = self.plan.rank_of(strand, &entry.key).iter().map(|byte| byte ^ mask).collect();
                    self.order.push(Reverse((rank, strand)));
                    self.heads[strand] = Some(entry);
                }
                Some(failure) => return Some(failure),
                None => {}
            }
        }
        let Reverse((_, strand)) = self.order.pop()?;
        self.behind.push(strand);
        self.heads[strand].take().map(Ok)
    }
}
