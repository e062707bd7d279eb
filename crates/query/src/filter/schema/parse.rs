//! Compiles a JSON Schema.

use bson::raw::{RawArray, RawBsonRef, RawDocument};
use shardine_wire::{Error, Result, bail, error, field, fields, items};

use super::{Counted, Rule, Schema, distinct_forms};
use crate::filter::parse::type_numbers;
use crate::filter::{Comparison, Regex};
use crate::{Number, as_i64, compare, is_number};

impl Schema {
    pub fn parse(schema: RawBsonRef) -> Result<Schema> {
        Keyword { name: "$jsonSchema", value: schema }.schema()
    }

    fn rejecting_all() -> Schema {
        Schema(vec![Rule::Type(Vec::new())])
    }
}

#[derive(Clone, Copy)]
struct Keyword<'a> {
    name: &'a str,
    value: RawBsonRef<'a>,
}

impl<'a> Keyword<'a> {
    fn find(schema: &'a RawDocument, name: &'a str) -> Option<Keyword<'a>> {
        field(schema, name).map(|value| Keyword { name, value })
    }

    fn rule(self, schema: &'a RawDocument) -> Result<Option<Rule>> {
        use Comparison::{Greater, GreaterOrEqual, Less, LessOrEqual};
        let beside = |name| Keyword::find(schema, name);
        Ok(Some(match self.name {
            "type" if beside("bsonType").is_some() => bail!(FailedToParse, "a schema takes 'type' or 'bsonType'"),
            "type" | "bsonType" => Rule::Type(self.types()?),
            "enum" => Rule::Enum(self.distinct_items()?),
            "allOf" => Rule::AllOf(self.alternatives()?),
            "anyOf" => Rule::AnyOf(self.alternatives()?),
            "oneOf" => Rule::OneOf(self.alternatives()?),
            "not" => Rule::Not(self.schema()?),
            "minimum" => self.limit(beside("exclusiveMinimum"), GreaterOrEqual, Greater)?,
            "maximum" => self.limit(beside("exclusiveMaximum"), LessOrEqual, Less)?,
            "exclusiveMinimum" if beside("minimum").is_some() => return Ok(None),
            "exclusiveMaximum" if beside("maximum").is_some() => return Ok(None),
            "exclusiveMinimum" | "exclusiveMaximum" => return Err(self.invalid("needs its limit beside it")),
            "multipleOf" => match Number::of(self.value).ok_or_else(|| self.mistyped("a number"))? {
                _ if compare(self.value, RawBsonRef::Int32(0)).is_le() => return Err(self.invalid("must be positive")),
                divisor => Rule::MultipleOf(divisor),
            },
            "pattern" => Rule::Pattern(Regex::new(self.text()?, "")?),
            "minLength" => self.size(Counted::Characters, GreaterOrEqual)?,
            "maxLength" => self.size(Counted::Characters, LessOrEqual)?,
            "minItems" => self.size(Counted::Items, GreaterOrEqual)?,
            "maxItems" => self.size(Counted::Items, LessOrEqual)?,
            "minProperties" => self.size(Counted::Fields, GreaterOrEqual)?,
            "maxProperties" => self.size(Counted::Fields, LessOrEqual)?,
            "uniqueItems" => return Ok(self.flag()?.then_some(Rule::UniqueItems)),
            "items" if self.value.as_array().is_none() => Rule::Items(Vec::new(), Some(self.schema()?)),
            "items" => Rule::Items(self.schemas()?, beside("additionalItems").map(Keyword::rest).transpose()?),
            "additionalItems" if beside("items").is_some_and(|items| items.value.as_array().is_some()) => {
                return Ok(None);
            }
            "additionalItems" => return self.rest().map(|_| None),
            "required" => Rule::Required(self.names()?),
            "properties" => {
                let property = |property: Keyword| Ok((property.name.to_owned(), property.schema()?));
                Rule::Properties(self.members()?.map(property).collect::<Result<_>>()?)
            }
            "patternProperties" if beside("additionalProperties").is_some() => return Ok(None),
            "patternProperties" | "additionalProperties" => other_properties(schema)?,
            "dependencies" => Rule::AllOf(self.members()?.map(Keyword::dependency).collect::<Result<_>>()?),
            "title" | "description" => return self.text().map(|_| None),
            "encrypt" | "encryptMetadata" => return Err(Error::unsupported("encryption in a schema")),
            _ => return Err(self.invalid("is unknown")),
        }))
    }

    fn mistyped(self, expected: &str) -> Error {
        error!(TypeMismatch, "in a schema, '{}' must be {expected}", self.name)
    }

    fn invalid(self, fault: &str) -> Error {
        error!(FailedToParse, "in a schema, '{}' {fault}", self.name)
    }

    fn text(self) -> Result<&'a str> {
        self.value.as_str().ok_or_else(|| self.mistyped("a string"))
    }

    fn flag(self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.mistyped("a boolean"))
    }

    fn array(self) -> Result<&'a RawArray> {
        self.value.as_array().ok_or_else(|| self.mistyped("an array"))
    }

    fn document(self) -> Result<&'a RawDocument> {
        self.value.as_document().ok_or_else(|| self.mistyped("a document"))
    }

    fn members(self) -> Result<impl Iterator<Item = Keyword<'a>>> {
        Ok(fields(self.document()?).map(|(name, value)| Keyword { name: name.as_str(), value }))
    }

    fn schema(self) -> Result<Schema> {
        let (schema, mut names, mut rules) = (self.document()?, Vec::new(), Vec::new());
        for keyword in self.members()? {
            if names.contains(&keyword.name) {
                return Err(keyword.invalid("is given twice"));
            }
            names.push(keyword.name);
            rules.extend(keyword.rule(schema)?);
        }
        Ok(Schema(rules))
    }

    fn schemas(self) -> Result<Vec<Schema>> {
        items(self.array()?).map(|value| Keyword { value, ..self }.schema()).collect()
    }

    fn alternatives(self) -> Result<Vec<Schema>> {
        let schemas = Some(self.schemas()?).filter(|schemas| !schemas.is_empty());
        schemas.ok_or_else(|| error!(BadValue, "in a schema, '{}' cannot be empty", self.name))
    }

    /// What the items or the fields that nothing else describes must satisfy.
    fn rest(self) -> Result<Schema> {
        match self.value {
            RawBsonRef::Boolean(true) => Ok(Schema(Vec::new())),
            RawBsonRef::Boolean(false) => Ok(Schema::rejecting_all()),
            _ => self.schema(),
        }
    }

    fn distinct_items(self) -> Result<Vec<Vec<u8>>> {
        let forms = distinct_forms(self.array()?).filter(|forms| !forms.is_empty());
        forms.ok_or_else(|| self.invalid("cannot be empty or repeat a value"))
    }

    fn names(self) -> Result<Vec<String>> {
        let names: Option<Vec<_>> = items(self.array()?).map(|name| name.as_str().map(str::to_owned)).collect();
        let names = names.ok_or_else(|| self.mistyped("an array of strings"))?;
        self.distinct_items().map(|_| names)
    }

    fn types(self) -> Result<Vec<u8>> {
        let names = self.value.as_str().map_or_else(|| self.names(), |name| Ok(vec![name.to_owned()]))?;
        let mut types = Vec::new();
        for name in &names {
            let name = match (self.name, name.as_str()) {
                (_, "integer") => return Err(self.invalid("cannot be 'integer': use the bsonType 'int' or 'long'")),
                ("type", "boolean") => "bool",
                ("bsonType", name) | (_, name @ ("object" | "array" | "number" | "string" | "null")) => name,
                _ => bail!(BadValue, "'{name}' is not a type of JSON"),
            };
            types.extend(type_numbers(RawBsonRef::String(name))?);
        }
        Ok(types)
    }

    fn limit(self, exclusive: Option<Keyword>, within: Comparison, strictly_within: Comparison) -> Result<Rule> {
        if !is_number(self.value) {
            return Err(self.mistyped("a number"));
        }
        let is_exclusive = exclusive.map_or(Ok(false), Keyword::flag)?;
        Ok(Rule::Limit(if is_exclusive { strictly_within } else { within }, self.value.into()))
    }

    fn size(self, counted: Counted, comparison: Comparison) -> Result<Rule> {
        let size = as_i64(self.value).and_then(|size| size.try_into().ok());
        Ok(Rule::Size(counted, comparison, size.ok_or_else(|| self.invalid("must be a count"))?))
    }

    fn dependency(self) -> Result<Schema> {
        let schema = match self.value {
            RawBsonRef::Array(_) => Schema(vec![Rule::Required(self.names()?)]),
            _ => self.schema()?,
        };
        Ok(Schema(vec![Rule::Dependency(self.name.to_owned(), schema)]))
    }
}

fn other_properties(schema: &RawDocument) -> Result<Rule> {
    let members =
        |name| Keyword::find(schema, name).map(Keyword::members).transpose().map(|all| all.into_iter().flatten());
    let pattern = |property: Keyword| {
        let regex = Regex::new(property.name, "").map_err(|cause| error!(BadValue, "{}", cause.message()))?;
        Ok((regex, property.schema()?))
    };
    Ok(Rule::OtherProperties {
        named: members("properties")?.map(|property| property.name.to_owned()).collect(),
        patterns: members("patternProperties")?.map(pattern).collect::<Result<_>>()?,
        rest: Keyword::find(schema, "additionalProperties").map(Keyword::rest).transpose()?,
    })
}
