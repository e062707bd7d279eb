//! `$redact`: an expression says of each document, and of those within it, whether it stays.

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Doc, Result, bail};

use super::{Sink, Stage, parse};
use crate::element::{Element, elements, mentions};
use crate::expression::builder::{ARRAY, Builder, DOCUMENT, contents};
use crate::{Context, Expression, lookup};

pub(super) struct Redact {
    expression: Expression,
    /// An expression that reads `$$ROOT`, which is not what it is evaluated on, is compiled for each document.
    with_root: Option<(Doc, Context)>,
}

enum Verdict {
    Keep,
    Prune,
    Descend,
}

impl Redact {
    pub fn parse(argument: RawBsonRef, context: &Context) -> Result<Redact> {
        let mut context = context.clone();
        for name in ["KEEP", "PRUNE", "DESCEND"] {
            context.bind(name, Some(name.to_lowercase().as_str().into()))?;
        }
        let (expression, holder) = (Expression::parse(argument, &context)?, parse::stage("", argument)?);
        let reads_root = mentions(&holder, &|_, value| value.as_str().is_some_and(|text| text.starts_with("$$ROOT")));
        Ok(Redact { expression, with_root: reads_root.then_some((holder, context)) })
    }

    fn verdict(&self, document: &RawDocument) -> Result<Verdict> {
        Ok(match self.expression.evaluate(document)?.or_null().as_str() {
            Some("keep") => Verdict::Keep,
            Some("prune") => Verdict::Prune,
            Some("descend") => Verdict::Descend,
            _ => bail!(17053, "the expression of $redact must give $$KEEP, $$PRUNE or $$DESCEND"),
        })
    }

    fn write(&self, element: Element, out: &mut Builder) -> Result<()> {
        let (kind, nested) = match (contents(element, DOCUMENT), contents(element, ARRAY)) {
            (Some(document), _) => match self.verdict(document)? {
                Verdict::Prune => return Ok(()),
                Verdict::Keep => (DOCUMENT, None),
                Verdict::Descend => (DOCUMENT, Some(document)),
            },
            (_, array) => (ARRAY, array),
        };
        let Some(nested) = nested else {
            out.copy(element);
            return Ok(());
        };
        let parent = out.open(kind, element.name);
        elements(nested).try_for_each(|element| self.write(element, out))?;
        out.close(parent);
        Ok(())
    }
}

impl Stage for Redact {
    fn push(&mut self, document: &RawDocument, sink: &mut Sink) -> Result<()> {
        if let Some((holder, context)) = &self.with_root {
            let mut context = context.clone();
            context.bind("ROOT", Some(document.into()))?;
            self.expression = Expression::parse(lookup(holder, "").unwrap_or(RawBsonRef::Null), &context)?;
        }
        match self.verdict(document)? {
            Verdict::Keep => sink(document),
            Verdict::Prune => Ok(()),
            Verdict::Descend => {
                let mut out = Builder::with_capacity(document.as_bytes().len());
                for element in elements(document) {
                    match element.name == crate::metadata::FIELD.as_bytes() {
                        true => out.copy(element),
                        false => self.write(element, &mut out)?,
                    }
                }
                sink(out.finish())
            }
        }
    }

    fn is_blocking(&self) -> bool {
        false
    }
}
