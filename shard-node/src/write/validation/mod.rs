//! Holds writes to their collection's validator, and says which of its conditions a document fails.
//!
//! A filter answers only yes or no. So an explanation takes the validator apart, and tries each piece as a filter.

mod schema;

use bson::raw::{CStr, RawArrayBuf, RawBsonRef, RawDocument, RawDocumentBuf, cstr};
use bson::rawdoc;
use shardine_catalog::{CollectionSpec, ValidationAction, ValidationLevel};
use shardine_query::{Context, Filter, array_as_document, display, lookup, type_name};
use shardine_wire::{Code, Doc, Error, Result, error, field, fields, items};

/// These bound an explanation's work, which is done under the store's lock, and its size. The rest is left out.
const TRIED_BYTES_MAX: usize = 8 << 20;
const TRIAL_BYTES_MIN: usize = 4096;
const QUOTED_BYTES_MAX: usize = 1 << 20;

/// The details of one request's errors, beyond which a router has no room for them in its reply.
const DETAIL_BYTES_MAX: usize = 1 << 20;

/// An explanation may be far larger than its document, so a batch keeps only the first ones.
#[derive(Default)]
pub struct DetailBudget(usize);

impl DetailBudget {
    pub fn admit(&mut self, error: Error) -> Error {
        if error.code() != Code::DocumentValidationFailure {
            return error;
        }
        if self.0 > DETAIL_BYTES_MAX {
            return Error::new(error.code(), error.message());
        }
        self.0 += error.details().map_or(0, Doc::size);
        error
    }
}

/// `before` is the document that `after` replaces.
#[inline]
pub fn check_valid(spec: &CollectionSpec, before: Option<&RawDocument>, after: &RawDocument) -> Result<()> {
    let validation = &spec.options.validation;
    let Some(validator) = &validation.validator else { return Ok(()) };
    let accepts = |document| validator.accepts(document, &spec.collation).unwrap_or(false);
    let is_excused = match validation.level.unwrap_or_default() {
        ValidationLevel::Off => true,
        ValidationLevel::Moderate => before.is_some_and(|before| !accepts(before)),
        ValidationLevel::Strict => false,
    };
    if is_excused || accepts(after) { Ok(()) } else { reject(spec, &validator.filter, after) }
}

#[cold]
fn reject(spec: &CollectionSpec, validator: &RawDocument, document: &RawDocument) -> Result<()> {
    let (action, id) = (spec.options.validation.action.unwrap_or_default(), field(document, "_id"));
    let id = id.unwrap_or(RawBsonRef::Null);
    if action != ValidationAction::Error {
        let id = display(id).to_string();
        tracing::warn!(namespace = ?spec.namespace.as_str(), ?id, "a document fails validation");
    }
    if action == ValidationAction::Warn {
        return Ok(());
    }
    let mut explainer = Explainer { context: Context::with_collation(spec.collation.clone()), tried: 0, quoted: 0 };
    let mut information = RawDocumentBuf::new();
    explainer.quote(&mut information, cstr!("failingDocumentId"), id);
    information.append(cstr!("details"), explainer.filter(validator, document));
    // Drivers' users match on this text.
    Err(error!(DocumentValidationFailure, "Document failed validation")
        .with_details(rawdoc! { "errInfo": information }))
}

struct Explainer {
    context: Context,
    tried: usize,
    quoted: usize,
}

fn single<'a>(name: &CStr, value: impl Into<RawBsonRef<'a>>) -> RawDocumentBuf {
    [(name, value.into())].into_iter().collect()
}

impl Explainer {
    fn fails(&mut self, filter: &RawDocument, document: &RawDocument) -> bool {
        if !self.may_try() {
            return false;
        }
        self.tried += (filter.as_bytes().len() + document.as_bytes().len()).max(TRIAL_BYTES_MIN);
        !Filter::parse(filter, &self.context).and_then(|filter| filter.matches(document)).unwrap_or(false)
    }

    fn may_try(&self) -> bool {
        self.tried < TRIED_BYTES_MAX
    }

