//! The parts of a filter that a plan serves separately.

use super::{Filter, Node};

/// A whole filter, or one branch of one of its `$or`s together with its other conditions.
#[derive(Clone, Copy)]
pub struct Clause<'a> {
    pub(crate) filter: &'a Filter,
    /// The `$or`, and the branch that stands in for it.
    choice: Option<(&'a Node, &'a Node)>,
}

impl Filter {
    pub fn whole(&self) -> Clause<'_> {
        Clause { filter: self, choice: None }
    }

    /// For each `$or` that must hold, clauses that together have all the matches.
    pub fn disjunctions(&self) -> impl Iterator<Item = impl ExactSizeIterator<Item = Clause<'_>>> {
        self.root.conjuncts().iter().filter_map(move |node| {
            let Node::Or(branches) = node else { return None };
            Some(branches.iter().map(move |branch| Clause { filter: self, choice: Some((node, branch)) }))
        })
    }
}

impl<'a> Clause<'a> {
    pub(crate) fn conditions(self) -> impl Iterator<Item = &'a Node> + Clone {
        self.filter.root.conjuncts().iter().flat_map(move |node| match self.choice {
            Some((replaced, branch)) if std::ptr::eq(node, replaced) => branch.conjuncts(),
            _ => std::slice::from_ref(node),
        })
    }

    pub fn has_text(self) -> bool {
        self.conditions().flat_map(Node::nodes).any(|node| matches!(node, Node::Text(_)))
    }
}
