//! Aggregation expressions, compiled once into a tree and evaluated on raw BSON. A result borrows from the document or
//! from the tree unless it had to be computed.

pub(crate) mod builder;
pub(crate) mod calendar;
pub(crate) mod call;
pub(crate) mod merged;
pub(crate) mod operators;
mod parser;
mod value;

use std::sync::Arc;

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Error, Result, items};

use self::builder::{ARRAY, Builder, DOCUMENT};
use self::call::{Call, Operator};
pub(crate) use self::parser::check_user_variable;
pub(crate) use self::value::{Value, is_nullish};
use crate::filter::regex::Regex;
use crate::path::{Reached, follow};
use crate::{Collation, Context, metadata};

#[derive(Clone, Debug)]
pub struct Expression {
    root: Node,
    collation: Collation,
}

impl Expression {
    pub fn parse(specification: RawBsonRef, context: &Context) -> Result<Expression> {
        let root = parser::Parser::new(context).parse_whole(specification)?;
        Ok(Expression { root, collation: context.collation.clone() })
    }

    pub fn is_true(&self, document: &RawDocument) -> Result<bool> {
        Ok(self.evaluate(document)?.is_true())
    }

    #[inline]
    pub(crate) fn evaluate<'a>(&'a self, document: &'a RawDocument) -> Result<Value<'a>> {
        self.root.evaluate(Scope { root: document, innermost: None, collation: &self.collation })
    }

    /// Makes `{a: x}` give `{a: null}` where `x` is missing, as MongoDB does for the `_id` of a group with one field.
    pub(crate) fn with_lone_field_never_missing(mut self) -> Expression {
        if let Node::Object(fields) = &mut self.root
            && let [(_, node)] = &mut fields[..]
        {
            *node = Node::OrNull(Box::new(std::mem::replace(node, Node::Absent)));
        }
        self
    }

    pub(crate) fn is_constant(&self) -> bool {
        matches!(self.root, Node::Constant(_))
    }

    /// Gives it the error codes that MongoDB has for the input of an accumulator.
    pub(crate) fn use_codes_of_group(&mut self) {
        self.root.use_codes_of_group();
    }

    /// The value, if it is the same for every document.
    pub(crate) fn constant(&self) -> Option<&Value<'static>> {
        self.root.constant()
    }

    /// Visits each path that it reads of the document, or `None` for the whole of it.
    pub(crate) fn for_each_path<'a>(&'a self, visit: &mut dyn FnMut(Option<&'a str>)) {
        self.root.for_each_leaf(&mut |leaf| match leaf {
            Node::Root | Node::PlainRoot => visit(None),
            Node::Field(path) => visit(Some(path)),
            _ => {}
        });
    }

    pub(crate) fn reads_document(&self) -> bool {
        let mut reads = false;
        self.for_each_path(&mut |_| reads = true);
        reads
    }
}

#[derive(Clone, Debug)]
enum Node {
    /// An optional argument that was not given.
    Absent,
    Constant(Value<'static>),
    /// A part that is constant, and fails.
    Failure(Error),
    /// What an operator compiled of its constant arguments.
    Regex(Arc<Regex>),
    Root,
    /// The root of a document that may carry metadata.
    PlainRoot,
    Field(Box<str>),
    /// A variable, counted outward from the innermost, and a path within it.
    Variable(usize, Option<Box<str>>),
    Object(Vec<(Box<str>, Node)>),
    Array(Vec<Node>),
    /// Null in place of a missing value.
    OrNull(Box<Node>),
    Call(&'static Operator, Vec<Node>),
}

/// What an expression can see: the document, and the variables of the operators around it.
#[derive(Clone, Copy)]
struct Scope<'a> {
    root: &'a RawDocument,
    innermost: Option<&'a Frame<'a>>,
    collation: &'a Collation,
}

/// The variables that one operator binds.
struct Frame<'a> {
    values: &'a [Value<'a>],
    outer: Option<&'a Frame<'a>>,
}

