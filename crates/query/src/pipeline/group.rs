//! `$group`, whole or in two phases. Groups come out in the order of their `_id`, so that how the input was spread over
//! shards does not show.

use std::ops::Range;

use bson::raw::{RawBsonRef, RawDocument};
use foldhash::{HashMap, HashSet};
use shardine_wire::{Result, bail, error, fields};

use super::accumulator::{Accumulator, State, malformed_partial};
use super::spill::{Allowance, Runs};
use super::{Sink, Stage};
use crate::expression::Value;
use crate::expression::builder::Builder;
use crate::{Collation, Context, Expression, as_i64, is_number, lookup};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Whole,
    /// From documents to partial groups, which have the fields of the result with partial values.
    Partial,
    /// From partial groups to the result.
    Merge,
    /// From documents `{n}` that stand for that many inputs to the result of a group that only counts.
    MergeCounts,
}

pub(super) struct Group {
    phase: Phase,
    id: Expression,
    accumulators: Vec<(Box<str>, Accumulator)>,
    table: Table,
    allowance: Allowance,
    /// Partial groups by the key of their `_id`, from each time that the table was full.
    spilled: Runs,
}

#[derive(Default)]
struct Table {
    collation: Collation,
    /// By the key of its `_id`, a group's position in `ids`.
    positions: HashMap<Box<[u8]>, usize>,
    ids: Vec<Value<'static>>,
    /// For each group in turn, the state of each accumulator.
    states: Vec<State>,
    bytes: usize,
    key: Vec<u8>,
}

impl Group {
    pub fn parse(argument: RawBsonRef, phase: Phase, context: &Context) -> Result<Group> {
        let (mut id, mut accumulators, mut names) = (None, Vec::new(), HashSet::default());
        for (name, value) in fields(argument.as_document().ok_or_else(|| error!(15947, "$group takes a document"))?) {
            match (name.as_str(), names.insert(name.as_str())) {
                ("_id", true) => id = Some(parse_id(value, context)?),
                ("_id", false) => bail!(15948, "$group has more than one _id"),
                (name, true) => accumulators.push((name.into(), parse_field(name, value, context)?)),
                (name, false) => bail!(16406, "the field '{name}' is given twice"),
            }
        }
        let id = id.ok_or_else(|| error!(15955, "$group needs an _id"))?;
        let table = Table { collation: context.collation.clone(), ..Table::default() };
        Ok(Group { phase, id, accumulators, table, allowance: Allowance::of(context), spilled: Runs::default() })
    }

    fn spill(&mut self) -> Result<()> {
        self.spilled.add(false, |run| self.table.drain(&self.accumulators, (true, true), run))
    }

    /// Whether the number of its inputs is all that it needs.
    pub fn only_counts(&self) -> bool {
        self.id.is_constant() && self.accumulators.iter().all(|(_, accumulator)| accumulator.is_count())
    }

    pub fn depends_on_order(&self) -> bool {
        // Of the strings that a collation holds equal, the first is kept.
        !self.table.collation.is_simple() && !self.only_counts()
            || self.accumulators.iter().any(|(_, accumulator)| accumulator.depends_on_order())
    }
}

fn parse_id(value: RawBsonRef, context: &Context) -> Result<Expression> {
    if let RawBsonRef::Document(document) = value
        && fields(document)
            .any(|(name, value)| !name.as_str().starts_with('$') && (is_number(value) || value.as_bool().is_some()))
    {
        bail!(17390, "the _id of $group cannot include fields as a projection does");
    }
    Expression::parse(value, context).map(Expression::with_lone_field_never_missing)
}

pub(super) fn parse_field(name: &str, value: RawBsonRef, context: &Context) -> Result<Accumulator> {
    let mut operators = value.as_document().into_iter().flat_map(fields);
    let Some((operator, argument)) = operators.next().filter(|(operator, _)| operator.as_str().starts_with('$')) else {
        bail!(40234, "the field '{name}' of $group must be an accumulator");
    };
    if name.contains('.') {
        bail!(40235, "the field '{name}' of $group has a dot");
    }
    if name.starts_with('$') {
        bail!(40236, "the field '{name}' of $group starts with '$'");
    }
    if operators.next().is_some() {
        bail!(40238, "the field '{name}' of $group must have only one accumulator");
    }
    Accumulator::parse(operator.as_str(), argument, context)
}

