//! Writes. Each step holds the store's lock briefly, and sees the effects of every write before it.

mod capped;
mod insert;
mod many;
mod modify;
mod one;
mod validation;
