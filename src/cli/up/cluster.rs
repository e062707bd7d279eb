//! The children together: what each is told, when they are ready, and the order in which they stop.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::{join_all, select_all, try_join_all};

use super::Up;
use super::child::{Child, Port};
use super::folder::Folder;
use super::roster::{Roster, State};
use crate::cli::client::{Client, ListedShard};
use crate::cli::health::check_node;
use crate::cli::process;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Once every node has recovered, joining takes milliseconds. One that takes this long has been refused.
const JOIN_TIMEOUT: Duration = Duration::from_secs(30);

/// The router's, which the user chooses.
pub struct Ports {
    pub clients: Port,
    pub http: Port,
}

impl Ports {
    pub fn bind(clients: u16, http: u16) -> Result<Ports> {
        Ok(Ports { clients: Port::bind(clients, "--port")?, http: Port::bind(http, "--http-port")? })
    }
}

/// The router, the config node and the shards, in that order. Each stops before those that it sends work to.
#[derive(Default)]
pub struct Cluster {
    tiers: [Vec<Child>; 3],
}

struct Shard {
    name: String,
    state: State,
    address: String,
}

impl Cluster {
    /// Returns the names in the catalog, once every child serves. Until then the death of one is an error.
    pub async fn start(&mut self, up: &Up, folder: &Folder, ports: &Ports, roster: &Roster) -> Result<Vec<String>> {
        let threads = up.threads.map_or((process::cores() / 2).max(1), usize::from);
        let arguments = |role: &str| vec![OsString::from(role), format!("--threads={threads}").into()];
        let start_node = |role, name: &str, extra: Vec<String>| {
            let port = Port::bind(0, "--port")?;
            let (address, mut arguments) = (port.address.to_string(), arguments(role));
            arguments.extend(["--data-dir".into(), std::path::absolute(folder.path.join(name))?.into()]);
            arguments.extend(extra.into_iter().map(OsString::from));
            anyhow::Ok((Child::start(name, arguments, vec![port], folder)?, address))
        };
        let [routers, config_nodes, shard_nodes] = &mut self.tiers;

        let mut shards = Vec::new();
        for (name, state) in roster.running() {
            let (child, address) = start_node("shard", &name, Vec::new())?;
            shard_nodes.push(child);
            shards.push(Shard { name, state, address });
        }
        let hosts = shards.iter().map(|shard| format!("--shards={}/{}", shard.name, shard.address));
        let chunk_size = up.chunk_size_mb.map(|megabytes| format!("--chunk-size-mb={megabytes}"));
        let (child, config_address) = start_node("config", "config", hosts.chain(chunk_size).collect())?;
        config_nodes.push(child);
        let arguments = [arguments("router"), vec![format!("--config={config_address}").into()]].concat();
        routers.push(Child::start("router", arguments, vec![ports.clients.clone(), ports.http.clone()], folder)?);

        let ready = async {
            let nodes = shards.iter().map(|shard| &shard.address).chain([&config_address]);
            try_join_all(nodes.map(|address| check_node(address))).await?;
            let client = Client::new(&format!("mongodb://{}", ports.clients.address)).await?;
            let listed = tokio::time::timeout(JOIN_TIMEOUT, wait_until_listed(&client, &shards)).await;
            listed.map_err(|_| anyhow::anyhow!("the shards did not join; see the logs in {}", folder.path.display()))
        };
        tokio::select! {
            biased;
            (cause, ..) = select_all(self.children().map(|child| Box::pin(child.death()))) => Err(cause),
            listed = ready => listed,
        }
    }

    /// Restarts children as they die, for ever.
    pub async fn keep_running(&mut self) -> Result<()> {
        join_all(self.children().map(Child::keep_running)).await;
        Ok(())
    }

    /// Stops them all, and returns the first failure.
    pub async fn stop(&mut self) -> Result<()> {
        // This closes the ports of those that are dead, so that the others do not wait for an answer there.
        self.tiers.iter_mut().for_each(|tier| tier.retain(Child::is_running));
        let mut outcome = Ok(());
        for tier in &mut self.tiers {
            outcome = join_all(tier.iter_mut().map(Child::stop)).await.into_iter().fold(outcome, Result::and);
            tier.clear();
        }
        outcome
    }

    fn children(&mut self) -> impl Iterator<Item = &mut Child> {
        self.tiers.iter_mut().flatten()
    }
}

/// Waits until the router has each shard at its new address. A member may be absent, having been removed.
async fn wait_until_listed(client: &Client, shards: &[Shard]) -> Vec<String> {
    loop {
        let listed: Vec<ListedShard> = client.list_shards().await.unwrap_or_default();
        let is_settled = |shard: &Shard| match listed.iter().find(|listed| listed.name == shard.name) {
            Some(listed) => listed.address() == shard.address,
            None => shard.state == State::Member,
        };
        if !listed.is_empty() && shards.iter().all(is_settled) {
            return listed.into_iter().map(|shard| shard.name).collect();
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
