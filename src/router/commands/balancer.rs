//! Steering the balancer, and asking what it is doing.

use bson::raw::{RawArrayBuf, cstr};
use bson::{DateTime, rawdoc};
use shardine_catalog::Settings;
use shardine_protocol::admin::{ExplainBalance, MoveInProgress, ReadActivity, SetShardZone, SetZoneRange};
use shardine_wire::bail;

use super::{Reply, chunks, number};
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::views::config_writes::{edit_policy, edit_settings};

pub async fn start(call: Call<'_>) -> Reply {
    switch(call, true).await
}

pub async fn stop(call: Call<'_>) -> Reply {
    switch(call, false).await
}

/// MongoDB's commands switch the merging of chunks too.
async fn switch(mut call: Call<'_>, is_on: bool) -> Reply {
    call.arguments.finish()?;
    let switched =
        |settings| Ok((Settings { balancer_stopped: Some(!is_on), auto_merge: Some(is_on), ..settings }, ()));
    edit_settings(call.router, switched).await?;
    Ok(rawdoc! {})
}

pub async fn status(mut call: Call<'_>) -> Reply {
    call.arguments.finish()?;
    let routing = &call.router.routing;
    let (catalog, activity) = (routing.fresh().await?, routing.ask_config(&ReadActivity).await?);
    let describe = |moving: &MoveInProgress| {
        rawdoc! {
            "ns": moving.namespace.as_str(),
            "min": &moving.span.min.document,
            "max": &moving.span.max.document,
            "from": moving.donor.as_str(),
            "to": moving.recipient.as_str(),
            "startedAt": DateTime::from_millis(moving.started_millis),
            "byBalancer": moving.by_balancer,
        }
    };
    Ok(rawdoc! {
        "mode": if catalog.cluster.settings.balancer_stopped == Some(true) { "off" } else { "full" },
        "inBalancerRound": activity.moves.iter().any(|moving| moving.by_balancer),
        "numBalancerRounds": activity.balancer_rounds as i64,
        "moves": activity.moves.iter().map(describe).collect::<RawArrayBuf>(),
    })
}

pub async fn collection_status(mut call: Call<'_>) -> Reply {
    call.arguments.finish()?;
    let (collection, routing) = (chunks::sharded(&call).await?, &call.router.routing);
    let compliance = routing.ask_config(&ExplainBalance { namespace: call.full_namespace()? }).await?;
    let mut reply = rawdoc! {
        "chunkSize": number(routing.cached().cluster.settings.chunk_bytes_for(&collection.policy) >> 20),
        "balancerCompliant": compliance.violation.is_none(),
        "explanation": compliance.explanation,
    };
    if let Some(violation) = compliance.violation {
        reply.append(cstr!("firstComplianceViolation"), violation);
    }
    Ok(reply)
}

pub async fn configure_collection(mut call: Call<'_>) -> Reply {
    let (namespace, arguments) = (call.full_namespace()?, &mut call.arguments);
    // Zero goes back to the cluster's size.
    let from_megabytes = |megabytes| (megabytes != 0).then(|| Settings::chunk_bytes_from(megabytes)).transpose();
    let chunk_bytes = arguments.integer("chunkSize")?.map(from_megabytes).transpose()?;
    let (auto_merge, balances) = (arguments.boolean("enableAutoMerger")?, arguments.boolean("enableBalancing")?);
    arguments.finish_refusing(&["defragmentCollection"])?;
    edit_policy(call.router, &namespace, |collection| {
        let mut policy = collection.policy;
        policy.chunk_bytes = chunk_bytes.unwrap_or(policy.chunk_bytes);
        policy.auto_merge = auto_merge.or(policy.auto_merge);
        policy.no_balance = balances.map_or(policy.no_balance, |balances| !balances);
        Ok((policy, ()))
    })
    .await?;
    Ok(rawdoc! {})
}

pub async fn add_shard_to_zone(call: Call<'_>) -> Reply {
    set_shard_zone(call, true).await
}

pub async fn remove_shard_from_zone(call: Call<'_>) -> Reply {
    set_shard_zone(call, false).await
}

async fn set_shard_zone(mut call: Call<'_>, member: bool) -> Reply {
    let (shard, zone) = (call.subject_text()?.to_owned(), call.arguments.required("zone", Arguments::text)?.to_owned());
    call.arguments.finish()?;
    if zone.is_empty() {
        bail!(BadValue, "a zone needs a name");
    }
    call.router.routing.change(&SetShardZone { shard, zone, member }).await?;
    Ok(rawdoc! {})
}

pub async fn update_zone_key_range(mut call: Call<'_>) -> Reply {
    let (namespace, arguments) = (call.full_namespace()?, &mut call.arguments);
    let (min, max) = (arguments.required("min", Arguments::document)?, arguments.required("max", Arguments::document)?);
    let zone = match arguments.required("zone", Arguments::any)? {
        bson::RawBsonRef::Null => None,
        bson::RawBsonRef::String(zone) => Some(zone.to_owned()),
        other => return Err(arguments.mistyped("zone", other, "a name or null")),
    };
    arguments.finish()?;
    call.router.routing.change(&SetZoneRange { namespace, min, max, zone }).await?;
    Ok(rawdoc! {})
}
