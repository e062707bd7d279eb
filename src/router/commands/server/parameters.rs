//! This router's parameters. What is set lasts until it stops.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use bson::raw::{CStr, RawArrayBuf, RawBson, RawDocumentBuf, cstr};
use bson::rawdoc;
use shardine_wire::{Result, bail, error};

use crate::router::Router;
use crate::router::arguments::{Arguments, as_integer};
use crate::router::call::{Call, SESSION_TIMEOUT_MINUTES};
use crate::router::commands::Reply;
use crate::router::dispatch::MESSAGE_DEPTH_MAX;

enum Parameter<'a> {
    Fixed(RawBson),
    Settable(&'a AtomicI64),
}

fn parameters(router: &Router) -> [(&'static CStr, Parameter<'_>); 6] {
    [
        (cstr!("authenticationMechanisms"), Parameter::Fixed(RawArrayBuf::new().into())),
        (cstr!("cursorTimeoutMillis"), Parameter::Settable(&router.cursors.idle_millis)),
        (cstr!("enableTestCommands"), Parameter::Fixed(false.into())),
        (cstr!("localLogicalSessionTimeoutMinutes"), Parameter::Fixed(SESSION_TIMEOUT_MINUTES.into())),
        (cstr!("maxBSONDepth"), Parameter::Fixed((MESSAGE_DEPTH_MAX as i32).into())),
        (cstr!("maxOpenCursors"), Parameter::Settable(&router.cursors.open_max)),
    ]
}

#[derive(Default)]
struct Wanted {
    all: bool,
    details: bool,
    /// Whether only those that can be set while it runs, or only those that can be set at its start.
    at_runtime: Option<bool>,
}

fn take_wanted(options: &mut Arguments) -> Result<Wanted> {
    let at_runtime = match options.text("setAt")? {
        None => None,
        Some(time @ ("runtime" | "startup")) => Some(time == "runtime"),
        Some(other) => bail!(BadValue, "setAt cannot be {other:?}"),
    };
    Ok(Wanted { all: options.strict_flag("allParameters")?, details: options.strict_flag("showDetails")?, at_runtime })
}

pub async fn get(mut call: Call<'_>) -> Reply {
    let wanted = match call.subject.as_document() {
        Some(options) => Arguments::read_all("getParameter", &call.body.nested(options), take_wanted)?,
        None => Wanted { all: call.subject.as_str() == Some("*"), ..Wanted::default() },
    };
    let mut reply = RawDocumentBuf::new();
    for (name, parameter) in parameters(call.router) {
        let (value, is_settable) = match parameter {
            Parameter::Fixed(value) => (value, false),
            Parameter::Settable(value) => (value.load(Relaxed).into(), true),
        };
        if (wanted.all || call.arguments.take(name.as_str()).is_some())
            && wanted.at_runtime.is_none_or(|at_runtime| at_runtime && is_settable)
        {
            let detailed =
                rawdoc! { "value": value.clone(), "settableAtRuntime": is_settable, "settableAtStartup": false };
            reply.append(name, if wanted.details { detailed.into() } else { value });
        }
    }
    if reply.is_empty() {
        bail!(InvalidOptions, "Shardine has no such server parameter");
    }
    Ok(reply)
}

pub async fn set(mut call: Call<'_>) -> Reply {
    let (known, mut changes) = (parameters(call.router), Vec::new());
    while let Some((name, value)) = call.arguments.take_any(|_| true) {
        let Some((_, Parameter::Settable(parameter))) = known.iter().find(|(other, _)| *other == name) else {
            bail!(InvalidOptions, "Shardine has no parameter {name:?} that can be set");
        };
        let value = as_integer(value).filter(|value| *value > 0);
        changes.push((parameter, value.ok_or_else(|| error!(BadValue, "{name} must be a number above 0"))?));
    }
    let before: Vec<i64> = changes.into_iter().map(|(parameter, value)| parameter.swap(value, Relaxed)).collect();
    Ok(rawdoc! { "was": *before.first().ok_or_else(|| error!(InvalidOptions, "setParameter names no parameter"))? })
}