    fn quote<'a>(&mut self, details: &mut RawDocumentBuf, name: &CStr, value: impl Into<RawBsonRef<'a>>) {
        let value = value.into();
        let bytes = single(name, value).as_bytes().len();
        if self.quoted + bytes <= QUOTED_BYTES_MAX {
            self.quoted += bytes;
            details.append(name, value);
        }
    }

    /// The start of the details of a condition that has no parts.
    fn leaf(&mut self, operator: &str, specified: &RawDocument, reason: &str) -> RawDocumentBuf {
        let mut details = rawdoc! { "operatorName": operator };
        self.quote(&mut details, cstr!("specifiedAs"), specified);
        details.append(cstr!("reason"), reason);
        details
    }

    /// Why `document` does not match `filter`.
    fn filter(&mut self, filter: &RawDocument, document: &RawDocument) -> RawDocumentBuf {
        let clauses = clauses(filter);
        let [clause] = &clauses[..] else {
            return self.branches("$and", clauses.iter().map(|clause| &**clause), document);
        };
        let Some((name, operand)) = fields(clause).next() else { return RawDocumentBuf::new() };
        match (name.as_str(), operand) {
            (operator @ ("$and" | "$or"), RawBsonRef::Array(branches)) => {
                self.branches(operator, items(branches).filter_map(RawBsonRef::as_document), document)
            }
            ("$jsonSchema", RawBsonRef::Document(schema)) => self.top_schema(schema, document),
            ("$nor", _) => self.leaf("$nor", clause, "a clause matched"),
            (operator, _) if operator.starts_with('$') => self.leaf(operator, clause, "expression did not match"),
            (path, _) => self.condition(clause, operand, value_at(document, path)),
        }
    }

    fn branches<'a>(
        &mut self,
        operator: &str,
        branches: impl Iterator<Item = &'a RawDocument>,
        document: &RawDocument,
    ) -> RawDocumentBuf {
        let mut failed = RawArrayBuf::new();
        for (index, branch) in (0..).zip(branches) {
            if self.fails(branch, document) {
                failed.push(rawdoc! { "index": index, "details": self.filter(branch, document) });
            }
        }
        rawdoc! { "operatorName": operator, "clausesNotSatisfied": failed }
    }

    fn condition(&mut self, clause: &RawDocument, operand: RawBsonRef, value: Option<RawBsonRef>) -> RawDocumentBuf {
        let plain = if operand.as_regex().is_some() { "$regex" } else { "$eq" };
        let operator = operators(operand).and_then(|operators| fields(operators).next());
        let operator = operator.map_or(plain, |(name, _)| name.as_str());
        let reason = match (operator, value) {
            ("$exists", None) => "path does not exist",
            ("$exists", Some(_)) => "path does exist",
            (_, None) => "field was missing",
            ("$eq" | "$gt" | "$gte" | "$lt" | "$lte", _) => "comparison failed",
            ("$ne", _) => "comparison succeeded",
            ("$in", _) => "no matching value found in array",
            ("$nin", _) => "matching value found in array",
            ("$type", _) => "type did not match",
            ("$regex", _) => "regular expression did not match",
            _ => "the value does not meet the condition",
        };
        let mut details = self.leaf(operator, clause, reason);
        if let Some(value) = value.filter(|_| operator != "$exists") {
            self.consider(&mut details, value, operator == "$type");
        }
        details
    }

    fn consider(&mut self, details: &mut RawDocumentBuf, value: RawBsonRef, with_type: bool) {
        self.quote(details, cstr!("consideredValue"), value);
        if with_type {
            details.append(cstr!("consideredType"), type_name(value));
        }
    }
}

fn operators(operand: RawBsonRef<'_>) -> Option<&RawDocument> {
    let is_operator = |name: &str| name.starts_with('$') && !matches!(name, "$ref" | "$id" | "$db");
    operand.as_document().filter(|operand| fields(operand).next().is_some_and(|(name, _)| is_operator(name.as_str())))
}

/// Each condition of a filter, as a filter of its own.
fn clauses(filter: &RawDocument) -> Vec<RawDocumentBuf> {
    let mut clauses = Vec::new();
    for (name, operand) in fields(filter) {
        // `$regex` and `$options` make sense only together.
        match operators(operand).filter(|all| !name.as_str().starts_with('$') && field(all, "$options").is_none()) {
            Some(all) => clauses.extend(fields(all).map(|(operator, value)| single(name, &single(operator, value)))),
            None => clauses.push(single(name, operand)),
        }
    }
    clauses
}

/// The value at `path`, or the array that it runs through.
fn value_at<'a>(document: &'a RawDocument, path: &str) -> Option<RawBsonRef<'a>> {
    path.split('.').try_fold(RawBsonRef::Document(document), |value, part| match value {
        RawBsonRef::Array(array) => lookup(array_as_document(array), part).or(Some(value)),
        _ => lookup(value.as_document()?, part),
    })
}