impl<'a> Scope<'a> {
    fn variable(self, mut distance: usize) -> Option<RawBsonRef<'a>> {
        let mut frame = self.innermost?;
        while distance >= frame.values.len() {
            distance -= frame.values.len();
            frame = frame.outer?;
        }
        frame.values[frame.values.len() - 1 - distance].get()
    }
}

impl Node {
    fn for_each_leaf<'a>(&'a self, visit: &mut dyn FnMut(&'a Node)) {
        match self {
            Node::Object(fields) => fields.iter().for_each(|(_, node)| node.for_each_leaf(visit)),
            Node::Array(nodes) | Node::Call(_, nodes) => nodes.iter().for_each(|node| node.for_each_leaf(visit)),
            Node::OrNull(node) => node.for_each_leaf(visit),
            leaf => visit(leaf),
        }
    }

    fn use_codes_of_group(&mut self) {
        match self {
            Node::Object(fields) => fields.iter_mut().for_each(|(_, node)| node.use_codes_of_group()),
            Node::Array(nodes) => nodes.iter_mut().for_each(Node::use_codes_of_group),
            Node::Call(operator, nodes) => {
                *operator = operators::in_group(operator);
                nodes.iter_mut().for_each(Node::use_codes_of_group);
            }
            _ => {}
        }
    }

    fn constant(&self) -> Option<&Value<'static>> {
        if let Node::Constant(value) = self { Some(value) } else { None }
    }

    #[inline]
    fn evaluate<'a>(&'a self, scope: Scope<'a>) -> Result<Value<'a>> {
        match self {
            Node::Absent | Node::Regex(_) => Ok(Value::Missing),
            Node::Failure(error) => Err(error.clone()),
            Node::Constant(value) => Ok(value.get().into()),
            Node::Root => Ok(RawBsonRef::Document(scope.root).into()),
            Node::PlainRoot => Ok(Value::copy_of((&metadata::detached(scope.root)).into())),
            Node::Field(path) => read_path(scope.root, path),
            Node::Variable(distance, None) => Ok(scope.variable(*distance).into()),
            Node::Variable(distance, Some(path)) => read_within(scope.variable(*distance), path),
            Node::Object(fields) => build_object(fields, scope),
            Node::Array(nodes) => build_array(nodes, scope),
            Node::OrNull(node) => {
                node.evaluate(scope).map(|value| if let Value::Missing = value { Value::NULL } else { value })
            }
            Node::Call(operator, arguments) => (operator.evaluate)(&Call { operator, arguments, scope }),
        }
    }
}

fn build_object(fields: &[(Box<str>, Node)], scope: Scope) -> Result<Value<'static>> {
    let mut object = Builder::value(DOCUMENT);
    for (name, node) in fields {
        object.append_value(&**name, &node.evaluate(scope)?)?;
    }
    object.into_value()
}

fn build_array(nodes: &[Node], scope: Scope) -> Result<Value<'static>> {
    let mut array = Builder::value(ARRAY);
    for node in nodes {
        array.push(node.evaluate(scope)?.or_null())?;
    }
    array.into_value()
}

#[inline]
fn read_path<'a>(document: &'a RawDocument, path: &str) -> Result<Value<'a>> {
    match follow(document, path) {
        Reached::Missing => Ok(Value::Missing),
        Reached::Value(value) => Ok(value.into()),
        Reached::Array(array, None) => Ok(RawBsonRef::Array(array).into()),
        Reached::Array(array, Some(rest)) => read_within(Some(array.into()), rest),
    }
}

/// A path through an array gives an array of what it finds in each document there. Digits are names, not indexes.
fn read_within<'a>(value: Option<RawBsonRef<'a>>, path: &str) -> Result<Value<'a>> {
    match value {
        Some(RawBsonRef::Document(document)) => read_path(document, path),
        Some(RawBsonRef::Array(array)) => {
            let mut found = Builder::value(ARRAY);
            for document in items(array).filter_map(RawBsonRef::as_document) {
                found.append_value(b"", &read_path(document, path)?)?;
            }
            found.into_value()
        }
        _ => Ok(Value::Missing),
    }
}
