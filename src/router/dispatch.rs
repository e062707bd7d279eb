//! Turns a message into a call of one command, and its outcome into a reply.

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use bson::raw::{RawDocumentBuf, cstr};
use bson::spec::BinarySubtype;
use bson::{Binary, Timestamp, rawdoc};
use foldhash::HashMap;
use shardine_wire::message::Message;
use shardine_wire::{ClusterTime, Doc, Error, Result, bail, document_with_capacity, error, fields, validate};

use super::Router;
use super::activity::Client;
use super::arguments::Arguments;
use super::call::{Call, Common, within};
use super::commands::{self, Command};
use super::metrics::{CommandMetrics, Metrics};
use super::reply::describe;
use super::routing::is_outage;

/// MongoDB's limit on what is within a command: a stored document's depth, and room for what is around it.
pub const MESSAGE_DEPTH_MAX: usize = 200;

const GOSSIP_BYTES: usize = 88;

/// What MongoDB sends when there is no key to sign the cluster time with.
static NO_SIGNATURE: LazyLock<RawDocumentBuf> = LazyLock::new(
    || rawdoc! { "hash": Binary { subtype: BinarySubtype::Generic, bytes: vec![0; 20] }, "keyId": 0_i64 },
);

pub struct Commands(HashMap<&'static str, (Command, CommandMetrics)>);

impl Commands {
    pub fn new(metrics: &Metrics) -> Commands {
        Commands(commands::all().map(|(name, command)| (name, (command, metrics.for_command(command.name)))).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &Command, &CommandMetrics)> {
        self.0.iter().map(|(name, (command, metrics))| (*name, command, metrics))
    }
}

pub async fn answer(router: &Arc<Router>, client: &Client, message: Result<Message>) -> RawDocumentBuf {
    let mut reply = match run(router, client, message).await {
        Ok(mut reply) => {
            reply.append(cstr!("ok"), 1.0);
            reply
        }
        Err(error) => describe(rawdoc! { "ok": 0.0 }, &error),
    };
    let time = Timestamp::from(router.clock.now().max(ClusterTime::wall()));
    let mut gossip = document_with_capacity(GOSSIP_BYTES);
    gossip.append(cstr!("clusterTime"), time);
    gossip.append(cstr!("signature"), &*NO_SIGNATURE);
    reply.append(cstr!("$clusterTime"), gossip);
    reply.append(cstr!("operationTime"), time);
    reply
}

async fn run(router: &Arc<Router>, client: &Client, message: Result<Message>) -> Result<RawDocumentBuf> {
    let Message { body, sequences, query_namespace } = message?;
    let started = Instant::now();
    validate(&body, MESSAGE_DEPTH_MAX + 1)?;
    sequences.iter().flat_map(|(_, documents)| documents).try_for_each(|one| validate(one, MESSAGE_DEPTH_MAX))?;
    let (name, subject) = fields(&body).next().ok_or_else(|| error!(CommandNotFound, "the command is empty"))?;
    let name = name.as_str();
    let Some((command, metrics)) = router.commands.0.get(name) else {
        bail!(CommandNotFound, "no such command: '{name}'");
    };
    let mut arguments = Arguments::new(name, &body);
    arguments.take(name);
    let mut common = Common::take_from(&mut arguments, router)?;
    common.body = Some(&body);
    if let Some(namespace) = &query_namespace {
        let database = namespace.strip_suffix(".$cmd").filter(|_| matches!(command.name, "hello" | "isMaster"));
        common.database =
            database.ok_or_else(|| error!(UnsupportedOpQueryCommand, "only a handshake may use OP_QUERY"))?;
    }
    check(command, &body, &common, &sequences)?;

    let (deadline, is_retryable) = (common.deadline, common.transaction.is_some());
    let operation = (&body, common.session, started);
    let call = Call { router, client, body: &body, subject, arguments, sequences, common };
    let outcome = router.activity.run(client, operation, within(deadline, (command.run)(call))).await;
    metrics.record(started.elapsed(), outcome.is_ok());
    match outcome {
        Err(error) if is_retryable && is_outage(&error) => {
            Err(error.with_details(rawdoc! { "errorLabels": ["RetryableWriteError"] }))
        }
        outcome => outcome,
    }
}

fn check(command: &Command, body: &Doc, common: &Common, sequences: &[(String, Vec<Doc>)]) -> Result<()> {
    let name = command.name;
    if common.database.is_empty() {
        bail!(40571, "the command names no database in '$db'");
    }
    if command.is_admin_only && common.database != "admin" {
        bail!(Unauthorized, "{name} may only be run against the admin database");
    }
    if common.is_api_strict {
        commands::check_stable(command, body)?;
    }
    if common.write_concern.is_some() && !command.writes() {
        bail!(InvalidOptions, "{name} writes nothing, so it takes no write concern");
    }
    if let Some((section, _)) =
        sequences.first().filter(|_| !matches!(name, "insert" | "update" | "delete" | "bulkWrite"))
    {
        return Err(Error::unsupported(format_args!("the document sequence '{section}' in {name}")));
    }
    Ok(())
}
