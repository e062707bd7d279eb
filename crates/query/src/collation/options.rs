//! Reads a collation's options, and fills in those of its locale.

use bson::raw::{RawBsonRef, RawDocument};
use bson::rawdoc;
use icu_collator::options::{AlternateHandling, CaseLevel, CollatorOptions, MaxVariable, Strength};
use icu_collator::preferences::{CollationCaseFirst, CollationNumericOrdering};
use icu_collator::{Collator, CollatorPreferences};
use shardine_wire::{Error, Result, bail, error, fields};

use super::{Rules, locales};
use crate::{Number, type_name};

/// What MongoDB reports, and so what dumps carry.
const VERSION: &str = "57.1";

const STRENGTHS: [Strength; 5] =
    [Strength::Primary, Strength::Secondary, Strength::Tertiary, Strength::Quaternary, Strength::Identical];
const CASE_FIRST: [(&str, CollationCaseFirst); 3] =
    [("upper", CollationCaseFirst::Upper), ("lower", CollationCaseFirst::Lower), ("off", CollationCaseFirst::False)];
const ALTERNATE: [(&str, AlternateHandling); 2] =
    [("non-ignorable", AlternateHandling::NonIgnorable), ("shifted", AlternateHandling::Shifted)];
const MAX_VARIABLE: [(&str, MaxVariable); 2] = [("punct", MaxVariable::Punctuation), ("space", MaxVariable::Space)];

/// The languages that normalize by default. The library always does, so the option only shows in listings.
const NORMALIZING: &str = "as bn bo dz el fa fa_AF gu he hi ig km kn kok mr my or pa ps si ta te th vi wae yi yo";

#[derive(Default)]
struct Given<'a> {
    locale: Option<&'a str>,
    options: CollatorOptions,
    case_first: Option<CollationCaseFirst>,
    is_numeric: Option<bool>,
    normalizes: Option<bool>,
    is_backwards: Option<bool>,
    version: Option<&'a str>,
}

/// `None` is the simple collation.
pub(super) fn parse(specification: &RawDocument) -> Result<Option<Rules>> {
    let given = Given::read(specification)?;
    match given.locale {
        None => bail!(IDLFailedToParse, "a collation needs a 'locale'"),
        Some("simple") => Ok(None),
        Some(locale) => given.resolve(locale).map(Some),
    }
}

impl<'a> Given<'a> {
    fn read(specification: &'a RawDocument) -> Result<Given<'a>> {
        let mut given = Given::default();
        for (name, value) in fields(specification) {
            let mistyped = || error!(TypeMismatch, "'{name}' of a collation cannot be of type {}", type_name(value));
            let flag = || value.as_bool().ok_or_else(mistyped);
            let text = || value.as_str().ok_or_else(mistyped);
            match name.as_str() {
                "backwards" => given.is_backwards = Some(flag()?),
                "locale" | "caseLevel" | "caseFirst" | "strength" | "numericOrdering" | "alternate" | "maxVariable"
                | "normalization" | "version"
                    if value == RawBsonRef::Null => {}
                "locale" => given.locale = Some(text()?),
                "version" => given.version = Some(text()?),
                "caseLevel" => given.options.case_level = Some(if flag()? { CaseLevel::On } else { CaseLevel::Off }),
                "numericOrdering" => given.is_numeric = Some(flag()?),
                "normalization" => given.normalizes = Some(flag()?),
                "caseFirst" => given.case_first = Some(choice(name.as_str(), text()?, &CASE_FIRST)?),
                "alternate" => given.options.alternate_handling = Some(choice(name.as_str(), text()?, &ALTERNATE)?),
                "maxVariable" => given.options.max_variable = Some(choice(name.as_str(), text()?, &MAX_VARIABLE)?),
                "strength" => {
                    let level = Number::of(value).ok_or_else(mistyped)?.to_f64() as usize;
                    let strength = level.checked_sub(1).and_then(|place| STRENGTHS.get(place));
                    let out_of_range = || error!(BadValue, "the strength of a collation is from 1 to 5");
                    given.options.strength = Some(*strength.ok_or_else(out_of_range)?);
                }
                _ => bail!(IDLUnknownField, "a collation has no option '{name}'"),
            }
        }
        Ok(given)
    }

    fn resolve(&self, name: &str) -> Result<Rules> {
        let is_backwards = self.is_backwards.unwrap_or(name == "fr_CA");
        // The library compares accents backwards only for Canadian French, which otherwise has the root's order.
        let ordered_as = match (name, is_backwards) {
            ("fr_CA", false) => "fr",
            (
                "ca" | "de" | "en" | "en_US" | "fr" | "fr_CA" | "ga" | "id" | "it" | "lb" | "ms" | "nl" | "pt" | "sw"
                | "zu",
                true,
            ) => "fr_CA",
            (_, true) if locales::find(name).is_some() => {
                return Err(Error::unsupported(format_args!("'backwards' with the locale '{name}'")));
            }
            _ => name,
        };
        let locale = locales::find(ordered_as).ok_or_else(|| error!(BadValue, "{name:?} is not a known locale"))?;
        if self.version.is_some_and(|version| version != VERSION) {
            bail!(161, "the only version of collations is {VERSION}");
        }
        let mut preferences = CollatorPreferences::from(&locale);
        preferences.case_first = self.case_first;
        preferences.numeric_ordering = self.is_numeric.filter(|is| *is).map(|_| CollationNumericOrdering::True);
        let collator = Collator::try_new(preferences, self.options)
            .map_err(|cause| error!(BadValue, "the locale '{name}' cannot be loaded: {cause}"))?;

        let resolved = collator.resolved_options();
        let strength = STRENGTHS.iter().position(|strength| *strength == resolved.strength).map_or(3, |at| at + 1);
        let has_case_level = resolved.case_level == CaseLevel::On;
        if is_backwards && strength == 1 {
            bail!(BadValue, "a collation of strength 1 ignores accents, so it cannot be 'backwards'");
        }
        if resolved.case_first != CollationCaseFirst::False && strength <= 2 && !has_case_level {
            bail!(BadValue, "'caseFirst' needs 'caseLevel' or a strength above 2");
        }
        let language = name.split('@').next().unwrap_or(name);
        let specification = rawdoc! {
            "locale": name,
            "caseLevel": has_case_level,
            "caseFirst": name_of(resolved.case_first, &CASE_FIRST),
            "strength": strength as i32,
            "numericOrdering": resolved.numeric == CollationNumericOrdering::True,
            "alternate": name_of(resolved.alternate_handling, &ALTERNATE),
            "maxVariable": name_of(resolved.max_variable, &MAX_VARIABLE),
            "normalization": self.normalizes.unwrap_or_else(|| NORMALIZING.split(' ').any(|known| known == language)),
            "backwards": is_backwards,
            "version": VERSION,
        };
        Ok(Rules { specification: specification.into(), collator })
    }
}

fn choice<T: Copy>(option: &str, given: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(name, _)| *name == given);
    found.map(|(_, value)| *value).ok_or_else(|| error!(BadValue, "'{option}' of a collation cannot be {given:?}"))
}

fn name_of<T: PartialEq>(value: T, choices: &[(&'static str, T)]) -> &'static str {
    choices.iter().find(|(_, choice)| *choice == value).unwrap_or(&choices[0]).0
}
