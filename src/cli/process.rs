//! What a process needs from the operating system: threads, listeners, signals and a place to print.

use std::io::{ErrorKind, Write};
use std::net::SocketAddr;

use anyhow::{Result, anyhow};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Connections wait here while their process restarts. This is the most that Linux allows by default.
const LISTEN_BACKLOG: u32 = 4096;

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn block_on(threads: usize, work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = match threads {
        1 => Builder::new_current_thread().enable_all().build()?,
        _ => Builder::new_multi_thread().worker_threads(threads).enable_all().build()?,
    };
    let outcome = runtime.block_on(work);
    // Whatever had to finish was awaited, and an abandoned scan must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// `flag` is the one that chooses another port.
pub fn listen(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(LISTEN_BACKLOG)
    };
    bind().map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => anyhow!("port {} is already in use: choose another with {flag}", address.port()),
        _ => anyhow!("cannot listen on {address}: {error}"),
    })
}

/// Cancelled by Ctrl-C or `SIGTERM`. A second one ends the process at once, which loses nothing acknowledged.
pub fn shutdown_signal() -> Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let shutdown = CancellationToken::new();
    let requested = shutdown.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if requested.is_cancelled() {
                std::process::exit(1);
            }
            requested.cancel();
        }
    });
    Ok(shutdown)
}

/// Each client and each table takes a descriptor, and the usual soft limit is 1,024.
pub fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// Unlike `println!`, this survives a reader that has left, as in `shardine up | head -1`.
pub fn say(mut stream: impl Write, lines: &str) {
    _ = stream.write_all(format!("{lines}\n").as_bytes());
}
