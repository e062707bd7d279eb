//! The children together: what each is told, when they are ready, and the order in which they stop.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bson::{Document, doc};
use futures_util::future::{join_all, select_all, try_join_all};
use shardine_wire::Code;
use shardine_wire::group::{self, ReadStatus};
use shardine_wire::link::Link;
use tokio::time::{sleep, timeout};

use super::Up;
use super::child::{Child, Port};
use super::folder::Folder;
use super::roster::{Roster, State};
use crate::cli::client::{Client, ListedMember};
use crate::cli::process;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Once every node has recovered, joining takes milliseconds. One that takes this long has been refused.
const JOIN_TIMEOUT: Duration = Duration::from_secs(30);

/// The user chooses the router's.
pub struct Ports {
    pub clients: Port,
    pub http: Port,
}

impl Ports {
    pub fn bind(clients: u16, http: u16) -> Result<Ports> {
        Ok(Ports { clients: Port::bind(clients, "--port")?, http: Port::bind(http, "--http-port")? })
    }
}

/// The router, the config group and the shards, in that order. Each stops before those that it sends work to.
#[derive(Default)]
pub struct Cluster {
    tiers: [Vec<Child>; 3],
}

struct Group {
    name: String,
    addresses: Vec<String>,
    /// It may be absent from the catalog, having been removed.
    was_member: bool,
    has_new_folder: bool,
}

impl Cluster {
    /// Returns the names in the catalog, once every child serves. Until then the death of one is an error.
    pub async fn start(&mut self, up: &Up, folder: &Folder, ports: &Ports, roster: &Roster) -> Result<Vec<String>> {
        let threads = up.threads.map_or((process::cores() / 2).max(1), usize::from);
        let arguments = |role: &str| vec![OsString::from(role), format!("--threads={threads}").into()];
        let start_group = |tier: &mut Vec<Child>, role, name: String, extra: Vec<String>| {
            let ports = (0..roster.replicas).map(|_| Ports::bind(0, 0)).collect::<Result<Vec<_>>>()?;
            let addresses: Vec<String> = ports.iter().map(|ports| ports.clients.address.to_string()).collect();
            let mut has_new_folder = false;
            for (number, Ports { clients, http }) in ports.into_iter().enumerate() {
                let child = if number == 0 { name.clone() } else { format!("{name}-{number}") };
                let (path, mut arguments) = (std::path::absolute(folder.path.join(&child))?, arguments(role));
                has_new_folder |= !path.join("FORMAT").exists();
                arguments.extend([
                    "--data-dir".into(),
                    path.into(),
                    format!("--members={}", addresses.join(",")).into(),
                ]);
                arguments.extend(extra.iter().map(OsString::from));
                tier.push(Child::start(&child, arguments, vec![clients, http], folder)?);
            }
            anyhow::Ok(Group { name, addresses, was_member: false, has_new_folder })
        };
        let [routers, config_nodes, shard_nodes] = &mut self.tiers;

        let mut groups = Vec::new();
        for (name, state) in roster.running() {
            groups.push(Group {
                was_member: state == State::Member,
                ..start_group(shard_nodes, "shard", name, Vec::new())?
            });
        }
        let hosts = groups.iter().map(|shard| format!("--shards={}/{}", shard.name, shard.addresses.join(",")));
        let chunk_size = up.chunk_size_mb.map(|megabytes| format!("--chunk-size-mb={megabytes}"));
        let config = start_group(config_nodes, "config", "config".into(), hosts.chain(chunk_size).collect())?;
        let arguments = [arguments("router"), vec![format!("--config={}", config.addresses.join(",")).into()]].concat();
        routers.push(Child::start("router", arguments, vec![ports.clients.clone(), ports.http.clone()], folder)?);
        groups.push(config);

        let ready = async {
            try_join_all(groups.iter().flat_map(|group| &group.addresses).map(|address| wait_until_placed(address)))
                .await?;
            let client = Client::new(&format!("mongodb://{}", ports.clients.address)).await?;
            let members = timeout(JOIN_TIMEOUT, wait_until_listed(&client, &groups)).await;
            let members =
                members.map_err(|_| anyhow!("the shards did not join; see the logs in {}", folder.path.display()))?;
            remove_replaced(&client, &groups, &members).await?;
            Ok(members.into_iter().map(|member| member.group).collect())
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

/// Waits until the node has recovered and is in its group, however much it has to catch up with.
async fn wait_until_placed(address: &str) -> Result<()> {
    let link = Link::new("the node", address, Arc::default());
    loop {
        match link.call(&ReadStatus).await {
            Ok(status) if !matches!(status.state, group::State::Waiting | group::State::Joining) => return Ok(()),
            Err(error) if error.code() != Code::SocketException => return Err(error.into()),
            _ => sleep(POLL_INTERVAL).await,
        }
    }
}

/// Waits until the router has a catalog, and has found a leader for each group at its new addresses.
async fn wait_until_listed(client: &Client, groups: &[Group]) -> Vec<ListedMember> {
    loop {
        let has_shards = client.list_shards().await.is_ok_and(|shards| !shards.is_empty());
        let members = client.list_members().await.unwrap_or_default();
        let is_settled = |group: &Group| {
            let mut own = members.iter().filter(|member| member.group == group.name).peekable();
            if own.peek().is_none() { group.was_member } else { own.any(|member| member.state == "leader") }
        };
        if has_shards && groups.iter().all(is_settled) {
            return members;
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// A member whose folder was deleted has come back as a new one on a new port, so the group still lists the old.
async fn remove_replaced(client: &Client, groups: &[Group], members: &[ListedMember]) -> Result<()> {
    for group in groups.iter().filter(|group| group.has_new_folder) {
        let own = || members.iter().filter(|member| member.group == group.name);
        let surplus = own().count().saturating_sub(group.addresses.len());
        for lost in own()
            .filter(|member| member.state == "unreachable" && !group.addresses.contains(&member.host))
            .take(surplus)
        {
            client.admin::<Document>(doc! {"removeMember": &group.name, "host": &lost.id}).await?;
        }
    }
    Ok(())
}
