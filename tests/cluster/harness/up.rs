//! A cluster under `shardine up`.

use std::ops::Deref;
use std::path::Path;

use rustix::process::Pid;

use super::Router;
use super::process::{Process, shardine};

pub struct Up {
    pub process: Process,
    pub metrics_url: String,
    router: Router,
}

pub fn up_arguments(folder: &Path, flags: &[&str]) -> Vec<String> {
    let port = (!flags.iter().any(|flag| flag.starts_with("--port"))).then_some("--port=0");
    let data_dir = format!("--data-dir={}", folder.display());
    ["up", "--http-port=0", &data_dir].iter().chain(&port).chain(flags).map(|word| word.to_string()).collect()
}

pub fn child_id(folder: &Path, name: &str) -> Option<Pid> {
    Pid::from_raw(std::fs::read_to_string(folder.join(format!("{name}.pid"))).ok()?.trim().parse().unwrap())
}

impl Up {
    pub async fn start(folder: &Path, flags: &[&str]) -> Up {
        let mut process = Process::start("up", &mut shardine(&up_arguments(folder, flags)));
        let router = Router::connect(&process.announced("ready: mongodb://").await).await;
        Up { metrics_url: process.announced("metrics: ").await, process, router }
    }
}

impl Deref for Up {
    type Target = Router;

    fn deref(&self) -> &Router {
        &self.router
    }
}
