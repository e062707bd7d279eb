//! Compiles a filter document.

use bson::raw::{RawArray, RawBson, RawBsonRef, RawDocument, RawRegexRef};
use bson::spec::ElementType;
use shardine_wire::{Code, Error, Result, bail, error, field, fields, items};

use super::schema::Schema;
use super::{Comparison, Node, Regex, Test, implied};
use crate::geo::{Near, Region, STAGE_OPERATOR};
use crate::path::{as_index, check_length, is_dbref_name};
use crate::text::TextSearch;
use crate::value::{as_i64, element_type_name, is_number, is_truthy, truncate};
use crate::{Context, Expression, Number};

/// A number in a path is tried both as an index and as a name, so each one can double the work of a match.
const PATH_INDEXES_MAX: usize = 16;

/// Each of this many values of an `$all` is a condition of its own, which an index can serve.
const ALL_CONDITIONS_MAX: usize = 16;

const TOP_OPERATORS: [&str; 11] = [
    "$and",
    "$or",
    "$nor",
    "$expr",
    "$comment",
    "$alwaysTrue",
    "$alwaysFalse",
    "$where",
    "$text",
    "$jsonSchema",
    "$sampleRate",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Level {
    Top,
    /// Within `$elemMatch`.
    Item,
}

/// Gathers conditions that must all hold. The usual single one needs no list.
#[derive(Default)]
struct Conjunction(Option<Node>);

impl Conjunction {
    fn push(&mut self, node: Node) {
        self.0 = Some(match (self.0.take(), node) {
            (first, Node::And(nodes)) => {
                self.0 = first;
                return nodes.into_iter().for_each(|node| self.push(node));
            }
            (None, node) => node,
            (Some(Node::And(mut nodes)), node) => {
                nodes.push(node);
                Node::And(nodes)
            }
            (Some(first), node) => Node::And(vec![first, node]),
        });
    }

    fn finish(self) -> Node {
        self.0.unwrap_or(Node::And(Vec::new()))
    }
}

fn all_of(nodes: impl Iterator<Item = Result<Node>>) -> Result<Node> {
    let mut conjunction = Conjunction::default();
    for node in nodes {
        conjunction.push(node?);
    }
    Ok(conjunction.finish())
}

fn any_of(nodes: Vec<Node>) -> Node {
    let flattened = |node| if let Node::Or(branches) = node { branches } else { vec![node] };
    let mut nodes: Vec<_> = nodes.into_iter().flat_map(flattened).collect();
    // A repeated equality is one equality, which an upsert copies.
    nodes.dedup_by(|a, b| a.as_equality().is_some_and(|equality| Some(equality) == b.as_equality()));
    if nodes.len() == 1 { nodes.remove(0) } else { Node::Or(nodes) }
}

fn not(node: Node) -> Node {
    Node::Not(Box::new(node))
}

fn constant(matches: bool) -> Node {
    if matches { Node::And(Vec::new()) } else { Node::Or(Vec::new()) }
}

pub(super) fn document(filter: &RawDocument, level: Level, context: &Context) -> Result<Node> {
    all_of(fields(filter).map(|(name, value)| match name.as_str() {
        name if name.starts_with('$') && !is_dbref_name(name) => top_operator(name, value, level, context),
        path => condition(path, value, context),
    }))
}

/// Whether `name` is an operator that applies to a path, as `$gt` does and `$or` does not.
pub(crate) fn is_path_operator(name: &str) -> bool {
    name.starts_with('$') && !TOP_OPERATORS.contains(&name) && !is_dbref_name(name)
}

fn top_operator(name: &str, operand: RawBsonRef, level: Level, context: &Context) -> Result<Node> {
    match name {
        "$and" => all_of(clauses(name, operand, level, context)?.into_iter().map(Ok)),
        "$or" => Ok(any_of(clauses(name, operand, level, context)?)),
        "$nor" => Ok(not(any_of(clauses(name, operand, level, context)?))),
        "$comment" => Ok(constant(true)),
        "$alwaysTrue" | "$alwaysFalse" if as_i64(operand) == Some(1) => Ok(constant(name == "$alwaysTrue")),
        "$alwaysTrue" | "$alwaysFalse" => bail!(FailedToParse, "{name} takes the number 1"),
        "$expr" | "$text" | "$where" | "$sampleRate" if level == Level::Item => {
            bail!(BadValue, "{name} cannot be used within $elemMatch")
        }
        "$expr" => {
            let expression = Box::new(Expression::parse(operand, context)?);
            Ok(Node::Expression(expression, Box::new(implied::by_expression(operand, context))))
        }
        "$jsonSchema" => Schema::parse(operand).map(Node::Schema),
        "$sampleRate" => match Number::of(operand).map(Number::to_f64) {
            Some(rate @ 0.0..=1.0) => Ok(Node::Sample(rate)),
            _ => bail!(BadValue, "$sampleRate takes a number from 0 to 1"),
        },
        "$text" => TextSearch::parse(operand).map(Box::new).map(Node::Text),
        STAGE_OPERATOR => Near::parse_stage(operand).map(Box::new).map(Node::Near),
        "$where" => Err(Error::unsupported("the query operator $where, which runs JavaScript")),
        _ => bail!(BadValue, "unknown top level operator: {name}"),
    }
}

/// A filter may have one `$text` or one `$near`, and only where an index can serve it.
pub(super) fn check_searches(root: &Node) -> Result<()> {
    let has_search = |node: &Node| node.nodes().any(Node::is_search);
    let mut searches = root.nodes().filter(|node| node.is_search());
    let is_misplaced = match searches.next() {
        None => false,
        Some(_) if searches.next().is_some() => bail!(BadValue, "a filter may have only one $text or $near"),
        Some(Node::Near(_)) => !root.conjuncts().iter().any(Node::is_search),
        Some(_) => root.nodes().any(|node| matches!(node, Node::Not(_)) && has_search(node)),
    };
    if is_misplaced {
        bail!(BadValue, "$text cannot be negated, and $near must be a condition of the whole filter");
    }
    Ok(())
}

fn clauses(name: &str, operand: RawBsonRef, level: Level, context: &Context) -> Result<Vec<Node>> {
    let array = operand.as_array().filter(|array| !array.is_empty());
    let mut nodes = Vec::new();
    for clause in items(array.ok_or_else(|| error!(BadValue, "{name} takes an array of at least one filter"))?) {
        let clause = clause.as_document().ok_or_else(|| error!(BadValue, "each item of {name} must be a document"))?;
        nodes.push(document(clause, level, context)?);
    }
    Ok(nodes)
}

fn first_name(document: &RawDocument) -> &str {
    fields(document).next().map_or("", |(name, _)| name.as_str())
}

/// A document of operators, as opposed to a value to compare with, which a DBRef is.
fn as_operators(value: RawBsonRef<'_>) -> Option<&RawDocument> {
    let is_dbref = |document| field(document, "$ref").is_some() && field(document, "$id").is_some();
    value.as_document().filter(|document| first_name(document).starts_with('$') && !is_dbref(document))
}

fn condition(path: &str, value: RawBsonRef, context: &Context) -> Result<Node> {
    check_length(path)?;
    if path.len() > 2 * PATH_INDEXES_MAX && path.split('.').filter_map(as_index).count() > PATH_INDEXES_MAX {
        return Err(Error::unsupported(format_args!("more than {PATH_INDEXES_MAX} numbers in the path of a filter")));
    }
    match as_operators(value) {
        Some(document) => operators(path, document, context),
        None => Ok(Node::Path(path.into(), literal(value)?)),
    }
}

/// A bare regular expression is a pattern; any other bare value is an equality.
fn literal(value: RawBsonRef) -> Result<Test> {
    match value {
        RawBsonRef::RegularExpression(regex) => Ok(Test::Regex(Box::new(compile(regex)?))),
        _ => comparison(Comparison::Equal, value),
    }
}

fn compile(regex: RawRegexRef) -> Result<Regex> {
    Regex::new(regex.pattern.as_str(), regex.options.as_str())
}

fn operators(path: &str, document: &RawDocument, context: &Context) -> Result<Node> {
    if Near::is_operator(first_name(document)) {
        return Near::parse(Some(path), document).map(Box::new).map(Node::Near);
    }
    all_of(fields(document).map(|(name, operand)| {
        let node = |test| Node::Path(path.into(), test);
        match name.as_str() {
            "$not" => negated(path, operand, context).map(not),
            "$all" => all(path, operand, context),
            "$elemMatch" => item_match(operand, context).map(node),
            "$ne" if operand.as_regex().is_some() => bail!(BadValue, "$ne cannot take a regular expression"),
            "$ne" => comparison(Comparison::Equal, operand).map(node).map(not),
            "$nin" => membership("$nin", operand, context).map(node).map(not),
            "$exists" if !is_truthy(operand) => Ok(not(node(Test::Exists))),
            name @ ("$geoWithin" | "$within" | "$geoIntersects") => match fields(document).count() {
                1 => Region::parse(name, operand).map(Box::new).map(Test::Geo).map(node),
                _ => bail!(BadValue, "{name} must be the only operator on its field"),
            },
            "$regex" => regex(operand, document).map(node),
            "$options" if field(document, "$regex").is_some() => Ok(constant(true)),
            name => test(name, operand, context).map(node),
        }
    }))
}

fn test(name: &str, operand: RawBsonRef, context: &Context) -> Result<Test> {
    match name {
        "$eq" => comparison(Comparison::Equal, operand),
        "$lt" => comparison(Comparison::Less, operand),
        "$lte" => comparison(Comparison::LessOrEqual, operand),
        "$gt" => comparison(Comparison::Greater, operand),
        "$gte" => comparison(Comparison::GreaterOrEqual, operand),
        "$in" => membership(name, operand, context),
        "$exists" => Ok(Test::Exists),
        "$type" => type_numbers(operand).map(Test::Type),
        "$mod" => modulo(operand),
        "$size" => Ok(Test::Size(small_count(name, operand)? as usize)),
        "$bitsAllSet" | "$bitsAllClear" | "$bitsAnySet" | "$bitsAnyClear" => Ok(Test::Bits {
            positions: bit_positions(name, operand)?,
            all: name.starts_with("$bitsAll"),
            set: name.ends_with("Set"),
        }),
        "$options" => bail!(BadValue, "$options goes with $regex"),
        _ if Near::is_operator(name) => bail!(BadValue, "{name} must be the first operator on its field"),
        _ => bail!(BadValue, "unknown operator: {name}"),
    }
}

fn comparison(comparison: Comparison, operand: RawBsonRef) -> Result<Test> {
    match operand {
        RawBsonRef::Undefined => bail!(BadValue, "a filter cannot compare with undefined"),
        RawBsonRef::RegularExpression(_) if comparison != Comparison::Equal => {
            bail!(BadValue, "a regular expression cannot be the bound of a range")
        }
        _ => Ok(Test::Compare(comparison, operand.into())),
    }
}

fn array_operand<'a>(name: &str, operand: RawBsonRef<'a>) -> Result<&'a RawArray> {
    operand.as_array().ok_or_else(|| error!(BadValue, "{name} needs an array"))
}

