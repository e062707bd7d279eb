//! Which strings of a document a text index holds, in what language and with what weight.

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Result, bail, error, fields, items};

use super::Language;
use super::words::Sensitivity;
use crate::{as_i64, lookup};

#[derive(Debug, PartialEq)]
pub(crate) struct TextIndex {
    weights: Vec<(String, f64)>,
    /// It holds every string.
    is_wildcard: bool,
    pub language: Language,
    /// The field in which a document names its own language.
    language_field: String,
}

pub(super) struct Passage<'a> {
    pub text: &'a str,
    pub language: Language,
    pub weight: f64,
}

impl TextIndex {
    /// Reads a definition whose options are all filled in.
    pub fn new(definition: &RawDocument) -> Result<TextIndex> {
        let text = |name| lookup(definition, name).and_then(RawBsonRef::as_str).unwrap_or_default();
        let weights = lookup(definition, "weights").and_then(RawBsonRef::as_document).into_iter().flat_map(fields);
        let weights: Vec<_> =
            weights.map(|(path, weight)| (path.as_str().to_owned(), as_i64(weight).unwrap_or(1) as f64)).collect();
        let (language, language_field) = (text("default_language"), text("language_override").to_owned());
        let language =
            Language::named(language).ok_or_else(|| error!(CannotCreateIndex, "'{language}' is not a language"))?;
        if language_field.is_empty() || language_field.starts_with('$') || language_field.contains('.') {
            bail!(CannotCreateIndex, "'{language_field}' cannot be the field that names a document's language");
        }
        Ok(TextIndex { is_wildcard: weights.iter().any(|(path, _)| path == "$**"), weights, language, language_field })
    }

    /// With repeats.
    pub fn terms(&self, document: &RawDocument) -> Result<Vec<String>> {
        let terms =
            |passage: Passage<'_>| Sensitivity::default().terms(passage.text, passage.language).collect::<Vec<_>>();
        Ok(self.passages(document)?.into_iter().flat_map(terms).collect())
    }

    pub(super) fn passages<'a>(&self, document: &'a RawDocument) -> Result<Vec<Passage<'a>>> {
        let mut passages = Vec::new();
        self.gather(document.into(), &mut String::new(), self.language, &mut passages)?;
        Ok(passages)
    }

    /// `path` leads to `value`, and ends with a dot unless it is empty.
    fn gather<'a>(
        &self,
        value: RawBsonRef<'a>,
        path: &mut String,
        language: Language,
        passages: &mut Vec<Passage<'a>>,
    ) -> Result<()> {
        match value {
            RawBsonRef::String(text) => {
                let weighted = self.weights.iter().find(|(own, _)| path.strip_suffix('.') == Some(own));
                let weight = weighted.map(|(_, weight)| *weight).or(self.is_wildcard.then_some(1.0));
                passages.extend(weight.map(|weight| Passage { text, language, weight }));
            }
            RawBsonRef::Array(array) => {
                for item in items(array).filter(|item| self.is_wildcard || item.as_array().is_none()) {
                    self.gather(item, path, language, passages)?;
                }
            }
            RawBsonRef::Document(document)
                if self.is_wildcard || self.weights.iter().any(|(own, _)| own.starts_with(&*path)) =>
            {
                let (language, length) = (self.own_language(document)?.unwrap_or(language), path.len());
                for (name, value) in
                    fields(document).filter(|(name, _)| !self.is_wildcard || *name != &*self.language_field)
                {
                    path.extend([name.as_str(), "."]);
                    self.gather(value, path, language, passages)?;
                    path.truncate(length);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn own_language(&self, document: &RawDocument) -> Result<Option<Language>> {
        let Some(name) = lookup(document, &self.language_field) else { return Ok(None) };
        let name =
            name.as_str().ok_or_else(|| error!(17261, "the field '{}' must name a language", self.language_field))?;
        Language::named(name).map(Some).ok_or_else(|| error!(17262, "a text index knows no language '{name}'"))
    }
}
