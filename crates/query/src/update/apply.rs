//! Walks a document and a tree of operators together, writing the new document as it goes.

use std::borrow::Cow;

use bson::raw::{RawBsonRef, RawDocument, RawDocumentBuf};
use bson::spec::ElementType;
use shardine_wire::{Error, MAX_DOCUMENT_BYTES, Result, bail, error};
use smallvec::SmallVec;

use super::is_reserved;
use super::operation::{Operation, Outcome};
use super::tree::{Node, Tree, compare_names};
use crate::element::{Element, array_as_document, elements, lookup};
use crate::filter::Filter;
use crate::writer::{IndexName, Writer};

/// MongoDB's limit on the nulls that fill the gap before a new item.
const PADDING_ITEMS_MAX: usize = 1_500_000;

/// The nodes that apply to one field. There are several where positional operators pick the same item.
type Nodes<'t> = SmallVec<&'t Node, 2>;

struct Child<'t> {
    name: Cow<'t, str>,
    nodes: Nodes<'t>,
    seen: bool,
}

struct Walk<'t> {
    tree: &'t Tree,
    original: &'t RawDocument,
    /// The filter that matched the document, or `None` in an upsert.
    matched_by: Option<&'t Filter>,
    out: Writer,
}

/// The way from the top of the document to a field, for `$` and for error messages.
#[derive(Clone, Copy)]
struct Place<'p> {
    parent: Option<&'p Place<'p>>,
    name: &'p [u8],
    is_item: bool,
}

impl Place<'_> {
    fn path(&self) -> String {
        let name = String::from_utf8_lossy(self.name);
        self.parent.map_or(name.to_string(), |parent| format!("{}.{name}", parent.path()))
    }

    fn is_within_array(&self) -> bool {
        self.is_item || self.parent.is_some_and(Place::is_within_array)
    }
}

impl Tree {
    pub fn apply(&self, document: &RawDocument, matched_by: Option<&Filter>) -> Result<RawDocumentBuf> {
        let out = Writer::with_capacity(document.as_bytes().len() + 64);
        let mut walk = Walk { tree: self, original: document, matched_by, out };
        walk.fields(&[&self.root], Some(document), None)?;
        Ok(walk.out.finish())
    }
}

