//! Reads the fields of a command or of one of its statements. A field that nobody takes is an error, never ignored.

use bson::raw::{RawArray, RawBinaryRef, RawBsonRef, RawDocument};
use bson::spec::BinarySubtype;
pub use shardine_query::rounded as as_integer;
use shardine_query::{Context, Number, is_number, is_truthy, type_name};
use shardine_wire::{Doc, Error, Result, bail, error, field, fields, items};

/// Far more than any command has.
const FIELDS_MAX: usize = 128;

pub struct Arguments<'a> {
    /// What errors call the whole, such as `find`.
    pub context: &'a str,
    /// Holds the bytes of every field, so that a nested document is a slice of it.
    owner: &'a Doc,
    remaining: Vec<(&'a str, RawBsonRef<'a>)>,
}

impl<'a> Arguments<'a> {
    pub fn new(context: &'a str, owner: &'a Doc) -> Arguments<'a> {
        let mut remaining = Vec::with_capacity(12);
        remaining.extend(fields(owner).map(|(name, value)| (name.as_str(), value)));
        Arguments { context, owner, remaining }
    }

    /// Fields are found by searching, which is quick only while they are few.
    pub fn check_count(&self) -> Result<()> {
        if self.remaining.len() > FIELDS_MAX {
            bail!(FailedToParse, "{} has more than {FIELDS_MAX} fields", self.context);
        }
        Ok(())
    }

    /// A document within one of the fields, without a copy.
    pub fn part(&self, document: &RawDocument) -> Doc {
        self.owner.nested(document)
    }

    pub fn take(&mut self, name: &str) -> Option<RawBsonRef<'a>> {
        let place = self.remaining.iter().position(|(other, _)| *other == name)?;
        Some(self.remaining.swap_remove(place).1)
    }

    /// Takes any one field whose name is `wanted`.
    pub fn take_any(&mut self, wanted: impl Fn(&str) -> bool) -> Option<(&'a str, RawBsonRef<'a>)> {
        let place = self.remaining.iter().position(|(name, _)| wanted(name))?;
        Some(self.remaining.swap_remove(place))
    }

    /// Null counts as absent, as shells send it for an argument that was left out.
    fn typed<T>(
        &mut self,
        name: &str,
        expected: &str,
        convert: impl Fn(RawBsonRef<'a>) -> Option<T>,
    ) -> Result<Option<T>> {
        let value = self.take(name).filter(|value| !matches!(value, RawBsonRef::Null | RawBsonRef::Undefined));
        value.map(|value| convert(value).ok_or_else(|| self.mistyped(name, value, expected))).transpose()
    }

    pub fn mistyped(&self, name: &str, value: RawBsonRef, expected: &str) -> Error {
        error!(TypeMismatch, "the field '{}.{name}' must be {expected}, not of type {}", self.context, type_name(value))
    }

    /// As in `arguments.required("key", Arguments::document)`.
    pub fn required<T>(&mut self, name: &str, read: fn(&mut Self, &str) -> Result<Option<T>>) -> Result<T> {
        read(self, name)?.ok_or_else(|| {
            // A name that differs only in case is the better explanation.
            match self.remaining.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)) {
                Some((other, _)) => error!(IDLUnknownField, "the field '{}.{other}' is unknown", self.context),
                None => error!(IDLFailedToParse, "the field '{}.{name}' is required", self.context),
            }
        })
    }

    pub fn any(&mut self, name: &str) -> Result<Option<RawBsonRef<'a>>> {
        Ok(self.take(name))
    }

    pub fn document(&mut self, name: &str) -> Result<Option<Doc>> {
        let owner = self.owner;
        self.typed(name, "a document", |value| value.as_document().map(|document| owner.nested(document)))
    }

    /// A filter that is null is a mistake, which must not come to mean every document.
    pub fn filter(&mut self, name: &str) -> Result<Option<Doc>> {
        let nested = |value: RawBsonRef<'a>| value.as_document().map(|document| self.owner.nested(document));
        let value = self
            .remaining
            .iter()
            .position(|(other, _)| *other == name)
            .map(|place| self.remaining.swap_remove(place).1);
        value.map(|value| nested(value).ok_or_else(|| self.mistyped(name, value, "a document"))).transpose()
    }

    pub fn array(&mut self, name: &str) -> Result<Option<&'a RawArray>> {
        self.typed(name, "an array", RawBsonRef::as_array)
    }

    pub fn documents(&mut self, name: &str) -> Result<Option<Vec<Doc>>> {
        let owner = self.owner;
        let nested = |item: RawBsonRef| item.as_document().map(|document| owner.nested(document));
        self.typed(name, "an array of documents", |value| items(value.as_array()?).map(nested).collect())
    }

    /// An array of `kind`, without its nulls, which MongoDB passes over.
    pub fn list<T>(
        &mut self,
        name: &str,
        kind: &str,
        convert: impl Fn(RawBsonRef<'a>) -> Option<T>,
    ) -> Result<Option<Vec<T>>> {
        let Some(array) = self.array(name)? else { return Ok(None) };
        let convert = |item| convert(item).ok_or_else(|| self.mistyped(name, item, &format!("an array of {kind}")));
        items(array).filter(|item| *item != RawBsonRef::Null).map(convert).collect::<Result<_>>().map(Some)
    }

    /// Like [`Arguments::list`], of documents.
    pub fn document_list(&mut self, name: &str) -> Result<Option<Vec<Doc>>> {
        let owner = self.owner;
        self.list(name, "documents", |item| item.as_document().map(|document| owner.nested(document)))
    }

    pub fn long(&mut self, name: &str) -> Result<Option<i64>> {
        self.typed(name, "a long", RawBsonRef::as_i64)
    }

    pub fn fraction(&mut self, name: &str) -> Result<Option<f64>> {
        self.typed(name, "a number", |value| Number::of(value).map(Number::to_f64))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<&'a str>> {
        self.typed(name, "a string", RawBsonRef::as_str)
    }

    pub fn boolean(&mut self, name: &str) -> Result<Option<bool>> {
        self.typed(name, "a boolean", |value| (value.as_bool().is_some() || is_number(value)).then(|| is_truthy(value)))
    }

    /// For the options that MongoDB does not take as a number.
    pub fn strict_boolean(&mut self, name: &str) -> Result<Option<bool>> {
        self.typed(name, "a boolean", RawBsonRef::as_bool)
    }

    /// False if absent.
    pub fn strict_flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.strict_boolean(name)?.unwrap_or(false))
    }

    pub fn uuid(&mut self, name: &str) -> Result<Option<[u8; 16]>> {
        let binary = |value: RawBsonRef<'a>| value.as_binary().filter(|binary| binary.subtype == BinarySubtype::Uuid);
        self.typed(name, "a UUID", binary)?.map(uuid_in).transpose()
    }

    /// Reads the fields of the document under `name`, all of which `read` must take.
    pub fn nested<T>(&mut self, name: &str, read: impl FnOnce(&mut Arguments) -> Result<T>) -> Result<Option<T>> {
        self.document(name)?.map(|document| Arguments::read_all(name, &document, read)).transpose()
    }

    pub fn read_all<T>(context: &str, document: &Doc, read: impl FnOnce(&mut Arguments) -> Result<T>) -> Result<T> {
        let mut arguments = Arguments::new(context, document);
        let outcome = read(&mut arguments)?;
        arguments.finish().map(|()| outcome)
    }

    /// False if absent.
    pub fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.boolean(name)?.unwrap_or(false))
    }

    pub fn integer(&mut self, name: &str) -> Result<Option<i64>> {
        self.typed(name, "a number", as_integer)
    }

    pub fn count(&mut self, name: &str) -> Result<Option<u64>> {
        let negative =
            |number, context| error!(BadValue, "the field '{context}.{name}' must not be negative: {number}");
        let number = self.integer(name)?;
        number.map(|number| u64::try_from(number).map_err(|_| negative(number, self.context))).transpose()
    }

    /// Takes `collation`, and `let` if the command `has_variables`.
    pub fn query_context(&mut self, has_variables: bool) -> Result<Context> {
        let variables = if has_variables { self.document("let")? } else { None };
        Context::new(self.document("collation")?.as_deref(), variables.as_deref())
    }

    /// For options that cannot change the outcome here, such as leave to use the disk.
    pub fn allow(&mut self, names: &[&str]) {
        self.remaining.retain(|(name, _)| !names.contains(name));
    }

    /// Refuses these options of MongoDB's by name, unless they are false or empty, and then any field that is left.
    pub fn finish_refusing(&mut self, unsupported: &[&str]) -> Result<()> {
        let context = self.context;
        for (name, value) in self.remaining.drain(..) {
            if !unsupported.contains(&name) {
                bail!(IDLUnknownField, "the field '{context}.{name}' is unknown, or given twice");
            }
            let is_neutral = match value {
                RawBsonRef::Document(collation) if name == "collation" => is_simple_collation(collation),
                RawBsonRef::Document(document) => document.is_empty(),
                _ => !is_truthy(value),
            };
            if !is_neutral {
                return Err(Error::unsupported(format_args!("the option '{name}' of {context}")));
            }
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        self.finish_refusing(&[])
    }
}

pub fn uuid_in(binary: RawBinaryRef) -> Result<[u8; 16]> {
    let bytes = binary.bytes.try_into().ok().filter(|_| binary.subtype == BinarySubtype::Uuid);
    bytes.ok_or_else(|| error!(InvalidUUID, "a UUID is 16 bytes of binary subtype 4"))
}

pub fn is_simple_collation(collation: &RawDocument) -> bool {
    collation.is_empty()
        || field(collation, "locale") == Some(RawBsonRef::String("simple")) && fields(collation).count() == 1
}
