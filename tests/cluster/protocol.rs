//! The wire protocol, with messages that no driver would send, and what the router refuses.

use bson::{Document, doc};
use shardine_protocol::read::Query;
use shardine_wire::Compressor;
use shardine_wire::link::Request;
use shardine_wire::message::FrameCodec;
use tokio::sync::mpsc;
use tokio_util::codec::Decoder;

use crate::harness::{
    Cluster, Connection, DATABASE, OP_MSG, code_name, documents_in, int_at, integer, message, numbered, op_msg,
};

const OP_REPLY: i32 = 1;
const OP_QUERY: i32 = 2004;
const CHECKSUM_PRESENT: u32 = 1;
const MORE_TO_COME: u32 = 2;

fn ping() -> Document {
    doc! { "ping": 1, "$db": "admin" }
}

fn sequence(name: &str, documents: &[Document]) -> Vec<u8> {
    let content: Vec<u8> =
        name.bytes().chain([0]).chain(documents.iter().flat_map(|document| document.to_vec().unwrap())).collect();
    [&[1][..], &(content.len() as u32 + 4).to_le_bytes(), &content].concat()
}

fn with_checksum(body: &Document) -> Vec<u8> {
    let mut bytes = op_msg(CHECKSUM_PRESENT, body, &[0; 4]);
    bytes.truncate(bytes.len() - 4);
    bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
    bytes
}

#[tokio::test]
async fn every_part_of_op_msg_is_understood() {
    let (cluster, documents) = (Cluster::start(1).await, numbered(0..6, 0));
    let mut connection = Connection::open(&cluster.address).await;
    let insert = doc! { "insert": "wire", "$db": DATABASE };
    let reply = connection.ask(&op_msg(0, &insert, &sequence("documents", &documents[..2]))).await.unwrap();
    assert_eq!(integer(&reply, "n"), 2);
    let body_last =
        message(OP_MSG, &[&[0; 4], &sequence("documents", &documents[2..4]), &[0], &insert.to_vec().unwrap()]);
    assert_eq!(integer(&connection.ask(&body_last).await.unwrap(), "n"), 2);

    // Neither the write nor the error is answered, so the first reply is the count's.
    let unanswered = op_msg(MORE_TO_COME, &insert, &sequence("documents", &documents[4..]));
    let failing = op_msg(MORE_TO_COME, &doc! { "nonsense": 1, "$db": DATABASE }, &[]);
    let count = with_checksum(&doc! { "count": "wire", "$db": DATABASE });
    assert_eq!(integer(&connection.ask(&[unanswered, failing, count].concat()).await.unwrap(), "n"), 6);
}

#[tokio::test]
async fn a_reply_is_compressed_as_its_request_was() {
    let cluster = Cluster::start(1).await;
    let (mut connection, documents) = (Connection::open(&cluster.address).await, numbered(0..3, 100_000));
    cluster.insert("c", &documents).await;
    let hello = connection.run(&doc! { "hello": 1, "compression": ["lz4", "zstd", "zlib"], "$db": "admin" }).await;
    assert_eq!(hello.get("compression"), Some(&bson::bson!(["zstd", "zlib"])));
    for compressor in [Compressor::Snappy, Compressor::Zlib, Compressor::Zstd] {
        let request = compressor.compress(&with_checksum(&doc! { "find": "c", "$db": DATABASE })).unwrap();
        let reply = connection.exchange(&request).await.unwrap();
        assert!(reply.len() < 100_000);
        let frame = FrameCodec { bytes_max: reply.len() }.decode(&mut reply[..].into()).unwrap().unwrap();
        let (inner, used) = frame.decompress().unwrap();
        let body = Document::try_from(&*inner.parse().unwrap().body).unwrap();
        assert_eq!(
            (used, documents_in(body.get_document("cursor").unwrap(), "firstBatch")),
            (compressor, documents.clone())
        );
    }
}

#[tokio::test]
async fn op_query_serves_only_the_handshake() {
    let cluster = Cluster::start(1).await;
    let mut connection = Connection::open(&cluster.address).await;
    let mut query = async |command: Document| {
        let request = message(OP_QUERY, &[&[0; 4], b"admin.$cmd\0", &[0; 8], &command.to_vec().unwrap()]);
        let reply = connection.exchange(&request).await.unwrap();
        assert_eq!((int_at(&reply, 8), int_at(&reply, 12)), (int_at(&request, 4), OP_REPLY));
        Document::from_reader(&reply[36..]).unwrap()
    };
    let hello = query(doc! { "isMaster": 1 }).await;
    assert_eq!((hello.get_str("msg").unwrap(), integer(&hello, "maxWireVersion")), ("isdbgrid", 28));
    assert_eq!(query(doc! { "ping": 1 }).await.get_str("codeName").unwrap(), "UnsupportedOpQueryCommand");
}

