//! What `create` and `collMod` say of a collection, besides its collation and its indexes.

use bson::raw::{RawDocumentBuf, cstr};
use serde::{Deserialize, Serialize};
use shardine_query::Collation;
use shardine_wire::{Doc, fields};

use crate::{Index, Validation};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CollectionOptions {
    pub cap: Option<Cap>,
    pub validation: Validation,
    pub clustering: Option<Clustering>,
    /// `changeStreamPreAndPostImages`. A shard's history has the earlier version of every document regardless.
    pub keeps_images: bool,
    /// This and the next tune WiredTiger. They are kept only so that a dump carries them on.
    pub storage_engine: Option<Doc>,
    pub index_defaults: Option<Doc>,
}

/// An insert that takes a collection beyond either limit deletes its oldest documents.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cap {
    pub bytes: i64,
    pub documents: Option<i64>,
}

/// The natural order of a clustered collection is that of its `_id` index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clustering {
    /// `{v, key, name, unique}`.
    pub index: Doc,
    pub expire_after_seconds: Option<i64>,
}

impl CollectionOptions {
    /// As `listCollections` shows them, and as `create` takes them.
    pub fn describe(&self, collation: &Collation) -> RawDocumentBuf {
        let mut shown = RawDocumentBuf::new();
        if let Some(cap) = self.cap {
            shown.append(cstr!("capped"), true);
            shown.append(cstr!("size"), shardine_wire::number(cap.bytes));
            cap.documents.inspect(|documents| shown.append(cstr!("max"), shardine_wire::number(*documents)));
        }
        if self.keeps_images {
            shown.append(cstr!("changeStreamPreAndPostImages"), bson::rawdoc! { "enabled": true });
        }
        self.storage_engine.iter().for_each(|engine| shown.append(cstr!("storageEngine"), &**engine));
        self.index_defaults.iter().for_each(|defaults| shown.append(cstr!("indexOptionDefaults"), &**defaults));
        self.validation.describe(&mut shown);
        collation.specification().inspect(|collation| shown.append(cstr!("collation"), &***collation));
        if let Some(Clustering { index, expire_after_seconds }) = &self.clustering {
            shown.append(cstr!("clusteredIndex"), &**index);
            expire_after_seconds.inspect(|seconds| shown.append(cstr!("expireAfterSeconds"), *seconds));
        }
        shown
    }

    /// The index on `_id` of a collection with these options.
    pub fn primary_index(&self, collation: &Collation) -> Index {
        let ordinary = Index::primary().definition;
        let mut definition: RawDocumentBuf =
            fields(self.clustering.as_ref().map_or(&ordinary, |own| &own.index)).collect();
        collation.specification().inspect(|collation| definition.append(cstr!("collation"), &***collation));
        if let Some(Clustering { expire_after_seconds, .. }) = &self.clustering {
            expire_after_seconds.inspect(|seconds| definition.append(cstr!("expireAfterSeconds"), *seconds));
            definition.append(cstr!("clustered"), true);
        }
        Index::primary_of(definition)
    }
}
