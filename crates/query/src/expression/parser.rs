//! Compiles an expression: checks its shape, resolves variables to positions, and folds what is constant.

use bson::raw::{RawBsonRef, RawDocument};
use foldhash::HashSet;
use shardine_wire::{Code, Doc, Error, Result, bail, fields, items};

use super::builder::Builder;
use super::call::{Call, OPTIONAL, Operator, Parameters, Signature, parameters};
use super::{Node, Scope, Value, operators};
use crate::{Context, check_field_path, type_name};

/// A larger result is computed when it is needed, so that a short expression cannot compile to a huge one.
const FOLDED_BYTES_MAX: usize = 256;

pub(super) struct Parser<'c> {
    pub context: &'c Context,
    /// The variables in scope, innermost last.
    variables: Vec<String>,
    reads_context: bool,
}

impl Parser<'_> {
    pub fn new(context: &Context) -> Parser<'_> {
        Parser { context, variables: Vec::new(), reads_context: false }
    }

    /// As in MongoDB, a constant part that fails does so at once, even in a branch that no document takes. The
    /// context's variables may be those of one document or mere placeholders, so with them it waits for evaluation.
    pub fn parse_whole(mut self, specification: RawBsonRef) -> Result<Node> {
        let root = self.parse(specification)?;
        let mut failure = None;
        root.for_each_leaf(&mut |leaf| {
            if let Node::Failure(error) = leaf {
                failure.get_or_insert(error);
            }
        });
        failure.filter(|_| !self.reads_context).cloned().map_or(Ok(root), Err)
    }

    pub fn parse(&mut self, specification: RawBsonRef) -> Result<Node> {
        match specification {
            RawBsonRef::String(text) if text.starts_with('$') => self.parse_reference(text),
            RawBsonRef::Document(document) => match fields(document).next() {
                Some((name, argument)) if name.as_str().starts_with('$') => {
                    if fields(document).nth(1).is_some() {
                        bail!(15983, "{name} must be the only field of its document");
                    }
                    self.parse_call(operators::find(name.as_str())?, argument)
                }
                _ => self.parse_object(document),
            },
            RawBsonRef::Array(_) => {
                let nodes = self.parse_list(specification)?;
                let is_constant = nodes.iter().all(is_constant);
                Ok(fold(self.context, Node::Array(nodes), is_constant, usize::MAX))
            }
            RawBsonRef::String(text) => Value::text(text).map(Node::Constant),
            literal => Ok(Node::Constant(Value::copy_of(literal))),
        }
    }

    /// The items of an array, or anything else as a list of one.
    pub fn parse_list(&mut self, specification: RawBsonRef) -> Result<Vec<Node>> {
        let RawBsonRef::Array(array) = specification else { return Ok(vec![self.parse(specification)?]) };
        let mut nodes = Vec::new();
        for item in items(array) {
            nodes.push(self.parse(item)?);
        }
        Ok(nodes)
    }

    pub fn parse_at_least_two(&mut self, name: &str, argument: RawBsonRef, code: i32) -> Result<Vec<Node>> {
        let nodes = self.parse_list(argument)?;
        if nodes.len() < 2 {
            return Err(Error::new(Code(code), format!("{name} takes at least two arguments")));
        }
        Ok(nodes)
    }

    /// For an operator that takes `{}` or `[]`.
    pub fn parse_nothing(name: &str, argument: RawBsonRef, not_document: i32, not_empty: i32) -> Result<Vec<Node>> {
        if !argument.as_array().is_some_and(|array| array.is_empty()) {
            let not_document = if argument.as_array().is_some() { not_empty } else { not_document };
            parameters(not_document, not_empty, &[]).read(name, argument)?;
        }
        Ok(Vec::new())
    }

    pub fn parse_optional(&mut self, specification: Option<RawBsonRef>) -> Result<Node> {
        specification.map_or(Ok(Node::Absent), |specification| self.parse(specification))
    }

    pub fn parse_named(&mut self, name: &str, parameters: &Parameters, argument: RawBsonRef) -> Result<Vec<Node>> {
        parameters.read(name, argument)?.into_iter().map(|argument| self.parse_optional(argument)).collect()
    }

    /// Parses with more variables in scope.
    pub fn parse_with(&mut self, variables: &[&str], specification: Option<RawBsonRef>) -> Result<Node> {
        let outer = self.variables.len();
        self.variables.extend(variables.iter().map(|name| name.to_string()));
        let node = self.parse_optional(specification);
        self.variables.truncate(outer);
        node
    }

    fn parse_call(&mut self, operator: &'static Operator, argument: RawBsonRef) -> Result<Node> {
        let name = operator.name;
        let mut arguments = match &operator.signature {
            Signature::Named(parameters) => self.parse_named(name, parameters, argument)?,
            Signature::Commutative => {
                let mut nodes = self.parse_list(argument)?;
                nodes.sort_by_key(is_constant);
                nodes
            }
            Signature::Custom(parse) => parse(self, name, argument)?,
            _ => self.parse_list(argument)?,
        };
        check_count(name, &operator.signature, arguments.len())?;
        // An operator with no arguments may be `$rand`.
        let is_constant = !arguments.is_empty() && arguments.iter().all(is_constant);
        if !is_constant {
            let scope = Scope { root: &Doc::default(), innermost: None, collation: &self.context.collation };
            match (operator.prepare)(&Call { operator, arguments: &arguments, scope }) {
                Ok(compiled) => arguments.extend(compiled),
                Err(error) => return Ok(Node::Failure(error)),
            }
        }
        Ok(fold(self.context, Node::Call(operator, arguments), is_constant, FOLDED_BYTES_MAX))
    }

    fn parse_object(&mut self, document: &RawDocument) -> Result<Node> {
        let mut nodes = Vec::new();
        let mut seen = HashSet::default();
        for (name, value) in fields(document) {
            let name = name.as_str();
            check_field_name(name)?;
            if !seen.insert(name) {
                bail!(16406, "the field '{name}' is given twice");
            }
            nodes.push((name.into(), self.parse(value)?));
        }
        let is_constant = nodes.iter().all(|(_, node)| is_constant(node));
        Ok(fold(self.context, Node::Object(nodes), is_constant, usize::MAX))
    }

    /// `$path`, `$$variable` or `$$variable.path`.
    pub fn parse_reference(&mut self, text: &str) -> Result<Node> {
        let (name, path) = match text.strip_prefix("$$") {
            Some(variable) => crate::path::split_first(variable),
            None if text == "$" => bail!(16872, "'$' alone names no field"),
            None => ("CURRENT", Some(&text[1..])),
        };
        check_variable_name(name, char::is_ascii_alphabetic)?;
        if let Some(path) = path {
            check_field_path(&format!("{name}.{path}"))?;
        }
        if let Some(distance) = self.variables.iter().rev().position(|variable| variable == name) {
            return Ok(Node::Variable(distance, path.map(Into::into)));
        }
        if self.context.declares(name) {
            return Ok(Node::Variable(usize::MAX, path.map(Into::into)));
        }
        if let Some(value) = self.context.variable(name) {
            self.reads_context = true;
            let value = if let Some(path) = path { super::read_within(value.get(), path)? } else { value.get().into() };
            return Ok(Node::Constant(value.into_owned()));
        }
        match name {
            "ROOT" | "CURRENT" if path.is_none() && self.context.keeps_metadata => Ok(Node::PlainRoot),
            "ROOT" | "CURRENT" => Ok(path.map_or(Node::Root, |path| Node::Field(path.into()))),
            "REMOVE" | "SEARCH_META" => Ok(Node::Constant(Value::Missing)),
            // There are no users, so nobody has a role.
            "USER_ROLES" => Builder::array_of([]).map(Node::Constant),
            "JS_SCOPE" | "IS_MR" => bail!(51144, "the variable $${name} has no value here"),
            _ => bail!(17276, "the variable $${name} is not defined"),
        }
    }
}

