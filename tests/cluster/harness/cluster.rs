//! A cluster of single roles, each behind a proxy, which a test can kill and start again.

use std::ops::Deref;

use bson::doc;
use futures_util::future::join_all;
use tempfile::TempDir;

use super::process::Process;
use super::proxy::Proxy;
use super::{Router, wait_for};

pub struct Node {
    name: String,
    pub proxy: Proxy,
    /// The process's own, which a restart changes.
    address: String,
    arguments: Vec<String>,
    process: Option<Process>,
}

impl Node {
    async fn start(name: &str, role: &str, flags: Vec<String>) -> Node {
        let common = [role, "--port=0", "--threads=2", "--log-level=warn"].map(String::from);
        let arguments = [common.to_vec(), flags].concat();
        let mut node = Node {
            name: name.to_owned(),
            proxy: Proxy::start().await,
            address: String::new(),
            arguments,
            process: None,
        };
        node.restart().await;
        node
    }

    async fn start_shard(folder: &TempDir, number: usize) -> Node {
        let name = shard_name(number);
        Node::start(&name, "shard", vec![data_dir(folder, &name)]).await
    }

    pub async fn start_router(config_address: &str) -> Node {
        Node::start("router", "router", vec!["--http-port=0".into(), format!("--config={config_address}")]).await
    }

    async fn kill(&mut self) {
        self.proxy.point_at(None);
        self.process.take().unwrap().kill().await;
    }

    async fn restart(&mut self) {
        let process = self.process.insert(Process::start(&self.name, &self.arguments));
        self.address = process.announced("listening: ").await;
        self.proxy.point_at(Some(self.address.clone()));
    }
}

fn data_dir(folder: &TempDir, name: &str) -> String {
    format!("--data-dir={}", folder.path().join(name).display())
}

pub fn shard_name(number: usize) -> String {
    format!("shard{number}")
}

pub struct Cluster {
    router_node: Node,
    pub config: Node,
    pub shards: Vec<Node>,
    router: Router,
    folder: TempDir,
}

impl Cluster {
    /// With the balancer stopped, so that chunks stay where the test puts them.
    pub async fn start(shard_count: usize) -> Cluster {
        let folder = tempfile::tempdir().unwrap();
        let mut shards = Vec::new();
        for number in 0..shard_count {
            shards.push(Node::start_shard(&folder, number).await);
        }
        let hosts = shards.iter().map(|shard| format!("--shards={}/{}", shard.name, shard.proxy.address));
        let config = Node::start("config", "config", hosts.chain([data_dir(&folder, "config")]).collect()).await;
        let router_node = Node::start_router(&config.proxy.address).await;
        let router = Router::connect(&router_node.proxy.address).await;
        wait_for("the shards to join", async || router.shard_names().await.len() == shard_count).await;
        router.admin(doc! { "balancerStop": 1 }).await;
        Cluster { router_node, config, shards, router, folder }
    }

    /// A proxy passes on only whole messages.
    pub fn router_address_without_proxy(&self) -> &str {
        &self.router_node.address
    }

    pub async fn add_shard(&mut self) {
        let shard = Node::start_shard(&self.folder, self.shards.len()).await;
        self.admin(doc! { "addShard": &shard.proxy.address, "name": &shard.name }).await;
        self.shards.push(shard);
    }

    /// Kills the named processes together with `kill -9`, and starts them again.
    pub async fn crash(&mut self, names: &[&str]) {
        let nodes = self.shards.iter_mut().chain([&mut self.config, &mut self.router_node]);
        let mut victims: Vec<_> = nodes.filter(|node| names.contains(&node.name.as_str())).collect();
        assert_eq!(victims.len(), names.len());
        join_all(victims.iter_mut().map(|node| node.kill())).await;
        join_all(victims.iter_mut().map(|node| node.restart())).await;
        if names.contains(&"router") {
            // The driver would give a command one of its dead connections.
            self.router = Router::connect(&self.router_node.proxy.address).await;
        }
    }
}

impl Deref for Cluster {
    type Target = Router;

    fn deref(&self) -> &Router {
        &self.router
    }
}
