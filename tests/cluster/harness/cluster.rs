//! A cluster of single roles, each behind a proxy, which a test can kill and start again.

use std::ops::Deref;

use bson::doc;
use futures_util::future::join_all;
use shardine_wire::group::State;
use tempfile::TempDir;

use super::{Cuts, Node, Router, wait_for};

pub fn shard_name(number: usize) -> String {
    format!("shard{number}")
}

/// A shard or the config group. One of a single member stands for that member.
pub struct Group {
    pub name: String,
    pub members: Vec<Node>,
}

impl Group {
    async fn start(name: &str, role: &str, replicas: usize, flags: &[String], folder: &TempDir, cuts: &Cuts) -> Group {
        let mut group = Group { name: name.to_owned(), members: Vec::new() };
        for name in (0..replicas).map(|number| format!("{name}-{number}")) {
            group.members.push(Node::new(&name, role, Some(folder.path().join(&name)), cuts.clone()).await);
        }
        let members = format!("--members={}", group.addresses());
        let start = async |(number, node): (usize, &mut Node)| {
            // Small memtables bring flushes and snapshots within a test's reach.
            let replicated = [members.clone(), format!("--tags=number={number}"), "--memtable-mb=1".into()];
            node.start_with(&[flags, if replicas > 1 { &replicated } else { &[] }].concat()).await
        };
        join_all(group.members.iter_mut().enumerate().map(start)).await;
        group
    }

    pub fn addresses(&self) -> String {
        self.members.iter().map(|node| node.proxy.address.as_str()).collect::<Vec<_>>().join(",")
    }

    /// The number of the member that serves as leader, once one does.
    pub async fn leader(&self) -> usize {
        let mut found = None;
        let has_leader = async || {
            let statuses = join_all(self.members.iter().map(Node::status)).await;
            found = statuses.iter().position(|status| status.as_ref().is_some_and(|status| status.is_serving));
            found.is_some()
        };
        wait_for(&format!("a leader of {}", self.name), has_leader).await;
        found.unwrap()
    }

    /// Waits until these are the group's only members, and each has its vote and has caught up.
    pub async fn wait_until_whole(&self) {
        let is_whole = async || {
            join_all(self.members.iter().map(Node::status)).await.into_iter().all(|status| {
                status.is_some_and(|status| {
                    let is_current = status.lag.is_some_and(|lag| lag.as_millis() < 500);
                    let votes = matches!(status.state, State::Leader | State::Follower);
                    is_current && votes && status.members.len() == self.members.len()
                })
            })
        };
        wait_for(&format!("{} to be whole", self.name), is_whole).await;
    }

    /// Kills the leader, and starts it again once any other has taken over.
    async fn crash(&mut self) {
        let leader = self.leader().await;
        self.members[leader].kill().await;
        if self.members.len() > 1 {
            self.leader().await;
        }
        self.members[leader].restart().await;
    }
}

impl Deref for Group {
    type Target = Node;

    fn deref(&self) -> &Node {
        assert_eq!(self.members.len(), 1);
        &self.members[0]
    }
}

pub struct Cluster {
    pub router_node: Node,
    pub config: Group,
    pub shards: Vec<Group>,
    pub cuts: Cuts,
    router: Router,
    folder: TempDir,
}

impl Cluster {
    pub async fn start(shard_count: usize) -> Cluster {
        Cluster::replicated(shard_count, 1).await
    }

    /// With the balancer stopped, so that chunks stay where the test puts them.
    pub async fn replicated(shard_count: usize, replicas: usize) -> Cluster {
        let (folder, cuts, mut shards) = (tempfile::tempdir().unwrap(), Cuts::default(), Vec::new());
        for number in 0..shard_count {
            shards.push(Group::start(&shard_name(number), "shard", replicas, &[], &folder, &cuts).await);
        }
        let hosts: Vec<_> =
            shards.iter().map(|shard| format!("--shards={}/{}", shard.name, shard.addresses())).collect();
        let config = Group::start("config", "config", replicas, &hosts, &folder, &cuts).await;
        let router_node = Node::start_router(&config.addresses()).await;
        let router = Router::connect(&router_node.proxy.address).await;
        config.leader().await;
        wait_for("the shards to join", async || router.shard_names().await.len() == shard_count).await;
        router.admin(doc! { "balancerStop": 1 }).await;
        Cluster { router_node, config, shards, cuts, router, folder }
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.shards.iter().chain([&self.config])
    }

    pub fn groups_mut(&mut self) -> impl Iterator<Item = &mut Group> {
        self.shards.iter_mut().chain([&mut self.config])
    }

    /// A shard node that is in no group.
    pub async fn spare_node(&self, name: &str) -> Node {
        let mut node = Node::new(name, "shard", Some(self.folder.path().join(name)), self.cuts.clone()).await;
        node.restart().await;
        node
    }

    pub async fn add_shard(&mut self) {
        let shard = Group::start(&shard_name(self.shards.len()), "shard", 1, &[], &self.folder, &self.cuts).await;
        self.admin(doc! { "addShard": &shard.proxy.address, "name": &shard.name }).await;
        self.shards.push(shard);
    }

    /// Kills the router, and the leaders of the groups, that are named, together with `kill -9`, and starts them again.
    pub async fn crash(&mut self, names: &[&str]) {
        let groups =
            self.shards.iter_mut().chain([&mut self.config]).filter(|group| names.contains(&group.name.as_str()));
        let crash_router = async {
            if names.contains(&"router") {
                self.router_node.kill().await;
                self.router_node.restart().await;
                // The driver would give a command one of its dead connections.
                self.router = Router::connect(&self.router_node.proxy.address).await;
            }
        };
        let (crashed, ()) = tokio::join!(join_all(groups.map(Group::crash)), crash_router);
        assert_eq!(crashed.len() + usize::from(names.contains(&"router")), names.len());
    }
}

impl Deref for Cluster {
    type Target = Router;

    fn deref(&self) -> &Router {
        &self.router
    }
}