impl Parameters {
    /// [`Parameters::read`], where none is optional.
    pub fn read_all<'a>(&self, operator: &str, argument: RawBsonRef<'a>) -> Result<Vec<RawBsonRef<'a>>> {
        Ok(self.read(operator, argument)?.into_iter().flatten().collect())
    }

    /// The value given for each parameter, in the order in which they are declared.
    pub fn read<'a>(&self, operator: &str, argument: RawBsonRef<'a>) -> Result<Vec<Option<RawBsonRef<'a>>>> {
        let refuse = |code, complaint: String| Err(Error::new(Code(code), format!("{operator} {complaint}")));
        let RawBsonRef::Document(document) = argument else {
            return refuse(self.not_document, format!("takes a document, not {}", type_name(argument)));
        };
        let mut values = vec![None; self.names.len()];
        for (name, value) in fields(document) {
            match self.names.iter().position(|(known, _)| *known == name.as_str()) {
                Some(index) => values[index] = Some(value),
                None => return refuse(self.unknown, format!("has no parameter '{name}'")),
            }
        }
        match self.names.iter().zip(&values).find(|((_, code), value)| *code != OPTIONAL && value.is_none()) {
            Some(((name, code), _)) => refuse(*code, format!("needs '{name}'")),
            None => Ok(values),
        }
    }
}

pub(super) fn check_count(name: &str, signature: &Signature, given: usize) -> Result<()> {
    match *signature {
        Signature::Exactly(count) if given != count => bail!(16020, "{name} takes {count} arguments, not {given}"),
        Signature::Between(least, most) if !(least..=most).contains(&given) => {
            bail!(28667, "{name} takes {least} to {most} arguments, not {given}")
        }
        _ => Ok(()),
    }
}

fn check_field_name(name: &str) -> Result<()> {
    if name.is_empty() {
        bail!(15998, "a field name cannot be empty");
    }
    if name.contains('.') && !name.starts_with('$') {
        bail!(16412, "the field name '{name}' has a dot");
    }
    check_field_path(name)
}

pub(crate) fn check_user_variable(name: &str) -> Result<()> {
    check_variable_name(name, char::is_ascii_lowercase)
}

fn check_variable_name(name: &str, may_lead: fn(&char) -> bool) -> Result<()> {
    let leads_well = name.chars().next().is_some_and(|first| may_lead(&first) || !first.is_ascii());
    if !leads_well || name.chars().any(|letter| letter.is_ascii() && !letter.is_ascii_alphanumeric() && letter != '_') {
        bail!(FailedToParse, "'{name}' cannot name a variable");
    }
    Ok(())
}

fn is_constant(node: &Node) -> bool {
    matches!(node, Node::Constant(_) | Node::Absent)
}

fn fold(context: &Context, node: Node, is_constant: bool, bytes_max: usize) -> Node {
    if !is_constant {
        return node;
    }
    match node
        .evaluate(Scope { root: &Doc::default(), innermost: None, collation: &context.collation })
        .map(Value::into_owned)
    {
        Ok(value) if value.heap_bytes() <= bytes_max => Node::Constant(value),
        Ok(_) => node,
        Err(error) => Node::Failure(error),
    }
}
