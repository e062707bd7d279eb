//! Reads: planning, scanning, and the batches that go to a router.

mod explain;
mod held;
mod measure;
mod plan;
mod query;
mod selector;
mod source;

pub use held::HeldResults;
pub use selector::{Criteria, First, FirstMatch, INLINE_KEYS, Match, Progress, Selector, Visitor};
pub use source::{Reading, Source};
