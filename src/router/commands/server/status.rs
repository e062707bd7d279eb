//! The state of this router and of its machine.

use std::fs::read_to_string;
use std::sync::atomic::Ordering::Relaxed;

use bson::raw::cstr;
use bson::{DateTime, rawdoc};
use shardine_query::is_truthy;
use shardine_wire::{fields, number};

use crate::router::call::Call;
use crate::router::commands::Reply;
use crate::router::views::COMPATIBLE_VERSION;

pub async fn server_status(mut call: Call<'_>) -> Reply {
    let (router, traffic) = (call.router, &call.router.metrics.traffic);
    let calls = |is_counted: &dyn Fn(&str) -> bool| {
        let counted = router.commands.iter().filter(|(name, command, _)| *name == command.name && is_counted(name));
        counted.map(|(.., metrics)| metrics.calls() as i64).sum::<i64>()
    };
    let of = |command: &str| calls(&|name| name == command);
    let uptime_millis = DateTime::now().timestamp_millis() - router.info.started_millis;
    let (resident, mapped) = memory_megabytes().unwrap_or_default();
    let status = rawdoc! {
        "host": router.info.address.as_str(),
        "version": COMPATIBLE_VERSION,
        "process": "mongos",
        "pid": i64::from(std::process::id()),
        "uptime": (uptime_millis / 1000) as f64,
        "uptimeEstimate": uptime_millis / 1000,
        "uptimeMillis": uptime_millis,
        "localTime": DateTime::now(),
        "connections": {
            "current": number(traffic.connections.load(Relaxed)),
            "totalCreated": number(traffic.connections_made.load(Relaxed)),
        },
        "opcounters": {
            "insert": traffic.inserts.load(Relaxed) as i64,
            "query": of("find"),
            "update": traffic.updates.load(Relaxed) as i64,
            "delete": traffic.deletes.load(Relaxed) as i64,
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
    };
    let mut is_wanted = |section| call.arguments.take(section).is_none_or(is_truthy);
    Ok(fields(&status).filter(|(name, value)| value.as_document().is_none() || is_wanted(name.as_str())).collect())
}

/// Resident and virtual, where the system has `/proc`.
fn memory_megabytes() -> Option<(usize, usize)> {
    let pages = read_to_string("/proc/self/statm").ok()?;
    let mut megabytes =
        pages.split(' ').flat_map(str::parse::<usize>).map(|pages| (pages * rustix::param::page_size()) >> 20);
    let (mapped, resident) = (megabytes.next()?, megabytes.next()?);
    Some((resident, mapped))
}

/// What the system does not tell is left out.
pub async fn host_information(mut call: Call<'_>) -> Reply {
    call.arguments.finish()?;
    let read = |path| read_to_string(path).ok().map(|text| text.trim().to_owned());
    let line_of = |path, start| Some(read(path)?.lines().find_map(|line| line.strip_prefix(start))?.trim().to_owned());
    let mut system = rawdoc! {
        "currentTime": DateTime::now(),
        "hostname": read("/proc/sys/kernel/hostname").unwrap_or_else(|| call.router.info.address.clone()),
        "cpuAddrSize": usize::BITS as i32,
        "cpuArch": std::env::consts::ARCH,
        "numCoresAvailableToProcess": number(std::thread::available_parallelism().map_or(1, usize::from)),
    };
    if let Some(processors) = read("/proc/cpuinfo") {
        system
            .append(cstr!("numCores"), number(processors.lines().filter(|line| line.starts_with("processor")).count()));
    }
    let kilobytes =
        line_of("/proc/meminfo", "MemTotal:").and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
    if let Some(megabytes) = kilobytes.map(|kilobytes| kilobytes >> 10) {
        let limit = read("/sys/fs/cgroup/memory.max").and_then(|bytes| bytes.parse::<u64>().ok());
        system.append(cstr!("memSizeMB"), megabytes as i64);
        system.append(cstr!("memLimitMB"), limit.map_or(megabytes, |bytes| megabytes.min(bytes >> 20)) as i64);
    }
    let mut os = rawdoc! { "type": read("/proc/sys/kernel/ostype").unwrap_or_else(|| std::env::consts::OS.to_owned()) };
    line_of("/etc/os-release", "PRETTY_NAME=").inspect(|name| os.append(cstr!("name"), name.trim_matches('"')));
    read("/proc/sys/kernel/osrelease").inspect(|release| os.append(cstr!("version"), format!("Kernel {release}")));
    let mut extra = rawdoc! { "pageSize": rustix::param::page_size() as i64 };
    read("/proc/version").inspect(|version| extra.append(cstr!("versionString"), version.as_str()));
    Ok(rawdoc! { "system": system, "os": os, "extra": extra })
}
