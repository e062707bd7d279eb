//! A compiled projection. It walks a document once and copies the fields that it keeps as bytes.

use bson::raw::{RawBsonRef, RawDocument};
use foldhash::HashMap;
use shardine_wire::{Result, bail, items};
use smallvec::SmallVec;

use super::empty_document;
use crate::element::{Element, elements};
use crate::expression::Value;
use crate::expression::builder::{ARRAY, Builder, DOCUMENT, contents};
use crate::path::split_first;
use crate::{Expression, Filter, lookup};

/// Up to this many names, comparing each is faster than hashing one.
const SCANNED_NAMES_MAX: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mode {
    /// Keeps the named fields in their order, and puts computed ones after them.
    Include,
    Exclude,
    /// Keeps every field. A computed one takes the place of the one that it replaces.
    Add,
}

#[derive(Debug)]
pub(super) enum Node {
    /// Included or excluded, as the mode has it.
    Named,
    Computed(Expression),
    /// The value at this position among those that the caller supplies.
    Supplied(usize),
    /// A negative `skip` counts from the end.
    Slice {
        skip: i32,
        count: usize,
    },
    /// The first item that matches. The filter's one condition is an `$elemMatch` on the field.
    FirstMatch(Filter),
    Nested(Level),
}

/// What a projection says about the fields of one document.
#[derive(Debug, Default)]
pub(super) struct Level {
    children: Vec<(Box<str>, Node)>,
    /// Empty while the children are few enough to scan.
    positions: HashMap<Box<[u8]>, usize>,
    /// Whether anything at or below this level makes a field that the input may lack.
    computes: bool,
}

impl Level {
    #[inline]
    pub fn position(&self, name: &[u8]) -> Option<usize> {
        if self.positions.is_empty() {
            self.children.iter().position(|(child, _)| child.as_bytes() == name)
        } else {
            self.positions.get(name).copied()
        }
    }

    pub fn insert(&mut self, path: &str, node: Node) -> Result<()> {
        let (mut level, mut remaining) = (self, path);
        loop {
            level.computes |= matches!(node, Node::Computed(_) | Node::Supplied(_) | Node::FirstMatch(_));
            let (name, rest) = split_first(remaining);
            let position = match (level.position(name.as_bytes()), rest) {
                (None, None) => {
                    level.push(name, node);
                    return Ok(());
                }
                (Some(_), None) => bail!(31250, "the path '{path}' collides with an earlier one"),
                (None, Some(_)) => level.push(name, Node::Nested(Level::default())),
                (Some(position), Some(_)) => position,
            };
            let (Node::Nested(nested), Some(rest)) = (&mut level.children[position].1, rest) else {
                bail!(31249, "the path '{path}' collides with one of its prefixes");
            };
            (level, remaining) = (nested, rest);
        }
    }

    fn push(&mut self, name: &str, node: Node) -> usize {
        self.children.push((name.into(), node));
        if self.children.len() > SCANNED_NAMES_MAX {
            let unlisted = self.children.iter().enumerate().skip(self.positions.len());
            self.positions.extend(unlisted.map(|(position, (name, _))| (name.as_bytes().into(), position)));
        }
        self.children.len() - 1
    }
}

#[derive(Debug)]
pub(crate) struct Tree {
    pub(super) mode: Mode,
    pub(super) top: Level,
}

impl Tree {
    pub fn write(&self, document: &RawDocument, out: &mut Builder) -> Result<()> {
        self.write_with(document, &[], out)
    }

    pub fn write_with(&self, document: &RawDocument, supplied: &[Value], out: &mut Builder) -> Result<()> {
        Walk { mode: self.mode, root: document, supplied, out }.fields(&self.top, document)?;
        if self.top.computes { out.check_depth() } else { Ok(()) }
    }
}

struct Walk<'a> {
    mode: Mode,
    root: &'a RawDocument,
    supplied: &'a [Value<'a>],
    out: &'a mut Builder,
}

impl Walk<'_> {
    fn fields(&mut self, level: &Level, document: &RawDocument) -> Result<()> {
        let mut written: SmallVec<bool, 32> = smallvec::from_elem(false, level.children.len());
        for element in elements(document) {
            let Some(position) = level.position(element.name) else {
                if self.mode != Mode::Include {
                    self.out.copy(element);
                }
                continue;
            };
            let (name, node) = &level.children[position];
            match node {
                Node::Named if self.mode == Mode::Include => self.out.copy(element),
                Node::Named => {}
                Node::Computed(expression) if self.mode != Mode::Include => self.computed(element.name, expression)?,
                Node::Supplied(index) => self.out.append_value(element.name, &self.supplied[*index])?,
                Node::FirstMatch(filter) if self.mode == Mode::Exclude => self.first_match(name, filter)?,
                Node::Computed(_) | Node::FirstMatch(_) => continue,
                Node::Slice { skip, count } => self.slice(element, *skip, *count),
                Node::Nested(nested) => self.nested(nested, element)?,
            }
            written[position] = true;
        }
        if level.computes { self.append_computed(level, &written) } else { Ok(()) }
    }

    fn append_computed(&mut self, level: &Level, written: &[bool]) -> Result<()> {
        for ((name, node), _) in level.children.iter().zip(written).filter(|(_, written)| !**written) {
            match node {
                Node::Computed(expression) => self.computed(name.as_bytes(), expression)?,
                Node::Supplied(index) => self.out.append_value(&**name, &self.supplied[*index])?,
                Node::Nested(nested) if nested.computes => self.document(nested, name.as_bytes(), empty_document())?,
                Node::FirstMatch(filter) => self.first_match(name, filter)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn computed(&mut self, name: &[u8], expression: &Expression) -> Result<()> {
        self.out.append_value(name, &expression.evaluate(self.root)?)
    }

    /// A path goes on into each item of an array. Computing a field within a scalar makes it a document.
    fn nested(&mut self, level: &Level, element: Element) -> Result<()> {
        if let Some(array) = contents(element, ARRAY) {
            let parent = self.out.open(ARRAY, element.name);
            for item in elements(array) {
                self.nested(level, item)?;
            }
            self.out.close(parent);
            return Ok(());
        }
        match contents(element, DOCUMENT) {
            Some(document) => self.document(level, element.name, document)?,
            None if level.computes => self.document(level, element.name, empty_document())?,
            None if self.mode == Mode::Include => {}
            None => self.out.copy(element),
        }
        Ok(())
    }

    fn document(&mut self, level: &Level, name: &[u8], document: &RawDocument) -> Result<()> {
        let parent = self.out.open(DOCUMENT, name);
        self.fields(level, document)?;
        self.out.close(parent);
        self.out.check_size()
    }

    fn slice(&mut self, element: Element, skip: i32, count: usize) {
        let Some(array) = contents(element, ARRAY) else { return self.out.copy(element) };
        let skip =
            usize::try_from(skip).unwrap_or_else(|_| elements(array).count().saturating_add_signed(skip as isize));
        let parent = self.out.open(ARRAY, element.name);
        elements(array).skip(skip).take(count).for_each(|item| self.out.copy(item));
        self.out.close(parent);
    }

    fn first_match(&mut self, name: &str, filter: &Filter) -> Result<()> {
        let Some(RawBsonRef::Array(array)) = lookup(self.root, name) else { return Ok(()) };
        match filter.matched_position(self.root, name)?.and_then(|position| items(array).nth(position)) {
            Some(item) => self.out.append_value(name, &Builder::array_of([item])?),
            None => Ok(()),
        }
    }
}
