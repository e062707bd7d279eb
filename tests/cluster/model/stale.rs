//! A router that hears nothing from the config node, except some way into an operation that it cannot finish without.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use shardine_protocol::admin::ReadCatalog;
use shardine_wire::group::Header;
use shardine_wire::link::{Request, decode};
use tokio::sync::{mpsc, watch};

use crate::harness::{Cluster, Node, Proxy, Router};

const HEAD_START: Duration = Duration::from_millis(5);

pub struct StaleRouter {
    pub router: Router,
    hears: watch::Sender<bool>,
    refreshes: Arc<AtomicU64>,
    _node: Node,
}

impl StaleRouter {
    pub async fn start(cluster: &Cluster) -> StaleRouter {
        let (proxy, (sender, mut messages)) = (Proxy::start(Default::default()).await, mpsc::unbounded_channel());
        proxy.point_at(Some(cluster.config.proxy.address.clone()));
        proxy.intercept(&[ReadCatalog::TAG], sender);
        let (hears, refreshes) = (watch::Sender::new(true), Arc::<AtomicU64>::default());
        let (hearing, counted) = (hears.subscribe(), refreshes.clone());
        tokio::spawn(async move {
            while let Some(held) = messages.recv().await {
                let mut hearing = hearing.clone();
                if held.is_reply {
                    tokio::spawn(async move {
                        _ = hearing.wait_for(|hears| *hears).await;
                        drop(held);
                    });
                } else if decode::<(Header, ReadCatalog)>(&held.payload).unwrap().1.watcher.is_none() {
                    counted.fetch_add(1, Ordering::Relaxed);
                }
            }
        });
        let node = Node::start_router(&proxy.address).await;
        StaleRouter { router: Router::connect(&node.proxy.address).await, hears, refreshes, _node: node }
    }

    /// How often the router has asked for the catalog out of turn. In a write, it does that only when refused.
    pub fn refreshes(&self) -> u64 {
        self.refreshes.load(Ordering::Relaxed)
    }

    /// Runs an operation that may use this router.
    pub async fn during<T>(&self, operation: impl Future<Output = T>) -> T {
        let before = self.refreshes();
        let relent = async {
            while self.refreshes() == before {
                tokio::time::sleep(HEAD_START).await;
            }
            self.hears.send_replace(true);
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = operation => outcome,
            never = relent => never,
        };
        self.hears.send_replace(false);
        outcome
    }
}
