//! Wildcard indexes, whose keys are a path and a value, for each value that is not a document with fields.

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Code, Error, Result, bail, fields, items};

use super::keys::check_size;
use super::partial::is_within;
use crate::filter::{Clause, Node, Test};
use crate::key_field::KEY_FIELDS_MAX;
use crate::{Collation, Context, KeyField, KeyKind, Projection, is_number, is_truthy};

#[derive(Debug)]
pub(super) struct Wildcard {
    /// Among the index's fields.
    pub place: usize,
    /// `None` is every path.
    included: Option<Vec<String>>,
    excluded: Vec<String>,
}

/// One document's keys so far.
struct Leaves<'a> {
    kind: KeyKind,
    collation: &'a Collation,
    /// Each with the length of its path's part.
    keys: Vec<(Vec<u8>, usize)>,
    bytes: usize,
    has_array: bool,
}

impl Wildcard {
    pub fn new(fields: &[KeyField], place: usize, projection: Option<&RawDocument>) -> Result<Wildcard> {
        if fields.iter().filter(|field| field.is_wildcard()).count() > 1 {
            bail!(7246201, "an index can have only one wildcard");
        }
        let mut wildcard = Wildcard { place, included: None, excluded: vec!["_id".to_owned()] };
        match (fields[place].path.strip_suffix(".$**"), projection) {
            (Some(_), Some(_)) => bail!(FailedToParse, "only the key '$**' takes a wildcardProjection"),
            (Some(path), None) => (wildcard.included, wildcard.excluded) = (Some(vec![path.to_owned()]), Vec::new()),
            (None, Some(projection)) => wildcard.project(projection)?,
            (None, None) if fields.len() > 1 => {
                bail!(CannotCreateIndex, "'$**' beside other fields needs a wildcardProjection")
            }
            (None, None) => {}
        }
        if let Some(field) = fields.iter().find(|field| !field.is_wildcard() && wildcard.reaches(&field.path)) {
            let code = if projection.is_none() {
                7246204
            } else if wildcard.included.is_some() {
                7246208
            } else {
                7246209
            };
            return Err(Error::new(Code(code), format!("the wildcard must leave out the field '{}'", field.path)));
        }
        Ok(wildcard)
    }

    fn project(&mut self, projection: &RawDocument) -> Result<()> {
        let mut listed = Vec::new();
        flatten(projection, "", &mut listed)?;
        Projection::parse(projection, &Context::default())?;
        let Some((_, includes)) = listed.iter().find(|(path, _)| path != "_id").or(listed.first()).cloned() else {
            bail!(FailedToParse, "a wildcardProjection cannot be empty");
        };
        let paths = |wanted| listed.iter().filter(move |(_, is_in)| *is_in == wanted).map(|(path, _)| path.clone());
        if includes || paths(true).next().is_some() {
            self.excluded.clear();
        }
        self.included = includes.then(|| paths(true).collect());
        self.excluded.extend(paths(false));
        Ok(())
    }

    /// Whether it holds anything at the path or within it.
    fn reaches(&self, path: &str) -> bool {
        let overlaps = |own: &String| is_within(path, own) || is_within(own, path);
        !self.excluded.iter().any(|own| is_within(path, own))
            && self.included.as_ref().is_none_or(|all| all.iter().any(overlaps))
    }

    /// Whether it holds everything there.
    fn holds(&self, path: &str) -> bool {
        !self.excluded.iter().any(|own| is_within(path, own) || is_within(own, path))
            && self.included.as_ref().is_none_or(|all| all.iter().any(|own| is_within(path, own)))
    }

    /// The first few paths of the clause that it can stand for.
    pub fn paths_in(&self, clause: Clause) -> Vec<String> {
        let mut paths = Vec::new();
        clause.conditions().for_each(|node| self.add_paths(node, "", &mut paths));
        paths
    }

    fn add_paths(&self, node: &Node, prefix: &str, paths: &mut Vec<String>) {
        for node in node.nodes() {
            match node {
                Node::Path(path, Test::ItemFields(node)) => self.add_paths(node, &format!("{prefix}{path}."), paths),
                Node::Expression(_, implied) => self.add_paths(implied, prefix, paths),
                Node::Path(path, _) if paths.len() < KEY_FIELDS_MAX => {
                    let path = format!("{prefix}{path}");
                    paths.extend((self.holds(&path) && !paths.contains(&path)).then_some(path));
                }
                _ => {}
            }
        }
    }

    /// Also says whether a path has several values.
    pub fn keys(&self, document: &RawDocument, kind: KeyKind, collation: &Collation) -> Result<(Vec<Vec<u8>>, bool)> {
        let mut leaves = Leaves { kind, collation, keys: Vec::new(), bytes: 0, has_array: false };
        self.gather_fields(document, &mut String::new(), &mut leaves)?;
        leaves.keys.sort_unstable();
        // A document may repeat a name.
        let repeats = leaves.keys.array_windows().any(|[(a, length), (b, _)]| b.starts_with(&a[..*length]));
        Ok((leaves.keys.into_iter().map(|(key, _)| key).collect(), leaves.has_array || repeats))
    }

    /// `path` leads to the document, and ends with a dot unless it is empty.
    fn gather_fields(&self, document: &RawDocument, path: &mut String, leaves: &mut Leaves) -> Result<()> {
        let length = path.len();
        for (name, value) in fields(document) {
            path.truncate(length);
            // No filter can name such a field, but it shows that its document exists.
            path.extend(name.as_str().chars().map(|character| if character == '.' { '\0' } else { character }));
            match value {
                _ if !self.reaches(path) => {}
                RawBsonRef::Array(array) => {
                    leaves.has_array = true;
                    let mut each = items(array).chain(array.is_empty().then_some(RawBsonRef::Undefined));
                    each.try_for_each(|item| self.gather(item, path, leaves))?;
                }
                _ => self.gather(value, path, leaves)?,
            }
        }
        path.truncate(length);
        Ok(())
    }

    fn gather(&self, value: RawBsonRef, path: &mut String, leaves: &mut Leaves) -> Result<()> {
        if let Some(document) = value.as_document().filter(|document| !document.is_empty()) {
            path.push('.');
            self.gather_fields(document, path, leaves)?;
            path.pop();
            return Ok(());
        }
        let mut key = Collation::SIMPLE.key_of(RawBsonRef::String(path));
        let length = key.len();
        leaves.kind.encode_collated(value, leaves.collation, &mut key);
        leaves.bytes += key.len();
        leaves.keys.push((key, length));
        check_size(leaves.bytes)
    }
}

/// Lists each path of a projection, and whether it is included.
fn flatten(projection: &RawDocument, prefix: &str, listed: &mut Vec<(String, bool)>) -> Result<()> {
    for (name, value) in fields(projection) {
        match value {
            RawBsonRef::Document(nested) if !name.as_str().starts_with('$') => {
                flatten(nested, &format!("{prefix}{name}."), listed)?
            }
            _ if (is_number(value) || value.as_bool().is_some()) && !name.as_str().starts_with('$') => {
                listed.push((format!("{prefix}{name}"), is_truthy(value)))
            }
            _ => bail!(51271, "a wildcardProjection can only include or exclude fields"),
        }
    }
    Ok(())
}