/// Built from bytes, as a `Document` this deep would overflow the test's own stack.
fn nested_ping(depth: usize) -> Vec<u8> {
    let mut value = Vec::new();
    for level in (1..=depth).rev() {
        value.extend((5 + 8 * level as u32).to_le_bytes());
        value.extend(b"\x03a\0");
    }
    value.extend([5, 0, 0, 0]);
    value.extend(vec![0; depth + 1]);
    let ping = ping().to_vec().unwrap();
    let fields = [&ping[4..ping.len() - 1], b"\x03comment\0", &value, &[0]].concat();
    message(OP_MSG, &[&[0; 5], &(fields.len() as u32 + 4).to_le_bytes(), &fields])
}

#[tokio::test]
async fn a_bad_message_harms_no_other_client() {
    let cluster = Cluster::start(1).await;
    let mut bystander = Connection::open(&cluster.address).await;
    assert_eq!(integer(&bystander.ask(&nested_ping(20)).await.unwrap(), "ok"), 1);
    let (good, body) = (op_msg(0, &ping(), &[]), ping().to_vec().unwrap());
    let patched = |offset: usize, bytes: &[u8]| [&good[..offset], bytes, &good[offset + bytes.len()..]].concat();
    let bad_messages = [
        ("shorter than a header", patched(0, &3_i32.to_le_bytes())),
        ("a negative length", patched(0, &(-1_i32).to_le_bytes())),
        ("oversized", patched(0, &48_000_001_i32.to_le_bytes())),
        ("an unknown opcode", message(9999, &[&body])),
        ("only a header", message(OP_MSG, &[])),
        ("an unknown required flag", op_msg(1 << 5, &ping(), &[])),
        ("a wrong checksum", op_msg(CHECKSUM_PRESENT, &ping(), &[1, 2, 3, 4])),
        ("two bodies", op_msg(0, &ping(), &[&[0], &body[..]].concat())),
        ("an unknown section", op_msg(0, &ping(), &[7])),
        ("a section beyond the end", op_msg(0, &ping(), &[1, 99, 0, 0, 0])),
        ("a body beyond the end", patched(21, &9999_i32.to_le_bytes())),
        ("an unknown type", patched(25, &[0x42])),
        ("an empty command", op_msg(0, &doc! {}, &[])),
        ("compressed, and cut short", message(2012, &[&[0; 6]])),
        ("compressed, and too large", message(2012, &[&OP_MSG.to_le_bytes(), &i32::MAX.to_le_bytes(), &[3]])),
        ("too deep", nested_ping(100_000)),
    ];
    for (fault, bytes) in bad_messages {
        let reply = Connection::open(&cluster.router_node.address).await.ask(&bytes).await;
        assert!(reply.is_none_or(|reply| integer(&reply, "ok") == 0), "{fault} was accepted");
        assert_eq!(integer(&bystander.run(&ping()).await, "ok"), 1, "after {fault}");
    }
}

#[tokio::test]
async fn max_time_ends_the_wait_for_a_shard() {
    let cluster = Cluster::start(1).await;
    cluster.insert("slow", &numbered(0..3, 0)).await;
    let (sender, held) = mpsc::unbounded_channel();
    cluster.shards[0].proxy.intercept(&[Query::TAG], sender);
    let error = cluster.try_on(DATABASE, &doc! { "find": "slow", "maxTimeMS": 20 }).await.unwrap_err();
    assert_eq!(code_name(&error), "MaxTimeMSExpired");
    drop(held);
    assert_eq!(cluster.read(doc! { "find": "slow", "maxTimeMS": 600_000 }).await.len(), 3);
}

#[tokio::test]
async fn what_is_not_built_is_refused_by_name() {
    let cluster = Cluster::start(1).await;
    cluster.insert("c", &numbered(0..1, 0)).await;
    let mut connection = Connection::open(&cluster.address).await;
    for (name, mut command) in [
        ("mapReduce", doc! { "mapReduce": "c" }),
        ("noSuchOption", doc! { "find": "c", "noSuchOption": 1 }),
        ("$where", doc! { "find": "c", "filter": { "$where": "true" } }),
        ("$noSuchStage", doc! { "aggregate": "c", "pipeline": [{ "$noSuchStage": {} }], "cursor": {} }),
        ("$noSuchOperator", doc! { "update": "c", "updates": [{ "q": {}, "u": { "$noSuchOperator": { "k": 1 } } }] }),
        ("time-series", doc! { "create": "d", "timeseries": { "timeField": "at" } }),
        ("queryable encryption", doc! { "create": "d", "encryptedFields": { "fields": [] } }),
        ("transactions", doc! { "find": "c", "autocommit": false }),
    ] {
        command.insert("$db", DATABASE);
        let reply = connection.run(&command).await;
        let error = documents_in(&reply, "writeErrors").pop().unwrap_or(reply);
        assert!(error.get_str("errmsg").is_ok_and(|text| text.contains(name)), "{command}: {error}");
    }
}
