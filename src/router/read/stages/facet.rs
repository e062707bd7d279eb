//! `$facet`: several pipelines over one input, which is read once.

use std::time::Instant;

use futures_util::future::BoxFuture;
use shardine_query::remote::{Facets, Remote, prepare};
use shardine_query::{Pipeline, Spool};
use shardine_wire::{Doc, Result};

use super::{Batches, Host, Input, Producer, chain};

pub(super) struct Faceting {
    pub facets: Vec<(String, Vec<Doc>)>,
    pub input: Batches,
    pub host: Host,
}

/// A facet's first local stages take the input as it comes. The others wait for all that those make.
struct Branch {
    head: Pipeline,
    made: Spool,
    tail: Vec<Doc>,
}

impl Producer for Faceting {
    fn produce<'a>(&'a mut self, _: u32, deadline: Option<Instant>, out: &'a mut Spool) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let (context, mut branches) = (&self.host.context, Vec::new());
            for (_, stages) in &self.facets {
                let stages = prepare(stages, context)?;
                let (head, tail) = Remote::cut(&stages);
                branches.push(Branch {
                    head: Pipeline::new(head, context)?,
                    made: Spool::default(),
                    tail: tail.to_vec(),
                });
            }
            while self.input.has_more().await? && !branches.iter().all(|branch| branch.head.is_satisfied()) {
                let documents = self.input.next(u32::MAX, deadline).await?;
                for Branch { head, made, .. } in &mut branches {
                    documents
                        .iter()
                        .try_for_each(|document| head.push(document, &mut |output| made.push(&[], output)))?;
                }
            }
            let mut facets = Facets::default();
            for ((name, _), Branch { mut head, mut made, tail }) in self.facets.iter().zip(branches) {
                head.finish(&mut |output| made.push(&[], output))?;
                let mut cursor = chain(Input::Made(made, None), &tail, context, || self.host.clone())?;
                facets.begin(name);
                while let Some(document) = cursor.next(u32::MAX, deadline).await? {
                    facets.add(&document)?;
                }
            }
            out.push(&[], &facets.finish()?).map(|()| false)
        })
    }
}
