//! Says which keywords of a `$jsonSchema` a value fails.

use bson::raw::{CStr, RawArrayBuf, RawBsonRef, RawDocument, RawDocumentBuf, cstr};
use bson::rawdoc;
use shardine_wire::{field, fields, items};

use super::{Explainer, single};

impl Explainer {
    pub(super) fn top_schema(&mut self, schema: &RawDocument, document: &RawDocument) -> RawDocumentBuf {
        let mut details = annotated(rawdoc! { "operatorName": "$jsonSchema" }, schema);
        details.append(cstr!("schemaRulesNotSatisfied"), self.schema(schema, document.into()));
        details
    }

    fn fails_schema(&mut self, schema: &RawDocument, value: RawBsonRef) -> bool {
        self.may_try()
            && self.fails(
                &rawdoc! { "$jsonSchema": { "properties": single(cstr!("v"), schema) } },
                &single(cstr!("v"), value),
            )
    }

    /// The details of each keyword that `value` fails.
    fn schema(&mut self, schema: &RawDocument, value: RawBsonRef) -> RawArrayBuf {
        let mut failed = RawArrayBuf::new();
        for (keyword, operand) in fields(schema) {
            if let Some(alone) = isolate(schema, keyword, operand)
                && self.fails_schema(&alone, value)
            {
                failed.push(self.keyword(keyword, operand, &alone, value));
            }
        }
        failed
    }

    fn keyword(&mut self, name: &CStr, operand: RawBsonRef, alone: &RawDocument, value: RawBsonRef) -> RawDocumentBuf {
        let mut details = rawdoc! { "operatorName": name.as_str() };
        match (name.as_str(), operand, value) {
            ("properties", RawBsonRef::Document(schemas), RawBsonRef::Document(document)) => {
                details.append(cstr!("propertiesNotSatisfied"), self.properties(schemas, document));
            }
            ("required", RawBsonRef::Array(names), RawBsonRef::Document(document)) => {
                let is_missing = |name: &&str| field(document, name).is_none();
                let missing: RawArrayBuf = items(names).filter_map(RawBsonRef::as_str).filter(is_missing).collect();
                self.quote(&mut details, cstr!("specifiedAs"), alone);
                self.quote(&mut details, cstr!("missingProperties"), &*missing);
            }
            ("additionalProperties", _, RawBsonRef::Document(document)) => {
                let failing =
                    fields(document).filter(|(name, value)| self.fails_schema(alone, (&single(name, *value)).into()));
                let names: RawArrayBuf = failing.map(|(name, _)| name.as_str()).collect();
                self.quote(&mut details, cstr!("specifiedAs"), &single(name, operand));
                self.quote(&mut details, cstr!("additionalProperties"), &*names);
            }
            ("items", RawBsonRef::Document(schema), RawBsonRef::Array(array)) => {
                details.append(cstr!("reason"), "an item does not match the schema");
                if let Some((index, item)) = (0..).zip(items(array)).find(|(_, item)| self.fails_schema(schema, *item))
                {
                    details.append(cstr!("itemIndex"), RawBsonRef::Int32(index));
                    details.append(cstr!("details"), self.schema(schema, item));
                }
            }
            ("allOf" | "anyOf", RawBsonRef::Array(schemas), _) => {
                let mut failed = RawArrayBuf::new();
                for (index, schema) in (0..).zip(items(schemas).filter_map(RawBsonRef::as_document)) {
                    let reasons = self.schema(schema, value);
                    if !reasons.is_empty() {
                        failed.push(rawdoc! { "index": index, "details": reasons });
                    }
                }
                details.append(cstr!("schemasNotSatisfied"), failed);
            }
            (name, ..) => {
                let reason = match name {
                    "type" | "bsonType" => "type did not match",
                    "minimum" | "maximum" => "comparison failed",
                    "enum" => "value was not found in enum",
                    "pattern" => "regular expression did not match",
                    _ => "the value does not meet the condition",
                };
                details = self.leaf(name, alone, reason);
                self.consider(&mut details, value, matches!(name, "type" | "bsonType"));
            }
        }
        details
    }

    fn properties(&mut self, schemas: &RawDocument, document: &RawDocument) -> RawArrayBuf {
        let mut failed = RawArrayBuf::new();
        for (name, schema) in fields(schemas) {
            if let Some((schema, value)) = schema.as_document().zip(field(document, name.as_str()))
                && self.fails_schema(schema, value)
            {
                let mut entry = annotated(rawdoc! { "propertyName": name.as_str() }, schema);
                entry.append(cstr!("details"), self.schema(schema, value));
                failed.push(entry);
            }
        }
        failed
    }
}

fn annotated(mut details: RawDocumentBuf, schema: &RawDocument) -> RawDocumentBuf {
    let annotations = fields(schema).filter(|(name, _)| matches!(name.as_str(), "title" | "description"));
    annotations.for_each(|(name, text)| details.append(name, text));
    details
}

/// A schema of one keyword, with what it needs of the others. `None` for a keyword that tests nothing by itself.
fn isolate(schema: &RawDocument, keyword: &CStr, operand: RawBsonRef) -> Option<RawDocumentBuf> {
    if matches!(keyword.as_str(), "title" | "description" | "exclusiveMinimum" | "exclusiveMaximum") {
        return None;
    }
    let mut alone = single(keyword, operand);
    for (name, other) in fields(schema) {
        match (keyword.as_str(), name.as_str(), other) {
            ("minimum", "exclusiveMinimum", _) | ("maximum", "exclusiveMaximum", _) => alone.append(name, other),
            // These two depend on which parts the others cover, but not on what they ask of them.
            ("additionalProperties", "properties" | "patternProperties", RawBsonRef::Document(covered)) => {
                alone.append(name, fields(covered).map(|(name, _)| (name, rawdoc! {})).collect::<RawDocumentBuf>());
            }
            ("additionalItems", "items", RawBsonRef::Array(covered)) => {
                alone.append(name, items(covered).map(|_| rawdoc! {}).collect::<RawArrayBuf>());
            }
            _ => {}
        }
    }
    Some(alone)
}
