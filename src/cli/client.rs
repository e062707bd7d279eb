//! The command line as an ordinary client of a router.

use std::time::Duration;

use anyhow::{Result, anyhow};
use bson::{Document, doc};
use mongodb::error::ErrorKind;
use mongodb::options::ClientOptions;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// The driver's own default is 30 seconds, which is long to wait at a prompt for a mistyped port.
const SELECTION_TIMEOUT: Duration = Duration::from_secs(3);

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

    /// Leaves out the topology and the raw reply, which the driver's own message has.
    pub fn explain(&self, error: mongodb::error::Error) -> anyhow::Error {
        match *error.kind {
            ErrorKind::ServerSelection { .. } => anyhow!("no router answers at {}", self.hosts),
            ErrorKind::Command(refusal) => anyhow!(refusal.message),
            kind => anyhow!("{kind}"),
        }
    }
}