fn membership(name: &str, operand: RawBsonRef, context: &Context) -> Result<Test> {
    let (mut values, mut regexes) = (Vec::new(), Vec::new());
    for item in items(array_operand(name, operand)?) {
        match item {
            RawBsonRef::RegularExpression(regex) => regexes.push(compile(regex)?),
            RawBsonRef::Undefined => bail!(BadValue, "{name} cannot hold undefined"),
            _ if as_operators(item).is_some() => bail!(BadValue, "{name} cannot hold operators"),
            _ => values.push(item),
        }
    }
    values.sort_by(|a, b| context.collation.compare(*a, *b));
    values.dedup_by(|a, b| context.collation.compare(*a, *b).is_eq());
    match values[..] {
        [value] if regexes.is_empty() => comparison(Comparison::Equal, value),
        _ => Ok(Test::In(values.into_iter().map(RawBson::from).collect(), regexes)),
    }
}

fn negated(path: &str, operand: RawBsonRef, context: &Context) -> Result<Node> {
    match operand {
        RawBsonRef::RegularExpression(_) => condition(path, operand, context),
        RawBsonRef::Document(document) if !document.is_empty() => operators(path, document, context),
        _ => bail!(BadValue, "$not takes a regular expression or a document of operators"),
    }
}

fn all(path: &str, operand: RawBsonRef, context: &Context) -> Result<Node> {
    fn item_match_of(item: RawBsonRef<'_>) -> Option<RawBsonRef<'_>> {
        fields(item.as_document()?).next().filter(|(name, _)| *name == "$elemMatch").map(|(_, operand)| operand)
    }
    let array = array_operand("$all", operand)?;
    let Some(first) = items(array).next() else { return Ok(constant(false)) };
    let of_item_matches = item_match_of(first).is_some();
    let tests = items(array).map(|item| {
        Ok(match item_match_of(item) {
            Some(operand) if of_item_matches => item_match(operand, context)?,
            _ if of_item_matches || item.as_document().is_some_and(|item| is_path_operator(first_name(item))) => {
                bail!(BadValue, "$all takes either plain values or nothing but $elemMatch")
            }
            _ => literal(item)?,
        })
    });
    let mut tests = tests.collect::<Result<Vec<_>>>()?;
    let is_long = tests.len() > ALL_CONDITIONS_MAX && !of_item_matches && !path.is_empty();
    let tail = is_long.then(|| Node::HasAll(path.into(), tests.split_off(ALL_CONDITIONS_MAX)));
    all_of(tests.into_iter().map(|test| Node::Path(path.into(), test)).chain(tail).map(Ok))
}

fn item_match(operand: RawBsonRef, context: &Context) -> Result<Test> {
    let Some(filter) = operand.as_document() else { bail!(BadValue, "$elemMatch takes a document") };
    let tests_value = is_path_operator(first_name(filter));
    let node = if tests_value { operators("", filter, context) } else { document(filter, Level::Item, context) }?;
    if node.nodes().any(Node::is_search) {
        bail!(BadValue, "$near cannot be used within $elemMatch");
    }
    Ok(if tests_value { Test::ItemValue(Box::new(node)) } else { Test::ItemFields(Box::new(node)) })
}

fn regex(operand: RawBsonRef, operators: &RawDocument) -> Result<Test> {
    let options = match field(operators, "$options") {
        Some(options) => options.as_str().ok_or_else(|| error!(BadValue, "$options takes a string"))?,
        None => "",
    };
    let regex = match operand {
        RawBsonRef::String(pattern) => Regex::new(pattern, options),
        RawBsonRef::RegularExpression(regex) if options.is_empty() => compile(regex),
        RawBsonRef::RegularExpression(regex) if regex.options.is_empty() => Regex::new(regex.pattern.as_str(), options),
        RawBsonRef::RegularExpression(_) => {
            let options_first =
                fields(operators).take_while(|(name, _)| *name != "$regex").any(|(name, _)| name == "$options");
            let code = Code(if options_first { 51074 } else { 51075 });
            return Err(Error::new(code, "options are given in both $regex and $options"));
        }
        _ => bail!(BadValue, "$regex takes a string or a regular expression"),
    };
    Ok(Test::Regex(Box::new(regex?)))
}

pub(super) fn type_numbers(operand: RawBsonRef) -> Result<Vec<u8>> {
    use ElementType::{Decimal128, Double, Int32, Int64, MinKey};
    let wanted = operand.as_array().map_or(vec![operand], |array| items(array).collect());
    let mut types = Vec::new();
    for wanted in wanted {
        let found = match wanted {
            RawBsonRef::String("number") => {
                types.extend([Double, Int32, Int64, Decimal128]);
                continue;
            }
            RawBsonRef::String(name) => {
                (0..=u8::MAX).filter_map(ElementType::from).find(|candidate| element_type_name(*candidate) == name)
            }
            _ if !is_number(wanted) => bail!(TypeMismatch, "$type takes the name or the number of a type"),
            _ => match as_i64(wanted) {
                Some(-1) => Some(MinKey),
                Some(number @ 0..=127) => ElementType::from(number as u8),
                _ => None,
            },
        };
        types.push(found.ok_or_else(|| error!(BadValue, "{} is not a BSON type", crate::display(wanted)))?);
    }
    if types.is_empty() {
        bail!(FailedToParse, "$type needs at least one type");
    }
    Ok(types.into_iter().map(|element_type| element_type as u8).collect())
}

fn modulo(operand: RawBsonRef) -> Result<Test> {
    match items(array_operand("$mod", operand)?).map(truncate).collect::<Vec<_>>()[..] {
        [Some((0, _)), Some(_)] => bail!(BadValue, "the divisor of $mod cannot be 0"),
        [Some((divisor, _)), Some((remainder, _))] => Ok(Test::Mod { divisor, remainder }),
        _ => bail!(BadValue, "$mod takes a divisor and a remainder, both numbers that fit 64 bits"),
    }
}

fn small_count(name: &str, operand: RawBsonRef) -> Result<u32> {
    let count = as_i64(operand).filter(|count| (0..=i32::MAX.into()).contains(count));
    count
        .map(|count| count as u32)
        .ok_or_else(|| error!(BadValue, "{name} takes a 32-bit integer that is not negative"))
}

fn bit_positions(name: &str, operand: RawBsonRef) -> Result<Vec<u32>> {
    let set_in = |mask: &[u8]| {
        (0..mask.len() as u32 * 8).filter(|position| mask[*position as usize / 8] >> (position % 8) & 1 == 1).collect()
    };
    match (operand, as_i64(operand)) {
        (RawBsonRef::Array(positions), _) => items(positions).map(|position| small_count(name, position)).collect(),
        (RawBsonRef::Binary(mask), _) => Ok(set_in(mask.bytes)),
        (_, Some(mask @ 0..)) => Ok(set_in(&mask.to_le_bytes())),
        _ if is_number(operand) => bail!(FailedToParse, "the mask of {name} must be an integer that is not negative"),
        _ => bail!(BadValue, "{name} takes a number, a binary or an array of positions"),
    }
}
