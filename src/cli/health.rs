//! `shardine health`, for containers that have neither a shell nor curl.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};
use shardine_wire::Code;
use shardine_wire::link::{Link, Request};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

/// A process that is still recovering has its port open, and does not answer.
const TIMEOUT: Duration = Duration::from_secs(4);

const MAX_STATUS_LINE_BYTES: u64 = 256;

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Health {
    /// A router's HTTP address. It is healthy once it knows of a shard
    #[arg(long, value_name = "HOST:PORT")]
    router: Option<String>,
    /// The address of a shard or the config node. It is healthy once it has recovered its data
    #[arg(long, value_name = "HOST:PORT")]
    node: Option<String>,
}

impl Health {
    pub async fn run(self) -> Result<()> {
        let check = async {
            match &self.router {
                Some(address) => check_router(address).await,
                None => check_node(self.node.as_deref().unwrap_or_default()).await,
            }
        };
        tokio::time::timeout(TIMEOUT, check).await.ok().with_context(|| format!("no answer within {TIMEOUT:?}"))?
    }
}

async fn check_router(address: &str) -> Result<()> {
    let mut socket = TcpStream::connect(address).await.with_context(|| format!("cannot reach {address}"))?;
    socket.write_all(b"GET /health HTTP/1.0\r\n\r\n").await?;
    let mut status = String::new();
    BufReader::new(socket.take(MAX_STATUS_LINE_BYTES)).read_line(&mut status).await?;
    ensure!(status.split(' ').nth(1) == Some("200"), "{address} answered {:?}", status.trim());
    Ok(())
}

/// A request that no node knows, so that every kind of node refuses it at once and does nothing.
#[derive(Serialize, Deserialize)]
struct Knock;

impl Request for Knock {
    const TAG: u8 = 0;
    type Reply = ();
}

/// Waits for as long as the node's port is open and nothing answers there.
pub async fn check_node(address: &str) -> Result<()> {
    match Link::new("the node", address, Arc::default()).call(&Knock).await {
        Err(error) if error.code() != Code::ProtocolError => Err(error.into()),
        _ => Ok(()),
    }
}
