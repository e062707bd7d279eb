//! The filter that a collection's documents must match, and how firmly that is enforced.

use std::sync::{Arc, OnceLock};

use bson::raw::{RawDocument, RawDocumentBuf, cstr};
use serde::{Deserialize, Serialize};
use shardine_query::{Collation, Context, Filter};
use shardine_wire::{Doc, Result, bail};

/// `None` is what nobody has set, which listings leave out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    pub validator: Option<Validator>,
    pub level: Option<ValidationLevel>,
    pub action: Option<ValidationAction>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ValidationLevel {
    Off,
    /// A document that is invalid already may be updated freely.
    Moderate,
    #[default]
    Strict,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ValidationAction {
    #[default]
    Error,
    ErrorAndLog,
    Warn,
}

const LEVELS: [(&str, ValidationLevel); 3] =
    [("off", ValidationLevel::Off), ("moderate", ValidationLevel::Moderate), ("strict", ValidationLevel::Strict)];
const ACTIONS: [(&str, ValidationAction); 3] = [
    ("error", ValidationAction::Error),
    ("errorAndLog", ValidationAction::ErrorAndLog),
    ("warn", ValidationAction::Warn),
];

impl Validation {
    pub fn parse(validator: Option<Doc>, level: Option<&str>, action: Option<&str>) -> Result<Validation> {
        Ok(Validation {
            level: level.map(|level| named(&LEVELS, "validationLevel", level)).transpose()?,
            action: action.map(|action| named(&ACTIONS, "validationAction", action)).transpose()?,
            validator: validator.map(|filter| Validator { filter, compiled: Arc::default() }),
        })
    }

    /// After `collMod` has given `changes`. An empty validator removes the old one.
    pub fn modify(&mut self, changes: Validation) {
        if changes != Validation::default() {
            self.validator = changes.validator.or(self.validator.take()).filter(|one| !one.filter.is_empty());
            self.level = Some(changes.level.or(self.level).unwrap_or_default());
            self.action = Some(changes.action.or(self.action).unwrap_or_default());
        }
    }

    pub(crate) fn describe(&self, shown: &mut RawDocumentBuf) {
        self.validator.iter().for_each(|validator| shown.append(cstr!("validator"), &*validator.filter));
        for (name, _) in LEVELS.iter().filter(|(_, level)| Some(*level) == self.level) {
            shown.append(cstr!("validationLevel"), *name);
        }
        for (name, _) in ACTIONS.iter().filter(|(_, action)| Some(*action) == self.action) {
            shown.append(cstr!("validationAction"), *name);
        }
    }
}

fn named<T: Copy>(choices: &[(&str, T)], option: &str, given: &str) -> Result<T> {
    let Some((_, choice)) = choices.iter().find(|(name, _)| *name == given) else {
        bail!(BadValue, "{option} cannot be {given:?}");
    };
    Ok(*choice)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Validator {
    pub filter: Doc,
    /// A collection's collation never changes, so this holds for every write.
    #[serde(skip)]
    compiled: Arc<OnceLock<Filter>>,
}

impl Validator {
    pub fn check(&self) -> Result<()> {
        Filter::parse(&self.filter, &Context::default())?.check_self_contained()
    }

    pub fn accepts(&self, document: &RawDocument, collation: &Collation) -> Result<bool> {
        if let Some(filter) = self.compiled.get() {
            return filter.matches(document);
        }
        let filter = Filter::parse(&self.filter, &Context::with_collation(collation.clone()))?;
        let outcome = filter.matches(document);
        // Compiling fixes the time.
        let mentions = |name: &[u8]| self.filter.as_bytes().windows(name.len()).any(|bytes| bytes == name);
        if !mentions(b"$$NOW") && !mentions(b"$$CLUSTER_TIME") {
            _ = self.compiled.set(filter);
        }
        outcome
    }
}

impl PartialEq for Validator {
    fn eq(&self, other: &Validator) -> bool {
        self.filter == other.filter
    }
}
