//! MongoDB's query language on raw BSON, with no I/O.

mod bounds;
mod decimal;
mod display;
mod element;
mod expression;
mod filter;
mod hash;
mod key;
mod key_field;
mod number;
mod path;
mod pattern;
mod range;
mod sort;
mod storable;
mod update;
mod value;
mod writer;

pub use bounds::{Bounds, Direction};
pub use display::display;
pub use element::{array_as_document, lookup};
pub use expression::Expression;
pub use filter::Filter;
pub use hash::hash_value;
pub use key::encode_key;
pub use key_field::{KeyField, KeyKind};
pub use number::Number;
pub use path::check_field_path;
pub use pattern::{IndexKeys, KeyPattern};
pub use range::{KeyRange, RangeSet};
pub use sort::Sort;
pub use storable::{check_storable, prepare_insert};
pub use update::Update;
pub use value::{TypeClass, as_i64, compare, is_nan, is_number, is_truthy, type_name};
