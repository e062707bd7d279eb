//! `renameCollection`.

use bson::raw::RawBsonRef;
use bson::{Uuid, rawdoc};
use shardine_catalog::Namespace;
use shardine_protocol::collections::{RenameCollection, Replaces};
use shardine_wire::{Result, bail, error};

use super::check_uuid;
use crate::router::arguments::{Arguments, uuid_in};
use crate::router::call::Call;
use crate::router::commands::Reply;

pub async fn rename(mut call: Call<'_>) -> Reply {
    let (from, arguments) = (call.subject(Arguments::text)?, &mut call.arguments);
    let (to, expected) = (arguments.required("to", Arguments::text)?, arguments.uuid("collectionUUID")?);
    let replaces = match arguments.take("dropTarget") {
        None | Some(RawBsonRef::Boolean(false)) => Replaces::Nothing,
        Some(RawBsonRef::Boolean(true)) => Replaces::Anything,
        Some(RawBsonRef::Binary(uuid)) => Replaces::Uuid(uuid_in(uuid)?),
        Some(other) => return Err(arguments.mistyped("dropTarget", other, "a boolean or a UUID")),
    };
    // Clients cannot make a collection temporary, so there is nothing for this to keep.
    arguments.strict_flag("stayTemp")?;
    arguments.finish()?;
    let (from, to) = (renameable(from)?, renameable(to)?);
    if from == to {
        bail!(IllegalOperation, "{from} cannot be renamed to itself");
    }
    let stays = from.database() == to.database();
    let expected_target = if let Replaces::Uuid(uuid) = replaces { Some(uuid) } else { None };
    if !stays && expected.or(expected_target).is_some() {
        bail!(InvalidOptions, "a rename between databases takes no UUID");
    }
    let catalog = call.router.routing.fresh_with_shards().await?;
    check_uuid(&catalog, &from, expected).and_then(|()| check_uuid(&catalog, &to, expected_target))?;
    let uuid = catalog.existing(&from)?.spec.uuid;
    let uuids = [uuid, if stays { uuid } else { Uuid::new().bytes() }];
    call.router.routing.change(&RenameCollection { from, to, uuids, replaces }).await?;
    Ok(rawdoc! {})
}

fn renameable(name: &str) -> Result<Namespace> {
    if name.contains('$') {
        bail!(IllegalOperation, "{name:?} is a reserved name: it contains '$'");
    }
    let namespace = Namespace::parse(name)?;
    if namespace.collection().starts_with("system.") {
        bail!(IllegalOperation, "{namespace} is an internal collection");
    }
    namespace.check_creatable().map_err(|cause| error!(IllegalOperation, "{cause}")).map(|()| namespace)
}
