//! What clients did to one counter, and the verdict on it.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use bson::{Document, doc};
use todc_utils::specifications::Specification;
use todc_utils::{Action, History, WGLChecker};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Read(i64),
    /// It left this value.
    Increment(i64),
    /// It may take effect at any later time, or never.
    UnknownIncrement,
}

struct Counting;

impl Specification for Counting {
    type State = i64;
    type Operation = Operation;

    fn init() -> i64 {
        0
    }

    fn apply(operation: &Operation, value: &i64) -> (bool, i64) {
        match *operation {
            Operation::Read(seen) => (seen == *value, *value),
            Operation::Increment(left) => (left == value + 1, left),
            Operation::UnknownIncrement => (true, value + 1),
        }
    }
}

pub struct Counter {
    id: i32,
    k: i32,
    /// The start and the end of each call, by its number, in the order that they happened.
    events: RefCell<Vec<usize>>,
    /// `None` for a call that had no effect and saw nothing.
    calls: RefCell<Vec<Option<Operation>>>,
}

impl Counter {
    pub fn new(id: i32, k: i32) -> Counter {
        Counter { id, k, events: RefCell::default(), calls: RefCell::default() }
    }

    pub fn document(&self) -> Document {
        doc! { "_id": self.id, "k": self.k, "n": 0 }
    }

    pub fn filter(&self, is_targeted: bool) -> Document {
        if is_targeted {
            doc! { "_id": self.id, "k": self.k }
        } else {
            doc! { "_id": self.id }
        }
    }

    pub fn begin(&self) -> usize {
        let number = self.calls.borrow().len();
        self.calls.borrow_mut().push(None);
        self.events.borrow_mut().push(number);
        number
    }

    pub fn end(&self, number: usize, operation: Operation) {
        self.calls.borrow_mut()[number] = Some(operation);
        if operation != Operation::UnknownIncrement {
            self.events.borrow_mut().push(number);
        }
    }

    pub fn unknown_increments(&self) -> usize {
        self.calls.borrow().iter().filter(|call| **call == Some(Operation::UnknownIncrement)).count()
    }

    fn actions(&self) -> Vec<(usize, Action<Operation>)> {
        let (calls, events) = (self.calls.borrow(), self.events.borrow());
        let unknown = (0..calls.len()).filter(|number| calls[*number] == Some(Operation::UnknownIncrement));
        let mut has_begun = vec![false; calls.len()];
        let action = |number: usize| {
            let kind = if std::mem::replace(&mut has_begun[number], true) { Action::Response } else { Action::Call };
            Some((number, kind(calls[number]?)))
        };
        events.iter().copied().chain(unknown).filter_map(action).collect()
    }

    fn is_linearizable(&self) -> bool {
        WGLChecker::<Counting>::is_linearizable(History::from_actions(self.actions()))
    }

    /// Returns the number of operations.
    pub fn assert_linearizable(&self) -> usize {
        assert!(self.is_linearizable(), "the history of counter {} is not linearizable: {:?}", self.id, self.actions());
        self.actions().len() / 2
    }

    /// The values that it may have from now on.
    pub fn into_outcome(self) -> RangeInclusive<i64> {
        let Some(Some(Operation::Read(last))) = self.calls.borrow().last().copied() else { panic!("no last read") };
        last..=last + self.unknown_increments() as i64
    }
}

#[test]
fn the_checker_finds_a_stale_read_and_a_lost_or_doubled_write() {
    use Operation::{Increment, Read, UnknownIncrement};
    for (operations, is_right) in [
        (&[Increment(1), UnknownIncrement, Read(1), Read(2), Increment(3)][..], true),
        (&[UnknownIncrement, Increment(1), Read(1)], true),
        (&[Increment(1), Read(0)], false),
        (&[Increment(1), Increment(1)], false),
        (&[Increment(1), Increment(3)], false),
        (&[UnknownIncrement, Read(1), Read(0)], false),
    ] {
        let counter = Counter::new(0, 0);
        operations.iter().for_each(|operation| counter.end(counter.begin(), *operation));
        assert_eq!(counter.is_linearizable(), is_right, "{operations:?}");
    }
}
