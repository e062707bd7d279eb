//! The cluster's shards, and the primary shard of each database.

use bson::raw::{RawArrayBuf, cstr};
use bson::rawdoc;
use shardine_protocol::admin::{AddShard, CreateDatabase, MovePrimary, Removal, RemoveShard};

use super::Reply;
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::views::config;

pub async fn add_shard(mut call: Call<'_>) -> Reply {
    let mut request: AddShard = call.subject_text()?.parse()?;
    request.name = call.arguments.text("name")?.map(str::to_owned).or(request.name);
    call.arguments.finish()?;
    Ok(rawdoc! { "shardAdded": call.router.routing.change(&request).await? })
}

pub async fn list_shards(mut call: Call<'_>) -> Reply {
    call.arguments.finish_refusing(&["filter"])?;
    Ok(rawdoc! { "shards": RawArrayBuf::from_iter(&config::documents(call.router, "shards").await?) })
}

pub async fn remove_shard(mut call: Call<'_>) -> Reply {
    let shard = call.subject_text()?;
    call.arguments.finish()?;
    let (state, message, remaining) = match call.router.routing.change(&RemoveShard { shard: shard.to_owned() }).await?
    {
        Removal::Started(remaining) => ("started", "draining started successfully", Some(remaining)),
        Removal::Ongoing(remaining) => ("ongoing", "draining ongoing", Some(remaining)),
        Removal::Completed => ("completed", "removeshard completed successfully", None),
    };
    let mut reply = rawdoc! { "msg": message, "state": state, "shard": shard };
    if let Some(remaining) = remaining {
        let counts = rawdoc! {
            "chunks": remaining.chunks as i64,
            "jumboChunks": remaining.jumbo_chunks as i64,
            "collectionsToMove": remaining.unsharded_collections.len() as i64,
            "dbs": 0_i64,
        };
        reply.append(cstr!("remaining"), counts);
        reply.append(cstr!("note"), "the balancer moves everything off the shard, while it is on");
        // Scripts move whatever these list, and nothing here needs moving by hand.
        reply.append(cstr!("dbsToMove"), RawArrayBuf::new());
        reply.append(cstr!("collectionsToMove"), RawArrayBuf::new());
    }
    Ok(reply)
}

pub async fn enable_sharding(mut call: Call<'_>) -> Reply {
    let (name, primary) = (call.subject_text()?.to_owned(), call.arguments.text("primaryShard")?.map(str::to_owned));
    call.arguments.finish()?;
    call.router.routing.change(&CreateDatabase { name, primary }).await?;
    Ok(rawdoc! {})
}

pub async fn move_primary(mut call: Call<'_>) -> Reply {
    let (database, to) = (call.subject_text()?.to_owned(), call.arguments.required("to", Arguments::text)?.to_owned());
    call.arguments.finish()?;
    call.router.routing.change(&MovePrimary { database, to }).await?;
    Ok(rawdoc! {})
}