impl<'t> Walk<'t> {
    /// The children of `nodes`, merged by name and in the order in which they would be created.
    fn children(&self, nodes: &[&'t Node], at: Option<&Place>, of_array: bool) -> Result<SmallVec<Child<'t>, 4>> {
        let mut children = SmallVec::<Child, 4>::new();
        for node in nodes {
            let Node::Fields(named) = node else { return Err(conflict(at)) };
            for (name, node) in named {
                let name = match &*name.0 {
                    "$" => self.matched_position(at)?.to_string().into(),
                    name => {
                        parse_index(name).filter(|_| of_array).map_or(name.into(), |index| index.to_string().into())
                    }
                };
                children.push(Child { name, nodes: SmallVec::from([node]), seen: false });
            }
        }
        children.sort_by(|a, b| compare_names(a.name.as_bytes(), b.name.as_bytes()));
        children.dedup_by(|later, earlier| {
            let same = later.name == earlier.name;
            if same {
                earlier.nodes.append(&mut later.nodes);
            }
            same
        });
        Ok(children)
    }

    fn matched_position(&self, array: Option<&Place>) -> Result<usize> {
        let path = array.map(Place::path).unwrap_or_default();
        let position = self.matched_by.map(|filter| filter.matched_position(self.original, &path)).transpose()?;
        position.flatten().ok_or_else(|| error!(BadValue, "'{path}.$' needs the filter to match an item of an array"))
    }

    /// Writes the fields of a document, which may not exist yet.
    fn fields(&mut self, nodes: &[&'t Node], document: Option<&RawDocument>, parent: Option<&Place>) -> Result<()> {
        let mut children = self.children(nodes, parent, false)?;
        for element in document.into_iter().flat_map(elements) {
            match children.binary_search_by(|child| compare_names(child.name.as_bytes(), element.name)) {
                Ok(index) if !children[index].seen => {
                    children[index].seen = true;
                    self.named_field(&children[index], Some(element), parent)?;
                }
                _ => self.out.copy(element),
            }
        }
        children.iter().filter(|child| !child.seen).try_for_each(|child| self.named_field(child, None, parent))
    }

    fn named_field(&mut self, child: &Child<'t>, old: Option<Element>, parent: Option<&Place>) -> Result<()> {
        let size = self.out.size();
        self.field(&child.nodes, old, &Place { parent, name: child.name.as_bytes(), is_item: false })?;
        if parent.is_none() && self.matched_by.is_some() && is_reserved(&child.name) && self.out.size() > size {
            bail!(DollarPrefixedFieldName, "an update cannot set the field '{}': it starts with '$'", child.name);
        }
        Ok(())
    }

    /// Writes what becomes of one field or item, if anything does.
    fn field(&mut self, nodes: &[&'t Node], old: Option<Element>, place: &Place) -> Result<()> {
        let nested =
            old.and_then(|old| Some((ElementType::from(old.kind)?, RawDocument::from_bytes(old.payload).ok()?)));
        match (nodes, old, nested) {
            ([Node::Leaf(operation)], ..) => self.leaf(operation, old, place)?,
            ([Node::Leaf(_), ..], ..) => return Err(conflict(Some(place))),
            (_, _, Some((kind @ ElementType::Array, array))) => {
                let open = self.out.open(kind, place.name);
                match nodes[0] {
                    Node::Items(_) => self.filtered_items(nodes, array, place)?,
                    _ => self.indexed_items(nodes, array, place)?,
                }
                self.out.close(open);
            }
            ([Node::Items(_), ..], ..) => return Err(not_an_array(place)),
            (_, _, Some((kind @ ElementType::EmbeddedDocument, document))) => {
                let open = self.out.open(kind, place.name);
                self.fields(nodes, Some(document), Some(place))?;
                self.out.close(open);
            }
            (_, Some(scalar), _) => {
                self.check_unreachable(nodes, place)?;
                self.out.copy(scalar);
            }
            (_, None, _) => {
                let open = self.out.open(ElementType::EmbeddedDocument, place.name);
                self.fields(nodes, None, Some(place))?;
                self.out.close_unless_empty(open);
            }
        }
        // Checked as we go, since `$[]` can copy a large value into a million items.
        if self.out.size() > MAX_DOCUMENT_BYTES {
            bail!(BSONObjectTooLarge, "the updated document is over the limit of {MAX_DOCUMENT_BYTES} bytes");
        }
        Ok(())
    }

    fn indexed_items(&mut self, nodes: &[&'t Node], array: &RawDocument, place: &Place) -> Result<()> {
        let mut picked = Vec::new();
        for child in self.children(nodes, Some(place), true)? {
            match parse_index(&child.name) {
                Some(index) => picked.push((index, child.nodes)),
                None => self.check_unreachable(&child.nodes, place)?,
            }
        }
        let mut picked = picked.into_iter().peekable();
        let mut length = 0;
        for item in elements(array) {
            let nodes = picked.next_if(|(index, _)| *index == length).map(|(_, nodes)| nodes);
            self.item(&nodes.unwrap_or_default(), Some(item), length, place)?;
            length += 1;
        }
        for (index, nodes) in picked {
            // The gap before an item is filled only if the operators do create the item.
            let size = self.out.size();
            self.item(&nodes, None, index, place)?;
            let item_bytes = self.out.size() - size;
            if item_bytes > 0 {
                if index - length > PADDING_ITEMS_MAX {
                    bail!(34, "cannot add more than {PADDING_ITEMS_MAX} nulls to the array '{}'", place.path());
                }
                (length..index).for_each(|gap| self.out.value(IndexName::new(gap).as_bytes(), RawBsonRef::Null));
                self.out.move_to_end(size, item_bytes);
                length = index + 1;
            }
        }
        Ok(())
    }

    fn filtered_items(&mut self, nodes: &[&'t Node], array: &RawDocument, place: &Place) -> Result<()> {
        for (index, item) in elements(array).enumerate() {
            let mut applying = Nodes::new();
            for node in nodes {
                let Node::Items(filtered) = node else { return Err(conflict(Some(place))) };
                for (identifier, node) in filtered {
                    let passes = |filter: &Filter| filter.matches(&item.alone(identifier.0.as_bytes()));
                    if self.tree.array_filters.get(&*identifier.0).map_or(Ok(true), passes)? {
                        applying.push(node);
                    }
                }
            }
            self.item(&applying, Some(item), index, place)?;
        }
        Ok(())
    }

    fn item(&mut self, nodes: &[&'t Node], old: Option<Element>, index: usize, array: &Place) -> Result<()> {
        let name = IndexName::new(index);
        let old = old.map(|old| Element { name: name.as_bytes(), ..old });
        match old {
            Some(old) if nodes.is_empty() => self.out.copy(old),
            _ => self.field(nodes, old, &Place { parent: Some(array), name: name.as_bytes(), is_item: true })?,
        }
        Ok(())
    }

    fn leaf(&mut self, operation: &Operation, old: Option<Element>, place: &Place) -> Result<()> {
        let outcome = match operation {
            Operation::SetOnInsert(_) if self.matched_by.is_some() => Outcome::Keep,
            Operation::RenameFrom(source) => match self.rename_source(source)? {
                Some(_) if place.is_within_array() => bail!(BadValue, "$rename cannot move a field into an array"),
                Some(value) => {
                    self.out.value(place.name, value);
                    Outcome::Written
                }
                None => Outcome::Keep,
            },
            _ => {
                let mut holder = None;
                let old = old.map(|old| old.value(&mut holder));
                let outcome = operation.apply(old, place.name, &self.tree.collation, &mut self.out);
                outcome.map_err(|error| error.context(format_args!("cannot update '{}'", place.path())))?
            }
        };
        match (outcome, old) {
            (Outcome::Keep, Some(old)) => self.out.copy(old),
            // Later items keep their indexes.
            (Outcome::Remove, Some(_)) if place.is_item => self.out.value(place.name, RawBsonRef::Null),
            _ => {}
        }
        Ok(())
    }

    fn rename_source(&self, path: &str) -> Result<Option<RawBsonRef<'t>>> {
        let (mut value, mut within_array) = (RawBsonRef::Document(self.original), false);
        for part in path.split('.') {
            let container = match value {
                RawBsonRef::Document(document) => document,
                RawBsonRef::Array(array) if parse_index(part).is_some() => array_as_document(array),
                _ => bail!(PathNotViable, "$rename cannot follow '{path}': it has no document to hold '{part}'"),
            };
            within_array |= value.as_array().is_some();
            let Some(next) = lookup(container, part) else { return Ok(None) };
            value = next;
        }
        if within_array {
            bail!(BadValue, "$rename cannot move '{path}' out of an array");
        }
        Ok(Some(value))
    }

    /// The paths of `nodes` run into a value that cannot hold them, which only operators with nothing to do accept.
    fn check_unreachable(&self, nodes: &[&'t Node], blocker: &Place) -> Result<()> {
        for node in nodes {
            let harmless = match node {
                Node::Items(_) => return Err(not_an_array(blocker)),
                Node::Fields(_) => {
                    let children = self.children(&[node], Some(blocker), false)?;
                    children.iter().try_for_each(|child| self.check_unreachable(&child.nodes, blocker))?;
                    true
                }
                Node::Leaf(operation) => match &**operation {
                    Operation::Unset | Operation::RenameTo(_) => true,
                    Operation::SetOnInsert(_) => self.matched_by.is_some(),
                    Operation::RenameFrom(source) => self.rename_source(source)?.is_none(),
                    _ => false,
                },
            };
            if !harmless {
                bail!(PathNotViable, "cannot update a field within '{}', which is not a document", blocker.path());
            }
        }
        Ok(())
    }
}

/// Unlike a filter, an update reads "01" as an index.
fn parse_index(name: &str) -> Option<usize> {
    name.bytes().all(|byte| byte.is_ascii_digit()).then(|| name.parse().ok())?
}

fn conflict(at: Option<&Place>) -> Error {
    error!(ConflictingUpdateOperators, "the update changes '{}' in two ways", at.map(Place::path).unwrap_or_default())
}

fn not_an_array(place: &Place) -> Error {
    error!(BadValue, "'$[]' needs an array, and there is none at '{}'", place.path())
}
