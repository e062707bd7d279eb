//! What an `$expr` says about the fields that it compares with constants, so that indexes and shard keys can serve it.

use bson::raw::{RawBson, RawBsonRef};
use shardine_wire::{Doc, fields, items};

use super::{Comparison, Node, Test};
use crate::{Context, Expression};

/// A condition that every document satisfies for which the expression, which is valid, is true.
pub(super) fn by_expression(expression: RawBsonRef, context: &Context) -> Node {
    condition(expression, context).unwrap_or(Node::And(Vec::new()))
}

fn condition(expression: RawBsonRef, context: &Context) -> Option<Node> {
    let (name, operands) = fields(expression.as_document()?).next()?;
    let operands: Vec<_> = items(operands.as_array()?).collect();
    let each = || operands.iter().map(|operand| by_expression(*operand, context)).collect();
    let (comparison, mirrored) = match name.as_str() {
        "$and" => return Some(Node::And(each())),
        "$or" => return Some(Node::Or(each())),
        "$in" => {
            let (path, list) = (path_of(*operands.first()?)?, constant(*operands.get(1)?, context)?);
            let equalities = items(list.as_array()?).map(|value| compared(path, Comparison::Equal, value.into()));
            return equalities.collect::<Option<_>>().map(Node::Or);
        }
        "$eq" => (Comparison::Equal, Comparison::Equal),
        "$lt" => (Comparison::Less, Comparison::Greater),
        "$lte" => (Comparison::LessOrEqual, Comparison::GreaterOrEqual),
        "$gt" => (Comparison::Greater, Comparison::Less),
        "$gte" => (Comparison::GreaterOrEqual, Comparison::LessOrEqual),
        _ => return None,
    };
    let [left, right] = operands[..] else { return None };
    match path_of(left) {
        Some(path) => compared(path, comparison, constant(right, context)?),
        None => compared(path_of(right)?, mirrored, constant(left, context)?),
    }
}

fn path_of(operand: RawBsonRef<'_>) -> Option<&str> {
    operand.as_str()?.strip_prefix('$').filter(|path| !path.starts_with('$'))
}

fn constant(operand: RawBsonRef, context: &Context) -> Option<RawBson> {
    let expression = Expression::parse(operand, context).ok().filter(Expression::is_constant)?;
    expression.evaluate(&Doc::default()).ok()?.get().map(RawBson::from)
}

fn compared(path: &str, comparison: Comparison, value: RawBson) -> Option<Node> {
    let test = match value {
        // A path through an array makes an array, and a missing field compares as undefined does.
        RawBson::Array(_) | RawBson::Undefined => return None,
        _ if comparison == Comparison::Equal => Test::Compare(comparison, value),
        _ => Test::Ordered(comparison, value),
    };
    Some(Node::Path(path.into(), test))
}
