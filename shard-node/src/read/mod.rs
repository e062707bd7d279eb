//! Reads: planning, scanning, and the batches that go to a router.

mod criteria;
mod explain;
mod held;
mod measure;
mod plan;
mod query;
mod selector;
mod source;
mod tail;

pub use criteria::Criteria;
pub use held::HeldResults;
pub use selector::{First, FirstMatch, INLINE_KEYS, Match, Progress, Selector, Visitor};
pub use source::{Reading, Source};
