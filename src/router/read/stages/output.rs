//! `$out` and `$merge`, which write a pipeline's result. Neither is atomic for what it reads, but `$out` replaces its
//! target in one step, or not at all.

use std::collections::{BTreeSet, HashSet};

use shardine_catalog::{CollectionSpec, Namespace, is_internal_database};
use shardine_protocol::read::Selection;
use shardine_protocol::write::{Recording, Statement, UpdateSpec, Upsert};
use shardine_query::remote::{Merge, Remote, Target, WhenMatched, WhenNotMatched};
use shardine_query::{Context, prepare_insert};
use shardine_wire::{Code, Doc, Error, Result, bail, field};

use super::{Batches, Read, locate};
use crate::router::write::{Task, Temporary, Writing};

/// The last stage of a pipeline that writes.
pub enum Output {
    Replace(Target),
    Merge(Box<Merge>),
}

impl Output {
    /// `None` if the stage is of another kind.
    pub fn parse(stage: &Doc, context: &Context) -> Result<Option<Output>> {
        Ok(match Remote::parse(stage, context).transpose()? {
            Some(Remote::Out(target)) => Some(Output::Replace(target)),
            Some(Remote::Merge(merge)) => Some(Output::Merge(Box::new(merge))),
            _ => None,
        })
    }

    /// The collection that it writes, for a pipeline on `own`.
    pub fn target(&self, own: &Namespace) -> Result<Namespace> {
        let (target, [in_system, in_internal]) = match self {
            Output::Replace(target) => (locate(target, own)?, [17385, 31321]),
            Output::Merge(merge) => (locate(&merge.into, own)?, [31319, 31320]),
        };
        if target.collection().starts_with("system.") {
            return Err(Error::new(
                Code(in_system),
                format!("a pipeline cannot write to the system collection {target}"),
            ));
        }
        if is_internal_database(target.database()) {
            return Err(Error::new(Code(in_internal), format!("a pipeline cannot write to the database of {target}")));
        }
        let is_out = matches!(self, Output::Replace(_));
        let refusal = |error: Error| if is_out { Error::new(Code::IllegalOperation, error.message()) } else { error };
        target.check_creatable().map_err(refusal).map(|()| target)
    }

    /// `writing` names the [target](Output::target).
    pub async fn write(&self, read: &Read, writing: &mut Writing<'_>) -> Result<()> {
        let (router, deadline) = (writing.router, writing.deadline);
        let catalog = router.routing.fresh_with_shards().await?;
        catalog.refuse_view(&writing.namespace)?;
        let target = catalog.collections.get(&writing.namespace).map(|target| &target.spec);
        let input = || read.open(router, u32::MAX, deadline, None);
        match self {
            Output::Replace(_) => {
                if target.is_some_and(|target| target.options.cap.is_some()) {
                    bail!(17152, "$out cannot replace the capped collection {}", writing.namespace);
                }
                let temporary = Temporary::like(router, &writing.namespace).await?;
                writing.namespace = temporary.namespace.clone();
                // Only an unsharded collection has an order to keep.
                writing.is_ordered = target.is_none_or(|target| !target.is_sharded());
                let mut input = Batches { cursor: input().await?, size: 0 };
                while input.has_more().await? {
                    insert_all(writing, input.next(u32::MAX, deadline).await?).await?;
                }
                temporary.replace_target().await
            }
            Output::Merge(merge) => {
                let merging = Merging::new(merge, target, &read.context)?;
                writing.is_ordered = false;
                let mut input = Batches { cursor: input().await?, size: 0 };
                while input.has_more().await? {
                    merging.write(writing, input.next(u32::MAX, deadline).await?).await?;
                }
                Ok(())
            }
        }
    }
}

async fn insert_all(writing: &Writing<'_>, documents: Vec<Doc>) -> Result<()> {
    let inserted = writing.insert(documents, false).await?;
    inserted.failures.into_iter().next().map_or(Ok(()), |failure| Err(failure.error))
}

struct Merging<'a> {
    merge: &'a Merge,
    on: Vec<String>,
    is_sparse: bool,
    context: Context,
}

