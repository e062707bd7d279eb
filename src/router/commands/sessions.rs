//! Sessions. One is only a name until a cursor or a retryable write uses it. These commands reach one router.

use std::time::Instant;

use bson::{Uuid, rawdoc};
use foldhash::HashSet;
use shardine_wire::{Error, Result};

use super::{Command, Reply, commands};
use crate::router::arguments::Arguments;
use crate::router::call::{Call, SESSION_TIMEOUT_MINUTES, SessionId};
use crate::router::views::sources::check_users;
use crate::router::views::uuid;

pub fn all() -> impl Iterator<Item = (&'static str, Command)> {
    let stable = commands! { false, true:
        "endSessions" => end,
        "refreshSessions" => refresh,
    };
    let stable_admin = commands! { true, true:
        "abortTransaction" => end_transaction,
        "commitTransaction" => end_transaction,
    };
    let other = commands! { false, false:
        "killAllSessions" => kill_all,
        "killAllSessionsByPattern" => kill_by_pattern,
        "killSessions" => kill_listed,
        "startSession" => start,
    };
    stable.chain(stable_admin).chain(other)
}

async fn start(call: Call<'_>) -> Reply {
    let session = Uuid::new().bytes();
    call.router.activity.note_session(session, Instant::now());
    Ok(rawdoc! { "id": { "id": uuid(session) }, "timeoutMinutes": SESSION_TIMEOUT_MINUTES })
}

fn take_session(arguments: &mut Arguments) -> Result<SessionId> {
    arguments.allow(&["uid"]);
    let id = arguments.uuid("id")?;
    arguments.finish()?;
    id.map_or_else(|| arguments.required("id", Arguments::uuid), Ok)
}

fn listed_sessions(call: &Call) -> Result<HashSet<SessionId>> {
    call.subject(Arguments::document_list)?.iter().map(|one| Arguments::read_all("lsid", one, take_session)).collect()
}

async fn end(call: Call<'_>) -> Reply {
    let sessions = listed_sessions(&call)?;
    call.router.cursors.close_sessions(|session| sessions.contains(session));
    sessions.iter().for_each(|session| _ = call.router.activity.sessions.remove(session));
    Ok(rawdoc! {})
}

async fn refresh(call: Call<'_>) -> Reply {
    let sessions = listed_sessions(&call)?;
    call.router.cursors.refresh_sessions(|session| sessions.contains(session));
    sessions.into_iter().for_each(|session| call.router.activity.note_session(session, Instant::now()));
    Ok(rawdoc! {})
}

fn kill(call: &Call, is_chosen: impl Fn(&SessionId) -> bool) -> Reply {
    call.router.cursors.close_sessions(&is_chosen);
    call.router.activity.kill(call.client, |operation| operation.session.as_ref().is_some_and(&is_chosen));
    Ok(rawdoc! {})
}

async fn kill_listed(call: Call<'_>) -> Reply {
    let sessions = listed_sessions(&call)?;
    kill(&call, |session| sessions.is_empty() || sessions.contains(session))
}

async fn kill_all(call: Call<'_>) -> Reply {
    let users = call.subject(Arguments::document_list)?;
    check_users(&users)?;
    // No session has a user.
    kill(&call, |_| users.is_empty())
}

async fn kill_by_pattern(call: Call<'_>) -> Reply {
    let (patterns, mut sessions) = (call.subject(Arguments::document_list)?, HashSet::default());
    for pattern in &patterns {
        let mut arguments = Arguments::new("pattern", pattern);
        sessions.extend(arguments.nested("lsid", take_session)?);
        arguments.finish_refusing(&["uid", "users", "roles"])?;
    }
    let kills_all = patterns.is_empty() || patterns.iter().any(|pattern| pattern.is_empty());
    kill(&call, |session| kills_all || sessions.contains(session))
}

async fn end_transaction(mut call: Call<'_>) -> Reply {
    call.arguments.allow(&["recoveryToken"]);
    call.arguments.finish().and(Err(Error::unsupported("transactions")))
}
