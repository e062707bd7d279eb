//! Commands about this router and its clients' sessions.

use std::sync::atomic::Ordering::Relaxed;

use bson::raw::{CStr, RawArrayBuf, RawDocumentBuf};
use bson::{Binary, DateTime, Uuid, rawdoc};
use shardine_wire::{Error, Result, bail, error, fields, items};

use super::{Reply, number};
use crate::router::call::{Call, SESSION_TIMEOUT_MINUTES, SessionId, session_id};
use crate::router::views::COMPATIBLE_VERSION;

pub async fn server_status(call: Call<'_>) -> Reply {
    let (router, traffic) = (call.router, &call.router.metrics.traffic);
    let calls = |is_counted: &dyn Fn(&str) -> bool| {
        let counted = router.commands.iter().filter(|(name, command, _)| *name == command.name && is_counted(name));
        counted.map(|(.., metrics)| metrics.calls() as i64).sum::<i64>()
    };
    let of = |command: &str| calls(&|name| name == command);
    let uptime_millis = DateTime::now().timestamp_millis() - router.info.started_millis;
    let (resident, mapped) = memory_megabytes().unwrap_or_default();
    Ok(rawdoc! {
        "host": router.info.address.as_str(),
        "version": COMPATIBLE_VERSION,
        "process": "mongos",
        "pid": i64::from(std::process::id()),
        "uptime": (uptime_millis / 1000) as f64,
        "uptimeMillis": uptime_millis,
        "localTime": DateTime::now(),
        "connections": {
            "current": number(traffic.connections.load(Relaxed)),
            "totalCreated": number(traffic.connections_made.load(Relaxed)),
        },
        "opcounters": {
            "insert": of("insert"),
            "query": of("find"),
            "update": of("update"),
            "delete": of("delete"),
            "getmore": of("getMore"),
            "command": calls(&|name| !matches!(name, "insert" | "find" | "update" | "delete" | "getMore")),
        },
        "network": {
            "bytesIn": traffic.bytes_in.load(Relaxed) as i64,
            "bytesOut": traffic.bytes_out.load(Relaxed) as i64,
            "numRequests": calls(&|_| true),
        },
        "mem": { "bits": usize::BITS as i32, "resident": number(resident), "virtual": number(mapped), "supported": mapped > 0 },
        "metrics": { "cursor": { "open": { "total": router.cursors.count() as i64 } } },
    })
}

/// Resident and virtual, where the system has `/proc`.
fn memory_megabytes() -> Option<(usize, usize)> {
    let pages = std::fs::read_to_string("/proc/self/statm").ok()?;
    let mut megabytes =
        pages.split(' ').flat_map(str::parse::<usize>).map(|pages| (pages * rustix::param::page_size()) >> 20);
    let (mapped, resident) = (megabytes.next()?, megabytes.next()?);
    Some((resident, mapped))
}

pub async fn list_commands(call: Call<'_>) -> Reply {
    let mut commands: Vec<_> = call.router.commands.iter().filter(|(name, command, _)| *name == command.name).collect();
    commands.sort_by_key(|(name, ..)| *name);
    let entry = |(name, command, _): (&'static str, &super::Command, _)| {
        Some((<&CStr>::try_from(name).ok()?, rawdoc! { "adminOnly": command.is_admin_only, "help": "" }))
    };
    Ok(rawdoc! { "commands": commands.into_iter().filter_map(entry).collect::<RawDocumentBuf>() })
}

/// `parsed` holds MongoDB's settings by their names, and a router has none of them.
pub async fn command_line(_: Call<'_>) -> Reply {
    let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    Ok(rawdoc! { "argv": words.collect::<RawArrayBuf>(), "parsed": {} })
}

pub async fn get_log(call: Call<'_>) -> Reply {
    match call.subject.as_str() {
        Some("*") => Ok(rawdoc! { "names": ["startupWarnings"] }),
        Some("startupWarnings") => Ok(rawdoc! { "totalLinesWritten": 0, "log": [] }),
        _ => Err(Error::unsupported("getLog of any log but startupWarnings")),
    }
}

/// Nothing can be set. These two are what drivers' test suites ask for.
pub async fn get_parameter(mut call: Call<'_>) -> Reply {
    let all = rawdoc! { "authenticationMechanisms": [], "enableTestCommands": false };
    let options = call.subject.as_document();
    if call.subject.as_str() == Some("*")
        || options.is_some_and(|given| given.get_bool("allParameters").unwrap_or(false))
    {
        return Ok(all);
    }
    let named: RawDocumentBuf = fields(&all).filter(|(name, _)| call.arguments.take(name.as_str()).is_some()).collect();
    if named.is_empty() {
        bail!(InvalidOptions, "Shardine has no such server parameter");
    }
    Ok(named)
}

pub async fn flush_router_config(call: Call<'_>) -> Reply {
    call.router.routing.fresh().await?;
    Ok(rawdoc! { "flushed": true })
}

/// A session is only a name, so there is nothing to keep until a cursor or a retryable write uses it.
pub async fn start_session(_: Call<'_>) -> Reply {
    Ok(rawdoc! { "id": { "id": Binary::from_uuid(Uuid::new()) }, "timeoutMinutes": SESSION_TIMEOUT_MINUTES })
}

fn listed_sessions(call: &Call) -> Result<Vec<SessionId>> {
    let mistyped = || error!(TypeMismatch, "{} takes an array of sessions", call.arguments.context);
    let sessions = items(call.subject.as_array().ok_or_else(mistyped)?);
    sessions.map(|session| session_id(session.as_document().ok_or_else(mistyped)?)).collect()
}

pub async fn end_sessions(call: Call<'_>) -> Reply {
    let sessions: foldhash::HashSet<_> = listed_sessions(&call)?.into_iter().collect();
    call.router.cursors.close_sessions(|session| sessions.contains(session));
    Ok(rawdoc! {})
}

pub async fn refresh_sessions(call: Call<'_>) -> Reply {
    call.router.cursors.refresh_sessions(&listed_sessions(&call)?);
    Ok(rawdoc! {})
}

pub async fn kill_all_sessions(call: Call<'_>) -> Reply {
    // The list names users, and no session has one.
    if call.subject.as_array().is_some_and(|users| users.is_empty()) {
        call.router.cursors.close_sessions(|_| true);
    }
    Ok(rawdoc! {})
}
