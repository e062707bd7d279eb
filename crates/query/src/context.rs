//! What a command gives all of its filters, expressions and sorts. It is fixed when they are compiled.

use bson::DateTime;
use bson::raw::{RawBsonRef, RawDocument};
use serde::{Deserialize, Serialize};
use shardine_wire::{ClusterTime, Doc, Result, bail, fields};

use crate::expression::builder::Builder;
use crate::expression::{Value, check_user_variable};
use crate::{Collation, Expression, lookup};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Context {
    pub collation: Collation,
    /// The command named a collation, so the collection's does not apply.
    pub has_own_collation: bool,
    /// Documents may carry [metadata](crate::metadata).
    pub keeps_metadata: bool,
    /// Whether a sort or a group that outgrows its memory fails, rather than use the disk.
    pub forbids_disk: bool,
    /// What such a stage may hold in memory, if not the usual.
    pub stage_bytes: Option<usize>,
    /// `$$NOW` in milliseconds and `$$CLUSTER_TIME`, so that every shard and every batch has the same.
    began: Option<(i64, ClusterTime)>,
    /// Innermost last. A value is the one field of a document, which is empty for a missing one. A variable
    /// that is only declared has none.
    variables: Vec<(String, Option<Doc>)>,
}

impl Context {
    /// For a command that begins now, with its `collation` and its `let`.
    pub fn new(collation: Option<&RawDocument>, variables: Option<&RawDocument>) -> Result<Context> {
        let mut context = Context { began: Some(now()), ..Context::default() };
        context.set_collation(collation)?;
        for (name, specification) in variables.into_iter().flat_map(fields) {
            if matches!(name.as_str(), "NOW" | "CLUSTER_TIME") {
                bail!(4738901, "a command cannot set the variable '{name}'");
            } else if name != "CURRENT" {
                check_user_variable(name.as_str())?;
            }
            let expression = Expression::parse(specification, &context)?;
            if expression.reads_document() {
                bail!(4890500, "the variable '{name}' of a command cannot refer to a field");
            }
            context.bind(name.as_str(), expression.evaluate(&Doc::default())?.get())?;
        }
        Ok(context)
    }

    /// Brings `$$CLUSTER_TIME` up to the latest that the router has seen.
    pub fn observe(&mut self, latest: ClusterTime) {
        self.began = self.began.map(|(millis, time)| (millis, time.max(latest)));
    }

    /// An empty collation is none.
    pub fn set_collation(&mut self, specification: Option<&RawDocument>) -> Result<()> {
        if let Some(specification) = specification.filter(|specification| !specification.is_empty()) {
            (self.collation, self.has_own_collation) = (Collation::parse(specification)?, true);
        }
        Ok(())
    }

    /// Takes a collection's collation, unless the command has its own. Returns whether that changed anything.
    pub fn inherit(&mut self, collation: &Collation) -> bool {
        let changes = !self.has_own_collation && self.collation != *collation;
        if changes {
            self.collation = collation.clone();
        }
        changes
    }

    pub fn with_collation(collation: Collation) -> Context {
        Context { collation, has_own_collation: true, ..Context::default() }
    }

    /// Defines a variable. `None` is a missing value.
    pub fn bind(&mut self, name: &str, value: Option<RawBsonRef>) -> Result<()> {
        let mut holder = Builder::default();
        holder.append_value("", &value.into())?;
        self.variables.push((name.to_owned(), Some(holder.into_document().into())));
        Ok(())
    }

    /// Names a variable that will have a value later, so that what uses it can be checked now.
    pub(crate) fn declare(&mut self, name: &str) {
        self.variables.push((name.to_owned(), None));
    }

    pub(crate) fn declares(&self, name: &str) -> bool {
        self.variables.iter().rev().find(|(bound, _)| bound == name).is_some_and(|(_, holder)| holder.is_none())
    }

    pub(crate) fn variable(&self, name: &str) -> Option<Value<'_>> {
        let began = || self.began.unwrap_or_else(now);
        match self.variables.iter().rev().find(|(bound, _)| bound == name) {
            Some((_, holder)) => Some(lookup(holder.as_ref()?, "").into()),
            None if name == "NOW" => Some(DateTime::from_millis(began().0).into()),
            None if name == "CLUSTER_TIME" => Some(RawBsonRef::Timestamp(began().1.into()).into()),
            None => None,
        }
    }
}

fn now() -> (i64, ClusterTime) {
    (DateTime::now().timestamp_millis(), ClusterTime::wall())
}
