//! Compiles the four ways to write a projection.

use bson::raw::{RawBsonRef, RawDocument};
use shardine_wire::{Code, Error, Result, bail, error, fields, items};

use super::Projection;
use super::tree::{Level, Mode, Node, Tree};
use crate::expression::builder::Builder;
use crate::expression::operators;
use crate::path::is_dbref_name;
use crate::{Context, Expression, Filter, Number, check_field_path, is_number, is_truthy, type_name};

pub(super) fn find(specification: &RawDocument, context: &Context) -> Result<Projection> {
    let mut parser = Parser { is_find: true, context: context.clone(), ..Parser::default() };
    for_each_leaf(specification, None, &mut |path, value| parser.leaf(path, value))?;
    let positional = parser.positional.take();
    Ok(Projection { tree: parser.finish()?, positional })
}

pub(crate) fn project(argument: RawBsonRef, context: &Context) -> Result<Tree> {
    let specification = argument.as_document().ok_or_else(|| error!(15969, "$project takes a document"))?;
    if specification.is_empty() {
        bail!(51272, "$project needs at least one field");
    }
    let mut parser = Parser { context: context.clone(), ..Parser::default() };
    for_each_leaf(specification, None, &mut |path, value| parser.leaf(path, value))?;
    parser.finish()
}

pub(crate) fn add_fields(argument: RawBsonRef, context: &Context) -> Result<Tree> {
    let specification = argument.as_document().ok_or_else(|| error!(40272, "$addFields and $set take a document"))?;
    let mut top = Level::default();
    check_nested_names(specification)?;
    for_each_leaf(specification, None, &mut |path, value| {
        check_field_path(path)?;
        let node = Node::Computed(Expression::parse(value, context)?);
        top.insert(path, node).map_err(|collision| Error::new(Code(40176), collision.message()))
    })?;
    Ok(Tree { mode: Mode::Add, top })
}

fn check_nested_names(specification: &RawDocument) -> Result<()> {
    for (path, nested) in fields(specification).filter_map(|(path, value)| Some((path, value.as_document()?))) {
        let mut names = fields(nested).map(|(name, _)| name.as_str());
        match names.next() {
            Some(first) if is_operator(first) && names.next().is_some() => {
                bail!(40181, "{first} must be the only field within '{path}'")
            }
            Some(first) if is_operator(first) => {}
            Some(first) if first.contains('.') || names.any(|name| name.contains('.')) => {
                bail!(40183, "a field within '{path}' has a dot in its name")
            }
            _ => check_nested_names(nested)?,
        }
    }
    Ok(())
}

/// Sets each path to the value at its position, for [`Tree::write_with`].
pub(crate) fn supplied_fields<'a>(paths: impl IntoIterator<Item = &'a str>) -> Result<Tree> {
    let mut top = Level::default();
    for (index, path) in paths.into_iter().enumerate() {
        check_field_path(path)?;
        top.insert(path, Node::Supplied(index)).map_err(|collision| Error::new(Code(6307900), collision.message()))?;
    }
    Ok(Tree { mode: Mode::Add, top })
}

pub(crate) fn unset(argument: RawBsonRef) -> Result<Tree> {
    let paths = match argument {
        RawBsonRef::String(_) => vec![argument],
        RawBsonRef::Array(array) if array.is_empty() => bail!(31119, "$unset needs at least one field"),
        RawBsonRef::Array(array) => items(array).collect(),
        _ => bail!(31002, "$unset takes a path or an array of paths, not {}", type_name(argument)),
    };
    let paths: Option<Vec<_>> = paths.into_iter().map(RawBsonRef::as_str).collect();
    let paths = paths.ok_or_else(|| error!(31120, "each path of $unset must be a string"))?;
    if paths.iter().any(|path| path.contains('\0')) {
        bail!(9527900, "a path of $unset cannot have a NUL");
    }
    let mut top = Level::default();
    for path in paths {
        check_field_path(path)?;
        top.insert(path, Node::Named)?;
    }
    Ok(Tree { mode: Mode::Exclude, top })
}

/// Visits each value with its whole path, so that `{a: {b: 1}}` and `{"a.b": 1}` read alike.
fn for_each_leaf(
    specification: &RawDocument,
    prefix: Option<&str>,
    visit: &mut dyn FnMut(&str, RawBsonRef) -> Result<()>,
) -> Result<()> {
    for (name, value) in fields(specification) {
        let joined = prefix.map(|prefix| format!("{prefix}.{name}"));
        let path = joined.as_deref().unwrap_or(name.as_str());
        match value {
            RawBsonRef::Document(nested)
                if !nested.is_empty() && operator_of(nested).is_none() && !path.ends_with(".$") =>
            {
                check_field_path(path)?;
                for_each_leaf(nested, Some(path), visit)?;
            }
            _ => visit(path, value)?,
        }
    }
    Ok(())
}

fn operator_of(document: &RawDocument) -> Option<(&str, RawBsonRef<'_>)> {
    let (name, argument) = fields(document).next()?;
    Some((name.as_str(), argument)).filter(|(name, _)| is_operator(name) && fields(document).nth(1).is_none())
}

fn is_operator(name: &str) -> bool {
    name.starts_with('$') && !is_dbref_name(name)
}

