//! Watching this router's operations, and stopping one.

use std::sync::atomic::Ordering::Relaxed;

use bson::raw::{RawArrayBuf, RawDocumentBuf};
use bson::rawdoc;
use shardine_query::{Context, Filter, as_i64, is_number, is_truthy};
use shardine_wire::{Error, MAX_DOCUMENT_BYTES, bail, error, number};

use crate::router::activity::{Shown, current_operations};
use crate::router::arguments::Arguments;
use crate::router::call::Call;
use crate::router::commands::Reply;

/// Its other fields are a filter.
pub async fn current(mut call: Call<'_>) -> Reply {
    let idle_connections = call.arguments.take("$all").is_some_and(is_truthy);
    // With no users, every operation is everybody's own.
    call.arguments.allow(&["$ownOps", "$truncateOps"]);
    let mut conditions = RawDocumentBuf::new();
    while let Some((name, condition)) = call.arguments.take_any(|_| true) {
        conditions.append(<&bson::raw::CStr>::try_from(name)?, condition);
    }
    let (filter, mut listed) = (Filter::parse(&conditions, &Context::default())?, RawArrayBuf::new());
    for entry in current_operations(call.router, Shown { idle_connections, idle_cursors: false, is_brief: true }) {
        if filter.matches(&entry)? {
            listed.push(&*entry);
        }
    }
    if listed.as_bytes().len() > MAX_DOCUMENT_BYTES {
        bail!(BSONObjectTooLarge, "there are too many operations for one reply: use $currentOp");
    }
    Ok(rawdoc! { "inprog": listed })
}

pub async fn kill(mut call: Call<'_>) -> Reply {
    let given = call.arguments.take("op").ok_or_else(|| error!(50759, "killOp needs the 'op' to kill"))?;
    let id = match as_i64(given).map(i32::try_from) {
        Some(Ok(id)) => id,
        Some(Err(_)) => bail!(26823, "an opid is a 32-bit integer"),
        None if is_number(given) => bail!(BadValue, "an opid is a whole number"),
        None => return Err(call.arguments.mistyped("op", given, "the number that currentOp gave")),
    };
    call.router.activity.kill(call.client, |operation| operation.id == id);
    Ok(rawdoc! { "info": "attempting to kill op" })
}

/// As on a mongos, it only says which operations are logged.
pub async fn profile(mut call: Call<'_>) -> Reply {
    let (level, arguments) = (call.subject(Arguments::integer)?, &mut call.arguments);
    let (millis, rate) = (arguments.integer("slowms")?, arguments.fraction("sampleRate")?);
    if arguments.take("filter").is_some_and(|filter| filter.as_str() != Some("unset")) {
        return Err(Error::unsupported("a filter on the log of slow operations"));
    }
    arguments.finish()?;
    if matches!(level, 1 | 2) {
        bail!(BadValue, "there is no profiler: use level 0 with slowms, and read the log");
    }
    if rate.is_some_and(|rate| !(0.0..=1.0).contains(&rate)) {
        bail!(BadValue, "sampleRate must be from 0 to 1");
    }
    let log = &call.router.activity.slow_log;
    let mut sample_rate = log.sample_rate.lock();
    let before = rawdoc! { "was": 0, "slowms": number(log.threshold_millis.load(Relaxed)), "sampleRate": *sample_rate };
    millis.inspect(|millis| log.threshold_millis.store(*millis, Relaxed));
    *sample_rate = rate.unwrap_or(*sample_rate);
    Ok(before)
}

pub async fn get_log(mut call: Call<'_>) -> Reply {
    call.arguments.finish()?;
    let (written, lines) = match call.subject(Arguments::text)? {
        "*" => return Ok(rawdoc! { "names": ["global", "startupWarnings"] }),
        "global" => call.router.activity.slow_log.lines(),
        "startupWarnings" => Default::default(),
        other => bail!(OperationFailed, "there is no log named {other:?}"),
    };
    Ok(rawdoc! { "totalLinesWritten": number(written), "log": RawArrayBuf::from_iter(lines) })
}
