//! `$bucketAuto`: sorts the documents by a value, and cuts them into groups of about the same size.

use bson::raw::{RawBsonRef, RawDocument};
use bson::rawdoc;
use shardine_wire::{Result, bail, error, fields};

use super::accumulator::{Accumulator, State};
use super::granularity::Granularity;
use super::group::{parse_field, write_group};
use super::shorthand::is_computed;
use super::{Sink, Sorter, Stage};
use crate::expression::Value;
use crate::expression::builder::Builder;
use crate::{Collation, Context, Expression, Number, as_i64, is_number};

pub(super) struct BucketAuto {
    rules: Rules,
    sorter: Sorter,
    documents: u64,
}

struct Rules {
    key: Expression,
    buckets: u64,
    granularity: Option<Granularity>,
    accumulators: Vec<(Box<str>, Accumulator)>,
    collation: Collation,
}

struct Bucket {
    min: Value<'static>,
    /// Its greatest value so far, or with a granularity the boundary that it ends at once it is full.
    max: Value<'static>,
    documents: u64,
    states: Vec<State>,
}

impl BucketAuto {
    pub fn parse(argument: RawBsonRef, context: &Context) -> Result<BucketAuto> {
        let counting = rawdoc! {"count": {"$sum": 1}};
        let (mut key, mut buckets, mut granularity, mut output) = (None, None, None, &*counting);
        let options = argument.as_document().ok_or_else(|| error!(40240, "$bucketAuto takes a document"))?;
        for (name, value) in fields(options) {
            match (name.as_str(), value) {
                ("groupBy", _) if is_computed(value) => key = Some(Expression::parse(value, context)?),
                ("groupBy", _) => bail!(40239, "the groupBy of $bucketAuto must be a $path or an operator"),
                ("buckets", _) => buckets = Some(parse_count(value)?),
                ("granularity", RawBsonRef::String(name)) => granularity = Some(Granularity::parse(name)?),
                ("granularity", _) => bail!(40261, "a granularity is a string"),
                ("output", RawBsonRef::Document(given)) if given.is_empty() => {}
                ("output", RawBsonRef::Document(given)) => output = given,
                ("output", _) => bail!(40244, "the output of $bucketAuto must be a document"),
                _ => bail!(40245, "$bucketAuto has no parameter '{name}'"),
            }
        }
        let field = |(name, value): (&bson::raw::CStr, _)| {
            parse_field(name.as_str(), value, context).map(|accumulator| (name.as_str().into(), accumulator))
        };
        let accumulators = fields(output).map(field).collect::<Result<_>>()?;
        let (key, buckets) = key.zip(buckets).ok_or_else(|| error!(40246, "$bucketAuto needs groupBy and buckets"))?;
        let rules = Rules { key, buckets, granularity, accumulators, collation: context.collation.clone() };
        Ok(BucketAuto { rules, sorter: Sorter::new(None, context), documents: 0 })
    }
}

fn parse_count(value: RawBsonRef) -> Result<u64> {
    match as_i64(value).and_then(|count| i32::try_from(count).ok()) {
        _ if !is_number(value) => bail!(40241, "the number of buckets must be a number"),
        None => bail!(40242, "the number of buckets must be a 32-bit integer"),
        Some(..=0) => bail!(40243, "the number of buckets must be positive"),
        Some(count) => Ok(count as u64),
    }
}

impl Rules {
    fn rounded(&self, value: RawBsonRef, upward: bool) -> Result<Value<'static>> {
        self.granularity.as_ref().map_or(Ok(Value::copy_of(value)), |series| Ok(series.round(value, upward)?.into()))
    }

    fn start(&self, min: Value<'static>) -> Result<Bucket> {
        let states = self.accumulators.iter().map(|(_, accumulator)| accumulator.start(RawBsonRef::Null));
        Ok(Bucket { min, max: Value::Missing, documents: 0, states: states.collect::<Result<_>>()? })
    }

    /// Where a full bucket ends, unless `next` belongs in it too.
    fn boundary(&self, bucket: &Bucket, next: RawBsonRef) -> Result<Option<Value<'static>>> {
        let order = self.collation.compare(next, bucket.max.or_null());
        Ok(match &self.granularity {
            None => order.is_gt().then(|| Value::copy_of(next)),
            // Zero has no number of the series above it.
            Some(_) if Number::of(bucket.max.or_null()).is_some_and(|max| max.to_f64() == 0.0) => {
                order.is_gt().then(|| self.rounded(next, false)).transpose()?
            }
            Some(_) => order.is_ge().then(|| bucket.max.clone()),
        })
    }

    fn send(&self, bucket: &Bucket, sink: &mut Sink) -> Result<()> {
        let (id, mut out) = (rawdoc! {"min": bucket.min.or_null(), "max": bucket.max.or_null()}, Builder::default());
        sink(write_group((&id).into(), &self.accumulators, &bucket.states, false, &mut out)?)
    }
}

impl Stage for BucketAuto {
    fn push(&mut self, document: &RawDocument, _: &mut Sink) -> Result<()> {
        let value = self.rules.key.evaluate(document)?;
        self.rules.rounded(value.or_null(), true)?;
        self.documents += 1;
        self.sorter.push(&self.rules.collation.key_of(value.or_null()), document)
    }

    fn finish(&mut self, sink: &mut Sink) -> Result<()> {
        let rules = &self.rules;
        let size = ((self.documents as f64 / rules.buckets as f64).round() as u64).max(1);
        let (mut open, mut later_buckets): (Option<Bucket>, _) = (None, rules.buckets - 1);
        self.sorter.finish(&mut |_, document| {
            let value = rules.key.evaluate(document)?;
            let bucket = match &mut open {
                Some(bucket) => bucket,
                none => none.insert(rules.start(rules.rounded(value.or_null(), false)?)?),
            };
            if bucket.documents >= size
                && later_buckets > 0
                && let Some(boundary) = rules.boundary(bucket, value.or_null())?
            {
                bucket.max = boundary.clone();
                rules.send(bucket, sink)?;
                (*bucket, later_buckets) = (rules.start(boundary)?, later_buckets - 1);
            }
            if bucket.documents < size || later_buckets == 0 {
                bucket.max = rules.rounded(value.or_null(), true)?;
            }
            bucket.documents += 1;
            let mut fields = rules.accumulators.iter().zip(&mut bucket.states);
            fields.try_for_each(|((_, accumulator), state)| {
                accumulator.add(state, document)?;
                super::check_memory("a bucket", state.heap_bytes())
            })
        })?;
        open.map_or(Ok(()), |bucket| rules.send(&bucket, sink))
    }

    fn is_blocking(&self) -> bool {
        true
    }
}
