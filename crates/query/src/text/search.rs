//! A `$text` search: which documents it matches, and their scores.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Result, bail, error, fields};

use super::words::Sensitivity;
use super::{Language, TextIndex};

#[derive(Debug, Default)]
pub struct TextSearch {
    /// A match has one of these words, and all of these phrases.
    wanted: Clauses,
    /// A match has none of these.
    excluded: Clauses,
    language: Option<Language>,
    sensitivity: Sensitivity,
    bound: OnceLock<Bound>,
}

#[derive(Debug, Default)]
struct Clauses {
    words: String,
    phrases: Vec<String>,
}

/// What depends on the collection's text index.
#[derive(Debug)]
struct Bound {
    index: Arc<TextIndex>,
    /// The wanted terms as the index has them, in order.
    indexed: Vec<String>,
    wanted: BTreeSet<String>,
    excluded: BTreeSet<String>,
}

impl TextSearch {
    pub(crate) fn parse(operand: RawBsonRef) -> Result<TextSearch> {
        let (mut search, mut text) = (TextSearch::default(), None);
        for (name, value) in fields(operand.as_document().ok_or_else(|| error!(BadValue, "$text takes a document"))?) {
            match (name.as_str(), value) {
                ("$search", RawBsonRef::String(given)) => text = Some(given),
                ("$language", RawBsonRef::String("")) => {}
                ("$language", RawBsonRef::String(name)) => {
                    search.language =
                        Some(Language::named(name).ok_or_else(|| error!(BadValue, "'{name}' is not a language"))?)
                }
                ("$caseSensitive", RawBsonRef::Boolean(flag)) => search.sensitivity.case = flag,
                ("$diacriticSensitive", RawBsonRef::Boolean(flag)) => search.sensitivity.diacritics = flag,
                ("$search" | "$language" | "$caseSensitive" | "$diacriticSensitive", _) => {
                    bail!(TypeMismatch, "the {name} of $text has the wrong type")
                }
                _ => bail!(BadValue, "{name} is not an option of $text"),
            }
        }
        search.read(text.ok_or_else(|| error!(4, "$text needs $search"))?);
        Ok(search)
    }

    /// Quotes make a phrase. A hyphen after white space excludes the phrase or the words that follow it directly.
    fn read(&mut self, text: &str) {
        let (mut is_excluded, mut is_after_space, mut phrase) = (false, true, None::<String>);
        for character in text.chars() {
            let is_in_phrase = phrase.is_some();
            let clauses = if is_excluded { &mut self.excluded } else { &mut self.wanted };
            if !(is_in_phrase && is_excluded) {
                clauses.words.push(character);
            }
            match (character, &mut phrase) {
                ('"', Some(_)) => {
                    clauses.phrases.extend(phrase.take());
                    is_excluded = false;
                }
                ('"', None) => phrase = Some(String::new()),
                (_, Some(phrase)) => phrase.push(character),
                ('-', None) if is_after_space => is_excluded = true,
                (_, None) => is_excluded &= !character.is_whitespace(),
            }
            is_after_space = character.is_whitespace();
        }
    }

    /// Ties the search to the collection's text index, and returns the terms to look up in it.
    pub(crate) fn bind(&self, index: &Arc<TextIndex>) -> &[String] {
        let language = self.language.unwrap_or(index.language);
        let terms =
            |sensitivity: Sensitivity, of: &Clauses| sensitivity.terms(&of.words, language).collect::<BTreeSet<_>>();
        let bound = self.bound.get_or_init(|| Bound {
            index: index.clone(),
            indexed: terms(Sensitivity::default(), &self.wanted).into_iter().collect(),
            wanted: terms(self.sensitivity, &self.wanted),
            excluded: terms(self.sensitivity, &self.excluded),
        });
        &bound.indexed
    }

    fn bound(&self) -> Result<&Bound> {
        self.bound.get().ok_or_else(|| error!(IndexNotFound, "text index required for $text query"))
    }

    pub(crate) fn matches(&self, document: &RawDocument) -> Result<bool> {
        let Bound { index, wanted, excluded, .. } = self.bound()?;
        let passages = index.passages(document)?;
        let has_any = |terms: &BTreeSet<String>| {
            let mut own = passages.iter().flat_map(|passage| self.sensitivity.terms(passage.text, passage.language));
            !terms.is_empty() && own.any(|term| terms.contains(&term))
        };
        let has_phrase = |phrase: &String| {
            passages.iter().any(|passage| {
                let folded = |text| self.sensitivity.folded(text, passage.language);
                folded(passage.text).contains(&folded(phrase))
            })
        };
        Ok(has_any(wanted)
            && !has_any(excluded)
            && self.wanted.phrases.iter().all(has_phrase)
            && !self.excluded.phrases.iter().any(has_phrase))
    }

    /// MongoDB's formula. Each repeat of a term counts half as much as the last, and more in a short passage.
    pub fn score(&self, document: &RawDocument) -> Result<f64> {
        let Bound { index, indexed, .. } = self.bound()?;
        let mut scores = vec![0.0; indexed.len()];
        for passage in index.passages(document)? {
            let mut terms: Vec<_> = Sensitivity::default().terms(passage.text, passage.language).collect();
            terms.sort_unstable();
            for repeats in terms.chunk_by(|a, b| a == b) {
                let Ok(place) = indexed.binary_search(&repeats[0]) else { continue };
                let frequency = 2.0 - 0.5f64.powi(repeats.len() as i32 - 1);
                let share = 0.5 * repeats.len() as f64 / terms.len() as f64 + 0.5;
                let if_whole = if passage.text.eq_ignore_ascii_case(&repeats[0]) { 1.1 } else { 1.0 };
                scores[place] += passage.weight * frequency * share * if_whole;
            }
        }
        Ok(scores.iter().fold(0.0, |total, score| total + score))
    }
}
