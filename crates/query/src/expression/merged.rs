//! A document in which a name that is set again takes the new value and keeps its first place.

use bson::raw::RawBsonRef;
use foldhash::HashMap;
use shardine_wire::{Result, bail, fields};

use super::builder::{Builder, DOCUMENT, check_size};
use super::{Value, is_nullish};
use crate::type_name;

/// What a field costs beside its name and value: its entry in the map.
const FIELD_BYTES: usize = 80;

#[derive(Default)]
pub(crate) struct Merged {
    fields: HashMap<Box<str>, (usize, Value<'static>)>,
    bytes: usize,
}

impl Merged {
    pub fn set(&mut self, name: &str, value: RawBsonRef) -> Result<()> {
        let value = Value::copy_of(value);
        self.bytes += value.heap_bytes();
        if let Some((_, old)) = self.fields.get_mut(name) {
            self.bytes -= std::mem::replace(old, value).heap_bytes();
        } else {
            self.bytes += name.len() + FIELD_BYTES;
            self.fields.insert(name.into(), (self.fields.len(), value));
        }
        check_size(self.bytes)
    }

    /// Sets every field of a document, and passes over null.
    pub fn merge(&mut self, value: RawBsonRef) -> Result<()> {
        match value {
            RawBsonRef::Document(document) => {
                fields(document).try_for_each(|(name, value)| self.set(name.as_str(), value))
            }
            _ if is_nullish(value) => Ok(()),
            _ => bail!(40400, "$mergeObjects takes documents, not {}", type_name(value)),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes
    }

    pub fn to_value(&self) -> Result<Value<'static>> {
        let mut fields: Vec<_> = self.fields.iter().collect();
        fields.sort_unstable_by_key(|(_, (place, _))| *place);
        let mut document = Builder::value(DOCUMENT);
        for (name, (_, value)) in fields {
            document.append_value(&**name, value)?;
        }
        document.into_value()
    }
}