impl Table {
    /// Applies `step` to each state of the group with this `_id`.
    #[inline]
    fn update(
        &mut self,
        id: RawBsonRef,
        accumulators: &[(Box<str>, Accumulator)],
        mut step: impl FnMut(&Accumulator, &mut State) -> Result<()>,
    ) -> Result<()> {
        self.key.clear();
        self.collation.encode_key(id, &mut self.key);
        let position = self.positions.get(&self.key[..]).copied().map_or_else(|| self.insert(id, accumulators), Ok)?;
        for ((_, accumulator), state) in accumulators.iter().zip(&mut self.states[span(position, accumulators.len())]) {
            self.bytes -= state.heap_bytes();
            let outcome = step(accumulator, state);
            self.bytes += state.heap_bytes();
            outcome?;
        }
        Ok(())
    }

    fn merge(&mut self, partial: &RawDocument, accumulators: &[(Box<str>, Accumulator)]) -> Result<()> {
        let mut values = fields(partial).map(|(_, value)| value);
        let mut next = || values.next().ok_or_else(malformed_partial);
        self.update(next()?, accumulators, |accumulator, state| accumulator.merge(state, next()?))
    }

    /// Empties the table, and visits each group with the key of its `_id`, in their order if `is_sorted`.
    fn drain(
        &mut self,
        accumulators: &[(Box<str>, Accumulator)],
        (is_partial, is_sorted): (bool, bool),
        visit: &mut dyn FnMut(&[u8], &RawDocument) -> Result<()>,
    ) -> Result<()> {
        let (mut groups, mut out): (Vec<_>, _) = (self.positions.drain().collect(), Builder::default());
        if is_sorted {
            groups.sort_unstable();
        }
        for (key, position) in groups {
            let (id, states) = (self.ids[position].or_null(), &self.states[span(position, accumulators.len())]);
            visit(&key, write_group(id, accumulators, states, is_partial, &mut out)?)?;
        }
        self.ids.clear();
        self.states.clear();
        self.bytes = 0;
        Ok(())
    }

    fn insert(&mut self, id: RawBsonRef, accumulators: &[(Box<str>, Accumulator)]) -> Result<usize> {
        let (id, position) = (Value::copy_of(id), self.ids.len());
        self.bytes += size_of::<(Box<[u8]>, usize, Value)>() + self.key.len() + id.heap_bytes();
        for (_, accumulator) in accumulators {
            let state = accumulator.start(id.or_null())?;
            self.bytes += size_of::<State>() + state.heap_bytes();
            self.states.push(state);
        }
        self.ids.push(id);
        self.positions.insert(self.key[..].into(), position);
        Ok(position)
    }
}

pub(super) fn write_group<'o>(
    id: RawBsonRef,
    accumulators: &[(Box<str>, Accumulator)],
    states: &[State],
    is_partial: bool,
    out: &'o mut Builder,
) -> Result<&'o RawDocument> {
    out.clear();
    out.append("_id", id)?;
    for ((name, accumulator), state) in accumulators.iter().zip(states) {
        out.append_value(&**name, &if is_partial { state.partial() } else { accumulator.result(state) }?)?;
    }
    out.check_depth()?;
    Ok(out.finish())
}

#[inline]
fn span(position: usize, width: usize) -> Range<usize> {
    position * width..(position + 1) * width
}

impl Stage for Group {
    fn push(&mut self, document: &RawDocument, sink: &mut Sink) -> Result<()> {
        let Group { phase, id, accumulators, table, .. } = self;
        match phase {
            Phase::Whole | Phase::Partial => {
                table.update(id.evaluate(document)?.or_null(), accumulators, |accumulator, state| {
                    accumulator.add(state, document)
                })?;
            }
            Phase::Merge => table.merge(document, accumulators)?,
            Phase::MergeCounts => match lookup(document, "n").and_then(as_i64).ok_or_else(malformed_partial)? {
                0 => {}
                n => table.update(id.evaluate(document)?.or_null(), accumulators, |accumulator, state| {
                    accumulator.merge(state, n.into())
                })?,
            },
        }
        if table.bytes <= self.allowance.bytes {
            return Ok(());
        }
        self.allowance.check_disk("grouping")?;
        // A shard may send a group in any number of parts.
        if self.phase == Phase::Partial { self.finish(sink) } else { self.spill() }
    }

    fn finish(&mut self, sink: &mut Sink) -> Result<()> {
        let (is_partial, mut send) = (self.phase == Phase::Partial, |_: &[u8], group: &RawDocument| sink(group));
        if !self.spilled.is_empty() {
            self.spill()?;
            self.table.positions.shrink_to_fit();
            let Group { accumulators, table, spilled, .. } = self;
            std::mem::take(spilled).merge(&mut |key, partial| {
                if key != table.key {
                    table.drain(accumulators, (false, false), &mut send)?;
                }
                table.merge(partial, accumulators)?;
                super::check_memory("one group", table.bytes)
            })?;
        }
        self.table.drain(&self.accumulators, (is_partial, !is_partial), &mut send)
    }

    fn is_blocking(&self) -> bool {
        true
    }
}
