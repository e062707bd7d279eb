"""MongoDB's database tools, and GridFS from the Python driver, on sharded collections.

Run as: python database_tools.py mongodb://127.0.0.1:27017 FOLDER_OF_THE_TOOLS
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import bson
import gridfs
from bson.raw_bson import RawBSONDocument
from pymongo import MongoClient

URI, TOOLS = sys.argv[1], Path(sys.argv[2])
RAW = bson.CodecOptions(document_class=RawBSONDocument)
ORDERS = 3000


def tool(name, *arguments):
    done = subprocess.run([TOOLS / name, f"--uri={URI}", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{name}: {done.stderr}"
    return done.stdout


def order(number):
    values = [
        bson.Int64(number),
        float(number),
        -0.0,
        bson.Decimal128("1.50"),
        bson.Binary(b"\x00\xff", 128),
        bson.Timestamp(number, 1),
        bson.DatetimeMS(-number),
        bson.Regex("^a", "i"),
        bson.MaxKey(),
        {"z": [1, [None]], "a": "é\n"},
    ]
    return {"_id": number, "customer": number % 97, "value": values[number % len(values)], "note": "soon" * 20}


def shard(collection, key):
    collection.database.client.admin.command("shardCollection", collection.full_name, key=key)
    return collection


def stored(collection):
    return sorted(document.raw for document in collection.with_options(codec_options=RAW).find())


def dumped(folder):
    return sorted(document.raw for document in bson.decode_all((folder / "orders.bson").read_bytes(), RAW))


def described(database):
    options = {listed["name"]: listed["options"] for listed in database.list_collections()}
    return options, database.orders.index_information()


def check_dump(source, copy, folder):
    source.create_collection("orders", validator={"customer": {"$type": "number"}})
    shard(source.orders, {"customer": "hashed"}).insert_many(order(number) for number in range(ORDERS))
    source.orders.create_index("note", partialFilterExpression={"customer": {"$gt": 5}}, collation={"locale": "fr"})
    source.create_collection("log", capped=True, size=4096).insert_one({"line": 1})
    source.create_collection("few", viewOn="orders", pipeline=[{"$match": {"customer": 1}}])
    tool("mongodump", "--db", source.name, "--out", folder / "first")
    assert dumped(folder / "first" / source.name) == stored(source.orders)

    copy.create_collection("orders", validator={"customer": {"$type": "number"}})
    shard(copy.orders, {"customer": "hashed"})
    tool("mongorestore", "--nsFrom", f"{source.name}.*", "--nsTo", f"{copy.name}.*", "--dir", folder / "first")
    tool("mongodump", "--db", copy.name, "--out", folder / "second")
    assert dumped(folder / "second" / copy.name) == dumped(folder / "first" / source.name)
    assert len(dumped(folder / "second" / copy.name)) == ORDERS
    assert described(copy) == described(source)
    assert stored(copy.few) == stored(source.few) != []


def check_export(source, copy, folder):
    exported = folder / "orders.json"
    tool("mongoexport", "--db", source.name, "-c", "orders", "--jsonFormat=canonical", "--out", exported)
    shard(copy.imported, {"_id": "hashed"})
    for mode in ("insert", "upsert", "merge"):
        tool("mongoimport", "--db", copy.name, "-c", "imported", f"--mode={mode}", "--file", exported)
        assert stored(copy.imported) == stored(source.orders), mode


def check_files(database, folder):
    shard(database.fs.chunks, {"files_id": "hashed", "n": 1})
    shard(database.fs.files, {"_id": "hashed"})
    content, bucket = random.Random(1).randbytes(1_500_000), gridfs.GridFSBucket(database)
    (folder / "given").write_bytes(content)
    tool("mongofiles", "--db", database.name, "--local", folder / "given", "put", "by-tool")
    assert bucket.open_download_stream_by_name("by-tool").read() == content

    file_id = bucket.upload_from_stream("by-driver", content)
    tool("mongofiles", "--db", database.name, "--local", folder / "taken", "get", "by-driver")
    assert (folder / "taken").read_bytes() == content
    stream = bucket.open_download_stream(file_id)
    stream.seek(1_000_000)
    assert stream.read(10) == content[1_000_000:1_000_010]
    bucket.delete(file_id)
    assert tool("mongofiles", "--db", database.name, "list").split() == ["by-tool", str(len(content))]
    assert database.fs.chunks.count_documents({"files_id": file_id}) == 0


def check_statistics():
    (row,) = json.loads(tool("mongostat", "--rowcount=1", "--json")).values()
    assert int(row["conn"]) > 0, row


with MongoClient(URI) as client, tempfile.TemporaryDirectory() as scratch:
    databases = client.tools_source, client.tools_copy
    for stale in databases:
        client.drop_database(stale)
    check_dump(*databases, Path(scratch))
    check_export(*databases, Path(scratch))
    check_files(databases[0], Path(scratch))
    check_statistics()
print("database tools ok")
