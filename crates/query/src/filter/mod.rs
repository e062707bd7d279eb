//! Query filters, compiled once into a tree and then matched against raw documents.

mod clause;
mod implied;
mod matching;
mod parse;
pub(crate) mod regex;
mod schema;

use std::cmp::Ordering;

use bson::raw::{RawBson, RawBsonRef, RawDocument};
use shardine_wire::{Result, bail};

use crate::geo::{Near, Region};
use crate::text::TextSearch;
use crate::{Collation, Context, Expression};
pub use clause::Clause;
pub(crate) use parse::is_path_operator;
pub(crate) use regex::Regex;

#[derive(Debug)]
pub struct Filter {
    pub(crate) root: Node,
    pub(crate) collation: Collation,
}

/// An empty `And` always matches, and an empty `Or` never does.
#[derive(Debug)]
pub(crate) enum Node {
    And(Vec<Node>),
    Or(Vec<Node>),
    Not(Box<Node>),
    /// Some value that the path reaches passes the test.
    Path(Box<str>, Test),
    /// The tail of a long `$all`: each test is of a value or a pattern.
    HasAll(Box<str>, Vec<Test>),
    /// With a condition that it implies, which only planning reads.
    Expression(Box<Expression>, Box<Node>),
    Schema(schema::Schema),
    /// Matches at random, this often.
    Sample(f64),
    Text(Box<TextSearch>),
    Near(Box<Near>),
}

#[derive(Debug)]
pub(crate) enum Test {
    Compare(Comparison, RawBson),
    /// A comparison as expressions make it: across types, and of an array as a whole. It is only ever implied.
    Ordered(Comparison, RawBson),
    /// The values are sorted and distinct.
    In(Vec<RawBson>, Vec<Regex>),
    Regex(Box<Regex>),
    Exists,
    /// The numbers of the BSON types that match.
    Type(Vec<u8>),
    Mod {
        divisor: i64,
        remainder: i64,
    },
    /// Whether all, or else any, of the bits at these positions are set, or else clear.
    Bits {
        positions: Vec<u32>,
        all: bool,
        set: bool,
    },
    Size(usize),
    Geo(Box<Region>),
    /// `$elemMatch` with a filter, for items that are documents.
    ItemFields(Box<Node>),
    /// `$elemMatch` with operators, which test the item itself. Their paths are empty.
    ItemValue(Box<Node>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Less,
    LessOrEqual,
    Equal,
    GreaterOrEqual,
    Greater,
}

impl Comparison {
    #[inline]
    pub fn accepts(self, order: Ordering) -> bool {
        match self {
            Comparison::Less => order.is_lt(),
            Comparison::LessOrEqual => order.is_le(),
            Comparison::Equal => order.is_eq(),
            Comparison::GreaterOrEqual => order.is_ge(),
            Comparison::Greater => order.is_gt(),
        }
    }
}

/// The filter that matches everything.
impl Default for Filter {
    fn default() -> Filter {
        Filter { root: Node::And(Vec::new()), collation: Collation::default() }
    }
}

impl Filter {
    pub fn parse(filter: &RawDocument, context: &Context) -> Result<Filter> {
        let filter =
            Filter { root: parse::document(filter, parse::Level::Top, context)?, collation: context.collation.clone() };
        parse::check_searches(&filter.root).map(|()| filter)
    }

    #[inline]
    pub fn matches(&self, document: &RawDocument) -> Result<bool> {
        self.root.matches(matching::Subject::Document(document), &self.collation)
    }

    /// Whether the filter has no conditions.
    pub fn is_empty(&self) -> bool {
        matches!(&self.root, Node::And(conditions) if conditions.is_empty())
    }

