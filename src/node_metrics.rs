//! What a member of a shard or of the config group says of itself over HTTP.

use std::sync::Arc;
use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, with_local_recorder};
use metrics_exporter_prometheus::PrometheusHandle;
use shardine_replica::{Replica, SYNC_SECONDS};
use shardine_wire::group::{State, Status};
use tokio::net::TcpListener;

use crate::http::{self, Site, new_recorder};

/// How often recorded times are folded into their histogram.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

/// A member that is further behind than this is not healthy.
const LAG_MAX: Duration = Duration::from_secs(5);

/// What the store records as it works. It must be made before the store is opened.
pub struct Recorded(PrometheusHandle);

impl Recorded {
    pub fn install() -> Recorded {
        let recorder = new_recorder();
        let handle = recorder.handle();
        _ = metrics::set_global_recorder(recorder);
        describe_histogram!(SYNC_SECONDS, "Time that each write and sync of the log took.");
        Recorded(handle)
    }

    /// Never returns.
    pub async fn serve(self, listener: TcpListener, replica: Arc<Replica>) {
        let handle = self.0.clone();
        let keep_up = async {
            loop {
                tokio::time::sleep(UPKEEP_INTERVAL).await;
                handle.run_upkeep();
            }
        };
        tokio::join!(keep_up, http::serve(listener, Arc::new(Node { replica, recorded: self })));
    }
}

struct Node {
    replica: Arc<Replica>,
    recorded: Recorded,
}

impl Site for Node {
    async fn metrics(&self) -> String {
        let recorder = new_recorder();
        with_local_recorder(&recorder, || record_status("node", &[], &self.replica.status()));
        self.recorded.0.render() + &recorder.handle().render()
    }

    fn health(&self) -> Result<String, String> {
        let Status { state, lag, is_disk_full, .. } = self.replica.status();
        let state_word = state.word();
        match state {
            State::Waiting | State::Joining | State::Removed => Err(state_word.into()),
            _ if is_disk_full => Err(format!("{state_word}, with a full disk")),
            _ if lag.is_none_or(|lag| lag > LAG_MAX) => Err(format!("{state_word}, behind or out of touch")),
            _ => Ok(state_word.into()),
        }
    }
}

/// The same series serve for a node's own page and for a router's page of all members, each under its `subject`.
pub fn record_status(subject: &str, labels: &[(&'static str, String)], status: &Status) {
    let name = |name: &str| format!("shardine_{subject}_{name}");
    describe_gauge!(name("role"), "1 for the role that the member has in its group, and 0 for the others.");
    for state in State::ALL {
        let labels = [labels, &[("role", state.word().to_owned())]].concat();
        gauge!(name("role"), &labels).set(u8::from(state == status.state));
    }
    describe_counter!(name("elections_total"), "Leaders that the member has seen elected since it started.");
    counter!(name("elections_total"), labels).absolute(status.leaders_seen);
    for (suffix, description, value) in [
        ("term", "The member's Raft term.", Some(status.term as f64)),
        ("applied_index", "The last entry of the log that it has applied.", Some(status.applied_index as f64)),
        ("lag_seconds", "The time since it last had all that was committed.", status.lag.map(|lag| lag.as_secs_f64())),
        ("log_bytes", "The size of its log's files.", Some(status.log_bytes as f64)),
        ("disk_full", "1 while it refuses writes for a full disk.", Some(u8::from(status.is_disk_full).into())),
    ] {
        describe_gauge!(name(suffix), description);
        value.into_iter().for_each(|value| gauge!(name(suffix), labels).set(value));
    }
}
