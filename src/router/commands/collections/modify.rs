//! `collMod` and `convertToCapped`.

use bson::raw::RawBsonRef;
use bson::rawdoc;
use shardine_catalog::Cap;
use shardine_protocol::collections::{CollectionChanges, ConvertToCapped, ModifyCollection};
use shardine_wire::{Result, bail, field};

use super::check_uuid;
use super::options::{
    check_expiry, check_validator, check_view_pipeline, take_cap_bytes, take_cap_documents, take_images,
    take_validation, take_view_on,
};
use crate::router::arguments::{Arguments, as_integer};
use crate::router::call::Call;
use crate::router::commands::Reply;

pub async fn modify(mut call: Call<'_>) -> Reply {
    let (namespace, arguments) = (call.namespace()?, &mut call.arguments);
    let collection = CollectionChanges {
        validation: take_validation(arguments)?,
        cap_bytes: take_cap_bytes(arguments, "cappedSize")?,
        cap_documents: take_cap_documents(arguments, "cappedMax")?,
        keeps_images: take_images(arguments)?,
        expire_after_seconds: take_expiry(arguments)?,
        index: arguments.document("index")?,
    };
    let (view_on, pipeline) = (take_view_on(arguments, namespace.database())?, arguments.document_list("pipeline")?);
    let (is_dry_run, expected) = (arguments.flag("dryRun")?, arguments.uuid("collectionUUID")?);
    if arguments.document("timeseries")?.is_some() {
        bail!(InvalidOptions, "{namespace} is not a time-series collection: Shardine has none");
    }
    arguments.finish()?;
    if is_dry_run && collection.index.as_ref().is_none_or(|index| field(index, "unique").is_none()) {
        bail!(InvalidOptions, "dryRun is only for making an index unique");
    }
    check_validator(&collection.validation, &namespace)?;
    pipeline.iter().try_for_each(|stages| check_view_pipeline(stages, &Default::default()))?;
    if expected.is_some() {
        check_uuid(&*call.router.routing.fresh().await?, &namespace, expected)?;
    }
    let request = ModifyCollection { namespace, collection, view_on, pipeline, is_dry_run };
    Ok((*call.router.routing.change(&request).await?).to_owned())
}

fn take_expiry(arguments: &mut Arguments) -> Result<Option<Option<i64>>> {
    match arguments.take("expireAfterSeconds") {
        None | Some(RawBsonRef::Null) => Ok(None),
        Some(RawBsonRef::String("off")) => Ok(Some(None)),
        Some(RawBsonRef::String(_)) => bail!(InvalidOptions, "expireAfterSeconds is a number or \"off\""),
        Some(value) => {
            let seconds =
                as_integer(value).ok_or_else(|| arguments.mistyped("expireAfterSeconds", value, "a number"))?;
            Ok(Some(Some(check_expiry(seconds)?)))
        }
    }
}

pub async fn convert_to_capped(mut call: Call<'_>) -> Reply {
    let namespace = call.namespace()?;
    if field(call.body, "size").and_then(as_integer).is_none_or(|bytes| bytes < 1) {
        bail!(InvalidOptions, "a capped collection needs a size above 0");
    }
    let bytes = call.arguments.required("size", take_cap_bytes)?;
    // MongoDB takes these and does nothing with them.
    call.arguments.allow(&["max", "bypassDocumentValidation"]);
    call.arguments.finish()?;
    call.router.routing.change(&ConvertToCapped { namespace, cap: Cap { bytes, documents: None } }).await?;
    Ok(rawdoc! {})
}
