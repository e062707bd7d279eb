//! The router: speaks to clients as a mongos does, and sends each command to the shards that own its keys.
//!
//! `connection` reads messages and `dispatch` picks a command. `read` and `write` do the work on shards, by the chunk
//! maps that `routing` keeps. `views` are the collections and statistics that are made up from the catalog.

mod activity;
mod arguments;
mod call;
mod commands;
mod concerns;
mod connection;
mod dispatch;
mod metrics;
mod read;
mod reply;
mod routing;
mod scrape;
mod views;
mod write;

use std::sync::Arc;
use std::time::Duration;

use shardine_protocol::admin::RouterInfo;
use shardine_wire::{Clock, Result, link};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::metrics::Metrics;
use activity::Activity;
use dispatch::Commands;
use read::Cursors;
use routing::Routing;

/// How often idle cursors are closed, and recorded latencies are folded into their histograms.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

struct Router {
    clock: Arc<Clock>,
    info: RouterInfo,
    routing: Routing,
    activity: Activity,
    cursors: Cursors,
    commands: Commands,
    metrics: Metrics,
}

impl crate::http::Site for Router {
    async fn metrics(&self) -> String {
        scrape::render(self).await
    }

    fn health(&self) -> Result<String, String> {
        let has_shards = !self.routing.cached().cluster.shards.is_empty();
        if has_shards { Ok("ok".into()) } else { Err("waiting for the config group and a shard".into()) }
    }
}

/// Serves clients on `listener`, and metrics on `http_listener`, until `shutdown` is cancelled.
pub async fn run(
    listener: TcpListener,
    http_listener: TcpListener,
    config_members: &[String],
    shutdown: CancellationToken,
) -> Result<()> {
    let (clock, metrics) = (Arc::<Clock>::default(), Metrics::new());
    let started_millis = bson::DateTime::now().timestamp_millis();
    let router = Arc::new(Router {
        info: RouterInfo { address: listener.local_addr()?.to_string(), started_millis },
        routing: Routing::new(config_members, clock.clone()),
        activity: Activity::default(),
        cursors: Cursors::default(),
        commands: Commands::new(&metrics),
        clock,
        metrics,
    });
    let accept = async {
        loop {
            tokio::spawn(connection::serve(router.clone(), link::accept(&listener).await));
        }
    };
    let keep_up = async {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            router.cursors.close_idle();
            router.activity.expire_sessions();
            router.metrics.keep_up();
        }
    };
    tokio::select! {
        () = accept => {}
        () = keep_up => {}
        () = router.routing.follow_catalog(&router.info) => {}
        () = crate::http::serve(http_listener, router.clone()) => {}
        () = router.routing.follow_config_members() => {}
        () = shutdown.cancelled() => {}
    }
    Ok(())
}
