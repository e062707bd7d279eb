//! Operations, in the shape that `currentOp` and the log give them.

use std::fmt::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

use bson::raw::{RawBsonRef, RawDocumentBuf, cstr};
use bson::spec::BinarySubtype;
use bson::{Binary, DateTime, rawdoc};
use shardine_query::display;
use shardine_wire::{Doc, field, fields, number};

use super::{Client, Operation};
use crate::router::Router;
use crate::router::call::SessionId;
use crate::router::views::uuid;

/// How much of a command is shown: briefly, as in MongoDB, or as much as leaves room for the rest of its entry.
const BRIEF_BYTES: usize = 1000;
const FULL_BYTES: usize = 4 << 20;

/// The SHA-256 of no user's name, which MongoDB gives to sessions when there is no authentication.
const NOBODY: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

#[derive(Clone, Copy, Default)]
pub struct Shown {
    pub idle_connections: bool,
    pub idle_cursors: bool,
    pub is_brief: bool,
}

pub fn current_operations(router: &Router, shown: Shown) -> Vec<Doc> {
    let mut clients: Vec<_> = router.activity.clients.iter().map(|client| client.clone()).collect();
    clients.sort_by_key(|client| client.id);
    let mut entries = Vec::new();
    for client in clients {
        let operation = client.state.lock().operation.clone();
        if operation.is_none() && !shown.idle_connections {
            continue;
        }
        let mut entry = rawdoc! {
            "type": "op",
            "host": router.info.address.as_str(),
            "desc": format!("conn{}", client.id),
            "connectionId": number(client.id),
            "client": client.address.to_string(),
            "active": operation.is_some(),
            "currentOpTime": DateTime::now().try_to_rfc3339_string().unwrap_or_default(),
        };
        client.application().inspect(|name| entry.append(cstr!("appName"), *name));
        client.metadata.get().inspect(|metadata| entry.append(cstr!("clientMetadata"), &***metadata));
        if let Some(operation) = operation {
            operation.describe(&mut entry, if shown.is_brief { BRIEF_BYTES } else { FULL_BYTES });
            let cursor = operation.cursor().and_then(|id| router.cursors.describe(id));
            cursor.inspect(|cursor| entry.append(cstr!("cursor"), &**cursor));
            if client.is_killed.load(Relaxed) {
                entry.append(cstr!("killPending"), true);
            }
        }
        entries.push(entry.into());
    }
    if shown.idle_cursors {
        entries.extend(router.cursors.describe_idle(&router.info.address));
    }
    entries
}

impl Client {
    pub(super) fn application(&self) -> Option<&str> {
        field(field(self.metadata.get()?, "application")?.as_document()?, "name")?.as_str()
    }
}

impl Operation {
    /// For a `getMore`.
    pub fn cursor(&self) -> Option<i64> {
        fields(&self.command).next().filter(|(name, _)| *name == "getMore")?.1.as_i64()
    }

    pub(super) fn namespace(&self) -> String {
        let text = |name| field(&self.command, name).and_then(RawBsonRef::as_str);
        let subject = fields(&self.command).next().and_then(|(_, subject)| subject.as_str());
        let name = if self.cursor().is_some() { text("collection") } else { subject };
        let namespace = format!("{}.{}", text("$db").unwrap_or("admin"), name.unwrap_or("$cmd"));
        namespace[..namespace.floor_char_boundary(BRIEF_BYTES)].to_owned()
    }

    fn describe(&self, entry: &mut RawDocumentBuf, command_bytes_max: usize) {
        let kind = match fields(&self.command).next().map_or("", |(name, _)| name.as_str()) {
            "find" => "query",
            "getMore" => "getmore",
            "delete" => "remove",
            name @ ("insert" | "update") => name,
            _ => "command",
        };
        let elapsed = self.started.elapsed();
        entry.append(cstr!("opid"), self.id);
        self.session.inspect(|session| entry.append(cstr!("lsid"), session_document(*session)));
        entry.append(cstr!("secs_running"), elapsed.as_secs() as i64);
        entry.append(cstr!("microsecs_running"), elapsed.as_micros() as i64);
        entry.append(cstr!("op"), kind);
        entry.append(cstr!("ns"), self.namespace());
        entry.append(cstr!("command"), shortened(&self.command, command_bytes_max));
    }
}

pub fn session_document(session: SessionId) -> RawDocumentBuf {
    let user = Binary { subtype: BinarySubtype::Generic, bytes: hex::decode(NOBODY).unwrap_or_default() };
    rawdoc! { "id": uuid(session), "uid": user }
}

pub fn date_of(moment: Instant) -> DateTime {
    (SystemTime::now() - moment.elapsed()).into()
}

/// A copy that is small enough to keep.
pub fn abbreviated(command: &Doc) -> RawDocumentBuf {
    shortened(command, BRIEF_BYTES)
}

fn shortened(command: &Doc, bytes_max: usize) -> RawDocumentBuf {
    if command.size() <= bytes_max {
        return (**command).to_owned();
    }
    let mut text = Beginning(String::new());
    _ = write!(text, "{}", display(command.into()));
    let mut short = rawdoc! { "$truncated": text.0 + "..." };
    let comment = field(command, "comment").filter(|comment| rawdoc! { "": *comment }.as_bytes().len() <= BRIEF_BYTES);
    comment.inspect(|comment| short.append(cstr!("comment"), *comment));
    short
}

/// Stops the formatting once it has enough.
struct Beginning(String);

impl Write for Beginning {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let kept = text.floor_char_boundary(BRIEF_BYTES - self.0.len());
        self.0.push_str(&text[..kept]);
        if kept < text.len() { Err(fmt::Error) } else { Ok(()) }
    }
}
