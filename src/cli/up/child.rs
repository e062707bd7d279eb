//! One child process: starting it, restarting it when it dies, and stopping it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};

use super::folder::Folder;
use crate::cli::lifeline::Lifeline;
use crate::cli::process;

/// A child that ran this long was not stuck in a loop of failures, and its next restart is immediate again.
const STEADY_AFTER: Duration = Duration::from_secs(2);
const MIN_BACKOFF: Duration = Duration::from_millis(25);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// A clean stop waits for a flush and for the compaction under way.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// A larger log is set aside when its process starts, in place of the one set aside before.
const MAX_LOG_BYTES: u64 = 16 << 20;

/// A listening socket, on which only a child accepts.
#[derive(Clone)]
pub struct Port {
    pub address: SocketAddr,
    socket: Arc<OwnedFd>,
}

impl Port {
    pub fn bind(port: u16, flag: &str) -> Result<Port> {
        let listener = process::listen((Ipv4Addr::LOCALHOST, port).into(), flag)?;
        Ok(Port { address: listener.local_addr()?, socket: Arc::new(listener.into_std()?.into()) })
    }
}

pub struct Child {
    name: String,
    program: PathBuf,
    arguments: Vec<OsString>,
    ports: Vec<Port>,
    folder: Folder,
    running: Option<(tokio::process::Child, Lifeline)>,
}

impl Child {
    pub fn start(name: &str, arguments: Vec<OsString>, ports: Vec<Port>, folder: &Folder) -> Result<Child> {
        // Looked up once: after the file is replaced, the system no longer knows this process's path.
        let program = std::env::current_exe()?;
        let mut child = Child { name: name.into(), program, arguments, ports, folder: folder.clone(), running: None };
        child.spawn()?;
        Ok(child)
    }

    fn spawn(&mut self) -> Result<()> {
        let log_path = self.file("log");
        if fs::metadata(&log_path).is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
            fs::rename(&log_path, self.file("log.old"))?;
        }
        let log = File::options().create(true).append(true).open(&log_path);
        let log = log.with_context(|| format!("{} is not writable", log_path.display()))?;
        let sockets = self.ports.iter().map(|port| port.socket.as_fd());
        let descriptors: Vec<_> = [self.folder.lock.as_fd()].into_iter().chain(sockets).collect();
        let (lifeline, childs_end) = Lifeline::offer(&descriptors)?;
        let process = Command::new(&self.program)
            .args(&self.arguments)
            .arg("--supervised")
            .stdin(childs_end)
            .stdout(log.try_clone()?)
            .stderr(log)
            // Ctrl-C then reaches only the supervisor, which stops its children in order.
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot start {}", self.name))?;
        // By a rename, so that a reader never finds the file empty.
        fs::write(self.file("pid.tmp"), format!("{}\n", process.id().unwrap_or_default()))?;
        fs::rename(self.file("pid.tmp"), self.file("pid"))?;
        self.running = Some((process, lifeline));
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Waits for the process to exit, and returns why if it failed. It may be cancelled.
    async fn exit(&mut self) -> Result<()> {
        let Some((process, _)) = &mut self.running else { return Ok(()) };
        let status = process.wait().await?;
        _ = fs::remove_file(self.file("pid"));
        match self.running.take().and_then(|(_, lifeline)| lifeline.last_words()) {
            Some(words) => Err(anyhow!("{}: {words}", self.name)),
            // A child that has only just started has no handler for the signal yet, and nothing to save.
            None if status.success() || status.signal() == Some(Signal::TERM.as_raw()) => Ok(()),
            None => Err(anyhow!("{} died ({status}); its log is {}", self.name, self.file("log").display())),
        }
    }

    /// Waits for an exit that nobody here asked for.
    pub async fn death(&mut self) -> Error {
        self.exit().await.err().unwrap_or_else(|| anyhow!("{} was stopped", self.name))
    }

    /// Never returns.
    pub async fn keep_running(&mut self) {
        let (mut backoff, mut started) = (Duration::ZERO, Instant::now());
        let mut cause = self.death().await;
        loop {
            if started.elapsed() >= STEADY_AFTER {
                backoff = Duration::ZERO;
            }
            process::say(io::stderr(), &format!("restarting in {} ms: {cause:#}", backoff.as_millis()));
            sleep(backoff).await;
            (backoff, started) = ((backoff * 2).clamp(MIN_BACKOFF, MAX_BACKOFF), Instant::now());
            cause = match self.spawn() {
                Ok(()) => self.death().await,
                Err(error) => error,
            };
        }
    }

    pub async fn stop(&mut self) -> Result<()> {
        self.signal(Signal::TERM);
        if let Ok(outcome) = timeout(STOP_TIMEOUT, self.exit()).await {
            return outcome;
        }
        self.signal(Signal::KILL);
        self.exit().await.context("a process was too slow to stop")
    }

    fn signal(&self, signal: Signal) {
        // There is an id only until the process is reaped, so it cannot be another's.
        if let Some(pid) = self.running.as_ref().and_then(|(process, _)| Pid::from_raw(process.id()? as i32)) {
            _ = kill_process(pid, signal);
        }
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.folder.path.join(format!("{}.{extension}", self.name))
    }
}