#[derive(Default)]
struct Parser {
    context: Context,
    is_find: bool,
    top: Level,
    /// Settled by the first field that is included, excluded or computed, `_id` aside.
    mode: Option<Mode>,
    /// `_id` may be included or excluded in either mode, so it joins the tree last.
    keeps_id: Option<bool>,
    positional: Option<String>,
    has_first_match: bool,
    has_slice: bool,
    /// `$meta` may be computed in either mode.
    has_meta: bool,
}

impl Parser {
    fn leaf(&mut self, path: &str, value: RawBsonRef) -> Result<()> {
        let flag = (is_number(value) || value.as_bool().is_some()).then(|| is_truthy(value));
        if let Some(path) = path.strip_suffix(".$") {
            return self.positional(path, value, flag);
        }
        if path.contains(".$.") {
            bail!(31394, "the positional operator must end its path, as it does not in '{path}'");
        }
        check_field_path(path)?;
        let node = match flag {
            Some(keeps) if path == "_id" => {
                self.keeps_id = Some(keeps);
                return Ok(());
            }
            Some(true) => self.settle(Mode::Include, 31253, path).map(|()| Node::Named)?,
            Some(false) => self.settle(Mode::Exclude, 31254, path).map(|()| Node::Named)?,
            None => self.computed(path, value)?,
        };
        self.top.insert(path, node)
    }

    fn settle(&mut self, mode: Mode, code: i32, path: &str) -> Result<()> {
        if *self.mode.get_or_insert(mode) != mode {
            let message = format!("'{path}' makes the projection both an inclusion and an exclusion");
            return Err(Error::new(Code(code), message));
        }
        Ok(())
    }

    fn computed(&mut self, path: &str, value: RawBsonRef) -> Result<Node> {
        let RawBsonRef::Document(document) = value else {
            self.settle(Mode::Include, 31310, path)?;
            return Expression::parse(value, &self.context).map(Node::Computed);
        };
        let Some((operator, argument)) = operator_of(document) else {
            bail!(51270, "the projection of '{path}' is an empty document");
        };
        if self.is_find {
            match (operator, slice(argument)) {
                ("$elemMatch", _) => return self.first_match(path, value, argument),
                ("$slice", Some(slice)) => {
                    self.has_slice = true;
                    return Ok(slice);
                }
                _ => {}
            }
        }
        if !operators::exists(operator) && operator != "$elemMatch" {
            bail!(31325, "there is no expression operator {operator}");
        }
        let expression = Expression::parse(value, &self.context)?;
        if operator == "$meta" {
            self.has_meta = true;
        } else {
            self.settle(Mode::Include, 31252, path)?;
        }
        Ok(Node::Computed(expression))
    }

    fn first_match(&mut self, path: &str, condition: RawBsonRef, argument: RawBsonRef) -> Result<Node> {
        if argument.as_document().is_none() {
            bail!(31274, "$elemMatch takes a document, not {}", type_name(argument));
        }
        if path.contains('.') {
            bail!(31275, "$elemMatch cannot project the nested field '{path}'");
        }
        if self.positional.is_some() {
            bail!(31255, "$elemMatch cannot be used with the positional operator");
        }
        self.has_first_match = true;
        let mut filter = Builder::default();
        filter.append(path, condition)?;
        Filter::parse(filter.finish(), &self.context).map(Node::FirstMatch)
    }

    fn positional(&mut self, path: &str, value: RawBsonRef, flag: Option<bool>) -> Result<()> {
        match flag {
            _ if !self.is_find => bail!(31324, "only a find can use the positional operator"),
            None if value.as_document().is_some() => bail!(31271, "the positional operator cannot take an expression"),
            None => bail!(31308, "the positional operator cannot take a literal"),
            Some(false) => bail!(31395, "the positional operator cannot exclude"),
            _ if self.positional.is_some() => bail!(31276, "a projection may have only one positional operator"),
            _ if self.has_first_match => bail!(31256, "the positional operator cannot be used with $elemMatch"),
            Some(true) => self.positional = Some(path.to_owned()),
        }
        self.leaf(path, value)
    }

    fn finish(mut self) -> Result<Tree> {
        let includes = self.keeps_id == Some(true)
            || (self.has_first_match && !self.has_slice)
            || (self.has_meta && !self.is_find);
        let mode = self.mode.unwrap_or(if includes { Mode::Include } else { Mode::Exclude });
        let is_named = self.top.position(b"_id").is_some();
        let is_listed = match self.keeps_id {
            // Naming it twice is a collision, which the insertion reports.
            Some(keeps) => is_named || keeps == (mode == Mode::Include),
            None => !is_named && mode == Mode::Include,
        };
        if is_listed {
            self.top.insert("_id", Node::Named)?;
        }
        Ok(Tree { mode, top: self.top })
    }
}

/// `find`'s own `$slice`: a count, or a skip and a count. Anything else is the expression of that name.
fn slice(argument: RawBsonRef) -> Option<Node> {
    let integer = |value| Number::of(value).map(|number| number.to_f64() as i32);
    if let Some(count) = integer(argument) {
        return Some(Node::Slice { skip: count.min(0), count: count.unsigned_abs() as usize });
    }
    match items(argument.as_array()?).take(3).map(integer).collect::<Vec<_>>()[..] {
        [Some(skip), Some(count @ 1..)] => Some(Node::Slice { skip, count: count as usize }),
        _ => None,
    }
}
