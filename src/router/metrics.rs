//! What the router counts as it works.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use metrics::{Counter, Histogram, counter, describe_counter, describe_histogram, histogram, with_local_recorder};
use metrics_exporter_prometheus::PrometheusRecorder;
use shardine_protocol::admin::Activity;

use crate::http::new_recorder;

pub struct Metrics {
    pub traffic: Traffic,
    recorder: PrometheusRecorder,
    targeted: Counter,
    scattered: Counter,
    /// How many of the config node's migrations have been timed.
    migrations_timed: AtomicU64,
}

/// Kept apart from the recorder, because `serverStatus` reads it too.
#[derive(Default)]
pub struct Traffic {
    pub connections: AtomicU64,
    pub connections_made: AtomicU64,
    pub bytes_in: AtomicU64,
    pub bytes_out: AtomicU64,
    /// Documents and statements, rather than commands.
    pub inserts: AtomicU64,
    pub updates: AtomicU64,
    pub deletes: AtomicU64,
}

pub struct CommandMetrics {
    calls: AtomicU64,
    succeeded: Counter,
    failed: Counter,
    duration: Histogram,
}

impl Metrics {
    pub fn new() -> Metrics {
        let recorder = new_recorder();
        let [targeted, scattered] = with_local_recorder(&recorder, || {
            describe_counter!("shardine_commands_total", "Commands answered, by name and outcome.");
            describe_histogram!("shardine_command_duration_seconds", "Time from reading a command to its reply.");
            describe_counter!("shardine_operations_total", "Reads and writes sent to one shard, or to several.");
            describe_histogram!("shardine_migration_duration_seconds", "Time that each migration took.");
            describe_histogram!(
                "shardine_migration_fence_seconds",
                "Time that each migration held its range's writes."
            );
            ["targeted", "scattered"].map(|routing| counter!("shardine_operations_total", "routing" => routing))
        });
        Metrics { traffic: Traffic::default(), recorder, targeted, scattered, migrations_timed: AtomicU64::new(0) }
    }

    pub fn for_command(&self, name: &'static str) -> CommandMetrics {
        with_local_recorder(&self.recorder, || CommandMetrics {
            calls: AtomicU64::new(0),
            succeeded: counter!("shardine_commands_total", "command" => name, "outcome" => "ok"),
            failed: counter!("shardine_commands_total", "command" => name, "outcome" => "error"),
            duration: histogram!("shardine_command_duration_seconds", "command" => name),
        })
    }

    pub fn count_routed(&self, shards: usize) {
        if shards > 1 { &self.scattered } else { &self.targeted }.increment(1);
    }

    /// Records the migrations that have ended since the last call.
    pub fn time_migrations(&self, activity: &Activity) {
        let timed = self.migrations_timed.swap(activity.migrations, Relaxed);
        // A count that went down is that of a new leader of the config group.
        let new = activity.migrations.checked_sub(timed).unwrap_or(activity.migrations);
        let (total, fenced) = with_local_recorder(&self.recorder, || {
            (histogram!("shardine_migration_duration_seconds"), histogram!("shardine_migration_fence_seconds"))
        });
        for times in activity.latest_migrations.iter().rev().take(new as usize) {
            total.record(times.total);
            fenced.record(times.fenced);
        }
    }

    pub fn keep_up(&self) {
        self.recorder.handle().run_upkeep();
    }

    pub fn render(&self) -> String {
        self.recorder.handle().render()
    }
}

impl CommandMetrics {
    pub fn record(&self, duration: Duration, has_succeeded: bool) {
        self.calls.fetch_add(1, Relaxed);
        if has_succeeded { &self.succeeded } else { &self.failed }.increment(1);
        self.duration.record(duration);
    }

    pub fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }
}
