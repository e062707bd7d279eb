//! One role behind a proxy, and what a test can do to it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustix::process::Signal;
use shardine_wire::group::{MemberId, ReadStatus, Status};
use shardine_wire::link::Link;
use tempfile::NamedTempFile;

use super::process::{Process, shardine};
use super::proxy::{Cuts, Proxy};
use super::wait_for;

static CLOCK_SHIFTER: LazyLock<PathBuf> = LazyLock::new(|| {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/harness/clock_shift.c");
    let (folder, mut compiler) = (Path::new(env!("CARGO_TARGET_TMPDIR")), std::process::Command::new("cc"));
    // By a rename, as another run may have the earlier one loaded.
    let built = NamedTempFile::new_in(folder).unwrap();
    assert!(compiler.args(["-shared", "-fPIC", source, "-o"]).arg(built.path()).status().unwrap().success());
    built.persist(folder.join("clock_shift.so")).unwrap();
    folder.join("clock_shift.so")
});

pub struct Node {
    pub name: String,
    pub proxy: Proxy,
    /// The process's own, which a restart changes.
    pub address: String,
    pub metrics_url: String,
    /// Unless it is a router.
    pub id: MemberId,
    arguments: Vec<String>,
    folder: Option<PathBuf>,
    clock_shift: NamedTempFile,
    process: Option<Process>,
}

impl Node {
    /// It has its address, and does not run yet.
    pub async fn new(name: &str, role: &str, folder: Option<PathBuf>, cuts: Cuts) -> Node {
        let common = [role, "--port=0", "--http-port=0", "--threads=2"].map(String::from);
        let arguments =
            common.into_iter().chain(folder.iter().map(|path| format!("--data-dir={}", path.display()))).collect();
        let (name, proxy, clock_shift) = (name.to_owned(), Proxy::start(cuts).await, NamedTempFile::new().unwrap());
        let (address, metrics_url, id, process) = Default::default();
        let node = Node { name, proxy, address, metrics_url, id, arguments, folder, clock_shift, process };
        node.shift_clock(0);
        node
    }

    pub async fn start_router(config_addresses: &str) -> Node {
        let mut node = Node::new("router", "router", None, Cuts::default()).await;
        node.start_with(&[format!("--config={config_addresses}")]).await;
        node
    }

    pub async fn start_with(&mut self, flags: &[String]) {
        self.arguments.extend_from_slice(flags);
        self.restart().await;
    }

    pub async fn restart(&mut self) {
        let mut command = shardine(&self.arguments);
        if cfg!(target_os = "linux") {
            command.env("LD_PRELOAD", &*CLOCK_SHIFTER).env("CLOCK_SHIFT", self.clock_shift.path());
        }
        let process = self.process.insert(Process::start(&self.name, &mut command));
        self.address = process.announced("listening: ").await;
        self.metrics_url = process.announced("metrics: ").await;
        if self.folder.is_some() {
            let mut id = None;
            wait_for("a node to open", async || self.status().await.inspect(|status| id = Some(status.id)).is_some())
                .await;
            self.id = id.unwrap();
            self.proxy.stand_for(self.id);
        }
        self.proxy.point_at(Some(self.address.clone()));
    }

    /// Past the proxy. `None` if it is down or frozen.
    pub async fn status(&self) -> Option<Status> {
        let link = self.process.as_ref().map(|_| Link::new(&self.name, &self.address, Arc::default()))?;
        tokio::time::timeout(Duration::from_millis(500), link.call(&ReadStatus)).await.ok()?.ok()
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        self.proxy.point_at(None);
        self.process.take().unwrap().kill().await;
    }

    pub async fn stop(&mut self) {
        assert!(self.process.take().unwrap().interrupt().await.success(), "{} did not stop cleanly", self.name);
        self.proxy.point_at(None);
    }

    /// Kills it, and deletes its folder.
    pub async fn wipe(&mut self) {
        self.kill().await;
        fs::remove_dir_all(self.folder.as_ref().unwrap()).unwrap();
    }

    pub fn freeze(&self) {
        self.process.as_ref().unwrap().signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.process.as_ref().unwrap().signal(Signal::CONT);
    }

    /// Sets its wall clock this far from the machine's.
    pub fn shift_clock(&self, seconds: i64) {
        File::write_all_at(self.clock_shift.as_file(), &seconds.to_ne_bytes(), 0).unwrap();
    }
}
