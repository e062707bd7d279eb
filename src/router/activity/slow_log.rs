//! The operations that took too long, as lines of MongoDB's structured log.

use std::collections::VecDeque;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use bson::DateTime;
use parking_lot::Mutex;
use serde_json::json;
use shardine_wire::Error;

use super::{Client, Operation, abbreviated};

// As in MongoDB. Tools that read its log know a slow operation by this id.
const LINES_MAX: usize = 1024;
const THRESHOLD_MILLIS: i64 = 100;
const MESSAGE_ID: i32 = 51803;

pub struct SlowLog {
    pub threshold_millis: AtomicI64,
    /// The fraction of slow operations that is logged.
    pub sample_rate: Mutex<f64>,
    /// How many lines have been written, and the latest of them.
    lines: Mutex<(u64, VecDeque<String>)>,
}

impl Default for SlowLog {
    fn default() -> SlowLog {
        SlowLog { threshold_millis: THRESHOLD_MILLIS.into(), sample_rate: Mutex::new(1.0), lines: Mutex::default() }
    }
}

impl SlowLog {
    pub fn lines(&self) -> (u64, VecDeque<String>) {
        self.lines.lock().clone()
    }

    #[inline]
    pub(super) fn consider(&self, client: &Client, operation: &Operation, error: Option<&Error>) {
        let millis = operation.started.elapsed().as_millis() as i64;
        if millis >= self.threshold_millis.load(Relaxed) && rand::random_bool(*self.sample_rate.lock()) {
            self.write(client, operation, error, millis);
        }
    }

    #[cold]
    fn write(&self, client: &Client, operation: &Operation, error: Option<&Error>, millis: i64) {
        let (namespace, command) = (operation.namespace(), abbreviated(&operation.command));
        let mut attributes = json!({
            "type": "command",
            "ns": namespace,
            "command": serde_json::to_value(&command).unwrap_or_default(),
            "opid": operation.id,
            "remote": client.address.to_string(),
            "durationMillis": millis,
        });
        client.application().inspect(|name| attributes["appName"] = json!(name));
        if let Some(error) = error {
            (attributes["errName"], attributes["errCode"]) = (json!(error.code().name()), json!(error.code().0));
        }
        tracing::info!(%attributes, "slow operation");
        let line = json!({
            "t": { "$date": DateTime::now().try_to_rfc3339_string().unwrap_or_default() },
            "s": "I",
            "c": "COMMAND",
            "id": MESSAGE_ID,
            "ctx": format!("conn{}", client.id),
            "msg": "Slow query",
            "attr": attributes,
        });
        let (written, lines) = &mut *self.lines.lock();
        if lines.len() == LINES_MAX {
            lines.pop_front();
        }
        lines.push_back(line.to_string());
        *written += 1;
    }
}
