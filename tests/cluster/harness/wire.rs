//! A client that sends exactly the bytes that it is given, for what a driver would not send.

use std::io;

use bson::Document;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::bounded;

pub const OP_MSG: i32 = 2013;
/// After an OP_MSG's header, its flags and the kind of its first section.
pub const BODY_OFFSET: usize = 21;

pub fn int_at(bytes: &[u8], offset: usize) -> i32 {
    i32::from_le_bytes(bytes[offset..offset + 4].try_into().unwrap())
}

pub async fn read_message(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = stream.read_u32_le().await?;
    let mut message = length.to_le_bytes().to_vec();
    message.resize(length as usize, 0);
    stream.read_exact(&mut message[4..]).await?;
    Ok(message)
}

pub fn message(op_code: i32, parts: &[&[u8]]) -> Vec<u8> {
    let rest = parts.concat();
    [[16 + rest.len() as i32, 1, 0, op_code].map(i32::to_le_bytes).concat(), rest].concat()
}

/// `rest` is what follows the body: more sections, or a checksum.
pub fn op_msg(flags: u32, body: &Document, rest: &[u8]) -> Vec<u8> {
    message(OP_MSG, &[&flags.to_le_bytes(), &[0], &body.to_vec().unwrap(), rest])
}

/// The status code and the body.
pub async fn http_get(url: &str) -> (u16, String) {
    let (address, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let (mut stream, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(format!("GET /{path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    bounded(url, stream.read_to_string(&mut response)).await.unwrap();
    (response.split(' ').nth(1).unwrap().parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}

pub struct Connection(TcpStream);

impl Connection {
    pub async fn open(address: &str) -> Connection {
        Connection(TcpStream::connect(address).await.unwrap())
    }

    /// The next message that comes back, or `None` if the connection is closed instead.
    pub async fn exchange(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        self.0.write_all(bytes).await.ok()?;
        bounded("a reply", read_message(&mut self.0)).await.ok()
    }

    pub async fn ask(&mut self, bytes: &[u8]) -> Option<Document> {
        Some(Document::from_reader(&self.exchange(bytes).await?[BODY_OFFSET..]).unwrap())
    }

    pub async fn run(&mut self, command: &Document) -> Document {
        self.ask(&op_msg(0, command, &[])).await.expect("the connection was closed")
    }
}
