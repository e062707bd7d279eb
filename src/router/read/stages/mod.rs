//! The router's part of a pipeline, as a chain of cursors: one for each remote stage and the local ones after it.

mod facet;
mod graph;
mod lookup;
mod output;
mod union;

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use shardine_catalog::Namespace;
use shardine_query::remote::{Probe, RankFusion, Remote, Target};
use shardine_query::{Context, Pipeline};
use shardine_wire::{Doc, Result, bail};

pub use self::output::Output;
use super::cursor::{Input, Producer};
use super::{Cursor, Read};
use crate::router::Router;
use crate::router::concerns::Consistency;

/// Bounds what a stage takes of its input at once, and so the query that it makes for all of it.
const BATCH_DOCUMENTS_MAX: u32 = 8192;
const BATCH_BYTES_MAX: usize = 4 << 20;

/// What the answer to one probe may take, if it serves several documents.
const PROBE_BYTES_MAX: usize = 64 << 20;

/// What a remote stage needs of the read that it is part of.
#[derive(Clone)]
pub(super) struct Host {
    router: Arc<Router>,
    namespace: Namespace,
    consistency: Consistency,
    context: Context,
    depth: usize,
}

/// Passes `input` through `stages`.
pub(super) fn chain(input: Input, stages: &[Doc], context: &Context, host: impl Fn() -> Host) -> Result<Cursor> {
    let (local, mut rest) = Remote::cut(stages);
    let mut cursor = Cursor::new(input, Pipeline::new(local, context)?);
    while let Some((first, mut following)) = rest.split_first() {
        let (input, host) = (Batches { cursor, size: 0 }, host());
        let producer: Box<dyn Producer> = match Remote::parse(first, context).transpose()? {
            Some(Remote::Lookup(mut lookup)) => {
                following = &following[usize::from(following.first().is_some_and(|next| lookup.absorb(next)))..];
                Box::new(lookup::Joining { lookup, input, host, known: Default::default() })
            }
            Some(Remote::GraphLookup(graph)) => Box::new(graph::Searching { graph, input, host }),
            Some(Remote::Union(foreign)) => Box::new(union::Uniting { foreign: Some(foreign), input, host }),
            Some(Remote::Facet(facets)) => Box::new(facet::Faceting { facets, input, host }),
            _ => bail!(InvalidOptions, "a pipeline that writes cannot be read from"),
        };
        let local;
        (local, rest) = Remote::cut(following);
        cursor = Cursor::new(Input::Made(Default::default(), Some(producer)), Pipeline::new(local, context)?);
    }
    Ok(cursor)
}

impl Host {
    pub fn of(read: &Read, router: &Arc<Router>) -> Host {
        let Read { namespace, context, consistency, depth, .. } = read.clone();
        // Other collections are read under this one's collation, whatever their own.
        let mut context = context;
        context.has_own_collation = true;
        Host { router: router.clone(), namespace, consistency, context, depth }
    }

    fn with(&self, context: Context) -> Host {
        Host { context, ..self.clone() }
    }

    /// Runs a client's stages on documents that are already here.
    fn run(&self, input: Input, stages: &[Doc]) -> Result<Cursor> {
        chain(input, &shardine_query::remote::prepare(stages, &self.context)?, &self.context, || self.clone())
    }

    /// Runs a client's stages on another collection.
    fn read<'a>(
        &'a self,
        collection: Option<&'a Target>,
        stages: &'a [Doc],
        deadline: Option<Instant>,
    ) -> BoxFuture<'a, Result<Cursor>> {
        Box::pin(async move {
            let namespace = collection.map_or(Ok(self.namespace.clone()), |target| locate(target, &self.namespace))?;
            let (context, consistency) = (self.context.clone(), self.consistency.clone());
            let read = Read::of_stages(namespace, stages, None, context, consistency)?.below(self.depth)?;
            read.open(&self.router, u32::MAX, deadline, None).await
        })
    }

    pub async fn fuse(mut self, mut fusion: RankFusion, deadline: Option<Instant>) -> Result<Vec<Doc>> {
        self.context.has_own_collation = !self.context.collation.is_simple();
        for (place, stages) in fusion.pipelines().iter().enumerate() {
            let mut cursor = self.read(None, stages, deadline).await?;
            while let Some(document) = cursor.next(u32::MAX, deadline).await? {
                fusion.add(place, &document, &self.context)?;
            }
        }
        Ok(fusion.finish(&self.context))
    }

    /// Makes the probe's query, followed by `stages`. Returns false, having given up, if it finds over `bytes_max`.
    async fn fill(
        &self,
        probe: &mut Probe<'_>,
        (collection, stages): (Option<&Target>, &[Doc]),
        bytes_max: usize,
        deadline: Option<Instant>,
    ) -> Result<bool> {
        let (stages, mut bytes) = ([&[probe.stage()?], stages].concat(), 0);
        let mut cursor = self.read(collection, &stages, deadline).await?;
        while let Some(found) = cursor.next(u32::MAX, deadline).await? {
            bytes += found.size();
            if bytes > bytes_max {
                return Ok(false);
            }
            probe.add(found)?;
        }
        Ok(true)
    }
}

/// The collection that a stage of a pipeline on `own` names.
fn locate(target: &Target, own: &Namespace) -> Result<Namespace> {
    Namespace::new(target.database.as_deref().unwrap_or(own.database()), &target.collection)
}

/// A stage's input, in batches that grow, so that the first result comes soon and later ones cost little.
struct Batches {
    cursor: Cursor,
    size: u32,
}

impl Batches {
    /// Empty at the end.
    async fn next(&mut self, wanted: u32, deadline: Option<Instant>) -> Result<Vec<Doc>> {
        self.size = if self.size == 0 { wanted.clamp(1, 1024) } else { (self.size * 4).min(BATCH_DOCUMENTS_MAX) };
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < self.size as usize
            && bytes < BATCH_BYTES_MAX
            && let Some(document) = self.cursor.next(self.size - batch.len() as u32, deadline).await?
        {
            bytes += document.size();
            batch.push(document);
        }
        Ok(batch)
    }

    async fn has_more(&mut self) -> Result<bool> {
        Ok(!self.cursor.is_exhausted().await?)
    }
}
