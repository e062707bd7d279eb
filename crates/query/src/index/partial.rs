//! Partial and sparse indexes: which documents they have, and when those include every match of a filter.

use bson::raw::{RawBson, RawDocument};
use bson::spec::ElementType;
use shardine_wire::{Code, Result, bail, error};

use crate::bounds::Axis;
use crate::filter::{Clause, Comparison, Node, Test};
use crate::path::as_index;
use crate::{Collation, Context, Filter, KeyKind, KeyPattern};

/// MongoDB's limit, which also bounds the work of a proof.
const DEPTH_MAX: usize = 4;

#[derive(Debug)]
pub(super) struct Membership {
    pub filter: Filter,
    /// For a sparse index: whether one of its fields is null, as opposed to missing.
    has_null: Option<Filter>,
}

impl Membership {
    pub fn partial(filter: &RawDocument, collation: &Collation) -> Result<Membership> {
        let filter =
            Filter::parse(filter, &Context::with_collation(collation.clone())).map_err(|cause| match cause.code() {
                Code::NotImplemented => error!(BadValue, "{}", cause.message()),
                _ => cause,
            })?;
        filter.check_self_contained()?;
        check(&filter.root, 1)?;
        Ok(Membership { filter, has_null: None })
    }

    pub fn sparse(pattern: &KeyPattern) -> Membership {
        let on_any_field = |test: fn() -> Test| Filter {
            root: Node::Or(
                pattern.fields().iter().map(|field| Node::Path(field.path.as_str().into(), test())).collect(),
            ),
            collation: Collation::default(),
        };
        let has_null = on_any_field(|| Test::Type(vec![ElementType::Null as u8]));
        Membership { filter: on_any_field(|| Test::Exists), has_null: Some(has_null) }
    }

    pub fn is_sparse(&self) -> bool {
        self.has_null.is_some()
    }

    /// Whether a key of nothing but nulls stands for an item that lacks the fields, which a sparse index leaves out.
    pub fn lacks_nulls(&self, document: &RawDocument) -> Result<bool> {
        self.has_null.as_ref().map_or(Ok(false), |has_null| Ok(!has_null.matches(document)?))
    }

    /// It errs toward no.
    pub fn includes(&self, clause: Clause) -> bool {
        let collation = &self.filter.collation;
        let compares_alike = *collation == clause.filter.collation;
        let axis = Axis { kind: KeyKind::Ascending, collation, compares_alike, is_multikey: true };
        Proof(axis).follows(&clause.conditions().collect::<Vec<_>>(), &self.filter.root)
    }
}

fn check(node: &Node, depth: usize) -> Result<()> {
    match node {
        _ if depth > DEPTH_MAX => bail!(CannotCreateIndex, "a partial index's filter may nest only {DEPTH_MAX} deep"),
        Node::And(nodes) | Node::Or(nodes) => nodes.iter().try_for_each(|node| check(node, depth + 1)),
        Node::Path(_, Test::Compare(..) | Test::In(..) | Test::Exists | Test::Type(_) | Test::Geo(_)) => Ok(()),
        Node::Expression(..) | Node::Schema(_) | Node::Sample(_) => {
            bail!(224, "a partial index's filter takes no expression or schema")
        }
        _ => bail!(
            CannotCreateIndex,
            "a partial index's filter takes comparisons, $in, $exists, $type, shapes, $and and $or"
        ),
    }
}

struct Proof<'a>(Axis<'a>);

impl Proof<'_> {
    /// Whether `goal` holds wherever all of `given` do.
    fn follows(&self, given: &[&Node], goal: &Node) -> bool {
        let in_every_branch = |node: &&Node| {
            let follows = |branch: &Node| self.follows(&branch.conjuncts().iter().collect::<Vec<_>>(), goal);
            matches!(node, Node::Or(branches) if branches.iter().all(follows))
        };
        match goal {
            Node::And(goals) => goals.iter().all(|goal| self.follows(given, goal)),
            Node::Or(goals) => goals.iter().any(|goal| self.follows(given, goal)) || given.iter().any(in_every_branch),
            Node::Path(path, test) => given.iter().any(|node| self.proves(node, path, test)),
            _ => false,
        }
    }

    fn proves(&self, given: &Node, path: &str, goal: &Test) -> bool {
        let is_existence = matches!(goal, Test::Exists);
        match given {
            Node::And(nodes) => nodes.iter().any(|node| self.proves(node, path, goal)),
            Node::Or(nodes) => nodes.iter().all(|node| self.proves(node, path, goal)),
            Node::Expression(_, implied) => self.proves(implied, path, goal),
            Node::Not(negated) => {
                let rules_out_missing =
                    matches!(&**negated, Node::Path(own, test) if **own == *path && test.matches_missing());
                is_existence && rules_out_missing && !path.contains('.')
            }
            Node::Path(_, Test::Ordered(..)) => false,
            Node::Path(own, test) if is_existence && is_within(own, path) => !test.matches_missing(),
            // An index in a path picks one item, and treats it differently.
            Node::Path(_, Test::ItemFields(_) | Test::ItemValue(_))
                if goal.matches_missing() || path.split('.').any(|part| as_index(part).is_some()) =>
            {
                false
            }
            Node::Path(own, Test::ItemValue(node)) => **own == *path && self.proves(node, "", goal),
            Node::Path(own, Test::ItemFields(node)) => {
                let rest = path.strip_prefix(&**own).and_then(|rest| rest.strip_prefix('.'));
                rest.is_some_and(|rest| self.proves(node, rest, goal))
            }
            Node::Path(own, test) => **own == *path && self.narrows(test, goal),
            _ => false,
        }
    }

    /// Whether every value that passes `given` passes `goal`.
    fn narrows(&self, given: &Test, goal: &Test) -> bool {
        let is_scalar = |value: &RawBson| value.as_array().is_none();
        let goal_is_its_keys = match (given, goal) {
            (Test::Type(given), Test::Type(goal)) => return given.iter().all(|number| goal.contains(number)),
            (Test::Compare(Comparison::Equal, given), Test::Compare(Comparison::Equal, goal)) if given == goal => {
                return self.0.can_place(given.as_raw_bson_ref());
            }
            (_, Test::Compare(_, value)) => is_scalar(value),
            (_, Test::In(values, regexes)) => regexes.is_empty() && values.iter().all(is_scalar),
            _ => false,
        };
        let (given, goal) = (self.0.passing(given), Axis { compares_alike: true, ..self.0 }.passing(goal));
        goal_is_its_keys && given.zip(goal).is_some_and(|(given, goal)| goal.covers(&given))
    }
}

/// Whether `path` is `outer`, or leads into it.
pub(super) fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
