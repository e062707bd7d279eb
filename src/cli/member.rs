//! `shardine member`: the members of a live group.

use anyhow::{Result, ensure};
use bson::doc;
use clap::{Args, Subcommand};
use serde::Deserialize;

use super::client::{Client, ListedMember, Target};
use super::process;
use super::table::table;

#[derive(Args)]
pub struct Member {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Action {
    /// Show each member's state
    List {
        /// A shard's name, or `config` [default: all]
        group: Option<String>,
    },
    /// Add a node that runs with an empty folder, and wait until it has caught up
    Add {
        /// A shard's name, or `config`
        group: String,
        /// HOST:PORT. A member that was at this address before is replaced
        address: String,
    },
    /// Take a member out, whether it runs or not
    Remove {
        /// A shard's name, or `config`
        group: String,
        /// HOST:PORT, or the member's id
        address: String,
    },
    /// Hand the lead to another member
    Transfer {
        /// A shard's name, or `config`
        group: String,
        /// HOST:PORT [default: the member that is furthest along]
        address: Option<String>,
    },
}

#[derive(Deserialize)]
struct Changed {}

impl Member {
    pub async fn run(self) -> Result<()> {
        let client = Client::new(&self.target.uri).await?;
        let (group, command) = match self.action {
            Action::List { group } => (group, None),
            Action::Add { group, address } => (Some(group.clone()), Some(doc! {"addMember": group, "host": address})),
            Action::Remove { group, address } => {
                (Some(group.clone()), Some(doc! {"removeMember": group, "host": address}))
            }
            Action::Transfer { group, address } => {
                (Some(group.clone()), Some(doc! {"transferLeadership": group, "to": address}))
            }
        };
        if let Some(command) = command {
            client.admin::<Changed>(command).await?;
        }
        process::say(std::io::stdout(), listing(&client, group.as_deref()).await?.trim_end());
        Ok(())
    }
}

pub async fn listing(client: &Client, group: Option<&str>) -> Result<String> {
    let mut members = client.list_members().await?;
    members.retain(|member| group.is_none_or(|group| group == member.group));
    ensure!(!members.is_empty(), "there is no shard named {:?}", group.unwrap_or_default());
    let row = |ListedMember { group, host, state, id, term, lag_millis, http_port, disk_full, tags }| {
        let state = if disk_full { state + ", disk full" } else { state };
        let [term, lag, http_port] =
            [term, lag_millis, http_port.map(u64::from)].map(|figure| figure.map(|figure| figure.to_string()));
        let tags = tags.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",");
        [Some(group), Some(host), Some(state), term, lag, id, http_port, Some(tags)].map(Option::unwrap_or_default)
    };
    Ok(table(["GROUP", "MEMBER", "STATE", "TERM", "LAG MS", "ID", "HTTP PORT", "TAGS"], members.into_iter().map(row)))
}
