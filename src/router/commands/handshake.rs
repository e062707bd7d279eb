//! What a client asks before it does any work. Most take any argument, since clients add new ones freely.

use bson::raw::{RawArrayBuf, RawBsonRef, RawDocumentBuf, cstr};
use bson::{DateTime, rawdoc};
use shardine_wire::message::MAX_MESSAGE_BYTES;
use shardine_wire::{Compressor, Doc, MAX_DOCUMENT_BYTES};

use super::{Reply, number};
use crate::router::call::{Call, MAX_WRITE_BATCH, SESSION_TIMEOUT_MINUTES};
use crate::router::views::{COMPATIBLE_VERSION, uuid};

/// That of MongoDB 8.3.
const WIRE_VERSION: i32 = 28;

/// Twice what drivers may send of themselves. More is not kept.
const METADATA_BYTES_MAX: usize = 1024;

pub async fn hello(mut call: Call<'_>) -> Reply {
    let mut reply = RawDocumentBuf::new();
    reply.append(if call.arguments.context == "hello" { cstr!("isWritablePrimary") } else { cstr!("ismaster") }, true);
    if call.arguments.flag("helloOk")? {
        reply.append(cstr!("helloOk"), true);
    }
    reply.append(cstr!("msg"), "isdbgrid");
    reply.append(cstr!("maxBsonObjectSize"), MAX_DOCUMENT_BYTES as i32);
    reply.append(cstr!("maxMessageSizeBytes"), MAX_MESSAGE_BYTES as i32);
    reply.append(cstr!("maxWriteBatchSize"), MAX_WRITE_BATCH as i32);
    reply.append(cstr!("localTime"), DateTime::now());
    reply.append(cstr!("logicalSessionTimeoutMinutes"), SESSION_TIMEOUT_MINUTES);
    reply.append(cstr!("connectionId"), number(call.client.id));
    reply.append(cstr!("maxWireVersion"), WIRE_VERSION);
    reply.append(cstr!("minWireVersion"), 0);
    if let Some(offered) = call.arguments.list("compression", "names", RawBsonRef::as_str)? {
        let known = offered.into_iter().filter(|name| Compressor::NAMES.contains(name));
        reply.append(cstr!("compression"), known.collect::<RawArrayBuf>());
    }
    if let Some(metadata) = call.arguments.document("client")?.filter(|given| given.size() <= METADATA_BYTES_MAX) {
        _ = call.client.metadata.set(Doc::from(&*metadata));
    }
    Ok(reply)
}

pub async fn ping(_: Call<'_>) -> Reply {
    Ok(rawdoc! {})
}

pub async fn build_info(_: Call<'_>) -> Reply {
    let numbers = COMPATIBLE_VERSION.split('.').flat_map(str::parse::<i32>).chain([0]);
    Ok(rawdoc! {
        "version": COMPATIBLE_VERSION,
        "versionArray": RawArrayBuf::from_iter(numbers),
        "shardine": { "name": "Shardine", "version": env!("CARGO_PKG_VERSION") },
        "modules": [],
        "bits": usize::BITS as i32,
        "debug": cfg!(debug_assertions),
        "maxBsonObjectSize": MAX_DOCUMENT_BYTES as i32,
    })
}

pub async fn connection_status(mut call: Call<'_>) -> Reply {
    let mut authentication = rawdoc! { "authenticatedUsers": [], "authenticatedUserRoles": [] };
    if call.arguments.flag("showPrivileges")? {
        authentication.append(cstr!("authenticatedUserPrivileges"), RawArrayBuf::new());
    }
    call.arguments.finish()?;
    Ok(rawdoc! { "authInfo": authentication, "uuid": uuid(call.client.uuid) })
}

pub async fn is_db_grid(call: Call<'_>) -> Reply {
    Ok(rawdoc! { "isdbgrid": 1, "hostname": call.router.info.address.as_str() })
}

pub async fn whats_my_uri(call: Call<'_>) -> Reply {
    Ok(rawdoc! { "you": call.client.address.to_string() })
}
