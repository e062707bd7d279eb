//! Updates and deletes: the loop over a batch, and what a statement does to one document.

use std::sync::Arc;

use bson::raw::{RawDocument, RawDocumentBuf, cstr};
use bytes::Bytes;
use shardine_catalog::shard_key_of;
use shardine_protocol::control::{AppliedStatement, SessionRecord};
use shardine_protocol::write::{Image, Modify, Outcome, Recording, Retry, Statement, Upsert, Written};
use shardine_protocol::{Handle, Scope};
use shardine_query::Update;
use shardine_replica::Origin;
use shardine_wire::link::Caller;
use shardine_wire::{Doc, Error, Result, bail, field};

use super::capped::evict;
use super::validation::{DetailBudget, check_valid};
use crate::read::Criteria;
use crate::shard::{Deadline, STEP_DOCUMENTS, Shard};
use crate::store::{Collection, Existing, Placed, Store, layout};

impl Handle<Modify> for Shard {
    async fn handle(self: &Arc<Self>, request: Modify) -> Result<Vec<Outcome>> {
        let (_admitted, deadline) = (self.tenure.admit_write()?, Deadline::after(request.time_limit));
        let (mut outcomes, mut budget) = (Vec::with_capacity(request.statements.len()), DetailBudget::default());
        for (scope, statement) in request.statements {
            if outcomes.len() % STEP_DOCUMENTS == STEP_DOCUMENTS - 1 {
                tokio::task::yield_now().await;
                Caller::current().check()?;
            }
            let (mut outcome, id) = (Outcome::default(), scope.collection);
            let run = async {
                deadline.check()?;
                let write = Write::compile(scope, statement, request.retry, request.bypasses_validation, deadline)?;
                if write.statement.multi {
                    Box::pin(self.modify_many(&write, &mut outcome)).await
                } else {
                    self.modify_one(&write).await.map(|written| outcome.written = written)
                }
            };
            outcome.error = run.await.err().map(|error| budget.admit(error));
            if outcome.written.upserted.is_some()
                && self.collections.get(id).is_ok_and(|collection| collection.spec.options.cap.is_some())
            {
                _ = Box::pin(self.trim(id)).await;
            }
            let stops = request.ordered && outcome.error.is_some();
            outcomes.push(outcome);
            if stops {
                break;
            }
        }
        self.barrier().await.map(|()| outcomes)
    }
}

/// A statement, compiled.
pub struct Write {
    pub scope: Scope,
    pub statement: Statement,
    pub criteria: Arc<Criteria>,
    pub retry: Option<Retry>,
    pub deadline: Deadline,
    bypasses_validation: bool,
    update: Option<Update>,
}

impl Write {
    fn compile(
        scope: Scope,
        mut statement: Statement,
        retry: Option<Retry>,
        bypasses_validation: bool,
        deadline: Deadline,
    ) -> Result<Write> {
        let criteria = Criteria::compile(std::mem::take(&mut statement.selection))?;
        let update = statement.update.as_ref().map(|update| update.compile(criteria.context())).transpose()?;
        Ok(Write {
            scope,
            criteria,
            retry: retry.filter(|_| !statement.multi),
            statement,
            deadline,
            bypasses_validation,
            update,
        })
    }

    /// Updates or deletes a document that matches.
    pub fn apply(&self, store: &mut Store, collection: &Collection, old: Existing) -> Result<Written> {
        collection.check_writable(old.position)?;
        let before = layout::document_in(old.value)?;
        let after = self.update.as_ref().map(|update| update.apply(before, &self.criteria.filter)).transpose()?;
        let is_changed = after.as_ref().is_none_or(|after| after.as_bytes() != before.as_bytes());
        let image = self.image(Some(before), after.as_deref());
        let is_modified = is_changed || self.update.as_ref().is_some_and(Update::always_counts);
        let written = Written { matched: 1, modified: is_modified.into(), upserted: None, image };
        if is_changed {
            after.iter().try_for_each(|after| self.check_valid(collection, Some(before), after))?;
            let position =
                after.as_ref().map(|after| self.position_after(collection, old.position, after)).transpose()?;
            let new = position.as_ref().zip(after.as_ref()).map(|(position, document)| Placed { position, document });
            store.put(collection, Some(old), new, Origin::Client)?;
        }
        if is_changed || self.statement.recording != Recording::Changes {
            self.record(store, collection, layout::shard_key_at(old.position), &written);
        }
        Ok(written)
    }

    fn position_after(&self, collection: &Collection, position: &[u8], after: &RawDocument) -> Result<Vec<u8>> {
        let moved = layout::rekeyed(position, shard_key_of(&collection.spec.key, after)?);
        if moved != position {
            if self.statement.multi {
                bail!(InvalidOptions, "an update of many documents cannot change their shard key");
            }
            if self.retry.is_none() {
                bail!(IllegalOperation, "changing a document's shard key needs a retryable write");
            }
            check_stays(collection, &moved)?;
        }
        Ok(moved)
    }

    /// What the statement does when nothing matches.
    pub fn upsert(&self, store: &mut Store, collection: &Collection) -> Result<Written> {
        // A retry is sure to come by this key, whatever key the update gives a new document.
        let routed_by = self.scope.ranges.ranges().first().map_or(&[][..], |range| &range.start);
        let document: Doc = match (&self.statement.upsert, &self.update) {
            (Upsert::Yes, Some(update)) => update.upsert(&self.criteria.filter)?.into(),
            (Upsert::Document(document), _) => document.clone(),
            _ => {
                if self.retry.is_some() && self.statement.recording == Recording::Everything {
                    collection.check_writable(routed_by)?;
                    self.record(store, collection, routed_by, &Written::default());
                }
                return Ok(Written::default());
            }
        };
        let position = store.new_position(shard_key_of(&collection.spec.key, &document)?)?;
        collection.check_writable(routed_by)?;
        check_stays(collection, &position)?;
        self.check_valid(collection, None, &document)?;
        store.put(collection, None, Some(Placed { position: &position, document: &document }), Origin::Client)?;
        _ = evict(store, collection);
        let id = RawDocumentBuf::from_iter(field(&document, "_id").map(|id| (cstr!("_id"), id)));
        let written =
            Written { upserted: Some(id.into()), image: self.image(None, Some(&document)), ..Written::default() };
        self.record(store, collection, routed_by, &written);
        Ok(written)
    }

    fn check_valid(&self, collection: &Collection, before: Option<&RawDocument>, after: &RawDocument) -> Result<()> {
        if self.bypasses_validation { Ok(()) } else { check_valid(&collection.spec, before, after) }
    }

    fn image(&self, before: Option<&RawDocument>, after: Option<&RawDocument>) -> Option<Doc> {
        if self.statement.returning? == Image::Before { before } else { after }.map(Doc::from)
    }

    fn record(&self, store: &mut Store, collection: &Collection, shard_key: &[u8], written: &Written) {
        let Some(retry) = self.retry else { return };
        let (shard_key, written) = (Bytes::copy_from_slice(shard_key), Some(Box::new(written.clone())));
        let statements = vec![AppliedStatement { number: self.statement.number, shard_key, written }];
        store.sessions.record(SessionRecord { retry, collection: collection.spec.uuid, statements });
    }
}

fn check_stays(collection: &Collection, position: &[u8]) -> Result<()> {
    if !collection.owned.contains(position) {
        return Err(Error::unsupported("changing a shard key to a value that another shard owns"));
    }
    collection.check_writable(position)
}
