//! The command line as an ordinary client of a router.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bson::{Document, doc};
use clap::Args;
use mongodb::error::ErrorKind;
use mongodb::options::ClientOptions;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::ROUTER_PORT;

/// The driver's own default is 30 seconds, which is long to wait at a prompt for a mistyped port.
const SELECTION_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Target {
    /// A router of the cluster
    #[arg(long, global = true, env = "SHARDINE_URI", default_value_t = format!("mongodb://127.0.0.1:{ROUTER_PORT}"))]
    pub uri: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedMember {
    pub group: String,
    pub host: String,
    pub state: String,
    pub id: Option<String>,
    pub term: Option<u64>,
    pub lag_millis: Option<u64>,
    pub http_port: Option<u16>,
    #[serde(default)]
    pub disk_full: bool,
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
}

pub struct Client {
    pub driver: mongodb::Client,
    hosts: String,
}

#[derive(Deserialize)]
pub struct ListedShard {
    #[serde(rename = "_id")]
    pub name: String,
    host: String,
    #[serde(default)]
    pub draining: bool,
    #[serde(default, rename = "tags")]
    pub zones: Vec<String>,
}

impl ListedShard {
    pub fn address(&self) -> &str {
        self.host.split_once('/').map_or(&self.host, |(_, address)| address)
    }
}

impl Client {
    pub async fn new(uri: &str) -> Result<Client> {
        let mut options = ClientOptions::parse(uri).await.map_err(|error| anyhow!("{}", error.kind))?;
        options.server_selection_timeout.get_or_insert(SELECTION_TIMEOUT);
        let hosts = options.hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        Ok(Client { driver: mongodb::Client::with_options(options)?, hosts })
    }

    pub async fn admin<Reply: DeserializeOwned>(&self, command: Document) -> Result<Reply> {
        let reply = self.driver.database("admin").run_command(command).await.map_err(|error| self.explain(error))?;
        Ok(bson::deserialize_from_document(reply)?)
    }

    pub async fn list_shards(&self) -> Result<Vec<ListedShard>> {
        #[derive(Deserialize)]
        struct Reply {
            shards: Vec<ListedShard>,
        }
        Ok(self.admin::<Reply>(doc! {"listShards": 1}).await?.shards)
    }

    pub async fn list_members(&self) -> Result<Vec<ListedMember>> {
        #[derive(Deserialize)]
        struct Reply {
            members: Vec<ListedMember>,
        }
        Ok(self.admin::<Reply>(doc! {"listMembers": 1}).await?.members)
    }

    /// Leaves out the topology and the raw reply, which the driver's own message has.
    pub fn explain(&self, error: mongodb::error::Error) -> anyhow::Error {
        match *error.kind {
            ErrorKind::ServerSelection { .. } => anyhow!("no router answers at {}", self.hosts),
            ErrorKind::Command(refusal) => anyhow!(refusal.message),
            kind => anyhow!("{kind}"),
        }
    }
}