impl<'a> Merging<'a> {
    /// Checks that at most one stored document can match each of the pipeline's.
    fn new(merge: &'a Merge, target: Option<&CollectionSpec>, context: &Context) -> Result<Merging<'a>> {
        let shard_key = target.iter().flat_map(|target| target.key.fields()).map(|field| field.path.as_str());
        let identity: BTreeSet<&str> = shard_key.chain(["_id"]).collect();
        let on = merge.on.clone().unwrap_or_else(|| identity.iter().map(|path| path.to_string()).collect());
        let wanted: BTreeSet<&str> = on.iter().map(String::as_str).collect();
        let mut context = context.clone();
        (context.has_own_collation, context.keeps_metadata) = (true, false);
        let index = target.iter().flat_map(|target| &target.indexes).find(|index| {
            let option = |name| field(&index.definition, name);
            index.unique
                && !index.is_primary()
                && option("partialFilterExpression").is_none()
                && option("collation").and_then(|collation| collation.as_document())
                    == context.collation.specification().map(|own| &**own)
                && index.pattern.fields().iter().map(|field| field.path.as_str()).collect::<BTreeSet<_>>() == wanted
        });
        if wanted != identity && index.is_none() {
            bail!(51183, "the target of $merge needs a unique index on exactly the 'on' fields");
        }
        let is_sparse =
            index.is_some_and(|index| field(&index.definition, "sparse").is_some_and(shardine_query::is_truthy));
        Ok(Merging { merge, on, is_sparse, context })
    }

    /// Documents go at once, except that each waits for an earlier one with the same key.
    async fn write(&self, writing: &Writing<'_>, documents: Vec<Doc>) -> Result<()> {
        let (mut round, mut keys) = (Vec::new(), HashSet::new());
        for mut document in documents {
            if field(&document, "_id").is_none() && self.on.iter().any(|path| path == "_id") {
                document = prepare_insert(&document, true)?.map_or(document, Doc::from);
            }
            let filter = Merge::filter(&self.on, &document, self.is_sparse)?;
            let key = self.context.collation.key_of((&filter).into());
            if keys.contains(&key) {
                keys.clear();
                self.write_round(writing, std::mem::take(&mut round)).await?;
            }
            keys.insert(key);
            round.push((filter, document));
        }
        self.write_round(writing, round).await
    }

    async fn write_round(&self, writing: &Writing<'_>, mut round: Vec<(Doc, Doc)>) -> Result<()> {
        let documents = |round: &[(Doc, Doc)]| round.iter().map(|(_, document)| document.clone()).collect();
        if self.merge.when_matched == WhenMatched::Fail {
            return insert_all(writing, documents(&round)).await;
        }
        round = self.update(writing, round).await?;
        match self.merge.when_not_matched {
            WhenNotMatched::Fail if !round.is_empty() => {
                bail!(13113, "a document of $merge matches none of the target")
            }
            WhenNotMatched::Fail | WhenNotMatched::Discard => return Ok(()),
            WhenNotMatched::Insert => {}
        }
        for failure in writing.insert(documents(&round), false).await?.failures {
            // Another writer may have inserted the match meanwhile.
            let again = vec![round[failure.number as usize].clone()];
            if failure.error.code() != Code::DuplicateKey || !self.update(writing, again).await?.is_empty() {
                return Err(failure.error);
            }
        }
        Ok(())
    }

    /// Returns those that matched nothing.
    async fn update(&self, writing: &Writing<'_>, round: Vec<(Doc, Doc)>) -> Result<Vec<(Doc, Doc)>> {
        let task = |(number, (filter, document)): (u32, &(Doc, Doc))| {
            let (update, context) = self.merge.update(document, &self.context)?;
            let statement = Statement {
                number,
                selection: Selection { filter: filter.clone(), context, ..Selection::default() },
                update: Some(UpdateSpec { holder: update, keeps_empty_timestamps: false }),
                multi: false,
                upsert: Upsert::No,
                returning: None,
                recording: Recording::Changes,
                attempt: None,
            };
            Ok(Task::new(statement, None))
        };
        let mut unmatched = Vec::new();
        for task in writing.modify((0..).zip(&round).map(task).collect::<Result<_>>()?).await? {
            task.error.map_or(Ok(()), Err)?;
            unmatched.extend((task.written.matched == 0).then(|| round[task.statement.number as usize].clone()));
        }
        Ok(unmatched)
    }
}