    /// The index that the positional operator `$` stands for in the array at `array_path`: where a condition on that
    /// array first matched or, failing that, where a condition on any other array did.
    pub fn matched_position(&self, document: &RawDocument, array_path: &str) -> Result<Option<usize>> {
        let mut best = None;
        for (path, test) in self.root.conjuncts().iter().flat_map(Node::tests_of_one_path) {
            let mut position = None;
            if test.matches_path(document, path, &mut position, &self.collation)?
                && let Some(position) = position
            {
                let own = path.strip_prefix(array_path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
                if best.is_none_or(|(best_is_own, _)| own >= best_is_own) {
                    best = Some((own, position));
                }
            }
        }
        Ok(best.map(|(_, position)| position))
    }

    /// The equalities that every match satisfies, which an upsert copies into its new document.
    pub(crate) fn equalities(&self) -> impl Iterator<Item = (&str, RawBsonRef<'_>)> {
        self.root.conjuncts().iter().filter_map(Node::as_equality)
    }

    pub(crate) fn has_expression(&self) -> bool {
        self.root.nodes().any(|node| matches!(node, Node::Expression(..)))
    }

    pub fn text(&self) -> Option<&TextSearch> {
        self.root.nodes().find_map(|node| if let Node::Text(search) = node { Some(&**search) } else { None })
    }

    pub fn near(&self) -> Option<&Near> {
        self.root.conjuncts().iter().find_map(|node| if let Node::Near(near) = node { Some(&**near) } else { None })
    }

    pub fn has_text(&self) -> bool {
        self.text().is_some()
    }

    /// Whether a client wrote `$near` in it, as opposed to `$geoNear` having made it.
    pub fn has_near(&self) -> bool {
        self.near().is_some_and(|near| !near.is_stage)
    }

    /// Whether it can match a document with no help from an index.
    pub fn is_self_contained(&self) -> bool {
        !self.root.nodes().any(Node::is_search)
    }

    pub fn check_self_contained(&self) -> Result<()> {
        if self.near().is_some() {
            bail!(5626500, "$near and $nearSphere cannot be used here: consider $geoWithin");
        }
        if self.has_text() {
            bail!(BadValue, "$text cannot be used here");
        }
        Ok(())
    }

    /// Visits each path that it reads, or `None` for the whole document.
    pub fn for_each_path<'a>(&'a self, visit: &mut dyn FnMut(Option<&'a str>)) {
        for node in self.root.nodes() {
            match node {
                Node::And(_) | Node::Or(_) | Node::Not(_) => {}
                Node::Path(path, _) | Node::HasAll(path, _) => visit(Some(path)),
                Node::Expression(expression, _) => expression.for_each_path(visit),
                _ => visit(None),
            }
        }
    }

    /// The path of every condition, leaving out those within `$elemMatch`.
    pub(crate) fn paths(&self) -> Vec<&str> {
        self.root.nodes().filter_map(|node| if let Node::Path(path, _) = node { Some(&**path) } else { None }).collect()
    }
}

impl Node {
    /// The parser flattens `And` within `And`, so these are all the conditions that must hold.
    pub fn conjuncts(&self) -> &[Node] {
        match self {
            Node::And(nodes) => nodes,
            node => std::slice::from_ref(node),
        }
    }

    #[inline]
    pub fn as_equality(&self) -> Option<(&str, RawBsonRef<'_>)> {
        match self {
            Node::Path(path, Test::Compare(Comparison::Equal, value)) => Some((path, value.as_raw_bson_ref())),
            _ => None,
        }
    }

    /// This node's test, or those of an `Or` on a single path, which MongoDB treats as an `$in`.
    fn tests_of_one_path(&self) -> Vec<(&str, &Test)> {
        let branches = match self {
            Node::Or(branches) => branches,
            node => std::slice::from_ref(node),
        };
        let tests = branches.iter().map(|branch| match branch {
            Node::Path(path, test) => Some((&**path, test)),
            _ => None,
        });
        let tests: Option<Vec<_>> = tests.collect();
        tests.filter(|tests| tests.windows(2).all(|pair| pair[0].0 == pair[1].0)).unwrap_or_default()
    }

    /// Whether it is `$text` or `$near`, which need an index.
    fn is_search(&self) -> bool {
        matches!(self, Node::Text(_) | Node::Near(_))
    }

    /// This node and all beneath it, leaving out those within `$elemMatch`.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        let (mut first, mut pending) = (Some(self), Vec::new());
        std::iter::from_fn(move || {
            let node = first.take().or_else(|| pending.pop())?;
            match node {
                Node::And(nodes) | Node::Or(nodes) => pending.extend(nodes),
                Node::Not(node) => pending.push(&**node),
                _ => {}
            }
            Some(node)
        })
    }
}
