//! `shardine health`, for containers that have neither a shell nor curl.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

/// A process that is still recovering has its port open, and does not answer.
const TIMEOUT: Duration = Duration::from_secs(4);

const MAX_STATUS_LINE_BYTES: u64 = 256;

#[derive(Args)]
pub struct Health {
    /// The HTTP address of a router or of a member
    #[arg(value_name = "HOST:PORT")]
    address: String,
}

impl Health {
    pub async fn run(self) -> Result<()> {
        tokio::time::timeout(TIMEOUT, check(&self.address))
            .await
            .ok()
            .with_context(|| format!("no answer within {TIMEOUT:?}"))?
    }
}

async fn check(address: &str) -> Result<()> {
    let mut socket = TcpStream::connect(address).await.with_context(|| format!("cannot reach {address}"))?;
    socket.write_all(b"GET /health HTTP/1.0\r\n\r\n").await?;
    let mut status = String::new();
    BufReader::new(socket.take(MAX_STATUS_LINE_BYTES)).read_line(&mut status).await?;
    ensure!(status.split(' ').nth(1) == Some("200"), "{address} answered {:?}", status.trim());
    Ok(())
}
