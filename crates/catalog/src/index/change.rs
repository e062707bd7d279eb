//! The `index` option of `collMod`.

use bson::raw::{RawBsonRef, RawDocument, RawDocumentBuf, cstr};
use shardine_query::{Number, is_number, is_truthy};
use shardine_wire::{Result, bail, error, fields};

use super::Index;
use super::specification::{Specification, lifetime};

#[derive(Default)]
pub struct IndexChange<'a> {
    name: Option<&'a str>,
    key: Option<&'a RawDocument>,
    hidden: Option<bool>,
    seconds: Option<i32>,
    prepares_unique: Option<bool>,
    unique: Option<bool>,
}

impl<'a> IndexChange<'a> {
    pub fn parse(option: &'a RawDocument) -> Result<IndexChange<'a>> {
        let (mut change, mut count) = (IndexChange::default(), 0);
        for (name, value) in fields(option).filter(|(_, value)| *value != RawBsonRef::Null) {
            let mistyped = || error!(TypeMismatch, "the field 'collMod.index.{name}' has the wrong type");
            let flag =
                || (value.as_bool().is_some() || is_number(value)).then(|| is_truthy(value)).ok_or_else(mistyped);
            match name.as_str() {
                "name" => change.name = Some(value.as_str().ok_or_else(mistyped)?),
                "keyPattern" => change.key = Some(value.as_document().ok_or_else(mistyped)?),
                "hidden" => change.hidden = Some(flag()?),
                "prepareUnique" => change.prepares_unique = Some(flag()?),
                "unique" | "forceNonUnique" if flag()? => change.unique = Some(name == "unique"),
                "unique" | "forceNonUnique" => bail!(BadValue, "'{name}' can only be true"),
                "expireAfterSeconds" => {
                    let seconds = Number::of(value).ok_or_else(mistyped)?.to_f64();
                    let seconds = if seconds.is_nan() { 0.0 } else { seconds.min(i32::MAX.into()) };
                    let negative = || error!(InvalidOptions, "expireAfterSeconds cannot be negative");
                    change.seconds = Some(lifetime(seconds.into()).ok_or_else(negative)?);
                }
                _ => bail!(IDLUnknownField, "the field 'collMod.index.{name}' is unknown"),
            }
            count += 1;
        }
        if change.name.is_some() == change.key.is_some() || count == 1 {
            bail!(InvalidOptions, "changing an index takes its name or its keyPattern, and what to change");
        }
        if count > 2 && change.unique.or(change.prepares_unique).is_some() {
            bail!(InvalidOptions, "a change of uniqueness cannot be combined with another");
        }
        Ok(change)
    }

    pub fn is_for(&self, index: &Index) -> bool {
        self.name == Some(&index.name) || self.key.is_some_and(|key| index.has_key(key))
    }

    /// The index as it is to be, with the same id, and the fields of the reply.
    pub fn apply(&self, old: &Index) -> Result<(Index, RawDocumentBuf)> {
        match self {
            IndexChange { seconds: Some(_), .. } if old.is_primary() || old.pattern.fields().len() > 1 => {
                bail!(InvalidOptions, "only an index on one field, other than _id, can expire documents")
            }
            IndexChange { hidden: Some(true), .. } | IndexChange { unique: Some(false), .. } if old.is_primary() => {
                bail!(BadValue, "the _id index is always visible and unique")
            }
            _ if old.is_primary() => return Ok((old.clone(), RawDocumentBuf::new())),
            IndexChange { unique: Some(true), .. } if !old.unique && !old.prepares_unique => {
                bail!(InvalidOptions, "set prepareUnique before making an index unique")
            }
            _ => {}
        }
        let (mut new, mut reply) = (Specification::read(&old.definition, false)?, RawDocumentBuf::new());
        if let Some(seconds) = self.seconds {
            old.expire_after_seconds.inspect(|old| reply.append(cstr!("expireAfterSeconds_old"), *old));
            reply.append(cstr!("expireAfterSeconds_new"), i64::from(seconds));
            *new.entry("expireAfterSeconds") = Some(seconds.into());
        }
        if let Some(hidden) = self.hidden.filter(|hidden| *hidden != old.hidden) {
            reply.append(cstr!("hidden_old"), old.hidden);
            reply.append(cstr!("hidden_new"), hidden);
            *new.entry("hidden") = Some(hidden.into());
        }
        if let Some(prepares) = self.prepares_unique.filter(|prepares| *prepares != old.prepares_unique && !old.unique)
        {
            reply.append(cstr!("prepareUnique_old"), old.prepares_unique);
            reply.append(cstr!("prepareUnique_new"), prepares);
            *new.entry("prepareUnique") = Some(prepares.into());
        }
        if let Some(unique) = self.unique.filter(|unique| *unique != old.unique) {
            reply.append(if unique { cstr!("unique_new") } else { cstr!("forceNonUnique_new") }, true);
            (*new.entry("unique"), *new.entry("prepareUnique")) = (Some(unique.into()), None);
        }
        Ok((new.into_index(old.id)?, reply))
    }
}
