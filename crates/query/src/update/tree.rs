//! The operators of an update, arranged by path, so that conflicts show at once and one pass applies them all.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use bson::raw::{RawArray, RawBsonRef, RawDocument};
use shardine_wire::{Result, bail, error, fields, items};

use super::operation::Operation;
use crate::filter::Filter;
use crate::path::{as_index, check_length, split_first};
use crate::value::type_name;
use crate::{Collation, Context};

#[derive(Debug, Default)]
pub(super) struct Tree {
    pub root: Node,
    pub collation: Collation,
    pub array_filters: BTreeMap<String, Filter>,
}

#[derive(Debug)]
pub(super) enum Node {
    Leaf(Box<Operation>),
    /// By name or index. `$` stands for the index that the filter matched.
    Fields(BTreeMap<Name, Node>),
    /// By the identifier of an array filter, which is empty for `$[]`.
    Items(BTreeMap<Name, Node>),
}

impl Default for Node {
    fn default() -> Node {
        Node::Fields(BTreeMap::new())
    }
}

/// A part of a path, ordered by [`compare_names`].
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Name(pub Box<str>);

impl Ord for Name {
    fn cmp(&self, other: &Name) -> Ordering {
        compare_names(self.0.as_bytes(), other.0.as_bytes())
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Name) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The order in which new fields are added: by their bytes, except that numbers go by value. MongoDB's order is
/// circular on "9", "10" and "1a"; here a number comes before any other name that starts with a digit.
#[inline]
pub(super) fn compare_names(a: &[u8], b: &[u8]) -> Ordering {
    let rank = |name: &[u8]| match name.first() {
        None | Some(..b'0') => 0,
        Some(..=b'9') if str::from_utf8(name).ok().and_then(as_index).is_some() => name.len(),
        Some(_) => usize::MAX,
    };
    rank(a).cmp(&rank(b)).then_with(|| a.cmp(b))
}

fn item_identifier(part: &str) -> Option<&str> {
    part.strip_prefix("$[")?.strip_suffix(']')
}

fn is_dynamic(path: &str) -> bool {
    path.split('.').any(|part| part == "$" || item_identifier(part).is_some())
}

impl Tree {
    pub fn parse(update: &RawDocument, array_filters: Option<&RawArray>, context: &Context) -> Result<Tree> {
        let mut tree = Tree { collation: context.collation.clone(), ..Tree::default() };
        array_filters.into_iter().flat_map(items).try_for_each(|filter| tree.add_array_filter(filter, context))?;
        for (operator, operands) in fields(update) {
            let operator = operator.as_str();
            let parse = Operation::parser(operator)?;
            let Some(operands) = operands.as_document() else {
                bail!(FailedToParse, "{operator} takes a document of fields, not type {}", type_name(operands));
            };
            for (path, operand) in fields(operands) {
                let (path, operation) = (path.as_str(), parse(operand, context)?);
                if let Operation::RenameTo(target) = &operation {
                    check_rename(path, target)?;
                    tree.insert(target, Operation::RenameFrom(path.to_owned()))?;
                }
                tree.insert(path, operation)?;
            }
        }
        if !tree.array_filters.is_empty() {
            let used = tree.root.identifiers();
            if let Some(unused) = tree.array_filters.keys().find(|name| used.binary_search(&name.as_str()).is_err()) {
                bail!(FailedToParse, "the update does not use the array filter for '{unused}'");
            }
        }
        Ok(tree)
    }

    pub fn touches(&self, name: &str) -> bool {
        matches!(&self.root, Node::Fields(children) if children.keys().any(|child| *child.0 == *name))
    }

    pub fn insert(&mut self, path: &str, operation: Operation) -> Result<()> {
        self.check_path(path)?;
        let conflict = || error!(ConflictingUpdateOperators, "updating '{path}' conflicts with another of the paths");
        let (mut node, mut remaining) = (&mut self.root, path);
        loop {
            let (part, rest) = split_first(remaining);
            let (children, name) = match (node, item_identifier(part)) {
                (Node::Fields(children), None) => (children, Name(part.into())),
                (Node::Items(children), Some(identifier)) => (children, Name(identifier.into())),
                _ => return Err(conflict()),
            };
            let Some(rest) = rest else {
                return children.insert(name, Node::Leaf(Box::new(operation))).map_or(Ok(()), |_| Err(conflict()));
            };
            node = children.entry(name).or_insert_with(|| match item_identifier(split_first(rest).0) {
                Some(_) => Node::Items(BTreeMap::new()),
                None => Node::default(),
            });
            remaining = rest;
        }
    }

    fn check_path(&self, path: &str) -> Result<()> {
        check_length(path)?;
        if path.split('.').any(str::is_empty) {
            bail!(EmptyFieldName, "the update path '{path}' has an empty part");
        }
        if !path.contains('$') {
            return Ok(());
        }
        if is_dynamic(split_first(path).0) {
            bail!(BadValue, "the update path '{path}' cannot start with a positional operator");
        }
        if path.split('.').filter(|part| *part == "$").count() > 1 {
            bail!(BadValue, "the update path '{path}' has more than one '$'");
        }
        let mut identifiers = path.split('.').filter_map(item_identifier);
        match identifiers.find(|identifier| !identifier.is_empty() && !self.array_filters.contains_key(*identifier)) {
            Some(identifier) => bail!(BadValue, "there is no array filter for '{identifier}' in '{path}'"),
            None => Ok(()),
        }
    }

    fn add_array_filter(&mut self, filter: RawBsonRef, context: &Context) -> Result<()> {
        let filter = filter.as_document().ok_or_else(|| error!(TypeMismatch, "an array filter must be a document"))?;
        let filter = Filter::parse(filter, context)?;
        filter.check_self_contained()?;
        if filter.has_expression() {
            bail!(224, "an array filter cannot use $expr");
        }
        let mut identifiers: Vec<_> = filter.paths().into_iter().map(|path| split_first(path).0).collect();
        identifiers.dedup();
        let [identifier] = identifiers[..] else {
            bail!(FailedToParse, "the paths of an array filter must all start with one identifier");
        };
        if !identifier.starts_with(|first: char| first.is_ascii_lowercase())
            || !identifier.bytes().all(|byte| byte.is_ascii_alphanumeric())
        {
            bail!(BadValue, "the identifier '{identifier}' must be letters and digits, and start in lower case");
        }
        let identifier = identifier.to_owned();
        if self.array_filters.contains_key(&identifier) {
            bail!(FailedToParse, "there are two array filters for '{identifier}'");
        }
        self.array_filters.insert(identifier, filter);
        Ok(())
    }
}

impl Node {
    /// The identifiers of the array filters in use, sorted.
    fn identifiers(&self) -> Vec<&str> {
        let (mut found, mut pending) = (Vec::new(), vec![self]);
        while let Some(node) = pending.pop() {
            if let Node::Items(children) = node {
                found.extend(children.keys().map(|identifier| &*identifier.0));
            }
            if let Node::Items(children) | Node::Fields(children) = node {
                pending.extend(children.values());
            }
        }
        found.sort_unstable();
        found
    }
}

fn check_rename(source: &str, target: &str) -> Result<()> {
    if source.is_empty() || target.is_empty() {
        bail!(EmptyFieldName, "$rename cannot take an empty path");
    }
    if source.split('.').zip(target.split('.')).all(|(source, target)| source == target) {
        bail!(BadValue, "$rename cannot move '{source}' to '{target}', which is on the same path");
    }
    if is_dynamic(source) || is_dynamic(target) {
        bail!(BadValue, "$rename cannot use a positional operator");
    }
    Ok(())
}
