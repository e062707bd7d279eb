//! Commands about this router.

mod operations;
mod parameters;
mod status;

use bson::raw::{CStr, RawArrayBuf, RawDocumentBuf};
use bson::rawdoc;

use super::{Command, Reply, commands};
use crate::router::call::Call;

pub fn all() -> impl Iterator<Item = (&'static str, Command)> {
    let anywhere = commands! { false, false:
        "hostInfo" => status::host_information,
        "listCommands" => list_commands,
        "profile" => operations::profile,
        "serverStatus" => status::server_status,
    };
    let admin = commands! { true, false:
        "currentOp" => operations::current,
        "flushRouterConfig" | "flushrouterconfig" => flush_router_config,
        "getCmdLineOpts" => command_line,
        "getDefaultRWConcern" => default_concerns,
        "getLog" => operations::get_log,
        "getParameter" => parameters::get,
        "killOp" => operations::kill,
        "setParameter" => parameters::set,
    };
    anywhere.chain(admin)
}

async fn list_commands(call: Call<'_>) -> Reply {
    let mut commands: Vec<_> = call.router.commands.iter().filter(|(name, command, _)| *name == command.name).collect();
    commands.sort_by_key(|(name, ..)| *name);
    let entry = |(name, command, _): (&'static str, &Command, _)| {
        let details = rawdoc! {
            "help": "",
            "requiresAuth": false,
            "secondaryOk": !command.writes(),
            "adminOnly": command.is_admin_only,
            "apiVersions": RawArrayBuf::from_iter(command.is_in_stable_api.then_some("1")),
            "deprecatedApiVersions": [],
        };
        Some((<&CStr>::try_from(name).ok()?, details))
    };
    Ok(rawdoc! { "commands": commands.into_iter().filter_map(entry).collect::<RawDocumentBuf>() })
}

/// `parsed` holds MongoDB's settings by their names, and a router has none of them.
async fn command_line(_: Call<'_>) -> Reply {
    let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    Ok(rawdoc! { "argv": words.collect::<RawArrayBuf>(), "parsed": {} })
}

/// They cannot be changed.
async fn default_concerns(mut call: Call<'_>) -> Reply {
    call.arguments.strict_flag("inMemory")?;
    call.arguments.finish()?;
    Ok(rawdoc! {
        "defaultReadConcern": { "level": "local" },
        "defaultWriteConcern": { "w": "majority", "wtimeout": 0 },
        "defaultWriteConcernSource": "implicit",
        "defaultReadConcernSource": "implicit",
        "localUpdateWallClockTime": bson::DateTime::from_millis(call.router.info.started_millis),
    })
}

async fn flush_router_config(call: Call<'_>) -> Reply {
    call.router.routing.fresh().await?;
    Ok(rawdoc! { "flushed": true })
}
