//! `$text`: the words of documents as a text index sees them, and searches among them.

mod index;
mod language;
mod search;
mod words;

pub(crate) use index::TextIndex;
use language::Language;
pub use search::TextSearch;
